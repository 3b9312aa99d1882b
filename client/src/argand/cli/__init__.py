"""The `argand` command. Its help must be fast, so heavy libraries are imported where used."""

import io
import sys

import typer

from argand.cli import login_commands, read_commands, run_commands
from argand.cli.output import ExitCode, print_notice
from argand.errors import (
    ArgandError,
    FieldError,
    InputError,
    Refused,
    Unreachable,
    Unsuccessful,
    WaitTimeout,
)

app = typer.Typer(
    help="Run and study experiments in an Argand lab. An ID is an experiment's number, as in 12, "
    "or a study's, as in s3.",
    epilog="The lab is that of ARGAND_URL and ARGAND_TOKEN, of `argand login`, or of this machine. "
    "Exit codes: 1 failed, 2 bad input, 3 cancelled, 4 not reproduced, 5 unreachable, 6 refused, "
    "7 timed out, 130 interrupted.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(login_commands.app)
app.add_typer(run_commands.app)
app.add_typer(read_commands.app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a name's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="argand")
    except (ArgandError, OSError) as error:
        print_notice(f"argand: {_format_error(error)}")
        sys.exit(_get_exit_code(error))


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, Refused) and error.errors:
        return "\n".join(["The lab rejected the request:", *map(_format_field_error, error.errors)])
    return str(error)


def _format_field_error(error: FieldError) -> str:
    """Include the value's repr, which reveals a number that was quoted by mistake."""
    value = "" if error.value is None else f" = {error.value!r:.60}"
    prefix = f"{error.field}{value}: " if error.field else ""
    return f"  {prefix}{error.message}" + (f" (allowed: {error.allowed})" if error.allowed else "")


def _get_exit_code(error: Exception) -> ExitCode:
    match error:
        case Unsuccessful():
            return ExitCode.CANCELLED if error.run.status == "cancelled" else ExitCode.FAILED
        case Unreachable() | Refused(status=500 | 503):
            return ExitCode.UNREACHABLE
        case WaitTimeout():
            return ExitCode.TIMED_OUT
        case InputError() | OSError() | Refused(status=400 | 413 | 414):
            return ExitCode.BAD_INPUT
        case Refused():
            return ExitCode.REJECTED
    return ExitCode.FAILED
