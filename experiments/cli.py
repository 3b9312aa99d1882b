"""The `argand-lab` command, which `./lab` and `manage.py` also run."""

import atexit
import gc
import os
import sys
from importlib.metadata import version

import django
import psycopg
from django.core.management import execute_from_command_line, get_commands, load_command_class
from django.db import Error as DatabaseError
from django.db import NotSupportedError

from experiments.config.errors import DeploymentError
from experiments.config.machine import get_command_name
from experiments.core.outages import is_out_of_space, is_outage


def main() -> None:
    # Not setdefault: another Django project's value in the shell must not apply here.
    os.environ["DJANGO_SETTINGS_MODULE"] = "experiments.settings"
    atexit.register(gc.freeze)  # Collecting the libraries' objects would delay every exit.
    try:
        match sys.argv[1:]:
            case [] | ["-h" | "--help"]:
                print(_format_usage())
            case ["--version" | "version"]:
                print(version("argand-lab"))
            case arguments:
                execute_from_command_line([get_command_name(), *arguments])
    except DeploymentError as error:
        sys.exit(str(error))
    except NotSupportedError as error:
        if not str(error).startswith("PostgreSQL "):  # Django's check of the server's version.
            raise
        command = get_command_name()
        sys.exit(
            f"{error} Nothing was changed. Upgrade the server, or run `{command} backup`, "
            f"point DATABASE_URL at a newer server or unset it, and run `{command} restore`."
        )
    except (DatabaseError, psycopg.Error) as error:
        if not is_outage(error):
            raise
        from experiments.deployment.diagnosis import format_outage  # It needs Django to be set up.

        sys.exit(format_outage(error))
    except OSError as error:
        if not is_out_of_space(error):
            raise
        sys.exit(f"The disk is full: free some space and try again. {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _format_usage() -> str:
    """List only Argand's commands. Django's help mixes them with its own."""
    django.setup()
    names = sorted(name for name, app in get_commands().items() if app == "experiments")
    rows = [f"  {name:<14}{load_command_class('experiments', name).help}" for name in names]
    usage = f"usage: {get_command_name()} COMMAND [--help]"
    return "\n".join([usage, "", *rows, "", f"`{get_command_name()} help` also lists Django's."])
