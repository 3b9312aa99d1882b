"""Learning curves for papers and notebooks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from argand.errors import InputError
from argand.plotting.options import PlotOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from argand.experiments import Experiment

MAX_CURVES = 28  # As many as there are pairs of a colour and a dash pattern.


def plot_curves(experiments: Sequence[Experiment], **options: Unpack[PlotOptions]) -> Figure:
    if unknown := options.keys() - PlotOptions.__optional_keys__:
        raise TypeError(f"plot() has no option {min(unknown)!r}")
    if not 0 < len(experiments) <= MAX_CURVES:
        raise InputError(f"A figure has 1 to {MAX_CURVES} curves, not {len(experiments):,}.")
    if (labels := options.get("labels")) and len(labels) != len(experiments):
        raise InputError(f"labels has {len(labels)} items for {len(experiments)} experiments.")
    if not all(1 <= inches <= 40 for inches in options.get("size") or ()):
        raise InputError(f"size should be from 1 to 40 inches per side, not {options['size']}.")
    # Matplotlib takes most of a second to import.
    from argand.plotting.rendering import draw_figure

    return draw_figure(experiments, options)
