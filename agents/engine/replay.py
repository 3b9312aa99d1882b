"""One episode of one trial, recomputed by the kernel that ran it and recorded step by step."""

import time
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from agents.engine.trial_batch import SLICE_SECONDS, create_trial_batch
from agents.learners.base import Learned
from agents.task import TRUNCATED, Task

MAX_REPLAY_STEPS = 5_000
MAX_REPLAY_VALUES = 50_000  # Steps × actions of the trajectory, and the cells of each table.
EXPLANATION_KEYS = ("subagent", "q", "reference", "probabilities")


class Replay:
    """`run_time_slice()` runs for about 25 ms and returns None, or finally this JSON-safe dict.

    trial, episode, steps, return, truncated
        The whole episode, as it is stored.
    discounted_return
        Likewise; null where the environment has no discount.
    actions
        The actions' labels. Every `action` below is an index into this list.
    subgoals
        For each subagent but the last, the labels of the observations at which it hands over in
        this episode. Empty for a learner with no hierarchy.
    trajectory
        The first `min(steps, limit)` steps. Each has `state` and `next_state` (the environment's
        own numbers, whatever the history), `observation` and `next_observation` (labels),
        `allowed` (a flag for each action), `action` and `reward`. The inputs of the choice, or
        null where the learner has no such value: `subagent` (from 0), `hand_over` (whether another
        acts next), `q` (for each action a number, or [real, imaginary]), `reference`
        ([real, imaginary]) and `probabilities`.
    end_state
        Where the episode ended, even if the trajectory stops short of it.
    tables
        By name, as they stand after the episode and any growth. Each has `axes` (some of
        "subagent", "observation" and "action"), `shape` (of the whole), `complex`, `observations`
        (the labels along that axis) and nested `values`. Of a large table only a part is included,
        with the trajectory's observations first, and `complete` is then false.

    A number that is not finite is null.
    """

    def __init__(self, task: Task, trial: int, episode: int) -> None:
        if not 0 <= episode < task.episodes:
            raise ValueError(f"episode is {episode}, outside the range 0 to {task.episodes - 1}")
        self._trial_index, self._episode = trial, episode
        self._model, self._original_state = task.model_with_history
        self._batch = create_trial_batch(replace(task, evaluation=None))
        self._trial = self._batch.start_trial(trial)
        self._trial.pause_at_episode = episode
        self._max_recorded_steps = min(MAX_REPLAY_STEPS, MAX_REPLAY_VALUES // self._model.n_actions)
        self._trajectory: list[dict[str, Any]] = []
        self._visited_observations: dict[int, None] = {}
        self._subgoals: list[list[int]] = []

    def run_time_slice(self) -> dict[str, Any] | None:
        deadline, trial = time.monotonic() + SLICE_SECONDS, self._trial
        while trial.episode <= self._episode:
            if time.monotonic() >= deadline:
                return None
            if trial.episode < self._episode or len(self._trajectory) == self._max_recorded_steps:
                self._batch.run_until(deadline)
            elif trial.is_paused:
                trial.pause_at_episode = self._episode + 1
                self._batch.run_steps(0)  # Begins the episode.
                self._subgoals = trial.learner.subgoals()
            else:
                self._record_step()
        return self._build_result()

    def _record_step(self) -> None:
        trial, labels = self._trial, self._model.observation_labels
        state, observation = trial.state, trial.observation
        allowed = self._model.allowed[state]
        with np.errstate(all="ignore"):
            raw_explanation = trial.learner.explain(observation, allowed)
        explanation = {key: _to_json_values(raw_explanation.get(key)) for key in EXPLANATION_KEYS}
        if self._trajectory and explanation["subagent"] is not None:
            self._trajectory[-1]["hand_over"] = (
                self._trajectory[-1]["subagent"] != explanation["subagent"]
            )
        self._batch.run_steps(1)
        self._visited_observations[observation] = None
        self._trajectory.append(
            {
                "state": int(self._original_state[state]),
                "observation": labels[observation],
                "allowed": allowed.tolist(),
                "action": trial.action,
                "reward": trial.reward,
                "next_state": int(self._original_state[trial.state]),
                "next_observation": labels[trial.observation],
                "hand_over": None if explanation["subagent"] is None else False,
                **explanation,
            }
        )

    def _build_result(self) -> dict[str, Any]:
        trial, labels = self._trial, self._model.observation_labels
        return {
            "trial": self._trial_index,
            "episode": self._episode,
            "steps": int(trial.steps[self._episode]),
            "return": float(trial.returns[self._episode]),
            "discounted_return": (
                float(trial.discounted_returns[self._episode]) if trial.discount < 1 else None
            ),
            "truncated": bool(trial.termination_reasons[self._episode] == TRUNCATED),
            "actions": list(self._model.action_labels),
            "subgoals": [[labels[o] for o in subgoal] for subgoal in self._subgoals],
            "trajectory": self._trajectory,
            "end_state": int(self._original_state[trial.state]),
            "tables": {
                name: self._serialize_table(table) for name, table in trial.learner.tables().items()
            },
        }

    def _serialize_table(self, table: Learned) -> dict[str, Any]:
        values, observations = table.values, None
        if "observation" in table.axes:
            axis = table.axes.index("observation")
            count = values.shape[axis]
            capacity = max(1, MAX_REPLAY_VALUES // prod(np.delete(values.shape, axis).tolist()))
            candidates = {
                **self._visited_observations,
                **dict.fromkeys(range(min(count, capacity))),
            }
            retained = sorted([o for o in candidates if o < count][:capacity])
            values = values.take(retained, axis)
            observations = [self._model.observation_labels[o] for o in retained]
        values = values[: max(1, MAX_REPLAY_VALUES // prod(values.shape[1:]))]
        return {
            "axes": list(table.axes),
            "shape": list(table.values.shape),
            "complex": np.iscomplexobj(values),
            "observations": observations,
            "values": _to_json_values(values),
            "complete": values.shape == table.values.shape,
        }


def _to_json_values(values: ArrayLike | None) -> Any:
    if values is None or type(values) is int:
        return values
    array = np.asarray(values)
    if array.dtype.kind == "c":
        array = array[..., None].view(array.real.dtype)
    finite = np.isfinite(array)
    return (array if finite.all() else np.where(finite, array, np.array(None))).tolist()
