"""Conversion from and to Gymnasium. It needs the `gymnasium` extra, so no module imports it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from agents.environments.base import Environment
from agents.environments.catalog import resolve
from agents.environments.gym_wrappers import tabulate_wrappers
from agents.environments.maze.grid_world import GridWorld
from agents.environments.maze.layout import WALL
from agents.environments.model import Floats
from agents.errors import FieldError, SpecError

Info = dict[str, Any]


def from_gymnasium(source: gymnasium.Env | str, **options: Any) -> Environment:
    """A table from a tabular environment, or from its id and the options for `gymnasium.make`.

    States, actions and observations keep their numbers. Wrappers are applied or rejected. A time
    limit is no part of a table: an experiment's `max_steps` sets it.
    """
    if options and not isinstance(source, str):
        raise SpecError(FieldError(next(iter(options)), "applies only to an environment id"))
    wrapped_env = gymnasium.make(source, **options) if isinstance(source, str) else source
    env: Any = wrapped_env.unwrapped
    if not (hasattr(env, "P") and hasattr(env, "initial_state_distrib")):
        raise SpecError(
            FieldError("", f"{env} is not tabular: it has no P or initial_state_distrib")
        )
    if getattr(env, "fickle_passenger", False):
        raise SpecError(FieldError("fickle_passenger", "is not part of Taxi's transition table"))
    wrapper_tables = tabulate_wrappers(wrapped_env)
    outcomes = [
        [env.P[state][action] for action in actions]
        for state, actions in enumerate(wrapper_tables.actions)
    ]
    n_states = len(outcomes)
    start = np.flatnonzero(env.initial_state_distrib).tolist()
    nonterminal_states = _find_nonterminal_states(outcomes, start)
    # Gymnasium terminates per transition, so a state entered both ways gets a terminal copy.
    terminal_copies: dict[int, int] = {}
    terminal, transitions = set(), []
    for state in sorted(nonterminal_states):
        for action, action_outcomes in enumerate(outcomes[state]):
            for probability, next_state, unwrapped_reward, terminated in action_outcomes:
                reward = wrapper_tables.rewards[next_state, float(unwrapped_reward)]
                if probability and terminated:
                    if next_state in nonterminal_states:
                        next_state = terminal_copies.setdefault(
                            int(next_state), n_states + len(terminal_copies)
                        )
                    terminal.add(int(next_state))
                row = {"state": state, "action": action, "next": int(next_state)}
                transitions.append(row | {"probability": float(probability), "reward": reward})
    if not any(row["probability"] and row["reward"] for row in transitions):
        message = f"no reward can be reached in {env}: every possible step from the start pays 0"
        raise SpecError(FieldError("", message))
    table = {
        "kind": "table",
        "states": n_states + len(terminal_copies),
        "actions": len(outcomes[0]),
        "start": start,
        "start_probabilities": [float(env.initial_state_distrib[state]) for state in start],
        "terminal_states": sorted(terminal),
        "transitions": transitions,
    }
    observations = wrapper_tables.observations + [
        wrapper_tables.observations[state] for state in terminal_copies
    ]
    if observations != list(range(wrapper_tables.observation_count)):
        table["observations"] = wrapper_tables.observation_count
        table["emissions"] = [
            {"state": state, "observation": observation}
            for state, observation in enumerate(observations)
        ]
    return resolve(table)


def _find_nonterminal_states(transitions: Any, start: list[int]) -> set[int]:
    """Return the states that are reachable from `start` without terminating."""
    nonterminal_states, frontier = set(start), list(start)
    while frontier:
        outcomes = transitions[frontier.pop()]
        successors = {
            int(next_state)
            for action in range(len(outcomes))
            for probability, next_state, _, terminated in outcomes[action]
            if probability and not terminated
        }
        frontier.extend(successors - nonterminal_states)
        nonterminal_states |= successors
    return nonterminal_states


class ArgandEnv(gymnasium.Env):
    """A Gymnasium adapter for an Environment or its definition. Observations are integers.

    `info["action_mask"]` marks the allowed actions; any other takes a step and keeps the state.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}

    def __init__(
        self, environment: Environment | dict[str, Any], render_mode: str | None = None
    ) -> None:
        if not isinstance(environment, Environment):
            environment = resolve(environment)
        self.environment, self.model = environment, environment.model
        # `gymnasium.make` warns of any other mode, which training libraries pass by default.
        self.render_mode = render_mode if render_mode in self.metadata["render_modes"] else None
        self.observation_space = Discrete(self.model.n_observations)
        self.action_space = Discrete(self.model.n_actions)
        self._masked_action_reward = (
            environment.step_reward if isinstance(environment, GridWorld) else 0.0
        )
        self._state: int | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[int, Info]:
        super().reset(seed=seed)
        model = self.model
        start = self._sample_index(model.start_probability, 0, len(model.start_state))
        self._state, self._emission = int(model.start_state[start]), model.start_emission[start]
        return self._sample_observation()

    def step(self, action: int) -> tuple[int, float, bool, bool, Info]:
        model = self.model
        if self._state is None or model.terminal[self._state]:
            raise gymnasium.error.ResetNeeded("no episode is running: call reset()")
        if not self.action_space.contains(action):
            raise gymnasium.error.InvalidAction(f"{action!r} is not in {self.action_space}")
        reward = self._masked_action_reward
        if model.allowed[self._state, action]:
            pair = self._state * model.n_actions + int(action)
            outcome = self._sample_index(
                model.outcome_probability, *model.outcome_offsets[pair : pair + 2]
            )
            self._state = int(model.outcome_state[outcome])
            self._emission = model.outcome_emission[outcome]
            reward = float(model.outcome_reward[outcome])
        observation, info = self._sample_observation()
        return observation, reward, bool(model.terminal[self._state]), False, info

    def render(self) -> Any:
        """In "ansi" mode, a maze with the agent as @, or else the state's label."""
        if self.render_mode is None or self._state is None:
            return None
        if not isinstance(self.environment, GridWorld):
            return self.model.state_labels[self._state] + "\n"
        rows = self.environment.rows()
        row, column = np.argwhere(self.environment.build_grid() != WALL)[self._state]
        rows = [*rows[:row], f"{rows[row][:column]}@{rows[row][column + 1 :]}", *rows[row + 1 :]]
        return "\n".join(rows) + "\n"

    def _sample_observation(self) -> tuple[int, Info]:
        model = self.model
        bounds = model.emission_offsets[self._emission : self._emission + 2]
        observation = int(
            model.emission_observation[self._sample_index(model.emission_probability, *bounds)]
        )
        if self.np_random.random() < model.sensor_noise:
            observation = int(self.np_random.integers(model.n_sensed))
        return observation, {
            "state": self._state,
            "label": model.observation_labels[observation],
            "action_mask": model.allowed[self._state].astype(np.int8),
        }

    def _sample_index(self, probabilities: Floats, start: int, end: int) -> int:
        return start + int(
            probabilities[start : end - 1].cumsum().searchsorted(self.np_random.random())
        )


gymnasium.register("Argand-v0", entry_point=f"{__name__}:ArgandEnv")
