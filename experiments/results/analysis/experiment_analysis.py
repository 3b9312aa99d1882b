"""The summary with a chosen margin, time to a threshold, and the distribution of a statistic."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from agents.errors import FieldError, SpecError
from experiments.core.base_schemas import (
    FloatArray,
    IntegerArray,
    QueryParams,
    ResponseModel,
    to_json_number,
)
from experiments.core.errors import ConflictError
from experiments.core.limits import MAX_EPISODES
from experiments.models import Experiment
from experiments.results.analysis import scales, summaries, targets, trial_statistics
from experiments.results.analysis.caching import cache_by_trials
from experiments.results.analysis.metrics import Metric, resolve_metric
from experiments.results.query_params import Confidence
from experiments.statistics import estimates, robust, series

DEFAULT_WINDOW = 10
_QUANTILE_LEVELS = (0.0, 0.05, 0.25, 0.5, 0.75, 0.95, 1.0)
_MAX_MAGNITUDE = 1e100


class AnalysisQueryParams(QueryParams):
    metric: str | None = None
    """For the threshold and the distribution; as for a curve."""
    margin: float = Field(summaries.DEFAULT_MARGIN, ge=0, le=1000)
    """How far from the optimum counts as near it, as a fraction of the optimum."""
    optimum: float | None = Field(None, ge=-_MAX_MAGNITUDE, le=_MAX_MAGNITUDE)
    """The primary metric's best value. On a task judged by steps, it defaults to `target_steps`."""
    threshold: float | None = Field(None, ge=-_MAX_MAGNITUDE, le=_MAX_MAGNITUDE)
    """What the metric is to reach. The default, for the primary metric, is to be near optimal."""
    window: int | None = Field(None, ge=1, le=MAX_EPISODES)
    """The number of consecutive points whose mean must reach the threshold: 10 episodes by
    default, or 1 evaluation."""
    bins: int = Field(30, ge=1, le=1000)
    """The number of histogram bins."""
    confidence: Confidence = estimates.DEFAULT_CONFIDENCE
    """The intervals' confidence level."""
    interval: summaries.IntervalMethod = "robust"
    """`robust` allows for outliers that the sample lacks. `t` (Student's) and `bootstrap` (seeded
    and studentized) do not, and give shares Wilson's interval."""


class TimeToThreshold(ResponseModel):
    """Episodes played until the metric first reached the threshold."""

    metric: str
    threshold: float
    window: int
    reached: int
    never: int
    """Trials that did not reach it. They count in every statistic here."""
    median: float | None
    """Null when half of the trials or more never reached it."""
    capped: summaries.Estimate
    """A lower bound, which counts all episodes of a trial that never reached the threshold."""
    episodes: FloatArray
    """By trial; null for never."""


class Distribution(ResponseModel):
    figure: str
    quantiles: dict[str, float | None]
    """By level, from `"0.0"` for the least to `"1.0"` for the greatest."""
    median_low: float | None
    """The median's confidence interval, which holds however skewed the statistic is. Null with
    too few trials: at 95%, fewer than six."""
    median_high: float | None
    edges: FloatArray
    counts: IntegerArray
    """Trials between each edge and the next."""
    values: FloatArray
    """By trial."""


class AnalysisResponse(summaries.Summary):
    confidence: float
    interval: summaries.IntervalMethod
    until_threshold: TimeToThreshold | None
    """Null where no threshold is given and no optimum is known."""
    distribution: Distribution


@cache_by_trials
def analyze_experiment(experiment: Experiment, params: AnalysisQueryParams) -> AnalysisResponse:
    metric = resolve_metric(experiment.trial_set, params.metric)
    if not experiment.completed:
        raise ConflictError("No trial of this experiment is completed yet.")
    per_trial = trial_statistics.read_trial_statistics(experiment)
    statistic = f"final_{metric.name}"
    scale = scales.read_statistic_scales([experiment], list(per_trial))
    (summary,) = summaries.compute_summary_fields(
        [experiment],
        per_trial,
        scale,
        params.confidence,
        params.interval,
        params.margin,
        params.optimum,
    )
    return AnalysisResponse(
        until_threshold=_compute_time_to_threshold(experiment, metric, params),
        distribution=_compute_distribution(statistic, per_trial[statistic], params),
        confidence=params.confidence,
        interval=params.interval,
        **summary,
    )


def _compute_time_to_threshold(
    experiment: Experiment, metric: Metric, params: AnalysisQueryParams
) -> TimeToThreshold | None:
    trial_set, threshold = experiment.trial_set, params.threshold
    if threshold is None and metric.name == trial_set.primary_metric:
        threshold = targets.get_near_optimal_limit(trial_set, params.margin, params.optimum)
    if threshold is None:
        return None
    episode_indices = metric.get_episode_indices(trial_set)
    window = params.window or (
        1 if metric.is_evaluation else min(DEFAULT_WINDOW, len(episode_indices))
    )
    if window > len(episode_indices):
        allowed = f"an integer ≤ {len(episode_indices)}"
        raise SpecError(FieldError("window", "is longer than the curve", window, allowed))
    is_higher_better = metric.more_is_better is not False
    points = [
        series.count_points_to_threshold(chunk, threshold, window, is_higher_better)
        for chunk in targets.read_untruncated(metric, trial_set, np.arange(experiment.completed))
    ]
    episodes = np.concatenate(points) * (episode_indices[0] + 1)
    reached_count = np.count_nonzero(np.isfinite(episodes))
    capped = np.minimum(episodes, trial_set.episodes)
    earliest, latest = window * (episode_indices[0] + 1), trial_set.episodes
    scale = robust.Scale(minimum=earliest, maximum=latest, success=earliest, failure=latest)
    (estimate,) = summaries.compute_estimates([capped], scale, params.confidence, params.interval)
    return TimeToThreshold(
        metric=metric.name,
        threshold=threshold,
        window=window,
        reached=reached_count,
        never=len(episodes) - reached_count,
        median=to_json_number(np.median(episodes)),
        capped=summaries.Estimate(**estimate),
        episodes=np.where(np.isfinite(episodes), episodes, np.nan),
    )


def _compute_distribution(
    statistic: str, values: NDArray, params: AnalysisQueryParams
) -> Distribution:
    finite = values[np.abs(values) <= _MAX_MAGNITUDE]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
    padding = max(0.5, abs(low) * 1e-9) if np.isclose(low, high, rtol=1e-12, atol=1e-300) else 0
    counts, edges = np.histogram(finite, params.bins, (low - padding, high + padding))
    with np.errstate(invalid="ignore", over="ignore"):
        quantiles = estimates.compute_quantiles(ordered := np.sort(values), _QUANTILE_LEVELS)
        median = estimates.estimate_median(ordered, params.confidence)
    return Distribution(
        figure=statistic,
        quantiles=dict(
            zip(map(str, _QUANTILE_LEVELS), map(to_json_number, quantiles), strict=True)
        ),
        median_low=to_json_number(median.low),
        median_high=to_json_number(median.high),
        edges=edges,
        counts=counts,
        values=values,
    )
