"""Tabulate the effects of the wrappers around a tabular Gymnasium environment."""

import copy
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Discrete

from agents.errors import FieldError, SpecError

VALIDATION_STEPS = 5_000

# Each of these applies one function, which has the name given here.
_FUNCTION_WRAPPERS = {
    gymnasium.ObservationWrapper: "observation",
    gymnasium.ActionWrapper: "action",
    gymnasium.RewardWrapper: "reward",
}
# These change no observation, action or reward of an episode.
_PASSIVE_WRAPPERS = (
    gymnasium.Wrapper,
    wrappers.Autoreset,
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.TimeLimit,
)


@dataclass(frozen=True)
class WrapperTables:
    observation_count: int
    observations: list[int]  # [state]
    actions: list[list[int]]  # [state, outer action]: the action of the unwrapped environment.
    rewards: dict[tuple[int, float], float]  # By next state and unwrapped reward.


def tabulate_wrappers(env: gymnasium.Env) -> WrapperTables:
    """Raises SpecError for a wrapper whose effect is not a fixed function. `env` is unchanged."""
    stack = _WrapperStack(env)
    with _restore_attributes(stack.base):
        results = {key: stack.apply_wrappers(*key) for key in stack.list_arguments()}
        if stack.function_wrappers:
            stack.check_deterministic(results)
    states = range(len(stack.base.P))
    count, observations = _number_observations(
        [results["observation", state, state] for state in states], env.observation_space
    )
    return WrapperTables(
        observation_count=count,
        observations=observations,
        actions=[
            [results["action", state, action] for action in stack.actions] for state in states
        ],
        rewards={key[1:]: reward for key, reward in results.items() if key[0] == "reward"},
    )


class _WrapperStack:
    def __init__(self, env: Any) -> None:
        self.base = env.unwrapped
        space = env.action_space
        self.function_wrappers: dict[str, list[Any]] = {}  # By function, in order of application.
        while isinstance(env, gymnasium.Wrapper):
            self._add_wrapper(env)
            env = env.env
        if not isinstance(space, Discrete):
            raise SpecError(FieldError("", f"the action space should be Discrete, not {space}"))
        self.actions = range(space.start, space.start + space.n)

    def _add_wrapper(self, wrapper: Any) -> None:
        """Call it for the outermost wrapper first."""
        for wrapper_class, function in _FUNCTION_WRAPPERS.items():
            if _inherits_step_and_reset(wrapper, wrapper_class):
                chain = self.function_wrappers.setdefault(function, [])
                chain.insert(len(chain) if function == "action" else 0, wrapper)
                return
        if not any(
            _inherits_step_and_reset(wrapper, wrapper_class) for wrapper_class in _PASSIVE_WRAPPERS
        ):
            message = (
                f"the wrapper {type(wrapper).__name__} overrides step() or reset(), so a table "
                "cannot represent it; use an ObservationWrapper, ActionWrapper or RewardWrapper, "
                "or pass env.unwrapped"
            )
            raise SpecError(FieldError("", message))

    def list_arguments(self) -> Iterator[tuple[str, int, Any]]:
        """Every function, state and input that `apply_wrappers` can receive in an episode."""
        for state in range(len(self.base.P)):
            yield "observation", state, state
            yield from (("action", state, action) for action in self.actions)
            for action in range(self.base.action_space.n):
                for _, next_state, reward, _ in self.base.P[state][action]:
                    yield "reward", int(next_state), float(reward)

    def apply_wrappers(self, function: str, state: int, value: Any) -> Any:
        self.base.s = state  # Gymnasium's state attribute, which wrappers may read.
        for wrapper in self.function_wrappers.get(function, ()):
            value = getattr(wrapper, function)(value)
        if function == "observation":
            return _make_hashable(value)
        if function == "action" and not self.base.action_space.contains(value):
            message = f"a wrapper returns action {value!r}, outside {self.base.action_space}"
            raise SpecError(FieldError("", message))
        return int(value) if function == "action" else float(value)

    def check_deterministic(self, results: Mapping[tuple[str, int, Any], Any]) -> None:
        """Evaluate the functions again, in reverse order and then during random episodes."""

        def check_result(function: str, state: int, value: Any) -> Any:
            result = self.apply_wrappers(function, state, value)
            if result != results.get((function, state, value)):
                names = ", ".join(
                    type(wrapper).__name__ for wrapper in self.function_wrappers.get(function, ())
                )
                message = (
                    f"the wrapper {names} returns different {function}s for the input {value} in "
                    f"state {state}; a table cannot represent a random or stateful wrapper"
                )
                raise SpecError(FieldError("", message))
            return result

        for key in reversed(list(results)):
            check_result(*key)
        state, _ = self.base.reset(seed=0)
        for action in np.random.default_rng(0).choice(self.actions, VALIDATION_STEPS).tolist():
            inner_action = check_result("action", int(state), action)
            state, reward, terminated, truncated, _ = self.base.step(inner_action)
            check_result("observation", int(state), int(state))
            if "reward" in self.function_wrappers:
                check_result("reward", int(state), float(reward))
            if terminated or truncated:
                state, _ = self.base.reset()


def _inherits_step_and_reset(wrapper: Any, wrapper_class: type[gymnasium.Wrapper]) -> bool:
    return (type(wrapper).step, type(wrapper).reset) == (wrapper_class.step, wrapper_class.reset)


@contextmanager
def _restore_attributes(env: gymnasium.Env) -> Iterator[None]:
    """Let the block step `env` without opening a window, and undo what it assigns."""
    attributes = copy.copy(vars(env))
    if env.render_mode == "human":
        env.render_mode = None
    try:
        yield
    finally:
        vars(env).clear()
        vars(env).update(attributes)


def _make_hashable(observation: Any) -> Hashable:
    if isinstance(observation, Mapping):
        return tuple((key, _make_hashable(value)) for key, value in observation.items())
    if isinstance(observation, tuple | list):
        return tuple(map(_make_hashable, observation))
    array = np.asarray(observation)
    return array.tobytes() if array.ndim else array.item()


def _number_observations(values: list[Hashable], space: gymnasium.Space) -> tuple[int, list[int]]:
    """A Discrete space keeps its numbering. Other values are numbered by first occurrence."""
    numbers: dict[Hashable, int] = {}
    if isinstance(space, Discrete):
        numbers = {int(space.start) + number: number for number in range(space.n)}
    if not numbers.keys() >= set(values):
        numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return len(numbers), [numbers[value] for value in values]
