"""The statistics that summarize one trial, and the one that ranks an experiment."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agents.errors import SpecError
from agents.validation import build_unknown_choice_error
from experiments.models import Experiment, TrialSet
from experiments.results.analysis.metrics import (
    DISCOUNTED_RETURN,
    EVALUATION_METRICS,
    TRAINING_METRICS,
    choose_common_metric,
    list_evaluation_metrics,
    list_extra_metrics,
)
from experiments.results.storage import trial_reader

COUNT_STATISTICS = ("total_steps", "truncated_episodes")


class RankingCriterion(NamedTuple):
    statistic: str  # Experiments are ranked by its mean across trials.
    more_is_better: bool


def get_ranking_criterion(trial_sets: Iterable[TrialSet], statistic: str = "") -> RankingCriterion:
    """Rank by `statistic` if it has a direction, and else by the sets' common metric."""
    if statistic and (better := is_higher_better(statistic)) is not None:
        return RankingCriterion(statistic, better)
    statistic = f"final_{choose_common_metric(trial_sets)}"
    return RankingCriterion(statistic, bool(is_higher_better(statistic)))


def is_higher_better(statistic: str) -> bool | None:
    """Return None for a learner's custom metric."""
    name = "steps" if statistic == "truncated_episodes" else statistic.partition("_")[2]
    if name == DISCOUNTED_RETURN:
        return True
    return next(
        (
            metric.more_is_better
            for metric in TRAINING_METRICS + EVALUATION_METRICS
            if metric.name == name
        ),
        None,
    )


def resolve_statistic(requested: str, available: list[str], field: str) -> str:
    """Return `requested` or `final_<requested>`, whichever is in `available`."""
    for name in (requested, f"final_{requested}"):
        if name in available:
            return name
    raise SpecError(
        build_unknown_choice_error(field, requested, available, "figure for these experiments")
    )


def list_statistics(trial_set: TrialSet) -> list[str]:
    return list(_build_sql_expressions(trial_set))


def list_common_statistics(experiments: Sequence[Experiment]) -> list[str]:
    name_lists = [list_statistics(experiment.trial_set) for experiment in experiments]
    return [name for name in name_lists[0] if all(name in others for others in name_lists)]


def read_trial_statistics(experiment: Experiment, *names: str) -> dict[str, NDArray]:
    """Return each statistic of the completed trials, or just those in `names`, by trial index."""
    trials = np.arange(experiment.completed)
    return _query_statistics(experiment.trial_set, experiment.trial_set_id, trials, names)


def read_statistics_across_sets(
    template_set: TrialSet, set_ids: ArrayLike, indices: NDArray, *names: str
) -> dict[str, NDArray]:
    """Return the statistics of the trials (`set_ids`, `indices`), shaped like `template_set`'s."""
    statistics = _query_statistics(template_set, set_ids, indices, names)
    trial_reader.check_not_purged(next(iter(statistics.values())), indices)
    return statistics


def _query_statistics(
    trial_set: TrialSet, set_ids: ArrayLike, indices: NDArray, names: Sequence[str]
) -> dict[str, NDArray]:
    all_expressions = _build_sql_expressions(trial_set)
    expressions = {name: all_expressions[name] for name in names or all_expressions}
    # One value for the whole table: a Python object for each number would take most of the time.
    row = " || ".join(f"float8send({expression})" for expression in expressions.values())
    rows, parameters = trial_reader.build_trial_query(set_ids, indices, f"{row} AS packed")
    query = f"SELECT string_agg(packed, '') FROM ({rows}) ordered"
    ((packed,),) = trial_reader.fetch_binary(query, parameters)
    table = np.frombuffer(packed or b"", ">f8").reshape(-1, len(expressions))
    return {
        name: column.astype(np.int64 if name in COUNT_STATISTICS else float)
        for name, column in zip(expressions, table.T, strict=True)
    }


def _build_sql_expressions(trial_set: TrialSet) -> dict[str, str]:
    evaluation_metrics = list_evaluation_metrics(trial_set) if trial_set.evaluation else ()
    extra_metrics = list_extra_metrics(trial_set)
    extras = {
        f"final_{metric.name}": f"final_own[{index}]"
        for index, metric in enumerate(extra_metrics, 1)
    }
    if trial_set.is_discounted:
        total = f"final_own[{len(extra_metrics) + 1}]"
        extras[f"auc_{DISCOUNTED_RETURN}"] = f"{total} / {trial_set.episodes:d}"
    return {
        **{f"final_{metric.name}": f"final_{metric.name}" for metric in TRAINING_METRICS},
        "auc_steps": f"total_steps::float8 / {trial_set.episodes:d}",
        "auc_return": f"total_return / {trial_set.episodes:d}",
        **{name: name for name in COUNT_STATISTICS},
        **extras,
        **{
            f"final_{metric.name}": f"final_evaluation[{index}]"
            for index, metric in enumerate(evaluation_metrics, 1)
        },
    }
