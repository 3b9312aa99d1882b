"""Tests whether one setting is significantly better than another in an environment."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from experiments.models import Experiment
from experiments.results.analysis import trial_statistics
from experiments.results.analysis.rankings import get_summary_value
from experiments.statistics import differences, robust
from experiments.statistics.estimates import DEFAULT_CONFIDENCE


def is_lead_significant(
    leader: Sequence[Experiment], rival: Sequence[Experiment], statistic: str
) -> bool:
    """Apply the unpaired test of `compare/` to the pooled trials of `leader` and of `rival`.

    The stored summaries settle the clear cases, so that a large study reads few trials.
    """
    (mean, error, low, high), (rival_mean, rival_error, rival_low, rival_high) = (
        _pool_summaries(experiments, statistic) for experiments in (leader, rival)
    )
    if high < rival_low or rival_high < low:
        return True
    if not abs(mean - rival_mean) > 1.95 * math.hypot(error, rival_error):
        return False
    samples = [_read_trials(experiments, statistic) for experiments in (leader, rival)]
    scales = [robust.Scale(-math.inf, math.inf, center, center) for center in (mean, rival_mean)]
    difference = differences.run_welch_test(samples[0], samples[1], DEFAULT_CONFIDENCE)
    return (
        differences.adjust_for_outliers(difference, samples, scales, DEFAULT_CONFIDENCE).p_value
        < 1 - DEFAULT_CONFIDENCE
    )


def _pool_summaries(experiments: Sequence[Experiment], statistic: str) -> tuple[float, ...]:
    """Return the mean, its standard error, and the hull of the experiments' intervals."""
    parts = ("mean", "std", "low", "high")
    table = [
        [get_summary_value(experiment, statistic, part) for experiment in experiments]
        for part in parts
    ]
    means, deviations, lows, highs = np.array(table, float)
    counts = np.array([experiment.trials for experiment in experiments])
    error = math.sqrt(deviations**2 @ counts) / counts.sum()
    return means @ counts / counts.sum(), error, lows.min(), highs.max()


def _read_trials(experiments: Sequence[Experiment], statistic: str) -> NDArray:
    return np.concatenate(
        [
            trial_statistics.read_trial_statistics(experiment, statistic)[statistic]
            for experiment in experiments
        ]
    )
