"""Ranks an agent's settings over the environments that all of them ran in."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from agents.defaults import ENVIRONMENT_DEPENDENT_PARAMETERS
from experiments.core.base_schemas import ResponseModel, to_json_number
from experiments.models import Experiment
from experiments.results.analysis import targets
from experiments.results.analysis.rankings import (
    compute_ranks,
    get_summary_value,
    group_comparable_experiments,
)
from experiments.results.analysis.scales import read_common_scale
from experiments.results.analysis.trial_statistics import get_ranking_criterion
from experiments.statistics import robust
from experiments.studies.expansion import (
    VARIANT_KEY,
    drop_fixed_paths,
    format_label,
    get_common_items,
)
from experiments.studies.normalization import compute_relative_results, have_common_unit
from experiments.studies.significance import is_lead_significant

# Within one environment. The experiments of a setting differ in seed.
ExperimentsBySetting = dict[str, list[Experiment]]


class AggregateRankingRow(ResponseModel):
    """One agent's parameters. Each environment counts once, whatever its number of trials."""

    rank: int | None = None
    """By `mean_rank`, then by `relative_result`. Null until all its experiments have succeeded."""
    name: str
    variant: dict[str, Any]
    """What its experiments have in common, and sets them apart from the other rows'."""
    experiments: list[int]
    mean_rank: float | None = None
    """The mean of its ranks in the environments."""
    relative_result: float | None = None
    """Its mean result, with each environment's worst setting at 0 and its best at 1."""
    wins: int | None = None
    """Environments in which it is better than every other setting, at 95% confidence."""
    mean: float | None = None
    """Of its mean in each environment. Null where their rewards have different units."""
    median: float | None = None
    low: float | None = None
    """The 95% interval across environments. Null for one."""
    high: float | None = None
    times_optimal: float | None = None
    """Its steps over `target_steps`, averaged across the environments. Null if one is unsolved."""
    near_optimal: float | None = None
    """The share of its trials that end near the optimum, averaged across the environments."""


class AggregateRanking(ResponseModel):
    """Environments in which the same settings ran, with the same budget."""

    environments: int
    environment_digests: list[str]
    episodes: int
    max_steps: int
    """The greatest, where the environments' defaults differ."""
    figure: str
    more_is_better: bool
    rows: list[AggregateRankingRow]


def build_aggregate_rankings(
    experiments: Sequence[Experiment], statistic: str = "", min_experiment_count: int = 1
) -> list[AggregateRanking]:
    """Return the rankings in which some setting has at least `min_experiment_count` experiments."""
    groups = group_comparable_experiments(experiments)
    setting_keys = _identify_settings(groups)
    budgets = [(group[0].trial_set.environment_id, group[0].trial_set.episodes) for group in groups]
    varies_max_steps = len(set(budgets)) < len(budgets)  # Its default differs among environments.
    by_budget: dict[Any, list[ExperimentsBySetting]] = defaultdict(list)
    for group in groups:
        by_setting: ExperimentsBySetting = defaultdict(list)
        for experiment in group:
            by_setting[setting_keys[experiment.pk]].append(experiment)
        trial_set = group[0].trial_set
        max_steps = trial_set.max_steps if varies_max_steps else None
        key = trial_set.episodes, max_steps, trial_set.primary_metric, frozenset(by_setting)
        by_budget[key].append(by_setting)
    return [
        _build_aggregate_ranking(environments, statistic)
        for environments in by_budget.values()
        if _get_max_experiment_count(environments) >= min_experiment_count
    ]


def _identify_settings(groups: Sequence[Sequence[Experiment]]) -> dict[int, str]:
    """Return a key for each experiment's id that is equal for one setting in every environment.

    The stored ENVIRONMENT_DEPENDENT_PARAMETERS differ by default, so where the study varies one
    of them, the experiment's coordinates replace their values.
    """
    keys, varied_keys = {}, set()
    for group in groups:
        first_agents: dict[str, dict[str, Any]] = {}
        for experiment in group:
            agent = experiment.trial_set.agent
            key = json.dumps(
                agent | dict.fromkeys(ENVIRONMENT_DEPENDENT_PARAMETERS), sort_keys=True
            )
            keys[experiment.pk] = key
            if first_agents.setdefault(key, agent) != agent:
                varied_keys.add(key)
    for experiment in chain.from_iterable(groups):
        if keys[experiment.pk] in varied_keys:
            coordinates = (experiment.variant or {}).items()
            selected = [item for item in coordinates if item[0].startswith(("agent", VARIANT_KEY))]
            keys[experiment.pk] += json.dumps(sorted(selected))
    return keys


def _get_max_experiment_count(environments: Sequence[ExperimentsBySetting]) -> int:
    return max(
        sum(len(by_setting[setting]) for by_setting in environments) for setting in environments[0]
    )


