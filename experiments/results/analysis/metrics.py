"""The metrics of an episode or an evaluation, and the direction in which each improves."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agents.errors import SpecError
from agents.task import REACHED_GOAL
from agents.validation import build_unknown_choice_error
from experiments.models import TrialSet
from experiments.results.storage import trial_reader

DISCOUNTED_RETURN = "discounted_return"


@dataclass(frozen=True)
class Metric:
    name: str
    columns: tuple[str, ...]  # SQL expressions over the stored trial.
    more_is_better: bool | None  # Unknown for a learner's custom metric.
    derive: Callable[..., NDArray] = lambda series: series
    is_evaluation: bool = False
    is_proportion: bool = False

    def get_episode_indices(self, trial_set: TrialSet) -> NDArray:
        """Return the episode in, or after, which each value was measured."""
        every = trial_set.evaluation["every"] if self.is_evaluation and trial_set.evaluation else 1
        return np.arange(every - 1, trial_set.episodes, every)

    def read_series(self, trial_set: TrialSet, trials: NDArray) -> Iterator[NDArray]:
        """Yield matrices [trial, episode] for `trials`, in chunks."""
        length = (
            trial_reader.count_evaluations(trial_set) if self.is_evaluation else trial_set.episodes
        )
        for _, stored in trial_reader.read_series(trial_set, self.columns, trials, length):
            yield self.derive(*stored)


TRAINING_METRICS = (
    Metric("steps", ("steps",), False),
    Metric("return", ("returns",), True),
    Metric(
        "reward_per_step",
        ("returns", "steps"),
        True,
        lambda returns, steps: np.divide(returns, steps, dtype=float),
    ),
    Metric(
        "success_rate",
        ("endings",),
        True,
        lambda reasons: (reasons == REACHED_GOAL).view("u1"),
        is_proportion=True,
    ),
)
EVALUATION_METRICS = (
    Metric("evaluation_steps", ("evaluation[1]",), False, is_evaluation=True),
    Metric("evaluation_return", ("evaluation[2]",), True, is_evaluation=True),
    Metric(
        "evaluation_success_rate", ("evaluation[3]",), True, is_evaluation=True, is_proportion=True
    ),
    Metric("evaluation_discounted_return", ("evaluation[4]",), True, is_evaluation=True),
)


def list_custom_metrics(trial_set: TrialSet) -> list[Metric]:
    return [
        Metric(name, (f"own[{index}]",), None)
        for index, name in enumerate(trial_set.own_columns, 1)
    ]


def list_extra_metrics(trial_set: TrialSet) -> list[Metric]:
    """Return a metric for each series of the stored array `own`, in its order."""
    metrics = list_custom_metrics(trial_set)
    if trial_set.is_discounted:
        metrics.append(Metric(DISCOUNTED_RETURN, (f"own[{len(metrics) + 1}]",), True))
    return metrics


def list_evaluation_metrics(trial_set: TrialSet) -> tuple[Metric, ...]:
    """Return the metrics that an evaluation of `trial_set` has, in their stored order."""
    return EVALUATION_METRICS if trial_set.is_discounted else EVALUATION_METRICS[:-1]


def get_metrics(trial_set: TrialSet) -> dict[str, Metric]:
    evaluation_metrics = list_evaluation_metrics(trial_set) if trial_set.evaluation else ()
    return {
        metric.name: metric
        for metric in (*TRAINING_METRICS, *list_extra_metrics(trial_set), *evaluation_metrics)
    }


def get_primary_metric(trial_set: TrialSet) -> Metric:
    return get_metrics(trial_set)[trial_set.primary_metric]


def choose_common_metric(trial_sets: Iterable[TrialSet]) -> str:
    """Return the name of the primary metric of `trial_sets`, or else of a return that all have."""
    objectives = {(trial_set.primary_metric, trial_set.is_discounted) for trial_set in trial_sets}
    if all(primary_metric == "steps" for primary_metric, _ in objectives):
        return "steps"
    return DISCOUNTED_RETURN if all(is_discounted for _, is_discounted in objectives) else "return"


def resolve_metric(trial_set: TrialSet, name: str | None) -> Metric:
    metrics = get_metrics(trial_set)
    if name is None:
        return get_primary_metric(trial_set)
    if name not in metrics:
        raise SpecError(
            build_unknown_choice_error("metric", name, list(metrics), "metric for this experiment")
        )
    return metrics[name]
