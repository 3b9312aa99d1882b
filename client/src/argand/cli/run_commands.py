"""The commands that submit, follow and modify experiments and studies."""

from typing import Annotated

import typer

from argand import overrides
from argand.cli.output import (
    ExitCode,
    IdArgument,
    JsonOption,
    print_json,
    print_notice,
    print_report,
    print_response,
)
from argand.client import Client
from argand.errors import Unsuccessful
from argand.reports import builders
from argand.runs import Run
from argand.studies import Study

app = typer.Typer()

WaitOption = Annotated[bool, typer.Option(help="Follow it to its end, and exit as it ends.")]
TimeoutOption = Annotated[
    float | None, typer.Option(min=0, metavar="SECONDS", help="Stop waiting after this time.")
]


@app.command("run")
def submit_spec(
    file: Annotated[str, typer.Argument(help="A YAML or JSON spec, or - for standard input.")],
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="PATH=VALUE", help="An override, as in agent.alpha=0.1."),
    ] = None,
    wait: WaitOption = True,
    timeout: TimeoutOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only validate the spec and estimate its cost.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run an experiment or a study from a file."""
    spec = overrides.apply_overrides(file, dict(map(overrides.parse_override, assignments or ())))
    with Client() as client:
        if dry_run:
            preview = client.preview(spec)
            print_response(as_json, preview, lambda: builders.build_preview_report(preview))
        else:
            _wait_and_report(client.submit(spec), wait, timeout, as_json)


@app.command("watch")
def watch_run(id: IdArgument, timeout: TimeoutOption = None, as_json: JsonOption = False) -> None:
    """Follow an experiment or a study to its end."""
    with Client() as client:
        _wait_and_report(client.resolve_reference(id), True, timeout, as_json)


@app.command("cancel")
def cancel_run(id: IdArgument, as_json: JsonOption = False) -> None:
    """Stop an experiment or a study, and keep the finished trials."""
    with Client() as client:
        _print_status(client.resolve_reference(id).cancel(), as_json)


@app.command("resume")
def resume_run(
    id: IdArgument,
    wait: WaitOption = True,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue after a cancellation or a failure."""
    with Client() as client:
        _wait_and_report(client.resolve_reference(id).resume(), wait, timeout, as_json)


@app.command("extend")
def extend_experiment(
    id: Annotated[int, typer.Argument(metavar="ID", help="An experiment.")],
    add: Annotated[int | None, typer.Option(help="The number of trials to add.")] = None,
    trials: Annotated[int | None, typer.Option(help="The new total.")] = None,
    wait: WaitOption = True,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add trials to an experiment."""
    with Client() as client:
        _wait_and_report(client.experiment(id).extend(add, trials=trials), wait, timeout, as_json)


@app.command("verify")
def verify_run(
    id: IdArgument,
    sample: Annotated[int, typer.Option(help="Trials to draw from each experiment.")] = 10,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compute a sample of trials again, and compare every bit."""
    results = []
    with Client() as client:
        run = client.resolve_reference(id)
        experiments = client.experiments(run)
        verifiable = [experiment for experiment in experiments if experiment.progress["completed"]]
        # If no experiment has a completed trial, the lab's error reports that.
        for experiment in verifiable or experiments:
            results.append(result := experiment.verify(sample, timeout=timeout))
            if not as_json:
                print_report([str(result)])
    if as_json:
        rows = [result._asdict() for result in results]
        print_json(rows if isinstance(run, Study) else rows[0])
    if not all(results):
        raise typer.Exit(ExitCode.NOT_REPRODUCED)


@app.command("delete")
def delete_run(id: IdArgument) -> None:
    """Stop and hide an experiment or a study."""
    with Client() as client:
        (run := client.resolve_reference(id)).delete()
    print_report([f"{run.title} is deleted. `argand restore {run.reference}` undoes this."])


@app.command("restore")
def restore_run(id: IdArgument, as_json: JsonOption = False) -> None:
    """Restore a deleted experiment or study."""
    with Client() as client:
        _print_status(client.restore(id), as_json)


def _print_status(run: Run, as_json: bool) -> None:
    print_response(as_json, run.data, lambda: [f"{run.title}: {run.status}. {run.url}"])


def _wait_and_report(run: Run, wait: bool, timeout: float | None, as_json: bool) -> None:
    if not wait:
        _print_status(run, as_json)
        return
    try:
        print_notice(run.url)
        run.wait(timeout=timeout, progress=True, check=False)
    except KeyboardInterrupt:
        print_notice(
            f"\n{run.title} goes on in the lab. "
            f"Use `argand watch {run.reference}` or `argand cancel {run.reference}`."
        )
        raise typer.Exit(ExitCode.INTERRUPTED) from None
    print_response(as_json, run.data, run.build_report)
    if run.status != "succeeded":
        raise Unsuccessful(run)
