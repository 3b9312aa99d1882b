"""Each metric's range, and its values for a trial that has learned the task and one that has not.

These are the prior knowledge in `experiments.statistics.robust` intervals.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from experiments.models import Experiment, TrialSet
from experiments.results.analysis.metrics import DISCOUNTED_RETURN, get_metrics
from experiments.results.storage import codec, trial_reader
from experiments.statistics.robust import Scale

MAX_UNTRAINED_TRIALS = 100  # The untrained value is the mean first episode of at most this many.


class EpisodeLimits(NamedTuple):
    min_steps: float
    max_steps: int
    discount: float
    has_goal: bool
    nonterminal_rewards: tuple[float, ...]  # The least and the greatest.
    terminal_rewards: tuple[float, ...]  # Empty if no episode can end before `max_steps`.


def read_statistic_scales(experiments: Sequence[Experiment], statistics: Sequence[str]) -> Scale:
    """Return arrays [statistic, experiment]. The experiments' sets have one shape."""
    metric_names = {"total_steps": "steps", "truncated_episodes": "success_rate"}
    names = [metric_names.get(statistic) or statistic.partition("_")[2] for statistic in statistics]
    table = np.array(_read_metric_scales(experiments, names))
    for index, statistic in enumerate(statistics):
        if statistic == "total_steps":
            table[:, index] *= experiments[0].trial_set.episodes
        elif statistic == "truncated_episodes":
            table[:, index] = np.array([[0], [1], [0], [1]]) * experiments[0].trial_set.episodes
    return Scale(*table)


def read_scale(experiment: Experiment, statistic: str) -> Scale:
    """Return numbers. A curve has the scale of its metric's `final_` statistic."""
    return Scale(*(field.item() for field in read_statistic_scales([experiment], [statistic])))


def read_common_scale(experiments: Sequence[Experiment], statistic: str) -> Scale:
    """Return one scale for experiments in several environments: all ranges, and mean values."""
    groups = trial_reader.group_into_chunks(
        experiments,
        lambda experiment: (experiment.trial_set, min(experiment.completed, MAX_UNTRAINED_TRIALS)),
    )
    tables = [np.array(read_statistic_scales(group, [statistic]))[:, 0] for group in groups]
    minimum, maximum, success, failure = np.hstack(tables)
    return Scale(minimum.min(), maximum.max(), success.mean(), failure.mean())


def _read_metric_scales(experiments: Sequence[Experiment], names: Sequence[str]) -> Scale:
    """Return arrays [metric, experiment], with `failure` no better than the untrained value."""
    metrics = get_metrics(experiments[0].trial_set)
    static = [
        _get_static_scales(get_episode_limits(experiment.trial_set), tuple(names))
        for experiment in experiments
    ]
    scale = Scale(*np.transpose(static))
    untrained = _read_untrained_values(experiments)
    for index, name in enumerate(names):
        metric = metrics[name]
        untrained_value = untrained[
            name.removeprefix("evaluation_") if metric.is_evaluation else name
        ]
        if metric.more_is_better is None:  # A custom metric, whose range is undeclared.
            scale.minimum[index] = np.where(untrained_value >= 0, 0, -np.inf)
            scale.success[index] = scale.failure[index] = untrained_value
        else:
            choose_worse = np.minimum if metric.more_is_better else np.maximum
            scale.failure[index] = choose_worse(scale.failure[index], untrained_value)
    return scale


def get_episode_limits(trial_set: TrialSet) -> EpisodeLimits:
    nonterminal, terminal = map(trial_set.reward_bounds.get, ("nonterminal", "terminal"))
    max_steps = trial_set.max_steps if nonterminal else 1
    shortest_path = trial_set.optimal_steps if trial_set.has_goal else None
    return EpisodeLimits(
        min_steps=min(shortest_path or 1, max_steps) if terminal else max_steps,
        max_steps=max_steps,
        discount=trial_set.discount,
        has_goal=trial_set.has_goal,
        nonterminal_rewards=tuple(nonterminal or terminal or [0.0]),
        terminal_rewards=tuple(terminal or []),
    )


