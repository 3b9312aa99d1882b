"""Learning curves, from every completed trial."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from django.db import transaction
from numpy.typing import NDArray
from pydantic import Field

from agents.errors import FieldError, SpecError
from experiments.core import disk_space
from experiments.core.base_schemas import FloatArray, IntegerArray, QueryParams, ResponseModel
from experiments.core.limits import MAX_EPISODES
from experiments.models import Experiment, PrecomputedCurve
from experiments.results.analysis import scales
from experiments.results.analysis.caching import cache_by_trials
from experiments.results.analysis.metrics import Metric, resolve_metric
from experiments.results.analysis.transposition import transpose_chunks
from experiments.results.query_params import (
    COMMA_SEPARATED,
    Confidence,
    IndexRanges,
    parse_index_mask,
    take_columns,
)
from experiments.results.storage import trial_reader
from experiments.statistics import estimates, robust, series

MAX_CURVE_VALUES = 5 * MAX_EPISODES  # The longest plain curve.
MAX_TRIAL_CURVES = 1000
# In episodes. A smaller curve is fast to compute, and a larger one would block a worker.
_PRECOMPUTED_SIZES = range(1_000_000, 100_000_001)
_MIN_PRECOMPUTED_TRIALS = 50  # With fewer, the curve would add much to the size of the trials.


class CurveQueryParams(QueryParams):
    metric: str | None = None
    """`steps`, `return`, `discounted_return`, `reward_per_step`, `success_rate`, a learner's custom
    metric, or `evaluation_steps`, `evaluation_return`, `evaluation_discounted_return`,
    `evaluation_success_rate`. The default is the environment's primary metric."""
    episodes: IndexRanges | None = None
    """Only these episodes, such as `1000-1999`."""
    smooth: int = Field(1, ge=1, le=MAX_EPISODES)
    """The window of a trailing moving average within each trial, in points."""
    bins: int | None = Field(None, ge=1, le=MAX_EPISODES)
    """The maximum number of points. Adjacent points are averaged within each trial."""
    confidence: Confidence = estimates.DEFAULT_CONFIDENCE
    """The intervals' confidence level."""
    interval: robust.Method = "robust"
    """`robust` allows for outliers that the sample lacks; `t`, Student's interval, does not."""
    iqm: bool = False
    """Add the interquartile mean and its interval."""
    quantiles: Annotated[
        list[Annotated[float, Field(ge=0, le=1)]], Field(max_length=21), COMMA_SEPARATED
    ] = []
    """Add these quantiles across trials, such as `0.25,0.75`."""
    singles: IndexRanges | None = None
    """Add the curves of these trials, such as `0-9`, as far as they are completed."""


class CurveResponse(ResponseModel):
    """Every list has one value for each point."""

    metric: str
    trials: int
    """It covers trials 0 … trials − 1."""
    confidence: float
    interval: Literal["robust", "t", "wilson"]
    """Wilson's replaces Student's for a success rate that is neither smoothed nor binned."""
    smooth: int
    bin_width: int
    episode: IntegerArray
    """The first episode of each bin."""
    mean: FloatArray
    low: FloatArray
    """The mean's confidence interval. Null for one trial."""
    high: FloatArray
    median: FloatArray
    iqm: FloatArray | None = None
    iqm_low: FloatArray | None = None
    iqm_high: FloatArray | None = None
    quantiles: dict[str, FloatArray] = {}
    """By level, such as `"0.25"`."""
    singles: dict[str, FloatArray] = {}
    """By trial."""


def precompute_curve_on_commit(experiment: Experiment) -> None:
    """Store the default curve of a large `experiment`, so that its first request is fast.

    A failure is only logged: the curve is then computed on request.
    """
    if _should_precompute(experiment):
        transaction.on_commit(lambda: _store_default_curve(experiment), robust=True)


def _store_default_curve(experiment: Experiment) -> None:
    curve = _compute_curve(experiment, CurveQueryParams())
    content = np.array([curve.mean, curve.low, curve.high, curve.median], "<f8").tobytes()
    disk_space.require_spare_bytes(2 * len(content))  # The row, and its WAL.
    PrecomputedCurve.objects.bulk_create(
        [PrecomputedCurve(trial_set=experiment.trial_set, trials=curve.trials, content=content)],
        ignore_conflicts=True,
    )


@cache_by_trials
def get_curve(experiment: Experiment, params: CurveQueryParams) -> CurveResponse:
    return _compute_curve(experiment, params)


