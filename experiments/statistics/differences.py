"""Tests and intervals for the difference of two samples, which is first − second."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, nctdtr, ndtri, stdtr, stdtrit

from experiments.statistics import estimates, robust
from experiments.statistics.estimates import Interval

POWER = 0.8
_MAX_TRIALS = 10**9
_MIN_P = 1e-100

TestName = Literal["paired t", "Welch's t", "sign", "permutation"]


class Difference(NamedTuple):
    interval: Interval
    test: TestName | None  # None with a single trial.
    p_value: float
    variances: tuple[float, ...]  # Of one trial: that of the differences, or that of each sample.
    standard_error: float = 0.0
    degrees_of_freedom: float = 1.0
    # The norm of both samples' distances to the observed extremes that would shrink the difference.
    outlier_distance: float = 0.0


def run_paired_test(first: NDArray, second: NDArray, confidence: float) -> Difference:
    """Test samples whose trials correlate by index. The longer sample's extra trials count too."""
    shorter, longer = sorted((first, second), key=len)
    count = len(shorter)
    means, deviations = np.array(
        [estimates.compute_mean_and_std(sample) for sample in (first, second)]
    ).T
    center = float(means[0] - means[1])
    if count < 2:
        return _build_untested_difference(center)
    if count == len(longer):
        variance = float(estimates.compute_mean_and_std(first - second)[1]) ** 2
    else:
        covariance = _get_correlation(first, second) * deviations.prod()
        variance = max(float((deviations**2).sum() - 2 * covariance), 0.0)
    unpaired_variance = deviations[int(len(first) > count)] ** 2 * (1 / count - 1 / len(longer))
    standard_error = math.sqrt(variance / len(longer) + unpaired_variance)
    if standard_error == 0:  # t is undefined, and the chance of so many equal signs is exact.
        p_value = 0.5 ** (count - 1) if center else 1.0
        return Difference(Interval(center, center, center), "sign", p_value, (0.0,))
    return _run_t_test("paired t", center, standard_error, count - 1, confidence, (variance,))


def run_welch_test(first: NDArray, second: NDArray, confidence: float) -> Difference:
    counts = np.array([len(first), len(second)])
    means, deviations = np.array(
        [estimates.compute_mean_and_std(sample) for sample in (first, second)]
    ).T
    center = float(means[0] - means[1])
    if counts.min() < 2:
        return _build_untested_difference(center)
    squared_errors = deviations**2 / counts
    if not squared_errors.any():  # Only one or two permutations separate the values completely.
        log_permutations = -math.log(counts.sum() + 1) - betaln(*(counts + 1))
        p_value = (1 + (counts[0] == counts[1])) * math.exp(-log_permutations) if center else 1.0
        return Difference(Interval(center, center, center), "permutation", p_value, (0.0, 0.0))
    degrees_of_freedom = 1 / ((squared_errors / squared_errors.sum()) ** 2 / (counts - 1)).sum()
    standard_error = math.sqrt(squared_errors.sum())
    return _run_t_test(
        "Welch's t", center, standard_error, degrees_of_freedom, confidence, tuple(deviations**2)
    )


def adjust_for_outliers(
    difference: Difference,
    samples: Sequence[NDArray],
    scales: Sequence[robust.Scale],
    confidence: float,
) -> Difference:
    """Widen the interval of two `samples` as `robust` does a mean's, and raise the p-value.

    The test allows either sample to have missed outliers at the extremes of both, which keeps its
    level where both have one distribution. The interval also allows for the outliers of `scales`.
    """
    from scipy.optimize import brentq  # Slow to import, and workers never need it.

    if difference.test is None:
        return difference
    center, counts = difference.interval.center, np.array([len(sample) for sample in samples])
    means = [sample.mean() for sample in samples]
    first, second = (
        robust.get_support(sample, mean, scale)
        for sample, mean, scale in zip(samples, means, scales, strict=True)
    )
    pooled = np.concatenate(samples)
    observed = np.array(
        [
            [means[0] - pooled.min(), pooled.max() - means[1]],
            [pooled.max() - means[0], means[1] - pooled.min()],
        ]
    )
    assumed = np.array(
        [
            [means[0] - first.low_outlier, second.high_outlier - means[1]],
            [first.high_outlier - means[0], means[1] - second.low_outlier],
        ]
    )
    below, above = np.maximum(observed, assumed)
    towards_zero = observed[0 if center > 0 else 1]

    def get_margin(distances: NDArray, level: float) -> float:
        half_width = difference.standard_error * stdtrit(difference.degrees_of_freedom, level / 2)
        return math.hypot(half_width, *distances * robust.get_unobserved_rate(counts, level))

    def get_excess(log_level: float) -> float:
        return get_margin(towards_zero, math.exp(log_level)) - abs(center)

    # p is the level at which the margin equals the difference, and at least the plain test's.
    p_value = max(difference.p_value, _MIN_P)
    if get_excess(0) >= 0:
        p_value = 1.0
    elif get_excess(math.log(p_value)) > 0:
        p_value = math.exp(brentq(get_excess, math.log(p_value), 0))
    low = max(center - get_margin(below, 1 - confidence), first.minimum - second.maximum)
    high = min(center + get_margin(above, 1 - confidence), first.maximum - second.minimum)
    return difference._replace(
        interval=Interval(center, low, high),
        p_value=p_value,
        outlier_distance=math.hypot(*towards_zero),
    )