def _build_aggregate_ranking(
    environments: Sequence[ExperimentsBySetting], statistic: str
) -> AggregateRanking:
    settings = list(environments[0])
    trial_sets = [by_setting[settings[0]][0].trial_set for by_setting in environments]
    statistic, more_is_better = get_ranking_criterion(trial_sets, statistic)
    rows = _build_unranked_rows(
        [
            list(chain.from_iterable(by_setting[key] for by_setting in environments))
            for key in settings
        ]
    )
    means = np.array(
        [
            [_compute_pooled_mean(by_setting[key], statistic) for by_setting in environments]
            for key in settings
        ]
    )
    complete_indices = np.flatnonzero(~np.isnan(means).any(axis=1))
    scores = -means[complete_indices] if more_is_better else means[complete_indices]
    relative = np.transpose([compute_relative_results(column, False) for column in scores.T])
    ranked = [settings[index] for index in complete_indices]
    unsolved = np.array(
        [
            [_is_unsolved(by_setting[key], statistic) for by_setting in environments]
            for key in settings
        ]
    )[complete_indices]
    # No mean of steps exceeds max_steps, so this ranks every unsolved setting after the others.
    midranks = _compute_midranks(
        scores + unsolved * [trial_set.max_steps for trial_set in trial_sets]
    )
    winners = [
        _find_winner([by_setting[key] for key in ranked], column, statistic)
        for by_setting, column in zip(environments, scores.T, strict=True)
    ]
    is_comparable = have_common_unit(trial_sets, statistic)
    scale = None
    if is_comparable and ranked and len(environments) > 1:
        scale = read_common_scale(
            [by_setting[ranked[0]][0] for by_setting in environments], statistic
        )
    in_steps = trial_sets[0].has_goal and statistic.endswith("_steps")
    optimal = np.array(
        [trial_set.target_steps if in_steps else None for trial_set in trial_sets], float
    )
    ranks = compute_ranks(list(zip(midranks.mean(axis=1), -relative.mean(axis=1), strict=True)))
    for position, index in enumerate(complete_indices):
        row, row_means = rows[index], means[index]
        row.rank, row.mean_rank = ranks[position], float(midranks[position].mean())
        row.relative_result, row.wins = float(relative[position].mean()), winners.count(position)
        if is_comparable:
            row.mean, row.median = float(row_means.mean()), float(np.median(row_means))
        if scale:
            _, row.low, row.high = map(to_json_number, robust.estimate_mean(row_means, scale))
        row.times_optimal = (
            None if unsolved[position].any() else to_json_number(np.mean(row_means / optimal))
        )
        shares = [
            _compute_pooled_mean(by_setting[settings[index]], "near_optimal", "share")
            for by_setting in environments
        ]
        row.near_optimal = to_json_number(np.mean(shares))
    return AggregateRanking(
        environments=len(trial_sets),
        environment_digests=[trial_set.environment_id for trial_set in trial_sets],
        episodes=trial_sets[0].episodes,
        max_steps=max(trial_set.max_steps for trial_set in trial_sets),
        figure=statistic,
        more_is_better=more_is_better,
        rows=sorted(rows, key=lambda row: (row.rank is None, row.rank)),
    )


def _find_winner(
    settings: Sequence[Sequence[Experiment]], scores: np.ndarray, statistic: str
) -> int | None:
    """Return the index of the setting whose score is significantly below all other `scores`."""
    if len(settings) < 2:
        return None
    best, *rivals = np.argsort(scores).tolist()
    if _is_unsolved(settings[best], statistic):
        return None
    leader = _select_distinct_seeds(settings[best])
    is_winner = all(
        is_lead_significant(leader, _select_distinct_seeds(settings[rival]), statistic)
        for rival in rivals
    )
    return best if is_winner else None


def _is_unsolved(experiments: Sequence[Experiment], statistic: str) -> bool:
    success_statistic = targets.get_success_statistic(statistic)
    return success_statistic is not None and targets.is_unsolved(
        _compute_pooled_mean(experiments, success_statistic)
    )


def _compute_midranks(scores: np.ndarray) -> np.ndarray:
    """Return each setting's rank in each environment. Ties get the mean of their ranks."""
    midranks = np.empty(scores.shape)
    for index, (column, ordered) in enumerate(
        zip(scores.T, np.sort(scores, axis=0).T, strict=True)
    ):
        midranks[:, index] = (
            ordered.searchsorted(column) + 1 + ordered.searchsorted(column, "right")
        ) / 2
    return midranks


def _compute_pooled_mean(
    experiments: Sequence[Experiment], statistic: str, part: str = "mean"
) -> float:
    """Return the mean over the distinct trials of `experiments`; NaN if one is unfinished."""
    distinct = _select_distinct_seeds(experiments)
    means = np.array(
        [get_summary_value(experiment, statistic, part) for experiment in distinct], float
    )
    weights = np.array([experiment.trials for experiment in distinct])
    return float(means @ (weights / weights.sum()))


def _select_distinct_seeds(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Experiments of one setting and seed share their trials, so return the largest of each."""
    by_size = sorted(experiments, key=lambda experiment: experiment.trials)
    return list({experiment.trial_set.seed: experiment for experiment in by_size}.values())


def _build_unranked_rows(settings: Sequence[Sequence[Experiment]]) -> list[AggregateRankingRow]:
    variants = [
        get_common_items([experiment.variant or {} for experiment in group]) for group in settings
    ]
    fixed = get_common_items(variants)
    return [
        AggregateRankingRow(
            name=format_label(drop_fixed_paths(variant, fixed))
            or experiments[0].trial_set.algorithm,
            variant=drop_fixed_paths(variant, fixed),
            experiments=[experiment.pk for experiment in experiments],
        )
        for variant, experiments in zip(variants, settings, strict=True)
    ]
