"""Checks, on small tasks, of what the service requires of a learner. A failure raises."""

import hashlib
import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from agents.engine.trial import Trial
from agents.engine.trial_batch import TRIAL_BATCH_SIZE, create_trial_batch
from agents.engine.trial_loop import advance_trials
from agents.environments import resolve
from agents.errors import SpecError
from agents.learners import parse_agent
from agents.learners.registry import PluginError
from agents.run import Replay, TrialRunner, run_trials
from agents.task import Evaluation, Task, TrialResult
from agents.validation import get_json_schema

Agent = dict[str, Any]

EPISODES, MAX_STEPS = 12, 30
EVALUATION = Evaluation(every=4, episodes=1)
# CPU time after which an uncompiled trial of a slow learner is abandoned.
UNCOMPILED_TIMEOUT_SECONDS = 5.0
EXTERNAL_STATE_HINT = "Keep all state on `self`, and draw only from `self.random`."


def _build_chain_definition(action_count: int) -> dict[str, Any]:
    """State s allows every (s + 1)-th action, counting down from the last. Even actions advance."""
    transitions = [
        {"state": s, "action": a, "next": s + 1 - a % 2, "reward": a % 3}
        for s in range(3)
        for a in range(action_count - 1, -1, -s - 1)
    ]
    shape = {"states": 4, "actions": action_count, "start": [0], "terminal_states": [3]}
    return {"kind": "table", **shape, "transitions": transitions}


# Together they cover masks, 1 to 9 actions, truncation, stochastic outcomes, negative rewards, no
# terminal state, and observations that only start an episode.
TEST_CASES: dict[str, tuple[dict[str, Any], Agent]] = {
    "ring-8": ({"name": "ring-8"}, {}),
    "cheese with a history of 2": ({"name": "cheese"}, {"history": 2}),
    "tiger": ({"name": "tiger"}, {}),
    "a noisy maze": ({"name": "sutton", "moves": 8, "slip": 0.2, "sensor_noise": 0.1}, {}),
    "a table of 9 actions": (_build_chain_definition(9), {}),
    "a table of 1 action": (_build_chain_definition(1), {}),
}


class ConformanceError(Exception):
    pass


def check_bounds(agent: Agent) -> None:
    """Run uncompiled, where an index out of range raises instead of accessing other memory."""
    tasks = _build_tasks(agent)
    for case_name, task in tasks:
        with _wrap_case_errors(case_name):
            columns = _run_uncompiled(replace(task, evaluation=EVALUATION)).custom_metrics
            _require_condition(bool(np.isfinite(columns).all()), "a column holds NaN or Infinity.")
    case_name, first_task = tasks[0]
    with _wrap_case_errors(f"{case_name}, with many episodes"):
        _run_uncompiled(replace(first_task, episodes=300, max_steps=2))
    with _wrap_case_errors("tiger, with a long episode"), _suppress_spec_errors():
        _run_uncompiled(
            replace(first_task, environment=resolve({"name": "tiger"}), episodes=1, max_steps=1100)
        )
    for key, value in _iter_boundary_values(get_json_schema(first_task.algorithm.parameters)):
        with _wrap_case_errors(f"{case_name}, with {key} = {value}"), _suppress_spec_errors():
            boundary_agent = parse_agent({**agent, key: value})
            _run_uncompiled(replace(first_task, agent=boundary_agent, episodes=2, max_steps=20))


def check_compiling(agent: Agent) -> None:
    for case_name, task in _build_tasks(agent):
        with _wrap_case_errors(case_name):
            TrialRunner(task)


def check_determinism(agent: Agent) -> list[str]:
    """Return the results' digests, to compare with those of another process."""
    digests = []
    for case_name, task in _build_tasks(agent):
        with _wrap_case_errors(case_name):
            rng_state, task = _get_global_rng_state(), replace(task, evaluation=EVALUATION)
            digests.append(_hash_result(_run_single_trial(task, 0)))
            _require_condition(
                _get_global_rng_state() == rng_state,
                f"it uses a global generator. {EXTERNAL_STATE_HINT}",
            )
            _require_condition(
                _hash_result(_run_single_trial(task, 0)) == digests[-1],
                f"a trial's rerun differs. {EXTERNAL_STATE_HINT}",
            )
    return digests


def check_batches(agent: Agent) -> None:
    for case_name, task in _build_tasks(agent):
        with _wrap_case_errors(case_name):
            # The last trial reuses a lane.
            last = TRIAL_BATCH_SIZE + 1 if task.algorithm.learner.compiled else 1
            is_equal = _hash_result(run_trials(task, range(last + 1))[last]) == _hash_result(
                _run_single_trial(task, last)
            )
            _require_condition(
                is_equal,
                f"a trial depends on those that ran before or beside it. {EXTERNAL_STATE_HINT}",
            )


