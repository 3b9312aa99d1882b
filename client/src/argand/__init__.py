"""The client of an Argand lab.

    experiment = argand.submit("spec.yaml", {"agent.alpha": 0.1}).wait()
    experiment.plot().savefig("curve.pdf")

The functions here use the lab that `Client()` resolves. Create a `Client` to use another.
"""

import time
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, Unpack

from argand import logins
from argand.client import Client, Reference, SpecSource, flatten_references
from argand.comparisons import Comparison
from argand.errors import (
    ArgandError,
    FieldError,
    InputError,
    Refused,
    Unreachable,
    Unsuccessful,
    WaitTimeout,
)
from argand.experiments import Experiment, Experiments, Verification
from argand.plotting import figures
from argand.plotting.options import PlotOptions
from argand.runs import Run
from argand.studies import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "ArgandError",
    "Client",
    "Comparison",
    "Experiment",
    "Experiments",
    "FieldError",
    "InputError",
    "Refused",
    "Study",
    "Unreachable",
    "Unsuccessful",
    "Verification",
    "WaitTimeout",
    "compare",
    "experiment",
    "plot",
    "search",
    "study",
    "submit",
    "wait",
]


def submit(spec: SpecSource, changes: Mapping[str, Any] | None = None) -> Experiment | Study:
    """Start an Experiment or a Study. `changes` are by dotted path: {"agent.alpha": 0.1}."""
    return _get_default_client().submit(spec, changes)


def experiment(id: int) -> Experiment:
    return _get_default_client().experiment(id)


def study(id: int) -> Study:
    return _get_default_client().study(id)


def search(text: str = "", *, limit: int | None = None, **filters: Any) -> Experiments:
    """Return the matching experiments: search("ring", tag="paper", agent__alpha__gte=0.1)."""
    return _get_default_client().search(text, limit=limit, **filters)


def wait(
    *references: Reference | Iterable[Reference],
    timeout: float | None = None,
    progress: bool | None = None,
    check: bool = True,
) -> list[Experiment | Study]:
    """Block until all have finished. With `check`, raise Unsuccessful unless all succeeded."""
    flat_references, start_time = list(flatten_references(references)), time.monotonic()
    runs = [
        reference
        if isinstance(reference, Experiment | Study)
        else _select_client(flat_references).resolve_reference(reference)
        for reference in flat_references
    ]
    for run in runs:
        remaining = timeout and max(0, timeout - (time.monotonic() - start_time))
        run.wait(timeout=remaining, progress=progress, check=False)
    for run in runs:
        if check and run.status != "succeeded":
            raise Unsuccessful(run)
    return runs


def compare(
    *references: Reference | Iterable[Reference],
    metric: str | None = None,
    confidence: float | None = None,
    interval: str | None = None,
) -> Comparison:
    """Test every pair of experiments. A study expands to its experiments."""
    flat_references = list(flatten_references(references))
    return _select_client(flat_references).compare(
        flat_references, metric=metric, confidence=confidence, interval=interval
    )


def plot(*references: Reference | Iterable[Reference], **options: Unpack[PlotOptions]) -> Figure:
    """Plot learning curves on one pair of axes. A study expands to its experiments."""
    flat_references = list(flatten_references(references))
    return figures.plot_curves(
        _select_client(flat_references).experiments(flat_references), **options
    )


def _select_client(references: list[Reference]) -> Client:
    """Return the client of the first Run in `references`, or the default client."""
    return (
        next((reference.client for reference in references if isinstance(reference, Run)), None)
        or _get_default_client()
    )


def _get_default_client() -> Client:
    return _get_cached_client(logins.resolve_login())


@cache
def _get_cached_client(login: logins.Login) -> Client:
    return Client(login.url, login.token)
