"""Confidence intervals that allow for outliers which the sample does not contain.

A sample of n trials misses, with probability α/2, an outcome whose rate is 1 − (α/2)^(1/n). That
rate times the outcome's distance from the mean is the error that it can cause. Each side of an
interval adds this error to Student's half-width in quadrature, as in Zou and Donner's MOVER.
"""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, stdtrit

from experiments.statistics.estimates import (
    DEFAULT_CONFIDENCE,
    Interval,
    compute_mean_and_std,
    trim_to_interquartile_range,
)

Method = Literal["robust", "t"]


class Scale(NamedTuple):
    """What is known of a statistic apart from the sample. Fields are numbers, or one per sample."""

    minimum: Any
    maximum: Any
    success: Any  # The value of a trial that has learned the task.
    failure: Any  # The value of a trial that has not.


class Support(NamedTuple):
    """A statistic's range, and the assumed values of unobserved outliers within it."""

    minimum: Any
    maximum: Any
    low_outlier: Any
    high_outlier: Any


def get_support(values: NDArray, mean: Any, scale: Scale) -> Support:
    """Outliers lie at `success`, at `failure` or at the sample's extremes, whichever is farther.

    A mean beyond `failure` shows that training does harm, so `failure` is no limit. The worse
    outlier's distance from `success` is then multiplied by the mean's, relative to `failure`'s.
    """
    smallest, largest = values.min(axis=-1).astype(float), values.max(axis=-1).astype(float)
    # A shortest path is averaged over the starts, so single trials can lie outside the range.
    minimum, maximum = np.minimum(scale.minimum, smallest), np.maximum(scale.maximum, largest)
    span = np.subtract(scale.failure, scale.success)
    excess = np.maximum((mean - scale.failure) / np.where(span == 0, np.inf, span), 0)
    low = np.minimum(smallest, np.minimum(scale.success, scale.failure))
    high = np.maximum(largest, np.maximum(scale.success, scale.failure))
    low = low + (span < 0) * excess * (low - scale.success)
    high = high + (span > 0) * excess * (high - scale.success)
    return Support(minimum, maximum, np.maximum(low, minimum), np.minimum(high, maximum))


def get_unobserved_rate(count: Any, level: float) -> Any:
    """Return the rate of an outcome that `count` trials all miss with probability `level` / 2."""
    return -np.expm1(np.log(level / 2) / count)


def estimate_mean(
    values: NDArray, scale: Scale, confidence: float = DEFAULT_CONFIDENCE
) -> Interval:
    count = values.shape[-1]
    mean, deviation = compute_mean_and_std(values)
    support = get_support(values, mean, scale)
    half_width = deviation * (stdtrit(count - 1, (1 + confidence) / 2) / np.sqrt(count))
    rate = get_unobserved_rate(count, 1 - confidence)
    low = mean - np.hypot(half_width, rate * (mean - support.low_outlier))
    high = mean + np.hypot(half_width, rate * (support.high_outlier - mean))
    return Interval(mean, np.maximum(low, support.minimum), np.minimum(high, support.maximum))


def estimate_proportion(
    successes: Any, count: int, confidence: float = DEFAULT_CONFIDENCE
) -> Interval:
    """Clopper and Pearson's interval, whose coverage is at least `confidence` at every share."""
    tail = (1 - confidence) / 2 if count > 1 else np.nan
    low = _get_proportion_lower_bound(successes, count, tail)
    return Interval(
        successes / count, low, 1 - _get_proportion_lower_bound(count - successes, count, tail)
    )


def estimate_interquartile_mean(
    sorted_values: NDArray, scale: Scale, confidence: float = DEFAULT_CONFIDENCE
) -> Interval:
    """Return an interval whose limits average those of every quantile between the quartiles.

    A quantile's limits are order statistics, so ties and gaps do not lower the coverage. Where
    the sample is too small to have that order statistic, the assumed outlier replaces it.
    """
    center = trim_to_interquartile_range(sorted_values).mean(axis=-1)
    count = sorted_values.shape[-1]
    if count < 2:
        return Interval(center, center * np.nan, center * np.nan)
    weights = _get_rank_weights(count, confidence)
    support = get_support(sorted_values, sorted_values.mean(axis=-1), scale)
    low = sorted_values[..., ::-1] @ weights[:-1] + weights[-1] * support.low_outlier
    high = sorted_values @ weights[:-1] + weights[-1] * support.high_outlier
    return Interval(
        center, np.clip(low, support.minimum, center), np.clip(high, center, support.maximum)
    )


@lru_cache(maxsize=8)
def _get_rank_weights(count: int, confidence: float) -> NDArray:
    """The share of the interquartile range of levels whose upper limit is each order statistic.

    The last of the `count` + 1 weights is for the levels that have none.
    """
    levels = _get_proportion_lower_bound(np.arange(count + 1), count, (1 - confidence) / 2)
    return 2 * np.diff(levels.clip(0.25, 0.75), append=0.75)


def _get_proportion_lower_bound(successes: Any, count: int, tail: float) -> Any:
    limit = betaincinv(np.maximum(successes, 1), count - successes + 1, tail)
    return limit * (successes > 0)
