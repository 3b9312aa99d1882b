"""Render learning curves with Matplotlib, without using pyplot or changing global settings."""

import io
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import matplotlib as mpl
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from pandas import DataFrame

from argand.errors import InputError
from argand.plotting.options import DEFAULT_BINS, PlotOptions
from argand.reports import builders
from argand.reports.markup import escape_unprintable

if TYPE_CHECKING:
    from argand.experiments import Experiment

# Okabe and Ito's palette, less its faint yellow. The dashes tell curves apart in grey print too.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LINE_STYLES = ("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)))
_STATISTIC_COLUMNS = {
    "mean": ("mean", "low", "high"),
    "median": ("median", "q0.25", "q0.75"),
    "iqm": ("iqm", "iqm_low", "iqm_high"),
}
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "grid.linewidth": 0.6,
}
# Publishers reject Type 3 fonts. Without a date or random ids, equal data give equal files.
_SAVEFIG_STYLE: dict[Any, Any] = {"pdf.fonttype": 42, "svg.hashsalt": "argand", "savefig.dpi": 300}
_CJK_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Yu Gothic", "IPAGothic", "WenQuanYi Zen Hei")
_LITERAL_TEXT_OPTIONS: dict[str, Any] = {"parse_math": False, "usetex": False}
_MAX_LABEL_LENGTH = 70
_FIGURE_WIDTH_INCHES = 5.5  # The text width of a one-column page.
_LEGEND_HANDLE_INCHES = 0.6  # A legend's handle, with its padding.


