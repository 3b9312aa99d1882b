"""Ranked tables. Only experiments with one environment and one budget share a table."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from experiments.core.base_schemas import ResponseModel
from experiments.models import Experiment, Status
from experiments.results.analysis.targets import get_success_statistic, is_unsolved
from experiments.results.analysis.trial_statistics import get_ranking_criterion


class RankingRow(ResponseModel):
    """An experiment's rank in a table, and the ranking statistic across its trials."""

    rank: int | None
    """Equal means share a rank. Null until the experiment has succeeded."""
    experiment: int
    name: str
    owner: str
    algorithm: str
    variant: dict[str, Any] | None
    status: Status
    trials: int
    mean: float | None = None
    median: float | None = None
    low: float | None = None
    """The mean's 95% interval."""
    high: float | None = None
    near_optimal: float | None
    """The share of trials that end near the optimum."""
    unsolved: bool
    """In a ranking by steps: under 90% of its final episodes reach a goal, so it ranks last."""


class RankingTable(ResponseModel):
    environment: dict[str, Any]
    """As in a spec: its name, if it has one, and its options."""
    environment_digest: str
    optimal_steps: float | None
    episodes: int
    max_steps: int
    figure: str
    """The ranking statistic: by default, the final value of the environment's primary metric."""
    more_is_better: bool
    experiments: int
    """The number of experiments, of which `rows` may hold only the best."""
    rows: list[RankingRow]


def group_comparable_experiments(experiments: Iterable[Experiment]) -> list[list[Experiment]]:
    groups = defaultdict(list)
    for experiment in experiments:
        trial_set = experiment.trial_set
        groups[trial_set.environment_id, trial_set.episodes, trial_set.max_steps].append(experiment)
    return list(groups.values())


def get_stored_estimate(experiment: Experiment, statistic: str) -> dict[str, float | None]:
    """Return `statistic` from the stored summary, which is empty until `experiment` has ended."""
    summary = experiment.summary or {}
    custom_estimates = summary.get("final_own", {})
    return summary.get(statistic) or custom_estimates.get(statistic.removeprefix("final_")) or {}


def get_summary_value(experiment: Experiment, statistic: str, part: str = "mean") -> float | None:
    succeeded = experiment.status == Status.SUCCEEDED
    return get_stored_estimate(experiment, statistic).get(part) if succeeded else None


def get_success_rate(experiment: Experiment, statistic: str) -> float | None:
    """Return the mean success rate that qualifies `statistic`, if that counts steps."""
    success_statistic = get_success_statistic(statistic)
    return get_summary_value(experiment, success_statistic) if success_statistic else None


def get_sort_key(
    experiment: Experiment, statistic: str, more_is_better: bool
) -> tuple[bool, float] | None:
    """Return a key that sorts the best first, or None until `experiment` has succeeded."""
    if (mean := get_summary_value(experiment, statistic)) is None:
        return None
    return is_unsolved(get_success_rate(experiment, statistic)), -mean if more_is_better else mean


def compute_ranks(scores: Sequence[Any]) -> list[int | None]:
    """Rank `scores` in ascending order. Ties share a rank, and None gets no rank."""
    ranks: dict[Any, int] = {}
    for rank, score in enumerate(sorted(score for score in scores if score is not None), 1):
        ranks.setdefault(score, rank)
    return [ranks.get(score) for score in scores]


def build_ranking_table(
    experiments: Sequence[Experiment], total: int | None = None, statistic: str = ""
) -> RankingTable:
    """Rank `experiments`, which are one group from `group_comparable_experiments`."""
    trial_set = experiments[0].trial_set
    statistic, more_is_better = get_ranking_criterion([trial_set], statistic)
    ranks = compute_ranks(
        [get_sort_key(experiment, statistic, more_is_better) for experiment in experiments]
    )
    rows = [
        _build_ranking_row(experiment, rank, statistic)
        for experiment, rank in zip(experiments, ranks, strict=True)
    ]
    return RankingTable(
        environment=experiments[0].spec["environment"],
        environment_digest=trial_set.environment_id,
        optimal_steps=trial_set.optimal_steps,
        episodes=trial_set.episodes,
        max_steps=trial_set.max_steps,
        figure=statistic,
        more_is_better=more_is_better,
        experiments=total or len(experiments),
        rows=sorted(rows, key=lambda row: (row.rank is None, row.rank, row.experiment)),
    )


def _build_ranking_row(experiment: Experiment, rank: int | None, statistic: str) -> RankingRow:
    return RankingRow(
        rank=rank,
        experiment=experiment.pk,
        name=experiment.name,
        owner=experiment.owner.username,
        algorithm=experiment.trial_set.algorithm,
        variant=experiment.variant,
        status=Status(experiment.status),
        trials=experiment.completed,
        unsolved=is_unsolved(get_success_rate(experiment, statistic)),
        near_optimal=get_stored_estimate(experiment, "near_optimal").get("share"),
        **get_stored_estimate(experiment, statistic),
    )