def check_resuming(agent: Agent) -> None:
    """A worker alternates among experiments, and may pause a trial after any step."""
    for case_name, task in _build_tasks(agent):
        with _wrap_case_errors(case_name):
            batch = create_trial_batch(task)
            other_batch = create_trial_batch(replace(task, seed=1, episodes=10 * EPISODES))
            trial, _ = batch.start_trial(0), other_batch.start_trial(0)
            while not batch.run_steps(1 + trial.episode % 3):
                if other_batch.trials and other_batch.run_steps(1):
                    other_batch.remove_trial(0)
            is_equal = _hash_result(trial.build_result(0)) == _hash_result(
                _run_single_trial(task, 0)
            )
            _require_condition(
                is_equal,
                f"a trial changes when other work runs in its pauses. {EXTERNAL_STATE_HINT}",
            )


def check_evaluation(agent: Agent) -> None:
    for case_name, task in _build_tasks(agent):
        with _wrap_case_errors(case_name):
            evaluated = replace(
                _run_single_trial(replace(task, evaluation=EVALUATION), 0), evaluation=None
            )
            advice = "While `self.learning` is false, change nothing that training goes on from."
            is_equal = _hash_result(evaluated) == _hash_result(_run_single_trial(task, 0))
            _require_condition(is_equal, f"evaluating changes the training results. {advice}")


def check_replays(agent: Agent) -> None:
    for case_name, task in _build_tasks(agent):
        with _wrap_case_errors(case_name):
            stored, replay = _run_single_trial(task, 0), Replay(task, 0, EPISODES - 1)
            while (document := replay.run_time_slice()) is None:
                pass
            json.dumps(document, allow_nan=False)
            is_equal = (document["steps"], document["return"]) == (
                stored.steps[-1],
                stored.returns[-1],
            )
            _require_condition(
                is_equal, "a replay differs from the episode. `explain` must change nothing."
            )


def _build_tasks(agent: Agent) -> list[tuple[str, Task]]:
    """Return the TEST_CASES that the learner does not reject, by name."""
    tasks = []
    for case_name, (environment, overrides) in TEST_CASES.items():
        with _wrap_case_errors(case_name), _suppress_spec_errors():
            task = Task(
                resolve(environment), parse_agent(agent | overrides), EPISODES, MAX_STEPS, 0
            )
            task.validate_compatibility()
            tasks.append((case_name, task))
    _require_condition(bool(tasks), "It rejects every test case, so nothing can be checked.")
    return tasks


@contextmanager
def _wrap_case_errors(case_name: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise ConformanceError(f"On {case_name}") from error


@contextmanager
def _suppress_spec_errors() -> Iterator[None]:
    try:
        yield
    except PluginError as error:
        raise ConformanceError(error.problems[0].message) from None
    except SpecError:
        pass


def _require_condition(condition: bool, message: str) -> None:
    if not condition:
        raise ConformanceError(message)


def _run_uncompiled(task: Task) -> TrialResult:
    trial, deadline = Trial(task), time.process_time() + UNCOMPILED_TIMEOUT_SECONDS
    trial.set_seed(task.seed, 0)
    for name in ("act", "act_greedily"):
        setattr(trial.learner, name, _wrap_action_check(getattr(trial.learner, name), name))
    with np.errstate(all="ignore"):
        while not advance_trials([trial], 1) and time.process_time() < deadline:
            pass
    return trial.build_result(0)


def _wrap_action_check(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call_and_check(*arguments: Any, **keywords: Any) -> Any:
        action = method(*arguments, **keywords)
        if not isinstance(action, int | np.integer | np.bool_):
            raise ConformanceError(f"`{name}` returned {action!r}, and not an action's number.")
        return action

    return call_and_check


def _iter_boundary_values(schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, field in schema["properties"].items():
        for option in field.get("anyOf", [field]) if key not in ("algorithm", "history") else ():
            yield from ((key, option[bound]) for bound in ("minimum", "maximum") if bound in option)
            yield from ((key, value) for value in option.get("enum", ()))
            if option.get("type") == "boolean":
                yield key, not field.get("default")


def _run_single_trial(task: Task, index: int) -> TrialResult:
    return run_trials(task, [index])[0]


def _hash_result(result: TrialResult) -> str:
    arrays = (
        result.steps,
        result.returns,
        result.discounted_returns,
        result.termination_reasons,
        result.custom_metrics,
        result.evaluation,
    )
    return hashlib.sha256(b"".join(a.tobytes() for a in arrays if a is not None)).hexdigest()


def _get_global_rng_state() -> str:
    return repr((random.getstate(), np.random.get_state()))
