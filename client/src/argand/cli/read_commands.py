"""The read-only commands."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from argand.cli.output import (
    IdArgument,
    IdsArgument,
    JsonOption,
    print_json,
    print_notice,
    print_report,
    print_response,
)
from argand.client import Client
from argand.errors import InputError
from argand.files import get_file_format, open_atomic
from argand.plotting import figures
from argand.plotting.options import DEFAULT_BINS, Statistic
from argand.reports import builders
from argand.studies import Study

app = typer.Typer()

ForceOption = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]
SelectionOption = Annotated[
    str | None, typer.Option(metavar="RANGES", help="Only these, as in 0-9,20,100-.")
]


@app.command("list")
def list_runs(
    words: Annotated[list[str] | None, typer.Argument(help="To find in names and notes.")] = None,
    studies: Annotated[bool, typer.Option("--studies", help="List studies instead.")] = False,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="TAG", help="Has all of these tags.")
    ] = None,
    status: Annotated[
        list[str] | None, typer.Option(metavar="STATUS", help="Has any of these statuses.")
    ] = None,
    owner: Annotated[str | None, typer.Option(help="A username.")] = None,
    study: Annotated[str | None, typer.Option(metavar="ID", help="Is in this study.")] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="FILTER=VALUE", help="Any filter, as in agent.alpha__gte=0.1."),
    ] = None,
    order: Annotated[
        str | None, typer.Option(metavar="FIELD", help="As in summary.final_steps.mean, or -id.")
    ] = None,
    limit: Annotated[int, typer.Option(min=0, help="The maximum row count; 0 for all.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Search the lab's experiments or studies, newest first."""
    scalar_filters = {"owner": owner, "study": study and study.lstrip("sS#"), "ordering": order}
    filters: dict[str, Any] = {key: [value] for key, value in scalar_filters.items() if value}
    filters |= {key: values for key, values in {"tag": tag, "status": status}.items() if values}
    for condition in where or ():
        name, _, value = condition.partition("=")
        if not value or name in ("limit", "cursor", "text") or name.endswith(("<", ">", "!")):
            raise InputError(f"--where {condition}: write a filter as in agent.alpha__gte=0.1")
        filters.setdefault(name.strip(), []).append(value.strip())
    with Client() as client:
        search = client.studies if studies else client.search
        runs = search(" ".join(words or ()), limit=limit + 1 if limit else None, **filters)
    rows = [run.data for run in runs[: limit or None]]
    build_report = (
        builders.build_study_list_report if studies else builders.build_experiment_list_report
    )
    print_response(as_json, rows, lambda: build_report(rows))
    if len(runs) > len(rows):
        print_notice(f"There are more than these {limit:,}. `--limit 0` lists all.")


@app.command("show")
def show_run(
    id: IdArgument,
    spec: Annotated[bool, typer.Option("--spec", help="Only its spec, to run again.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show an experiment's statistics, or a study's ranking."""
    with Client() as client:
        run = client.resolve_reference(id)
        if spec:
            print_json({"name": run.name, "tags": run.data["tags"], **run.spec})
        elif as_json and isinstance(run, Study):
            print_json({**run.data, "results": run.results()})
        else:
            print_response(as_json, run.data, run.build_report)


@app.command("compare")
def compare_experiments(
    ids: IdsArgument,
    metric: Annotated[str | None, typer.Option(help="A statistic, such as auc_steps.")] = None,
    confidence: Annotated[float, typer.Option(help="Of the intervals.")] = 0.95,
    interval: Annotated[
        Literal["robust", "t"], typer.Option(help="robust allows for unobserved outliers.")
    ] = "robust",
    format: Annotated[
        Literal["text", "markdown", "latex"], typer.Option(help="How to write the tables.")
    ] = "text",
    as_json: JsonOption = False,
) -> None:
    """Test which experiments differ."""
    with Client() as client:
        comparison = client.compare(ids, metric=metric, confidence=confidence, interval=interval)
    if as_json or format == "text":
        print_response(as_json, comparison.data, comparison.build_report)
    else:
        sys.stdout.write(comparison.to_latex() if format == "latex" else comparison.to_markdown())


@app.command("plot")
def plot_experiments(
    ids: IdsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .pdf, .svg or .png file.")],
    metric: Annotated[str | None, typer.Option(help="By default steps, or return.")] = None,
    statistic: Annotated[Statistic, typer.Option(help="Across trials.")] = "mean",
    episodes: SelectionOption = None,
    smooth: Annotated[int, typer.Option(help="The moving average's window, in episodes.")] = 1,
    bins: Annotated[int, typer.Option(help="The maximum number of points.")] = DEFAULT_BINS,
    log: Annotated[
        bool | None, typer.Option("--log/--linear", help="By default log for steps.")
    ] = None,
    band: Annotated[bool, typer.Option(help="Show the interval or the quartiles.")] = True,
    optimum: Annotated[bool, typer.Option(help="Mark the shortest path.")] = True,
    label: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Give one for each curve.")
    ] = None,
    title: Annotated[str | None, typer.Option(help="Above the figure.")] = None,
    size: Annotated[
        tuple[float, float] | None, typer.Option(metavar="WIDTH HEIGHT", help="In inches.")
    ] = None,
    force: ForceOption = False,
) -> None:
    """Draw learning curves for a paper."""
    file_format = get_file_format(output, ("pdf", "svg", "png"))
    with Client() as client, open_atomic(output, overwrite=force) as file:
        figure = figures.plot_curves(
            client.experiments(ids),
            metric=metric,
            statistic=statistic,
            episodes=episodes,
            smooth=smooth,
            bins=bins,
            log=log,
            band=band,
            optimum=optimum,
            labels=label,
            title=title,
            size=size,
        )
        reproducible_metadata = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
        figure.savefig(file, format=file_format, metadata=reproducible_metadata[file_format])
    print_report([f"Wrote {output}"])


@app.command("export")
def export_results(
    id: IdArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .csv, .parquet or .jsonl file.")
    ],
    table: Annotated[
        Literal["episodes", "evaluations", "trials"], typer.Option(help="What a row is.")
    ] = "episodes",
    trials: SelectionOption = None,
    episodes: SelectionOption = None,
    columns: Annotated[str | None, typer.Option(help="Only these, as in trial,steps.")] = None,
    force: ForceOption = False,
) -> None:
    """Save the episodes or trials of an experiment or a study."""
    with Client() as client:
        run = client.resolve_reference(id)
        run.export(
            output,
            table=table,
            trials=trials,
            episodes=episodes,
            columns=columns.split(",") if columns else (),
            overwrite=force,
        )
    if run.status != "succeeded":
        print_notice(
            f"{run.title} has not succeeded ({run.status}): these are its finished trials."
        )
    print_report([f"Wrote {output}"])
