"""One-step Q-learning."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from agents.environments.model import Flags, Floats
from agents.learners.base import (
    AgentParameters,
    Fraction,
    Learned,
    Learner,
    Rate,
    Setting,
    Step,
    Temperature,
    table,
)
from agents.learners.choice import best_action, boltzmann, noisy_row_values, padded
from agents.learners.exploration import (
    LinearSchedule,
    compute_greedy_probabilities,
    find_max_value,
    interpolate_toward,
    is_below_probability,
    sample_action_at_threshold,
    sample_greedy_action,
    split_random_word,
)
from agents.learners.marks import to_unsigned
from agents.learners.vectors import select_where


class ValueParameters(AgentParameters):
    alpha: Rate = 0.1
    """The learning rate, α."""
    gamma: Fraction = 0.9
    """The discount, γ. Left out, it is the environment's `discount` where that is below 1."""
    exploration: Literal["epsilon_greedy", "boltzmann"] = "epsilon_greedy"
    """How actions are chosen. Ties are broken at random."""
    epsilon: Fraction = 0.1
    """The chance of a uniformly drawn action, in ε-greedy choice."""
    temperature: Temperature = 1.0
    """The temperature of Boltzmann choice."""
    final_epsilon: Fraction | None = None
    """ε moves linearly to this value; null keeps it constant."""
    final_temperature: Temperature | None = None
    """The temperature moves linearly to this value; null keeps it constant."""
    anneal_episodes: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """How many episodes that move takes; null is the whole trial."""


class QLearningParameters(ValueParameters):
    algorithm: Literal["q_learning"] = "q_learning"


class ValueLearner(Learner):
    """A real Q-table over observations, and ε-greedy or Boltzmann choice."""

    def __init__(self, parameters: ValueParameters, setting: Setting) -> None:
        self.alpha, self.gamma = parameters.alpha, parameters.gamma
        self.n_actions, self.width = setting.n_actions, padded(setting.n_actions)
        self.q = table(setting.n_observations * self.width)
        self.is_boltzmann = parameters.exploration == "boltzmann"
        episodes = parameters.anneal_episodes or setting.episodes
        self.epsilon = LinearSchedule(parameters.epsilon, parameters.final_epsilon, episodes)
        self.temperature = LinearSchedule(
            parameters.temperature, parameters.final_temperature, episodes
        )

    def get_row_offset(self, observation: int) -> int:
        return observation * self.width

    def get_pair_offset(self, step: Step) -> int:
        return to_unsigned(self.get_row_offset(step.observation) + step.action)

    def sample_action(self, values: Floats, row: int, allowed: Flags) -> int:
        if self.is_boltzmann:
            arguments = (values, row, self.temperature.value, self.random)
            return best_action(noisy_row_values, arguments, allowed)
        exploration_draw, selection_draw = split_random_word(self.random.draw_word())
        explores = is_below_probability(exploration_draw, self.epsilon.value)
        threshold = select_where(explores, -np.inf, find_max_value(values, row, allowed))
        return sample_action_at_threshold(threshold, values, row, allowed, selection_draw)

    def act_greedily(self, observation: int, allowed: Flags) -> int:
        return sample_greedy_action(self.q, self.get_row_offset(observation), allowed, self.random)

    def anneal_exploration(self) -> None:
        self.epsilon.end_episode()
        self.temperature.end_episode()

    def get_q_table(self) -> Floats:
        return self.q.reshape(-1, self.width)[:, : self.n_actions]

    def explain(self, observation: int, allowed: Flags) -> dict[str, Any]:
        return self.build_explanation(self.get_q_table()[observation], allowed)

    def build_explanation(self, q: Floats, allowed: Flags) -> dict[str, Any]:
        if self.is_boltzmann:
            return {"q": q, "probabilities": boltzmann(q / self.temperature.value, allowed)}
        epsilon = self.epsilon.value
        greedy, uniform = compute_greedy_probabilities(q, allowed), allowed / allowed.sum()
        return {"q": q, "probabilities": (1 - epsilon) * greedy + epsilon * uniform}

    def tables(self) -> dict[str, Learned]:
        return {"q": Learned(("observation", "action"), self.get_q_table())}


class QLearning(ValueLearner):
    """One-step Q-learning over observations, with no memory."""

    Parameters = QLearningParameters

    def act(self, observation: int, allowed: Flags) -> int:
        return self.sample_action(self.q, self.get_row_offset(observation), allowed)

    def learn(self, step: Step) -> None:
        """Q(o, a) ← Q(o, a) + α·(r + γ·max Q(o′, ·) − Q(o, a))"""
        max_next_q = find_max_value(
            self.q, self.get_row_offset(step.next_observation), step.next_allowed
        )
        target = step.reward + self.gamma * select_where(step.terminal, 0.0, max_next_q)
        pair = self.get_pair_offset(step)
        self.q[pair] = interpolate_toward(target, self.q[pair], self.alpha)

    def end_episode(self, columns: Floats) -> None:
        self.anneal_exploration()