def estimate_probability_greater(
    first: NDArray,
    second: NDArray,
    are_paired: bool,
    confidence: float,
    method: robust.Method = "robust",
) -> Interval:
    """Estimate the probability that a trial of `first` exceeds one of `second`; ties count half.

    The variance is DeLong's. The robust interval allows for unobserved trials that win or lose
    against all others. The other is Wilson's, for the number of trials that gives this variance.
    """
    wins, losses = _compute_fraction_below(first, second), _compute_fraction_below(second, first)
    probability, counts = float(wins.mean()), np.array([len(first), len(second)])
    if (count := counts.min()) < 2:
        return Interval(probability, math.nan, math.nan)
    variance = (run_paired_test if are_paired else run_welch_test)(
        wins, losses, confidence
    ).standard_error ** 2
    quantile = stdtrit(count - 1, (1 + confidence) / 2)
    if method == "robust":
        rate = math.hypot(*robust.get_unobserved_rate(counts, 1 - confidence))
        below, above = np.hypot(
            quantile * variance**0.5, rate * np.array([probability, 1 - probability])
        )
        return Interval(probability, max(probability - below, 0.0), min(probability + above, 1.0))
    if variance > 1e-20:
        effective_count = (
            probability
            * (1 - probability)
            / variance
            * (ndtri((1 + confidence) / 2) / quantile) ** 2
        )
        count = max(effective_count, 1 + 1e-9)
    return estimates.estimate_proportion(probability, count, confidence)


def apply_holm_correction(p_values: NDArray) -> NDArray:
    """Adjust `p_values` so that the family-wise error rate is at most the significance level."""
    adjusted = np.full(len(p_values), np.nan)
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    scaled = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted


def estimate_required_trials(difference: Difference, level: float) -> int | None:
    """Return the trials per sample that detect `difference` at `level` with probability POWER."""
    size, variances = abs(difference.interval.center), np.array(difference.variances)
    if difference.test is None or not size > 0:
        return None

    def has_enough_power(count: int) -> bool:
        allowance = difference.outlier_distance * robust.get_unobserved_rate(count, level)
        if allowance >= size:
            return False
        if not variances.any():
            run_exact_test = run_paired_test if difference.test == "sign" else run_welch_test
            return (
                count > 60
                or run_exact_test(np.ones(count), np.zeros(count), 1 - level).p_value < level
            )
        degrees_of_freedom = (count - 1) / ((variances / variances.sum()) ** 2).sum()
        standard_error = math.sqrt(variances.sum() / count)
        critical = math.hypot(
            stdtrit(degrees_of_freedom, 1 - level / 2), allowance / standard_error
        )
        miss_probability = nctdtr(degrees_of_freedom, size / standard_error, critical)
        return (
            not miss_probability > 1 - POWER
        )  # SciPy gives NaN where a miss is too unlikely to compute.

    required_count = bisect_left(range(_MAX_TRIALS), True, lo=2, key=has_enough_power)
    return required_count if required_count < _MAX_TRIALS else None


def _build_untested_difference(center: float) -> Difference:
    return Difference(Interval(center, math.nan, math.nan), None, math.nan, ())


def _run_t_test(
    test: TestName,
    center: float,
    standard_error: float,
    degrees_of_freedom: float,
    confidence: float,
    variances: tuple[float, ...],
) -> Difference:
    p_value = float(2 * stdtr(degrees_of_freedom, -abs(center) / standard_error))
    interval = estimates.compute_t_interval(center, standard_error, degrees_of_freedom, confidence)
    return Difference(interval, test, p_value, variances, standard_error, degrees_of_freedom)


def _get_correlation(first: NDArray, second: NDArray) -> float:
    """Correlate over the indices that both samples have. Return 0 if either is constant there."""
    count = min(len(first), len(second))
    pairs = np.array([first[:count], second[:count]])
    return float(np.corrcoef(pairs)[0, 1]) if np.ptp(pairs, axis=1).all() else 0.0


def _compute_fraction_below(values: NDArray, others: NDArray) -> NDArray:
    ordered = np.sort(others)
    ranks = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return ranks / (2 * len(others))
