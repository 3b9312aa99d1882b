"""A study: many experiments from one spec."""

from typing import TYPE_CHECKING, Any, Unpack

from argand.experiments import Experiments
from argand.plotting.figures import plot_curves
from argand.plotting.options import PlotOptions
from argand.reports import builders
from argand.reports.markup import Report
from argand.runs import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Study(Run):
    """Its trials and episodes have an `experiment` column, and one for each varied parameter."""

    resource_name = "study"
    collection = "studies"

    @property
    def reference(self) -> str:
        return f"s{self.id}"

    @property
    def error(self) -> str | None:
        """That of its first failed experiment."""
        if not self.progress["by_status"]["failed"]:
            return None
        failed = self.experiments(status="failed")
        return f"experiment {failed[0].id}: {failed[0].error}" if failed else None

    @property
    def spec(self) -> dict[str, Any]:
        return (self if "spec" in self.data else self.refresh()).data["spec"]

    def experiments(self, **filters: Any) -> Experiments:
        """In the order of the spec. Takes the filters of `search`."""
        return self.client.search(**{"ordering": "id", **filters, "study": self.id})

    def results(self, figure: str | None = None) -> dict[str, Any]:
        """The ranked `boards`, the `families` across environments, and the `sensitivity`."""
        return self._transport.get(f"{self._path}results/", {"figure": figure})

    def ranking(self, figure: str | None = None) -> DataFrame:
        """A row for each experiment, best first within each environment and budget."""
        import pandas as pd

        rankings = self.results(figure)["boards"]
        ranking_columns = [
            "environment",
            "environment_digest",
            "optimal_steps",
            "episodes",
            "figure",
        ]
        return pd.json_normalize(rankings, "rows", [*ranking_columns]).infer_objects()

    def rerun(self, **params: int | str) -> Study:
        """A new study of the winner on a fresh seed. Takes `top`, `figure`, `trials`, `seed`."""
        return Study(self.client, self._transport.send_json("POST", f"{self._path}rerun/", params))

    def plot(self, **options: Unpack[PlotOptions]) -> Figure:
        """Its experiments' learning curves, on one pair of axes."""
        return plot_curves(self.experiments(), **options)

    def build_report(self) -> Report:
        return builders.build_study_report(self.data, self.results())

    def _poll_status(self, retry_timeout: float) -> None:
        progress = self._transport.get(f"{self._path}progress/", retry_timeout=retry_timeout)
        self.data |= {"status": progress["status"], "progress": progress}
