"""Converts between tasks and the trial sets that hold their results."""

import math
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from cachetools import LRUCache, cached

from agents.environments import Environment, compute_optimal_steps, get_objective
from agents.environments.analysis.planning import compute_target_steps
from agents.environments.analysis.reward_bounds import get_reward_bounds
from agents.learners import Algorithm, get_algorithms, parse_agent
from agents.task import Evaluation, Task
from agents.validation import compute_content_hash
from experiments.catalog.stored_environments import load_stored_environment, store_environments
from experiments.core import bulk
from experiments.core.errors import ConflictError
from experiments.models import TrialSet
from experiments.models.trials import DERIVATION_REVISION
from experiments.specs import Submission

_MAX_SIZE = 2**60  # Twice this still fits a bigint.
_ESTIMATED_STEPS_PER_SECOND = 40e6
_ESTIMATED_STORED_EPISODES_PER_SECOND = 10e6


def format_learner_id(algorithm: Algorithm) -> str:
    return f"{algorithm.name}@{algorithm.revision}"


def list_learner_ids() -> list[str]:
    return [format_learner_id(algorithm) for algorithm in get_algorithms().values()]


def require_current_revision(trial_set: TrialSet) -> None:
    """Reject `trial_set` unless its revision is installed: another gives other results."""
    if trial_set.learner not in list_learner_ids():
        raise ConflictError(
            f"These results come from revision {trial_set.revision} of {trial_set.algorithm}, "
            f"which this lab no longer runs. This needs {trial_set.source}."
        )


def estimate_trial_seconds(task: Task) -> float:
    """Estimate a trial's duration. A random walk through a maze takes about states²/2 steps."""
    steps: float = task.max_steps
    if get_objective(task.environment).can_end:
        steps = min(steps, task.environment.model.n_states**2 / 2)
    episode_count = task.episodes
    if task.evaluation:
        episode_count += task.episodes // task.evaluation.every * task.evaluation.episodes
    return (
        episode_count * steps / _ESTIMATED_STEPS_PER_SECOND
        + task.episodes / _ESTIMATED_STORED_EPISODES_PER_SECOND
    )


def estimate_size(trial_counts: Iterable[tuple[TrialSet, int]]) -> int:
    """Return the expected steps of `trial_counts`, scaled to a learner of typical speed."""
    seconds = sum(trial_set.trial_seconds * count for trial_set, count in trial_counts)
    return min(math.ceil(seconds * _ESTIMATED_STEPS_PER_SECOND), _MAX_SIZE)


def get_trial_inputs(task: Task) -> dict[str, Any]:
    """Return every input of a trial except its index, as fields of a trial set."""
    return {
        "environment_id": task.environment.digest,
        "agent": task.agent.model_dump(mode="json"),
        "episodes": task.episodes,
        "max_steps": task.max_steps,
        "seed": task.seed,
        "evaluation": task.evaluation.model_dump(mode="json") if task.evaluation else None,
        "learner": format_learner_id(task.algorithm),
    }


def lock_trial_sets(submissions: Sequence[Submission]) -> list[TrialSet]:
    """Get or create the trial set of every submission, locked until the transaction ends.

    Only the id is read back, so `dispatched_count` and `trial_seconds` are those of a new set.
    """
    for name in {submission.task.agent.algorithm for submission in submissions}:
        get_algorithms()[name].check_source_unchanged()  # Or the old code's trials would be reused.
    store_environments([submission.task.environment for submission in submissions])
    trial_sets = [_build_trial_set(submission) for submission in submissions]
    shared = {trial_set.key: trial_set for trial_set in trial_sets if trial_set.key}
    private = [trial_set for trial_set in trial_sets if not trial_set.key]
    # The update changes nothing: it locks the row and returns its id. Sorting avoids deadlock.
    bulk.insert_rows(
        [*(shared[key] for key in sorted(shared)), *private],
        "ON CONFLICT (key) DO UPDATE SET episodes = excluded.episodes",
    )
    return [shared[trial_set.key] if trial_set.key else trial_set for trial_set in trial_sets]


@cached(LRUCache(1000), key=lambda environment: environment.digest, lock=threading.Lock())
def get_objective_fields(environment: Environment) -> dict[str, Any]:
    """Return the fields of a trial set that `environment` determines."""
    model, objective = environment.model, get_objective(environment)
    return {
        "discount": environment.discount,
        "primary_metric": objective.primary_metric,
        "has_goal": objective.primary_metric == "steps",
        "optimal_steps": None if objective.goal_reward is None else compute_optimal_steps(model),
        "target_steps": compute_target_steps(model)
        if objective.primary_metric == "steps"
        else None,
        "min_reward": objective.min_reward,
        "max_reward": objective.max_reward,
        "reward_bounds": get_reward_bounds(model),
        "derivation_revision": DERIVATION_REVISION,
    }


def _build_trial_set(submission: Submission) -> TrialSet:
    task = submission.task
    inputs = get_trial_inputs(task)
    return TrialSet(
        **inputs,
        key=compute_content_hash(inputs) if submission.spec.reuse else None,
        source=task.algorithm.source,
        own_columns=list(task.algorithm.columns),
        **get_objective_fields(task.environment),
        trial_seconds=estimate_trial_seconds(task),
    )


def build_task(trial_set: TrialSet) -> Task:
    return Task(
        environment=load_stored_environment(trial_set.environment_id),
        agent=parse_agent(trial_set.agent),
        episodes=trial_set.episodes,
        max_steps=trial_set.max_steps,
        seed=trial_set.seed,
        evaluation=Evaluation(**trial_set.evaluation) if trial_set.evaluation else None,
    )
