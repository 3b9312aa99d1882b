"""The keyword arguments of every `plot` function."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypedDict

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from argand.runs import Selection

DEFAULT_BINS = 5000

Statistic = Literal["mean", "median", "iqm"]


class PlotOptions(TypedDict, total=False):
    metric: str | None
    """By default the task's primary metric."""
    statistic: Statistic
    """The mean and the IQM have their 95% interval as a band; the median has the quartiles."""
    episodes: Selection
    smooth: int
    """The window of a trailing moving average, in episodes."""
    bins: int
    """The maximum number of points; adjacent episodes are averaged to fit. By default 5000."""
    log: bool | None
    """By default the scale is logarithmic for steps."""
    band: bool
    optimum: bool
    """Whether to mark the least attainable steps, where the experiments have the same."""
    labels: Sequence[str] | None
    title: str | None
    size: tuple[float, float] | None
    """Width and height in inches."""
    ax: Axes
    """Draw on these axes instead of a new figure."""
