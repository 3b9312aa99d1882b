"""An experiment, and a list of them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Unpack, overload

from argand.errors import ArgandError
from argand.plotting.figures import plot_curves
from argand.plotting.options import PlotOptions
from argand.reports import builders
from argand.reports.markup import Report, Reportable
from argand.runs import ACTIVE_STATUSES, Run, Selection, format_selection, schedule_polls

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Verification(NamedTuple):
    """True if every bit of the recomputed trials equals what is stored."""

    experiment: int
    matches: bool
    trials: list[int]
    mismatched: list[int]

    def __bool__(self) -> bool:
        return self.matches

    def __str__(self) -> str:
        if self.matches:
            return f"Experiment {self.experiment}: {len(self.trials)} trials match in every bit."
        summary = f"{len(self.mismatched)} of {len(self.trials)} trials DO NOT MATCH"
        return f"Experiment {self.experiment}: {summary}: {', '.join(map(str, self.mismatched))}"


class Experiment(Run):
    resource_name = "experiment"
    collection = "experiments"

    @property
    def reference(self) -> str:
        return str(self.id)

    @property
    def error(self) -> str | None:
        return self.data["error"]

    @property
    def spec(self) -> dict[str, Any]:
        """With defaults filled in. Submitting it again names the same trials."""
        if "name" not in self.data["spec"]["environment"]:
            return self._transport.get(self._path)["spec"]  # Lists leave out layouts and tables.
        return self.data["spec"]

    @property
    def summary(self) -> dict[str, Any] | None:
        """Statistics over the completed trials, such as `summary["final_steps"]["mean"]`."""
        return self.data["summary"]

    @property
    def optimal_steps(self) -> float | None:
        return self.data["optimal_steps"]

    def analysis(self, **params: Any) -> dict[str, Any]:
        """The summary, with the distribution of finals and the episodes until a `threshold`."""
        return self._transport.get(f"{self._path}summary/", params)

    def curve(
        self,
        metric: str | None = None,
        *,
        episodes: Selection = None,
        smooth: int = 1,
        bins: int | None = None,
        confidence: float | None = None,
        interval: str | None = None,
        iqm: bool = False,
        quantiles: Sequence[float] = (),
        singles: Selection = None,
    ) -> DataFrame:
        """`episode`, `mean`, `low`, `high` and `median`, across the completed trials.

        Quantiles come as `q0.25` and single trials as `trial_0`. `attrs` has the `metric`, and how
        many `trials` are covered.
        """
        import pandas as pd

        params = {
            "metric": metric,
            "episodes": format_selection(episodes),
            "smooth": smooth,
            "bins": bins,
            "confidence": confidence,
            "interval": interval,
            "iqm": iqm,
            "quantiles": list(quantiles),
            "singles": format_selection(singles),
        }
        response = self._transport.get(f"{self._path}curve/", params)
        columns = {key: value for key, value in response.items() if isinstance(value, list)}
        columns |= {f"q{level}": values for level, values in response["quantiles"].items()}
        columns |= {f"trial_{trial}": values for trial, values in response["singles"].items()}
        frame = pd.DataFrame(columns, dtype=float).astype({"episode": int})
        frame.attrs = {
            key: value for key, value in response.items() if isinstance(value, str | int | float)
        }
        return frame

    def plot(self, **options: Unpack[PlotOptions]) -> Figure:
        """Its learning curve."""
        return plot_curves([self], **options)

    def extend(self, add: int | None = None, *, trials: int | None = None) -> Self:
        """Add `add` trials, or extend to `trials` in total.

        The result equals a single larger run.
        """
        return self._post_action("extend/", {"add": add, "trials": trials})

    def verify(self, sample: int = 10, *, timeout: float | None = None) -> Verification:
        """Have a worker compute a random sample of trials again, and compare the bits."""
        path = f"{self._path}verify/"
        job = self._transport.send_json("POST", path, {"sample": sample})
        job = self._wait_for_job(job, path, timeout, {"job": job["id"]})
        return Verification(self.id, job["matches"], job["trials"], job["mismatched"])

    def replay(self, trial: int, episode: int, *, timeout: float | None = None) -> dict[str, Any]:
        """One episode's `trajectory`, and the `tables` learned by then."""
        path = f"{self._path}trials/{trial}/episodes/{episode}/replay/"
        return self._wait_for_job(self._transport.get(path), path, timeout)["replay"]

    def build_report(self) -> Report:
        return builders.build_experiment_report(self.data)

    def _wait_for_job(
        self,
        job: dict[str, Any],
        path: str,
        timeout: float | None,
        query: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        description = f"Recomputing experiment {self.id}"
        polls = schedule_polls(timeout, description)
        while job["status"] in ACTIVE_STATUSES:
            next(polls)
            job = self._transport.get(path, query)
        if job["status"] != "succeeded":
            raise ArgandError(f"{description} failed: {job['error']}")
        return job


class Experiments(Reportable, Sequence[Experiment]):
    """The results of a search, or the experiments of a study."""

    def __init__(self, experiments: Iterable[Experiment]) -> None:
        self._experiments = list(experiments)

    @overload
    def __getitem__(self, index: int) -> Experiment: ...
    @overload
    def __getitem__(self, index: slice) -> Experiments: ...
    def __getitem__(self, index: int | slice) -> Experiment | Experiments:
        return (
            Experiments(self._experiments[index])
            if isinstance(index, slice)
            else self._experiments[index]
        )

    def __len__(self) -> int:
        return len(self._experiments)

    def __repr__(self) -> str:
        return repr(self._experiments)

    def frame(self) -> DataFrame:
        """Rows by id, with columns such as `agent.alpha` and `summary.final_steps.mean`."""
        import pandas as pd

        rows = [_flatten_experiment(experiment.data) for experiment in self]
        frame = pd.DataFrame(rows, columns=None if rows else ["id"]).set_index("id")
        for column in frame.columns.intersection(["created_at", "started_at", "finished_at"]):
            frame[column] = pd.to_datetime(frame[column], format="ISO8601", utc=True)
        return frame

    def plot(self, **options: Unpack[PlotOptions]) -> Figure:
        """Their learning curves, on one pair of axes."""
        return plot_curves(self, **options)

    def build_report(self) -> Report:
        return builders.build_experiment_list_report([experiment.data for experiment in self])


def _flatten_experiment(data: dict[str, Any]) -> dict[str, Any]:
    """Flatten `data` to the dotted names that filters use."""
    fields = {key: value for key, value in data.items() if key not in ("spec", "variant")}
    variant = (data["variant"] or {}).get("variant")
    return builders.flatten_dict({**fields, "variant": variant, **data["spec"]})
