"""HQ-learning (Wiering and Schmidhuber), reconstructed."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from agents.environments.model import Flags, Floats
from agents.errors import FieldError, SpecError
from agents.learners.arithmetic import power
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
from agents.learners.builtin.hierarchical_complex_q import MAX_SUBAGENTS
from agents.learners.choice import best_action, boltzmann, noisy_row_values, padded
from agents.learners.exploration import (
    LinearSchedule,
    compute_greedy_probabilities,
    find_max_value,
    flush_subnormal,
    interpolate_toward,
    is_below_probability,
    sample_action_at_threshold,
    sample_greedy_action,
    scale_draw,
    split_random_word,
)
from agents.learners.marks import Unsigned, make_readonly, to_signed, to_unsigned
from agents.learners.vectors import select_where

MAX_EPISODE_STEPS = 5_000_000  # The step records must fit within MAX_TABLE_BYTES.
# `partial_return` is the part of a step's λ-return that is known immediately: rₜ + γ·(1 − λ)·max
# Q_next(oₜ₊₁, ·).
STEP_RECORD_DTYPE = np.dtype([("partial_return", np.float64), ("pair", np.uint32)])


class HQParameters(AgentParameters):
    algorithm: Literal["hq_learning"] = "hq_learning"
    subagents: int = Field(12, ge=1, le=MAX_SUBAGENTS)
    """How many subagents there are, M."""
    alpha: Rate = 0.05
    """The learning rate of the actions' values, α."""
    subgoal_alpha: Fraction = 0.2
    """The learning rate of the subgoals' values, α_HQ."""
    gamma: Fraction = 0.9
    """The discount, γ. Left out, it is the environment's `discount` where that is below 1."""
    trace_decay: Fraction = 0.9
    """The weight of longer returns, λ."""
    temperature: Temperature = 0.1
    """The temperature of the Boltzmann choice that is made when the choice is not greedy."""
    greedy_probability: Fraction = 0.9
    """The chance of a greedy action or subgoal in the first episode."""
    final_greedy_probability: Fraction = 1.0
    """That chance in the last episode. It moves linearly."""