def get_static_scale(limits: EpisodeLimits, name: str) -> Scale:
    """Return the scale of the metric `name` as far as it follows from the task alone."""
    base_name = name.removeprefix("evaluation_")
    # A greedy policy that fails repeats its cycle until `max_steps`.
    fails_fully = name != base_name and limits.has_goal
    if base_name == "steps":
        shortest, longest = limits.min_steps, limits.max_steps
        return Scale(shortest, longest, shortest, longest if fails_fully else shortest)
    if base_name == "success_rate":
        maximum = 1.0 if limits.terminal_rewards else 0.0
        return Scale(0.0, maximum, maximum, 0.0)
    if base_name not in ("return", DISCOUNTED_RETURN, "reward_per_step"):
        return Scale(-math.inf, math.inf, math.nan, math.nan)
    is_rate = base_name == "reward_per_step"
    episodes = _list_extreme_episodes(
        limits, limits.discount if base_name == DISCOUNTED_RETURN else 1.0
    )
    values = [total / steps if is_rate else total for total, steps in episodes]
    minimum, maximum = min(values), max(values)
    # The range's ends repeat one reward at every step, which few tasks allow. An outlier is
    # assumed to collect the extreme reward once, or no reward.
    rewards = np.array([0.0, *limits.nonterminal_rewards, *limits.terminal_rewards])
    outliers = (rewards / limits.max_steps if is_rate else rewards).clip(minimum, maximum)
    success = maximum if limits.has_goal else outliers.max()
    return Scale(minimum, maximum, success, minimum if fails_fully else outliers.min())


@lru_cache(maxsize=256)
def _get_static_scales(limits: EpisodeLimits, names: tuple[str, ...]) -> np.ndarray:
    return np.array([get_static_scale(limits, name) for name in names], float)


def _list_extreme_episodes(limits: EpisodeLimits, discount: float) -> list[tuple[float, float]]:
    """Return (return, steps) pairs that include the least and the greatest return."""

    def sum_discounts(steps: float) -> float:
        return steps if discount == 1 else (1 - discount**steps) / (1 - discount)

    truncated = [
        (reward * sum_discounts(limits.max_steps), limits.max_steps)
        for reward in limits.nonterminal_rewards
    ]
    return truncated + [
        (reward * sum_discounts(steps - 1) + last_reward * discount ** (steps - 1), steps)
        for reward in limits.nonterminal_rewards
        for last_reward in limits.terminal_rewards
        for steps in (limits.min_steps, limits.max_steps)
    ]


def _read_untrained_values(experiments: Sequence[Experiment]) -> dict[str, np.ndarray]:
    """Return each training metric's mean over the first episodes, for each experiment."""
    metrics = [
        metric
        for metric in get_metrics(experiments[0].trial_set).values()
        if not metric.is_evaluation
    ]
    columns = list(dict.fromkeys(column for metric in metrics for column in metric.columns))
    counts = np.array(
        [min(experiment.completed, MAX_UNTRAINED_TRIALS) for experiment in experiments]
    )
    set_ids = [experiment.trial_set_id for experiment in experiments]
    trials = trial_reader.expand_trial_counts(list(zip(set_ids, counts, strict=True)))
    stored = trial_reader.read_series_across_sets(
        *trials, list(map(codec.build_first_value_sql, columns)), 1
    )
    first = {column: values[:, 0] for column, values in zip(columns, stored, strict=True)}
    values = {metric.name: metric.derive(*map(first.get, metric.columns)) for metric in metrics}
    starts = np.cumsum(counts) - counts
    return {
        name: np.add.reduceat(series, starts, dtype=float) / counts
        for name, series in values.items()
    }
