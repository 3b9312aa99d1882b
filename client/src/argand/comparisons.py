"""The lab's statistical comparison of experiments."""

from typing import TYPE_CHECKING, Any, Unpack

from argand.experiments import Experiments
from argand.plotting.figures import plot_curves
from argand.plotting.options import PlotOptions
from argand.reports import builders
from argand.reports.markup import Report, Reportable

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Comparison(Reportable):
    """`data` is the complete API response."""

    def __init__(self, data: dict[str, Any], experiments: Experiments) -> None:
        self.data = data
        self.experiments = experiments

    def __repr__(self) -> str:
        ids = [experiment.id for experiment in self.experiments]
        return f"<Comparison of {ids} in {self.data['figure']}>"

    def __str__(self) -> str:
        return "\n".join(pair["sentence"] for pair in self.data["pairs"])

    def frame(self) -> DataFrame:
        """A row for each experiment, by id: its estimates, and the parameters that differ."""
        import pandas as pd

        estimates = pd.DataFrame(self.data["experiments"])
        return estimates.assign(
            **{
                f"spec.{path}" if path in estimates else path: values
                for path, values in self.data["differing_parameters"].items()
            }
        ).set_index("id")

    def pairs(self) -> DataFrame:
        """A row for each pair: the difference, its interval, the test and the conclusion."""
        import pandas as pd

        return pd.DataFrame(self.data["pairs"])

    def plot(self, **options: Unpack[PlotOptions]) -> Figure:
        """The learning curves, by default of the metric that was compared."""
        statistic = self.data["figure"]
        if statistic.startswith(("final_", "auc_")):
            options.setdefault("metric", statistic.partition("_")[2])
        return plot_curves(self.experiments, **options)

    def build_report(self) -> Report:
        return builders.build_comparison_report(
            self.data, [experiment.data for experiment in self.experiments]
        )
