"""Sarsa(λ) with replacing traces."""

from typing import Any, Literal

import numpy as np

from agents.environments.model import Flags, Floats
from agents.learners.base import Fraction, Setting, Step, table
from agents.learners.builtin.q_learning import ValueLearner, ValueParameters
from agents.learners.exploration import flush_subnormal
from agents.learners.marks import Unsigned, to_signed, to_unsigned
from agents.learners.randomness import ACTION_BLOCK_SIZE
from agents.learners.vectors import Vector, load_vector, select_where, store_vector

MIN_TRACE_SCALE = 2.0**-20  # Dividing by a smaller `trace_scale` would lose too much precision.
NEGLIGIBLE_TRACE = 2.0**-40


class SarsaLambdaParameters(ValueParameters):
    algorithm: Literal["sarsa_lambda"] = "sarsa_lambda"
    trace_decay: Fraction = 0.9
    """The decay of the eligibility traces, λ."""


class SarsaLambda(ValueLearner):
    """Sarsa(λ) with replacing traces, over observations.

    Q ← Q + α·δ·e is applied lazily, so a step costs the same for any λ and table size. All traces
    share the factor `trace_scale` = (γλ)ᵗ, and `cumulative_update` = Σ α·δ·trace_scale.
    """

    Parameters = SarsaLambdaParameters

    def __init__(self, parameters: SarsaLambdaParameters, setting: Setting) -> None:
        super().__init__(parameters, setting)
        self.decay = parameters.gamma * parameters.trace_decay
        self.trace_scale, self.cumulative_update = 1.0, 0.0
        self.traces = table(len(self.q))  # e / trace_scale
        self.applied_updates = table(len(self.q))  # `cumulative_update` at the last write to `q`.
        self.active_pairs = table(len(self.q) + 1, dtype=np.uint32)
        self.active_pair_count = Unsigned(0)
        self.next_action = 0
        self.next_values = table(self.width)  # Q(o′, ·) when a′ was chosen.

    def begin_episode(self, observation: int, allowed: Flags) -> None:
        if self.learning:
            self.choose_next_action(observation, allowed)

    def act(self, observation: int, allowed: Flags) -> int:
        return self.next_action

    def prepare(self, step: Step) -> None:
        if self.learning and not step.terminal:
            self.choose_next_action(step.next_observation, step.next_allowed)

    def learn(self, step: Step) -> None:
        """δ = r + γ·Q(o′, a′) − Q(o, a);  e(o, a) ← 1;  Q ← Q + α·δ·e;  e ← γλ·e"""
        next_value = select_where(
            step.terminal, 0.0, self.next_values[to_unsigned(self.next_action)]
        )
        target = step.reward + self.gamma * next_value
        pair = self.get_pair_offset(step)
        self.activate_pair(pair)
        value = self.q[pair] = self.get_q_value(pair)
        self.traces[pair] = 1 / self.trace_scale  # e(o, a) ← 1
        self.applied_updates[pair] = self.cumulative_update
        self.cumulative_update += self.alpha * (target - value) * self.trace_scale  # Q ← Q + α·δ·e
        self.trace_scale *= self.decay  # e ← γλ·e
        if self.trace_scale < MIN_TRACE_SCALE:
            self.apply_pending_updates()

    def activate_pair(self, pair: int) -> None:
        """Append `pair` to `active_pairs` unless it has a trace already, without a branch."""
        self.active_pairs[self.active_pair_count] = pair
        self.active_pair_count += to_signed(self.traces[pair] == 0)

    def end_episode(self, columns: Floats) -> None:
        self.trace_scale = 0.0
        self.apply_pending_updates()
        self.anneal_exploration()

    def choose_next_action(self, observation: int, allowed: Flags) -> None:
        first = 0
        while first < len(allowed):
            store_vector(
                self.next_values, first, self.get_q_block(self.get_row_offset(observation) + first)
            )
            first += ACTION_BLOCK_SIZE
        self.next_action = self.sample_action(self.next_values, 0, allowed)

    def get_q_value(self, pair: int) -> float:
        return flush_subnormal(
            self.q[pair] + self.traces[pair] * (self.cumulative_update - self.applied_updates[pair])
        )

    def get_q_block(self, first: int) -> Vector:
        """Return `get_q_value` for the block of pairs from `first`."""
        pending_update = self.cumulative_update - load_vector(
            self.applied_updates, first, ACTION_BLOCK_SIZE
        )
        return (
            load_vector(self.q, first, ACTION_BLOCK_SIZE)
            + load_vector(self.traces, first, ACTION_BLOCK_SIZE) * pending_update
        )

    def apply_pending_updates(self) -> None:
        """Apply the deferred updates to `q`, and drop traces below NEGLIGIBLE_TRACE."""
        retained_count = 0
        for index in range(self.active_pair_count):
            pair = self.active_pairs[index]
            trace = self.traces[pair] * self.trace_scale
            is_retained = trace >= NEGLIGIBLE_TRACE
            self.q[pair] = self.get_q_value(pair)
            self.traces[pair], self.applied_updates[pair] = trace * is_retained, 0.0
            self.active_pairs[to_unsigned(retained_count)] = pair
            retained_count += to_signed(is_retained)
        self.active_pair_count, self.trace_scale, self.cumulative_update = retained_count, 1.0, 0.0

    def explain(self, observation: int, allowed: Flags) -> dict[str, Any]:
        return self.build_explanation(self.next_values[: self.n_actions], allowed)

    def get_q_table(self) -> Floats:
        q = self.q + self.traces * (self.cumulative_update - self.applied_updates)
        return q.reshape(-1, self.width)[:, : self.n_actions]
