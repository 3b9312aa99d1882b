"""Progress bars for terminals and notebooks, and plain lines for logs."""

import html
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from argand.reports.markup import escape_unprintable

if TYPE_CHECKING:
    from argand.runs import Run

type ProgressCallback = Callable[[Run], None]


@contextmanager
def open_progress_display(enabled: bool | None) -> Iterator[ProgressCallback]:
    """Yield a progress callback. If `enabled` is None, only terminals and notebooks get output."""
    console = Console(stderr=True)
    if enabled is False or not (enabled or console.is_jupyter or console.is_terminal):
        yield lambda run: None
    elif console.is_jupyter:
        yield _create_notebook_callback()
    elif console.is_interactive:
        title, state = (TextColumn(f"{{task.fields[{key}]}}", markup=False) for key in ("a", "b"))
        with Progress(title, BarColumn(30), state, console=console, redirect_stdout=False) as bar:
            task = bar.add_task("", total=None, a="", b="")
            yield _create_terminal_callback(bar, task)
    else:
        yield _create_log_callback()


def _create_terminal_callback(bar: Progress, task: TaskID) -> ProgressCallback:
    printed_reasons = {None}

    def show_progress(run: Run) -> None:
        if (reason := run.progress["waiting_for"]) not in printed_reasons:
            printed_reasons.add(reason)
            bar.console.out(escape_unprintable(reason), highlight=False)
        completed, total = run.progress["completed"], run.progress["total"]
        bar.update(task, completed=completed, total=total, a=run.title, b=_format_progress(run))

    return show_progress


def _create_notebook_callback() -> ProgressCallback:
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)

    def show_progress(run: Run) -> None:
        text = _format_progress_line(run)
        bar = f'<progress value="{run.progress["fraction"]:f}"></progress> {html.escape(text)}'
        handle.update({"text/plain": text, "text/html": bar}, raw=True)

    return show_progress


def _create_log_callback() -> ProgressCallback:
    """A line for each tenth of the trials and each change of status."""
    last = None

    def show_progress(run: Run) -> None:
        nonlocal last
        state = (run.status, int(10 * run.progress["fraction"]), run.progress["waiting_for"])
        if state != last:
            print(_format_progress_line(run), file=sys.stderr, flush=True)
        last = state

    return show_progress


def _format_progress(run: Run) -> str:
    completed, total, seconds = (run.progress[key] for key in ("completed", "total", "eta_seconds"))
    remaining = f", {timedelta(seconds=round(seconds))} left" if seconds else ""
    return f"{completed:,}/{total:,} trials, {run.status}{remaining}"


def _format_progress_line(run: Run) -> str:
    reason = run.progress["waiting_for"]
    return escape_unprintable(
        f"{run.title}: {_format_progress(run)}" + (f". {reason}" if reason else "")
    )