class HQLearning(Learner):
    """A reconstruction of HQ-learning: a chain of real-valued subagents with learned subgoals.

    No table changes during an episode, and its λ-returns use the tables from before the update.
    """

    Parameters = HQParameters

    def __init__(self, parameters: HQParameters, setting: Setting) -> None:
        if setting.max_steps > MAX_EPISODE_STEPS:
            message = f"it keeps every step of an episode, and max_steps is {setting.max_steps:,}"
            allowed = f"a max_steps of at most {MAX_EPISODE_STEPS:,}, or another learner"
            raise SpecError(FieldError("algorithm", message, parameters.algorithm, allowed))
        self.subagent_count, self.active_subagent = parameters.subagents, 0
        self.alpha, self.subgoal_alpha = parameters.alpha, parameters.subgoal_alpha
        self.gamma, self.trace_decay = parameters.gamma, parameters.trace_decay
        self.temperature = parameters.temperature
        self.greedy_probability = LinearSchedule(
            parameters.greedy_probability, parameters.final_greedy_probability, setting.episodes
        )
        self.n_observations, self.n_sensed = setting.n_observations, setting.n_sensed
        self.n_actions, self.width = setting.n_actions, padded(setting.n_actions)
        self.q = table(self.subagent_count * self.n_observations * self.width)
        self.hq_width = padded(self.n_sensed)
        self.hq = table(self.subagent_count * self.hq_width)
        self.subgoal_mask = make_readonly(np.arange(self.hq_width) < self.n_sensed)
        self.subgoal = table(self.subagent_count, dtype=np.int64)
        self.greedy_subgoals = table(self.subagent_count, dtype=np.int64)
        self.max_hq = table(self.subagent_count)

        # The current episode.
        self.step_records = table(setting.max_steps, dtype=STEP_RECORD_DTYPE)
        self.step_count = Unsigned(0)
        self.subagent_steps = table(self.subagent_count, dtype=np.int64)
        self.subagent_rewards = table(self.subagent_count)
        self.max_q = 0.0  # Of the active subagent, at the current observation.

    def begin_trial(self) -> None:
        for m in range(self.subagent_count):
            self.choose_subgoal(m)

    def begin_episode(self, observation: int, allowed: Flags) -> None:
        self.active_subagent, self.step_count = 0, 0
        self.max_q = find_max_value(self.q, self.get_row_offset(observation), allowed)

    def get_row_offset(self, observation: int) -> int:
        return (self.active_subagent * self.n_observations + observation) * self.width

    def act(self, observation: int, allowed: Flags) -> int:
        """Max-Boltzmann: act greedily with `greedy_probability`, else sample by Boltzmann."""
        row = self.get_row_offset(observation)
        (exploration_draw, selection_draw) = split_random_word(self.random.draw_word())
        if is_below_probability(exploration_draw, self.greedy_probability.value):
            return sample_action_at_threshold(self.max_q, self.q, row, allowed, selection_draw)
        return best_action(noisy_row_values, (self.q, row, self.temperature, self.random), allowed)

    def act_greedily(self, observation: int, allowed: Flags) -> int:
        return sample_greedy_action(self.q, self.get_row_offset(observation), allowed, self.random)

    def learn(self, step: Step) -> None:
        m, record = to_unsigned(self.active_subagent), self.step_records[self.step_count]
        self.subagent_steps[m] += 1
        self.subagent_rewards[m] += step.reward
        record["pair"] = self.get_row_offset(step.observation) + step.action
        self.switch_at_subgoal(self.subgoal[m], step)
        max_next_q = find_max_value(
            self.q, self.get_row_offset(step.next_observation), step.next_allowed
        )
        self.max_q = select_where(step.terminal, 0.0, max_next_q)
        record["partial_return"] = step.reward + self.gamma * (1 - self.trace_decay) * self.max_q
        self.step_count += 1

    def follow(self, step: Step) -> None:
        self.switch_at_subgoal(self.greedy_subgoals[self.active_subagent], step)

    def switch_at_subgoal(self, subgoal: int, step: Step) -> None:
        self.active_subagent += to_signed(
            (step.next_observation == subgoal) & (self.active_subagent < self.subagent_count - 1)
        )

    def end_episode(self, columns: Floats) -> None:
        self.greedy_probability.end_episode()
        self.update_q()
        self.update_hq(
            self.active_subagent - to_signed(self.subagent_steps[self.active_subagent] == 0)
        )

    def update_q(self) -> None:
        """Gₜ = rₜ + γ·((1 − λ)·max Q_next(oₜ₊₁, ·) + λ·Gₜ₊₁), from the last step backwards."""
        target, decay = self.max_q, self.gamma * self.trace_decay
        for t in range(to_signed(self.step_count) - 1, -1, -1):
            record = self.step_records[to_unsigned(t)]
            target = flush_subnormal(record["partial_return"] + decay * target)
            self.q[record["pair"]] = interpolate_toward(target, self.q[record["pair"]], self.alpha)

    def update_hq(self, last: int) -> None:
        """Hₘ = Rₘ + γ^steps·((1 − λ)·max HQₘ₊₁ + λ·Hₘ₊₁), from subagent `last` backwards."""
        next_return = 0.0
        for m in range(last, -1, -1):
            target = (
                self.subagent_rewards[m] + power(self.gamma, self.subagent_steps[m]) * next_return
            )
            offset = m * self.hq_width + self.subgoal[m]
            self.hq[offset] = interpolate_toward(target, self.hq[offset], self.subgoal_alpha)
            next_return = (1 - self.trace_decay) * self.max_hq[m] + self.trace_decay * target
            self.subagent_steps[m], self.subagent_rewards[m] = 0, 0.0
            self.choose_subgoal(m)

    def choose_subgoal(self, m: int) -> None:
        """Max-Random: choose the next subgoal of `m`, whose HQ-table is constant until it acts."""
        row = m * self.hq_width
        max_value = self.max_hq[m] = find_max_value(self.hq, row, self.subgoal_mask)
        exploration_draw, selection_draw = split_random_word(self.random.draw_word())
        self.greedy_subgoals[m] = sample_action_at_threshold(
            max_value, self.hq, row, self.subgoal_mask, selection_draw
        )
        is_greedy = is_below_probability(exploration_draw, self.greedy_probability.value)
        self.subgoal[m] = select_where(
            is_greedy, self.greedy_subgoals[m], scale_draw(selection_draw, self.n_sensed)
        )

    def get_q_tables(self) -> Floats:
        return self.q.reshape(self.subagent_count, -1, self.width)[..., : self.n_actions]

    def explain(self, observation: int, allowed: Flags) -> dict[str, Any]:
        q = self.get_q_tables()[self.active_subagent, observation]
        greedy_probability = self.greedy_probability.value
        greedy = compute_greedy_probabilities(q, allowed)
        softmax = boltzmann(q / self.temperature, allowed)
        probabilities = greedy_probability * greedy + (1 - greedy_probability) * softmax
        return {"subagent": self.active_subagent, "q": q, "probabilities": probabilities}

    def subgoals(self) -> list[list[int]]:
        return [[int(subgoal)] for subgoal in self.subgoal[:-1]]

    def tables(self) -> dict[str, Learned]:
        hq = self.hq.reshape(self.subagent_count, -1)[:, : self.n_sensed]
        return {
            "q": Learned(("subagent", "observation", "action"), self.get_q_tables()),
            "hq": Learned(("subagent", "observation"), hq),
        }
