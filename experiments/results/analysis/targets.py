"""When a result meets its task's target. A truncated episode never does."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from agents.task import TRUNCATED
from experiments.models import Experiment, TrialSet
from experiments.results.analysis.metrics import Metric

# Below this share of final episodes that reach a goal, an experiment's steps measure `max_steps`
# or its failures rather than its path. It then ranks after every experiment that reaches it.
MIN_SUCCESS_RATE = 0.9

_TRUNCATED = Metric("truncated", ("endings",), False, lambda reasons: reasons == TRUNCATED)


def get_success_statistic(statistic: str) -> str | None:
    """Return the success rate that qualifies `statistic`, or None if that does not count steps."""
    if statistic == "final_evaluation_steps":
        return "final_evaluation_success_rate"
    return (
        "final_success_rate" if statistic in ("final_steps", "auc_steps", "total_steps") else None
    )


def is_unsolved(success_rate: float | None) -> bool:
    # Rounded, because a mean of rates that is MIN_SUCCESS_RATE may be computed just below it.
    return success_rate is not None and round(success_rate, 9) < MIN_SUCCESS_RATE


def build_unsolved_sql(success_statistic: str) -> str:
    """Return `is_unsolved` as SQL for the experiment `e`."""
    success_rate = f"(e.summary #>> '{{{success_statistic},mean}}')::numeric"
    return f"coalesce(round({success_rate}, 9) < {MIN_SUCCESS_RATE}, false)"


def build_ranks_last_sql(statistic: str, descending: bool) -> str | None:
    """Return SQL for whether truncation gives the experiment `e` too early a rank by `statistic`.

    Return None for an ordering in which truncation is no advantage.
    """
    if not descending:
        success_statistic = get_success_statistic(statistic)
        return success_statistic and build_unsolved_sql(success_statistic)
    if not statistic.endswith("_return"):
        return None
    prefix = "final_evaluation" if statistic.startswith("final_evaluation_") else "final"
    # Truncation raises a return where steps only cost. Without `has_goal`, an episode can also
    # fail by ending, so the typical trial must have reached `max_steps`.
    return f"""({build_unsolved_sql(f"{prefix}_success_rate")} AND coalesce((
        SELECT jsonb_typeof(s.reward_bounds -> 'terminal') = 'array'
            AND (s.reward_bounds #>> '{{nonterminal,0}}')::float8 < 0
            AND (s.reward_bounds #>> '{{nonterminal,1}}')::float8 <= 0
            AND (s.has_goal OR (e.summary #>> '{{{prefix}_steps,median}}')::float8 >= s.max_steps)
        FROM experiments_trialset s WHERE s.id = e.trial_set_id), false))"""


def get_near_optimal_limit(
    trial_set: TrialSet, margin: float, optimum: float | None
) -> float | None:
    """Return the worst value of the primary metric that is within `margin` of the optimum."""
    if optimum is None:
        optimum = trial_set.target_steps
    if optimum is None:
        return None
    return optimum + margin * abs(optimum) * (1 if trial_set.has_goal else -1)


def count_near_optimal(
    experiment: Experiment, finals: NDArray, success_rates: NDArray, limit: float | None
) -> int:
    """Count the trials whose final value is within `limit`, with no final episode truncated."""
    if limit is None:
        return 0
    trial_set = experiment.trial_set
    if trial_set.has_goal:  # Every episode reaches a goal or is truncated.
        return int(np.count_nonzero((finals <= limit) & (success_rates == 1)))
    if not _can_end(trial_set):
        return int(np.count_nonzero(finals >= limit))
    final_count = math.ceil(trial_set.episodes / 10)
    return sum(
        int(np.count_nonzero(~is_truncated[:, -final_count:].any(axis=1)))
        for is_truncated in _TRUNCATED.read_series(trial_set, np.flatnonzero(finals >= limit))
    )


def read_untruncated(metric: Metric, trial_set: TrialSet, trials: NDArray) -> Iterator[NDArray]:
    """Read like `metric.read_series`, with NaN for each value that truncation shortened."""
    if not _can_end(trial_set) or metric.is_proportion or metric.more_is_better is None:
        return metric.read_series(trial_set, trials)

    def mask_episodes(reasons: NDArray, *series: NDArray) -> NDArray:
        return np.where(reasons == TRUNCATED, np.nan, metric.derive(*series))

    def mask_evaluations(steps: NDArray, success_rates: NDArray, *series: NDArray) -> NDArray:
        # An evaluation stores only means. Where an episode can also end by failing, they reveal
        # a truncation only if every episode was truncated.
        is_truncated = (success_rates < 1) & (trial_set.has_goal | (steps == trial_set.max_steps))
        return np.where(is_truncated, np.nan, metric.derive(*series))

    if metric.is_evaluation:
        columns = ("evaluation[1]", "evaluation[3]", *metric.columns)
        return replace(metric, columns=columns, derive=mask_evaluations).read_series(
            trial_set, trials
        )
    columns = ("endings", *metric.columns)
    return replace(metric, columns=columns, derive=mask_episodes).read_series(trial_set, trials)


def _can_end(trial_set: TrialSet) -> bool:
    """In a continuing task every episode lasts `max_steps`, so none is shortened by truncation."""
    return trial_set.reward_bounds.get("terminal") is not None
