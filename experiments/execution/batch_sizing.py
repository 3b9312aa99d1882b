"""How much a worker claims at once: trials per batch, and experiments per batch group."""

import math

from agents.run import TRIAL_BATCH_SIZE
from experiments.models import TrialSet

_TARGET_BATCH_SECONDS = 0.5
_MIN_SPLIT_SECONDS = 0.02
_MAX_UNSPLIT_SECONDS = 2
_MAX_BATCH_TRIALS = 2000
MAX_BATCH_EPISODES = 1_000_000
_TARGET_GROUP_SECONDS = 0.2
_MAX_GROUP_SIZE = 256
_GROUP_GROWTH_FACTOR = 16


def compute_batch_size(
    trial_set: TrialSet, trial_count: int, experiment_count: int, worker_count: int
) -> int:
    """Return enough trials for `_TARGET_BATCH_SECONDS`, but at most one worker's share."""
    remaining_count, worker_count = trial_count - trial_set.dispatched_count, max(1, worker_count)
    target_count = math.ceil(_TARGET_BATCH_SECONDS / trial_set.trial_seconds)
    share_count = min(
        math.ceil(trial_count / worker_count),
        max(TRIAL_BATCH_SIZE, min(target_count, math.ceil(remaining_count / worker_count))),
    )
    # The more experiments a study has per worker, the less need there is to split them.
    experiments_per_worker = experiment_count / worker_count
    unsplit_seconds = min(_MIN_SPLIT_SECONDS * max(1, experiments_per_worker), _MAX_UNSPLIT_SECONDS)
    unsplit_count = unsplit_seconds / trial_set.trial_seconds
    max_count = min(_MAX_BATCH_TRIALS, max(1, MAX_BATCH_EPISODES // trial_set.episodes))
    return min(remaining_count, max_count, max(share_count, int(unsplit_count)))


def compute_next_group_size(group_size: int, mean_seconds: float) -> int:
    """Scale `group_size` by the last group's `mean_seconds`, the only measure of its cost."""
    target_count = int(_TARGET_GROUP_SECONDS / max(mean_seconds, 1e-6))
    return max(1, min(target_count, group_size * _GROUP_GROWTH_FACTOR, _MAX_GROUP_SIZE))


def limit_group_size(group_size: int, experiment_count: int, worker_count: int) -> int:
    """Shrink `group_size` near the end of a study, so that the workers finish together."""
    return min(group_size, max(1, math.ceil(experiment_count / worker_count), group_size // 12))
