"""Puts the results of different tasks on one scale."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from experiments.models import TrialSet

RELATIVE_RESULT = "relative_result"


def have_common_unit(trial_sets: Iterable[TrialSet], statistic: str) -> bool:
    """Whether `statistic` can be averaged over `trial_sets`. A return is in its task's own unit."""
    if not statistic.endswith(("_return", "_reward_per_step")):
        return True
    return (
        len(
            {
                (trial_set.min_reward, trial_set.max_reward, trial_set.discount)
                for trial_set in trial_sets
            }
        )
        == 1
    )


def compute_relative_results(values: NDArray, more_is_better: bool) -> NDArray:
    """Map one task's `values` linearly, the worst to 0 and the best to 1. NaN stays NaN."""
    gains = values if more_is_better else -values
    worst, best = np.fmin.reduce(gains, initial=np.inf), np.fmax.reduce(gains, initial=-np.inf)
    return (gains - worst) / (best - worst) if best > worst else np.where(np.isnan(gains), gains, 1)