def _compute_curve(experiment: Experiment, params: CurveQueryParams) -> CurveResponse:
    metric = resolve_metric(experiment.trial_set, params.metric)
    episodes = metric.get_episode_indices(experiment.trial_set)
    episode_mask = parse_index_mask(params.episodes, experiment.trial_set.episodes, "episodes")
    points = np.flatnonzero(episode_mask[episodes] & (experiment.completed > 0))
    width = max(1, -(-len(points) // (params.bins or MAX_EPISODES)))
    episode = episodes[points[::width]]
    trial_indices = _select_single_trials(experiment, params)
    _check_size(len(episode), _count_series(params, trial_indices))

    def read_binned_series(trials: NDArray) -> Iterator[NDArray]:
        for chunk in metric.read_series(experiment.trial_set, trials) if len(points) else ():
            yield series.compute_bin_means(
                take_columns(series.compute_moving_average(chunk, params.smooth), points), width
            )

    is_binary = metric.name == "success_rate" and params.smooth == width == 1
    names = ["mean", "low", "high", "median", *(["iqm", "iqm_low", "iqm_high"] * params.iqm)]
    with np.errstate(invalid="ignore", over="ignore"):  # A plug-in's column may hold anything.
        table = _load_precomputed_curve(experiment, params, metric)
        if table is None:
            table, offset = np.empty((len(names) + len(params.quantiles), len(episode))), 0
            scale = None
            if params.interval == "robust" and len(points):
                scale = scales.read_scale(experiment, f"final_{metric.name}")
            for block in transpose_chunks(read_binned_series(np.arange(experiment.completed))):
                block_rows = _aggregate_trials(block, params, metric, scale, is_binary)
                table[:, offset : offset + len(block)] = block_rows
                offset += len(block)
        trial_curves = [
            row.astype(float) for chunk in read_binned_series(trial_indices) for row in chunk
        ]
    return CurveResponse(
        metric=metric.name,
        trials=experiment.completed,
        confidence=params.confidence,
        interval="wilson" if is_binary and params.interval == "t" else params.interval,
        smooth=params.smooth,
        bin_width=width,
        episode=episode,
        **dict(zip(names, table, strict=False)),
        quantiles=dict(zip(map(str, params.quantiles), table[len(names) :], strict=True)),
        singles=dict(zip(map(str, trial_indices), trial_curves, strict=False)),
    )


def _should_precompute(experiment: Experiment) -> bool:
    size = experiment.completed * experiment.trial_set.episodes
    return experiment.completed >= _MIN_PRECOMPUTED_TRIALS and size in _PRECOMPUTED_SIZES


def _load_precomputed_curve(
    experiment: Experiment, params: CurveQueryParams, metric: Metric
) -> NDArray | None:
    # Pages and plots always ask for bins, which change nothing when there is one for each episode.
    bins = params.bins if (params.bins or 0) >= experiment.trial_set.episodes else None
    default_params = CurveQueryParams(metric=params.metric, singles=params.singles, bins=bins)
    is_primary = metric.name == experiment.trial_set.primary_metric
    if not (_should_precompute(experiment) and is_primary and params == default_params):
        return None
    rows = trial_reader.fetch_binary(
        "SELECT content FROM experiments_precomputedcurve WHERE trial_set_id = %s AND trials = %s",
        [experiment.trial_set_id, experiment.completed],
    )
    return np.frombuffer(rows[0][0], "<f8").reshape(4, -1) if rows else None


def _aggregate_trials(
    block: NDArray,
    params: CurveQueryParams,
    metric: Metric,
    scale: robust.Scale | None,
    is_binary: bool,
) -> NDArray:
    """Return the curve's rows for `block` [point, trial], with robust intervals if `scale` is
    set."""
    if scale:
        mean = robust.estimate_mean(block, scale, params.confidence)
    elif is_binary:
        mean = estimates.estimate_proportion(block.mean(axis=1), block.shape[1], params.confidence)
    else:
        mean = estimates.estimate_mean(block, params.confidence)
    block.sort()
    median, *quantiles = estimates.compute_quantiles(block, [0.5, *params.quantiles])
    iqm: tuple[NDArray, ...] = ()
    if params.iqm and scale:
        iqm = robust.estimate_interquartile_mean(block, scale, params.confidence)
    elif params.iqm:
        iqm = estimates.estimate_interquartile_mean(block, params.confidence)
    rows = np.array([*mean, median, *iqm, *quantiles])
    return rows.clip(0, 1) if metric.is_proportion else rows


def _select_single_trials(experiment: Experiment, params: CurveQueryParams) -> NDArray:
    if params.singles is None:
        return np.arange(0)
    indices = np.flatnonzero(parse_index_mask(params.singles, experiment.trials, "singles"))
    if len(indices) > MAX_TRIAL_CURVES:
        allowed = f"at most {MAX_TRIAL_CURVES} trials"
        raise SpecError(FieldError("singles", "are too many; export them", params.singles, allowed))
    return indices[indices < experiment.completed]


def _count_series(params: CurveQueryParams, singles: NDArray) -> int:
    return 5 + 3 * params.iqm + len(params.quantiles) + len(singles)


def _check_size(point_count: int, series_count: int) -> None:
    if point_count * series_count > MAX_CURVE_VALUES:
        message = f"is needed, since a curve holds at most {MAX_CURVE_VALUES:,} numbers"
        raise SpecError(
            FieldError("bins", message, None, f"an integer ≤ {MAX_CURVE_VALUES // series_count}")
        )
