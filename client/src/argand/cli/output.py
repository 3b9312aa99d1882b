"""Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import Annotated, Any

import typer

from argand.reports.markup import Heading, Report, Table, escape_unprintable

JsonOption = Annotated[bool, typer.Option("--json", help="Print the lab's response as JSON.")]
IdArgument = Annotated[
    str, typer.Argument(metavar="ID", help="An experiment, as in 12, or a study: s3.")
]
IdsArgument = Annotated[
    list[str], typer.Argument(metavar="ID", help="Experiments, as in 12, or studies: s3.")
]

_PIPE_WIDTH = 100_000


class ExitCode(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    CANCELLED = 3
    NOT_REPRODUCED = 4
    UNREACHABLE = 5
    REJECTED = 6
    TIMED_OUT = 7
    INTERRUPTED = 130


def print_notice(message: str) -> None:
    print(escape_unprintable(message), file=sys.stderr, flush=True)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


def print_response(as_json: bool, data: Any, build_report: Callable[[], Report]) -> None:
    if as_json:
        print_json(data)
    else:
        print_report(build_report())


def print_report(report: Report) -> None:
    """Print `report` as `Text`, in which Rich ignores markup. Piped rows are not wrapped."""
    from rich.console import Console
    from rich.table import Column
    from rich.table import Table as Grid
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    for index, block in enumerate(report):
        if index and not isinstance(report[index - 1], Heading):
            console.line()
        if not isinstance(block, Table):
            text, style = (block.text, "bold") if isinstance(block, Heading) else (block, "")
            console.print(Text(escape_unprintable(text), style))
            continue
        columns = [
            Column(Text(title), justify="left" if alignment == "l" else "right", overflow="fold")
            for alignment, title in zip(
                block.columns, block.header or [""] * len(block.columns), strict=True
            )
        ]
        grid = Grid(*columns, box=None, pad_edge=False, show_header=bool(block.header))
        for row in block.rows:
            grid.add_row(*(Text(escape_unprintable(cell)) for cell in row))
        with console.capture() as captured:
            console.print(grid)
        print("\n".join(line.rstrip() for line in captured.get().splitlines()))
