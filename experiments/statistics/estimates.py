"""Point estimates and their confidence intervals."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr, ndtri, stdtrit

DEFAULT_CONFIDENCE = 0.95
RESAMPLE_COUNT = 2000
_DRAWS_PER_BATCH = 2**19


class Interval(NamedTuple):
    center: Any
    low: Any
    high: Any


def compute_t_interval(
    center: Any, standard_error: Any, degrees_of_freedom: float, confidence: float
) -> Interval:
    """Return Student's interval around `center` for `standard_error`."""
    half_width = standard_error * stdtrit(degrees_of_freedom, (1 + confidence) / 2)
    return Interval(center, center - half_width, center + half_width)


def compute_mean_and_std(values: NDArray) -> tuple[Any, Any]:
    """Return the mean and the sample standard deviation along the last axis."""
    count = values.shape[-1]
    residuals = values.astype(float)
    mean = residuals.mean(axis=-1)
    if values.dtype.kind == "f":
        # Summing leaves a rounding error where the values are equal, and so a false deviation.
        mean = np.where((values == values[..., :1]).all(axis=-1), values[..., 0], mean)
    residuals -= mean[..., None]
    squares = np.einsum("...i,...i->...", residuals, residuals)
    return mean, np.sqrt(squares / (count - 1)) if count > 1 else squares * np.nan


def estimate_mean(values: NDArray, confidence: float = DEFAULT_CONFIDENCE) -> Interval:
    count = values.shape[-1]
    center, deviation = compute_mean_and_std(values)
    return compute_t_interval(center, deviation / np.sqrt(count), count - 1, confidence)


def estimate_proportion(
    observed: Any, count: float, confidence: float = DEFAULT_CONFIDENCE
) -> Interval:
    """Return Wilson's interval, which stays in [0, 1] and has a width even if all trials agree."""
    shrinkage = ndtri((1 + confidence) / 2) ** 2 / count if count > 1 else np.nan
    center = (observed + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * observed * (1 - observed) + shrinkage**2 / 4) / (1 + shrinkage)
    low, high = np.clip(center - half_width, 0, observed), np.clip(center + half_width, observed, 1)
    return Interval(observed, low, high)


def compute_quantiles(sorted_values: NDArray, levels: ArrayLike) -> NDArray:
    """Return NumPy's default quantiles of `sorted_values`, as [level, …]."""
    position = np.asarray(levels) * (sorted_values.shape[-1] - 1)
    below = sorted_values[..., np.floor(position).astype(int)].astype(float)
    above = sorted_values[..., np.ceil(position).astype(int)].astype(float)
    quantiles = below + (above - below) * (position % 1)
    return np.moveaxis(np.where(np.isnan(sorted_values[..., -1:]), np.nan, quantiles), -1, 0)


def estimate_median(sorted_values: NDArray, confidence: float = DEFAULT_CONFIDENCE) -> Interval:
    """Return a distribution-free interval between two order statistics of `sorted_values`."""
    count = len(sorted_values)
    rank = np.count_nonzero(bdtr(np.arange(count), count, 0.5) <= (1 - confidence) / 2)
    low, high = (sorted_values[rank - 1], sorted_values[-rank]) if rank else (np.nan, np.nan)
    return Interval(compute_quantiles(sorted_values, [0.5])[0], low, high)


def is_too_skewed(values: NDArray) -> bool:
    """Apply Cochran's rule: Student's interval needs 25 trials for each unit of skewness²."""
    center, deviation = compute_mean_and_std(values)
    return bool(
        deviation > 0 and 25 * np.mean(((values - center) / deviation) ** 3) ** 2 > len(values)
    )


def trim_to_interquartile_range(sorted_values: NDArray) -> NDArray:
    """Drop the lowest and the highest quarter of `sorted_values`, each rounded down."""
    count = sorted_values.shape[-1]
    return sorted_values[..., count // 4 : count - count // 4]


def estimate_interquartile_mean(
    sorted_values: NDArray, confidence: float = DEFAULT_CONFIDENCE
) -> Interval:
    """Return Student's interval with Yuen's standard error, from the winsorized `sorted_values`."""
    middle = trim_to_interquartile_range(sorted_values)
    count, trimmed_count = sorted_values.shape[-1], middle.shape[-1]
    _, deviation = compute_mean_and_std(np.clip(sorted_values, middle[..., :1], middle[..., -1:]))
    standard_error = (
        deviation * np.sqrt((count - 1) / (trimmed_count * (trimmed_count - 1)))
        if trimmed_count > 1
        else deviation
    )
    return compute_t_interval(middle.mean(axis=-1), standard_error, trimmed_count - 1, confidence)


def bootstrap_mean(values: NDArray, confidence: float = DEFAULT_CONFIDENCE) -> Interval:
    """Return the studentized bootstrap interval, which follows the skew. The seed is fixed."""
    count = len(values)
    center, deviation = compute_mean_and_std(values)
    if not deviation > 0:
        return estimate_mean(values, confidence)
    rng, batch_size = np.random.default_rng(0), max(1, _DRAWS_PER_BATCH // count)
    pivots = []
    for start in range(0, RESAMPLE_COUNT, batch_size):
        resamples = values[
            rng.integers(count, size=(min(batch_size, RESAMPLE_COUNT - start), count))
        ]
        means, deviations = compute_mean_and_std(resamples)
        with np.errstate(divide="ignore", invalid="ignore"):
            pivots.append(np.nan_to_num((means - center) / deviations, posinf=1e99, neginf=-1e99))
    tails = np.quantile(np.concatenate(pivots), [(1 + confidence) / 2, (1 - confidence) / 2])
    # A resample of equal values has no deviation and would put an end at infinity.
    t_interval = estimate_mean(values, confidence)
    bounds = min(values.min(), t_interval.low), max(values.max(), t_interval.high)
    return Interval(center, *np.clip(center - tails * deviation, *bounds))
