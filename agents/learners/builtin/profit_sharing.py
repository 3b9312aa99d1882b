"""Profit sharing, and episode-based profit sharing (Uemura, Ueno and Tatsumi)."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from agents.environments.model import Flags
from agents.learners.arithmetic import NEGLIGIBLE_LOG_GAP, log, log_add, softplus_table
from agents.learners.base import (
    Learned,
    Learner,
    NonNegativeRewardParameters,
    Rate,
    Setting,
    Step,
    table,
)
from agents.learners.choice import best_action, boltzmann, noisy_row_values, padded, row_values
from agents.learners.marks import Unsigned, no_inline, to_signed, to_unsigned, unlikely
from agents.learners.vectors import slice_unchecked

# In a longer segment without a reward, the credit of earlier steps is summed per rule.
MAX_PENDING_STEPS = 2**17


class WeightParameters(NonNegativeRewardParameters):
    initial_weight: Annotated[float, Field(gt=0, le=1e12)] | None = None
    """Every rule's first weight. With null, an observation's rules start at its first credit."""


class EpisodeProfitSharingParameters(WeightParameters):
    algorithm: Literal["episode_profit_sharing"] = "episode_profit_sharing"


class ProfitSharingParameters(WeightParameters):
    algorithm: Literal["profit_sharing"] = "profit_sharing"
    decay: Rate | None = None
    """Credit shrinks by this factor with each step back from the reward; null is 1 / actions."""


class RouletteLearner(Learner):
    """Weights ω(o, a), kept as logarithms because the credit for a long episode underflows."""

    def __init__(self, parameters: WeightParameters, setting: Setting) -> None:
        self.n_actions, self.width = setting.n_actions, padded(setting.n_actions)
        rule_count, initial_weight = setting.n_observations * self.width, parameters.initial_weight
        self.log_weights = table(rule_count, fill=log(initial_weight or 1.0))
        self.is_initialized = table(rule_count, dtype=bool, fill=initial_weight is not None)
        self.pending_count = Unsigned(0)  # Rules that the next reward will credit.
        self.last_reward, self.last_log_reward = 1.0, 0.0
        self.softplus = softplus_table()

    def get_row_offset(self, observation: int) -> int:
        return observation * self.width

    def get_rule_offset(self, step: Step) -> int:
        return self.get_row_offset(step.observation) + step.action

    def act(self, observation: int, allowed: Flags) -> int:
        """Sample in proportion to ω, which is a Boltzmann choice over log ω at temperature 1."""
        arguments = (self.log_weights, self.get_row_offset(observation), 1.0, self.random)
        return best_action(noisy_row_values, arguments, allowed)

    def act_greedily(self, observation: int, allowed: Flags) -> int:
        return best_action(
            row_values, (self.log_weights, self.get_row_offset(observation)), allowed
        )

    def get_log_reward(self, reward: float) -> float:
        if unlikely(reward != self.last_reward):
            self.cache_log_reward(reward)
        return self.last_log_reward

    def cache_log_reward(self, reward: float) -> None:
        no_inline()
        self.last_reward, self.last_log_reward = reward, log(reward)

    def add_credit(self, rule: int, log_credit: float) -> None:
        """ω ← ω + credit. An observation's weights all start at the first credit that it gets."""
        if unlikely(not self.is_initialized[rule]):
            self.initialize_weights(rule, log_credit)
        weights = self.log_weights
        if log_credit > weights[rule] - NEGLIGIBLE_LOG_GAP:
            weights[rule] = log_add(weights[rule], log_credit, self.softplus)

    def initialize_weights(self, rule: int, log_credit: float) -> None:
        no_inline()
        row = to_signed(rule) // self.width * self.width
        for sibling in range(row, row + self.width):
            self.log_weights[sibling], self.is_initialized[sibling] = log_credit, True

    def get_log_weight_table(self) -> Any:
        return self.log_weights.reshape(-1, self.width)[:, : self.n_actions]

    def explain(self, observation: int, allowed: Flags) -> dict[str, Any]:
        return {"probabilities": boltzmann(self.get_log_weight_table()[observation], allowed)}

    def tables(self) -> dict[str, Learned]:
        return {"log_weights": Learned(("observation", "action"), self.get_log_weight_table())}


