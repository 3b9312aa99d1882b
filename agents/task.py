"""The inputs of a trial other than its index, and its result."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from agents.defaults import get_reward_transform, resolve_agent
from agents.environments import Environment, Model, augment_with_history
from agents.environments.analysis.objective import get_objective
from agents.environments.model import Flags, Floats, Indices
from agents.errors import FieldError, SpecError
from agents.learners import AgentParameters, Algorithm, Learner, Setting, get_algorithms
from agents.learners.base import check_table_bytes
from agents.learners.struct_layout import compute_layout, count_instance_bytes
from agents.validation import Strict


class Evaluation(Strict):
    """Greedy episodes with learning off. They change nothing in training."""

    every: int = Field(100, ge=1, le=10**9)
    """Evaluate after each so many episodes of training."""
    episodes: int = Field(10, ge=1, le=10_000)
    """How many episodes an evaluation averages."""


@dataclass(frozen=True)
class Task:
    """Construction resolves the defaults of `agent` for `environment`, or raises SpecError."""

    environment: Environment
    agent: AgentParameters
    episodes: int
    max_steps: int
    seed: int
    evaluation: Evaluation | None = None

    def __post_init__(self) -> None:
        try:
            with self.algorithm.wrap_plugin_errors():
                object.__setattr__(self, "agent", resolve_agent(self.agent, self.environment))
        except SpecError as error:
            raise error.prefix_fields("agent") from None

    @property
    def algorithm(self) -> Algorithm:
        return get_algorithms()[self.agent.algorithm]

    @cached_property
    def model_with_history(self) -> tuple[Model, Indices]:
        """The model augmented with `agent.history`, and the original state of each state."""
        model = self.environment.model
        try:
            return augment_with_history(model, self.agent.history)
        except SpecError as error:
            raise error.prefix_fields("agent.history") from None

    @property
    def setting(self) -> Setting:
        model, _ = self.model_with_history
        min_reward = get_objective(self.environment).min_reward
        return Setting(
            observation_labels=model.observation_labels,
            action_labels=model.action_labels,
            n_sensed=model.n_sensed,
            lowest_reward=get_reward_transform(self.agent).transform_reward(min_reward),
            episodes=self.episodes,
            max_steps=self.max_steps,
        )

    def create_learner(self) -> Learner:
        """Return the learner in its initial state."""
        setting = self.setting
        try:
            with self.algorithm.wrap_plugin_errors():
                learner = self.algorithm.learner(self.agent, setting)
                check_table_bytes(count_instance_bytes(learner, compute_layout(learner)))
        except SpecError as error:
            raise error.prefix_fields("agent") from None
        return learner

    def validate_compatibility(self) -> None:
        """Raise SpecError if the parts, each valid alone, cannot run together."""
        if self.evaluation and self.evaluation.every > self.episodes:
            message = "is more than the episodes, so nothing would be evaluated"
            every, allowed = self.evaluation.every, f"at most {self.episodes}"
            raise SpecError(FieldError("evaluation.every", message, every, allowed))
        self.create_learner()


# Termination reasons. The last is a failure, such as a hole, or the end of a continuing task.
REACHED_GOAL, TRUNCATED, TERMINATED_WITHOUT_GOAL = range(3)


@dataclass(frozen=True, eq=False)
class TrialResult:
    index: int
    steps: NDArray[np.int32]  # [episode]
    returns: Floats  # [episode]
    termination_reasons: NDArray[np.uint8]  # [episode]; no TRUNCATED without terminal states.
    custom_metrics: Floats  # [the learner's column, episode]
    # [mean steps | mean return | success rate | mean discounted return, n], after episodes
    # every − 1, 2·every − 1, … The last row is absent where the environment has no discount.
    evaluation: Floats | None
    discounted_returns: Floats | None = None  # [episode], where the environment has a discount.

    @property
    def truncated(self) -> Flags:
        return self.termination_reasons == TRUNCATED