class PaperFigure(Figure):
    """Saves in print quality, and shows in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with mpl.rc_context(_SAVEFIG_STYLE):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=120)
        return buffer.getvalue()


def draw_figure(experiments: Sequence[Experiment], options: PlotOptions) -> Figure:
    curves = _fetch_curves(experiments, options)
    labels = list(options.get("labels") or _build_legend_labels(experiments, curves))
    if axes := options.get("ax"):
        _draw_axes(axes, experiments, curves, labels, options)
        return cast(Figure, axes.figure)
    installed = set(font_manager.get_font_names())
    fonts = [*mpl.rcParams["font.family"], *(font for font in _CJK_FONTS if font in installed)]
    with mpl.rc_context(_STYLE | {"font.family": fonts}):
        line_count = sum(
            1 + _wrap_label(label, _FIGURE_WIDTH_INCHES).count("\n") for label in labels
        )
        legend_rows = -(-(line_count + 1) // _count_legend_columns(labels, _FIGURE_WIDTH_INCHES))
        size = options.get("size") or (_FIGURE_WIDTH_INCHES, 3.2 + 0.19 * legend_rows)
        figure = PaperFigure(figsize=size, layout="constrained")
        _draw_axes(figure.add_subplot(), experiments, curves, labels, options)
    return figure


def _fetch_curves(experiments: Sequence[Experiment], options: PlotOptions) -> list[DataFrame]:
    statistic = options.get("statistic", "mean")
    if statistic not in _STATISTIC_COLUMNS:
        raise InputError(f"statistic should be mean, median or iqm, not {statistic!r}.")

    def fetch_metric(metric: str | None) -> list[DataFrame]:
        return [
            experiment.curve(
                metric,
                episodes=options.get("episodes"),
                smooth=options.get("smooth", 1),
                bins=options.get("bins", DEFAULT_BINS),
                iqm=statistic == "iqm",
                quantiles=(0.25, 0.75) if statistic == "median" else (),
            )
            for experiment in experiments
        ]

    curves = fetch_metric(options.get("metric"))
    if len({curve.attrs["metric"] for curve in curves}) == 1:
        return curves
    discounts = [experiment.spec["environment"].get("discount", 1) for experiment in experiments]
    return fetch_metric("discounted_return" if max(discounts) < 1 else "return")


def _draw_axes(
    axes: Axes,
    experiments: Sequence[Experiment],
    curves: list[DataFrame],
    labels: list[str],
    options: PlotOptions,
) -> None:
    metric, statistic = curves[0].attrs["metric"], options.get("statistic", "mean")
    is_steps = metric in ("steps", "evaluation_steps")
    if is_steps if options.get("log") is None else options["log"]:
        _use_log_scale(axes)
    lines = [_draw_line(axes, curve, statistic, index) for index, curve in enumerate(curves)]
    optima = {experiment.data["target_steps"] for experiment in experiments}
    if is_steps and options.get("optimum", True) and len(optima) == 1 and (optimum := optima.pop()):
        lines.append(axes.axhline(optimum, color="0.35", linewidth=0.8, linestyle=(0, (2, 2))))
        name = (
            "shortest path" if optimum == experiments[0].optimal_steps else "best with full sight"
        )
        labels.append(f"{name} ({builders.format_number(optimum)})")
    if options.get("band", True):
        _add_bands(axes, curves, lines, statistic)
    if all(curve.empty for curve in curves):
        axes.text(0.5, 0.5, "No trial has finished yet", ha="center", transform=axes.transAxes)
    axes.margins(x=0)
    axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    axes.set_xlabel(_format_x_label(curves))
    axes.set_ylabel(
        _format_y_label(metric, statistic, options.get("band", True)), **_LITERAL_TEXT_OPTIONS
    )
    if title := options.get("title"):
        axes.set_title(escape_unprintable(title), **_LITERAL_TEXT_OPTIONS)
    _add_legend(axes, lines, labels, owns_figure="ax" not in options)


def _draw_line(axes: Axes, curve: DataFrame, statistic: str, index: int) -> Line2D:
    (line,) = axes.plot(
        curve["episode"],
        curve.get(_STATISTIC_COLUMNS[statistic][0], []),
        color=COLORS[index % len(COLORS)],
        linestyle=LINE_STYLES[index % len(LINE_STYLES)],
        linewidth=1.2,
        marker="o" if len(curve) == 1 else "",
    )
    return line


def _add_bands(axes: Axes, curves: list[DataFrame], lines: list[Line2D], statistic: str) -> None:
    _, low, high = _STATISTIC_COLUMNS[statistic]
    lower_limit = axes.get_ylim()[0]
    for curve, line in zip(curves, lines, strict=False):
        if not curve.empty:
            color = line.get_color()
            axes.fill_between(
                curve["episode"], curve[low], curve[high], color=color, alpha=0.18, linewidth=0
            )
    if axes.get_yscale() == "log":  # An interval that nears zero would flatten every curve.
        axes.set_ylim(bottom=lower_limit)


def _use_log_scale(axes: Axes) -> None:
    """Use a log y-axis with plain tick labels, also at 2 and 5 while they fit."""

    def format_minor_tick(value: float, _: int) -> str:
        low, high = axes.get_ylim()
        labeled_digits = "23456789" if high < 6 * low else "25" if high < 1000 * low else ""
        return f"{value:,g}" if f"{value:e}"[0] in labeled_digits or high < 2 * low else ""

    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
    axes.yaxis.set_minor_formatter(ticker.FuncFormatter(format_minor_tick))


def _build_legend_labels(experiments: Sequence[Experiment], curves: list[DataFrame]) -> list[str]:
    labels = []
    names = builders.build_labels([experiment.data for experiment in experiments])
    for name, experiment, curve in zip(names, experiments, curves, strict=True):
        completed, total = curve.attrs["trials"], experiment.progress["total"]
        name = name if len(name) <= _MAX_LABEL_LENGTH else f"{name[: _MAX_LABEL_LENGTH - 1]}…"
        labels.append(name if completed >= total else f"{name} ({completed:,} of {total:,} trials)")
    return labels


def _format_y_label(metric: str, statistic: str, has_band: bool) -> str:
    unit = " per episode" if metric in ("steps", "return", "discounted_return") else ""
    band = " and quartiles" if statistic == "median" else " and 95% interval"
    center = "IQM" if statistic == "iqm" else statistic
    return f"{metric.replace('_', ' ').capitalize()}{unit}\n({center}{band if has_band else ''})"


def _format_x_label(curves: list[DataFrame]) -> str:
    """Mention the smoothing and binning of `curves`."""
    notes = []
    if (smooth := curves[0].attrs["smooth"]) > 1:
        notes.append(f"smoothed over {smooth:,}")
    if (width := max(curve.attrs["bin_width"] for curve in curves)) > 1:
        notes.append(f"in bins of {width:,}")
    return f"Episode ({', '.join(notes)})" if notes else "Episode"


def _measure_text_width(text: str) -> float:
    font = font_manager.FontProperties(size=mpl.rcParams["legend.fontsize"])
    lines = escape_unprintable(text).split("\n")
    return (
        max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines) / 72
    )


def _wrap_label(label: str, inches: float) -> str:
    """Wrap `label` for a legend `inches` wide. A legend wider than the figure is clipped."""
    text = label = escape_unprintable(label)
    line_length = len(label)
    while _measure_text_width(text) > inches - _LEGEND_HANDLE_INCHES and line_length > 1:
        line_length = line_length * 9 // 10
        text = textwrap.fill(label, line_length)
    return text


def _count_legend_columns(labels: list[str], inches: float) -> int:
    widest = max(map(_measure_text_width, ["shortest path (25)", *labels]))
    return max(1, int(inches // (widest + _LEGEND_HANDLE_INCHES)))


def _add_legend(axes: Axes, lines: list[Line2D], labels: list[str], owns_figure: bool) -> None:
    """The labels are set afterwards, since a legend hides those that begin with "_"."""
    placeholders = ["x"] * len(lines)
    if owns_figure:  # Below the axes, where it covers no curve.
        inches = cast(Figure, axes.figure).get_figwidth()
        columns = _count_legend_columns(labels, inches)
        labels = [_wrap_label(label, inches) for label in labels]
        legend = axes.figure.legend(
            lines, placeholders, loc="outside lower center", ncols=columns, frameon=False
        )
    else:
        legend = axes.legend(lines, placeholders, loc="best", frameon=False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=escape_unprintable(label), **_LITERAL_TEXT_OPTIONS)