class EpisodeProfitSharing(RouletteLearner):
    """Episode-based profit sharing (EPS): every rule on the way to a reward gets equal credit."""

    Parameters = EpisodeProfitSharingParameters

    def __init__(self, parameters: EpisodeProfitSharingParameters, setting: Setting) -> None:
        super().__init__(parameters, setting)
        self.log_actions = log(setting.n_actions)
        self.pending_rules = table(len(self.log_weights) + 1, dtype=np.uint32)
        self.last_use_steps = table(len(self.log_weights), dtype=np.int64)
        # Steps so far, and at the start of the pending segment.
        self.step_count = self.segment_start = 0

    def begin_episode(self, observation: int, allowed: Flags) -> None:
        self.pending_count, self.segment_start = 0, self.step_count

    def learn(self, step: Step) -> None:
        """Each distinct rule among the W steps since the last reward gets r / Lᵂ, once."""
        rule = to_unsigned(self.get_rule_offset(step))
        step_count, count = self.step_count + 1, self.pending_count
        is_new = self.last_use_steps[rule] <= self.segment_start
        self.pending_rules[count], self.last_use_steps[rule] = rule, step_count
        self.step_count, self.pending_count = step_count, count + to_unsigned(is_new)
        if unlikely(step.reward > 0):
            log_credit = (
                self.get_log_reward(step.reward)
                - (step_count - self.segment_start) * self.log_actions
            )
            for pending_rule in slice_unchecked(self.pending_rules, 0, self.pending_count):
                self.add_credit(pending_rule, log_credit)
            self.pending_count, self.segment_start = 0, step_count


class ProfitSharing(RouletteLearner):
    """Profit sharing: credit shrinks geometrically with each step back from the reward."""

    Parameters = ProfitSharingParameters

    def __init__(self, parameters: ProfitSharingParameters, setting: Setting) -> None:
        super().__init__(parameters, setting)
        self.log_decay = log(parameters.decay or 1 / setting.n_actions)
        self.pending_rules = table(min(setting.max_steps, MAX_PENDING_STEPS), dtype=np.uint32)
        # For the steps before those: log Σ decayˣ of each rule, and log decayˣ of each
        # observation's latest step, with x counted back from the start of `pending_rules`.
        observation_count = setting.n_observations if setting.max_steps > MAX_PENDING_STEPS else 0
        self.overflow_log_credits = table(observation_count * self.width)
        self.overflow_last_log_decays = table(observation_count)
        self.has_overflow = False

    def begin_episode(self, observation: int, allowed: Flags) -> None:
        self.pending_count, self.has_overflow = 0, False

    def learn(self, step: Step) -> None:
        """The rule that was used x steps back from a reward gets r·decayˣ, for x = 1, 2, …"""
        if unlikely(self.pending_count == MAX_PENDING_STEPS):
            self.flush_pending_rules()
        self.pending_rules[self.pending_count] = self.get_rule_offset(step)
        self.pending_count += 1
        if unlikely(step.reward > 0):
            log_reward, count = self.get_log_reward(step.reward), to_signed(self.pending_count)
            for x in range(1, count + 1):
                self.add_credit(
                    self.pending_rules[to_unsigned(count - x)], log_reward + x * self.log_decay
                )
            if unlikely(self.has_overflow):
                self.credit_overflow_rules(log_reward + count * self.log_decay)
            self.pending_count = 0

    def flush_pending_rules(self) -> None:
        """Move `pending_rules` into the overflow tables, so that memory is bounded for any
        `max_steps`.
        """
        no_inline()
        log_aging = MAX_PENDING_STEPS * self.log_decay if self.has_overflow else -np.inf
        for rule in range(len(self.overflow_log_credits)):
            self.overflow_log_credits[rule] += log_aging
        for observation in range(len(self.overflow_last_log_decays)):
            self.overflow_last_log_decays[observation] += log_aging
        for index in range(MAX_PENDING_STEPS):
            rule = to_signed(self.pending_rules[index])
            log_credit = (MAX_PENDING_STEPS - index) * self.log_decay
            self.overflow_log_credits[rule] = log_add(
                self.overflow_log_credits[rule], log_credit, self.softplus
            )
            self.overflow_last_log_decays[rule // self.width] = log_credit
        self.pending_count, self.has_overflow = 0, True

    def credit_overflow_rules(self, log_factor: float) -> None:
        no_inline()
        for rule in range(len(self.overflow_log_credits)):
            if self.overflow_log_credits[rule] > -np.inf:
                if not self.is_initialized[rule]:
                    self.initialize_weights(
                        rule, log_factor + self.overflow_last_log_decays[rule // self.width]
                    )
                self.add_credit(rule, log_factor + self.overflow_log_credits[rule])
        self.has_overflow = False
