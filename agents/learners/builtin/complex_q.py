"""Complex-valued Q-learning: Q(o, a) is complex, and a reference value I carries the context.

With fit(o, b) = Re[Q(o, b)·conj(I)], and "best" meaning the first best of the allowed actions:

1. At the start of an episode, I = the Q(o₀, ·) of largest magnitude, and the trace is empty.
2. Sample a with probability ∝ exp(fit(o, a) / T). Act, and observe r and o′.
3. I = Q(o, a) / β. target = r + γ·Q(o′, b) for the best-fitting b, or r at a terminal state.
4. For k = 0 … Nₑ − 1: Q(oₜ₋ₖ, aₜ₋ₖ) ← (1 − α)·Q(oₜ₋ₖ, aₜ₋ₖ) + α·target·βᵏ⁺¹.
5. I = Q(o, a) / β again, from the updated value.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from agents.environments.model import Flags, Floats
from agents.learners.arithmetic import (
    flush_complex_subnormal,
    load_complex,
    multiply_complex,
    scale_add,
    store_complex,
    unit_complex,
)
from agents.learners.base import (
    Fraction,
    Learned,
    Learner,
    NonNegativeRewardParameters,
    Rate,
    RewardScale,
    Setting,
    Step,
    Temperature,
    table,
)
from agents.learners.choice import best_action, boltzmann, padded
from agents.learners.marks import inline, make_readonly, no_inline, to_unsigned, unlikely
from agents.learners.randomness import ACTION_BLOCK_SIZE, RandomStream
from agents.learners.vectors import (
    Vector,
    broadcast_complex,
    load_readonly,
    load_vector,
    select_where,
    sum_pairs,
)

# Offsets in a Q-table count floats, not complex numbers: CPUs scale an index by 8 bytes, not 16.
FLOATS_PER_COMPLEX = 2
UNROLLED_TRACES = 8
BLOCK_FLOATS = FLOATS_PER_COMPLEX * ACTION_BLOCK_SIZE
UNROLLED_FLOATS = FLOATS_PER_COMPLEX * UNROLLED_TRACES


class ComplexParameters(NonNegativeRewardParameters):
    reward_scale: RewardScale = "auto"
    """With "auto", the scale brings the greatest reward to 100, which `temperature` presumes."""
    alpha: Rate = 0.25
    """The learning rate, α."""
    gamma: Fraction = 0.9
    """The discount, γ. Left out, it is the environment's `discount` where that is below 1."""
    phase_degrees: float = Field(15.0, ge=-360, le=360)
    """How far a value's phase turns with each step: β = exp(i·phase)."""
    temperature: Temperature = 20.0
    """The temperature of the Boltzmann choice, T."""
    traces: int = Field(4, ge=1, le=256)
    """How many of the last steps each update reaches, Nₑ."""


class ComplexQParameters(ComplexParameters):
    algorithm: Literal["complex_q"] = "complex_q"


@inline
def get_pair_offset(row: int, action: int) -> int:
    """Return the offset of Q(o, `action`), where `row` is the offset of Q(o, ·)."""
    return row + FLOATS_PER_COMPLEX * action


@inline
def compute_fits(first: int, q: Floats, row: int, reference: complex, by_magnitude: bool) -> Vector:
    """Return fit(o, b) = Re[Q(o, b)·conj(I)], or |Q(o, b)|² if `by_magnitude`, for the block of
    actions b from `first`.
    """
    values = load_vector(q, get_pair_offset(row, first), BLOCK_FLOATS)
    return sum_pairs(
        values * select_where(by_magnitude, values, broadcast_complex(reference, ACTION_BLOCK_SIZE))
    )


@inline
def compute_noisy_fits(
    first: int, q: Floats, row: int, reference: complex, temperature: float, random: RandomStream
) -> Vector:
    """Return fits plus Gumbel noise. Their argmax has probability ∝ exp(fit / T)."""
    return compute_fits(first, q, row, reference, False) + random.draw_gumbel() * temperature


@inline
def get_complex_element(floats: Vector, index: int) -> complex:
    return complex(
        floats[to_unsigned(FLOATS_PER_COMPLEX * index)],
        floats[to_unsigned(FLOATS_PER_COMPLEX * index + 1)],
    )


class ComplexValuedLearner(Learner):
    """The update rule, for any number of subagents. A subclass's `prepare` selects the next row."""

    def __init__(
        self, parameters: ComplexParameters, setting: Setting, subagent_count: int = 1
    ) -> None:
        self.n_observations, self.n_actions = setting.n_observations, setting.n_actions
        # Flat, by subagent, observation and action. Empty trace entries point at a dummy last
        # value.
        self.width = FLOATS_PER_COMPLEX * padded(setting.n_actions)
        self.table_size = self.n_observations * self.width
        self.q = table(subagent_count * self.table_size + FLOATS_PER_COMPLEX)
        self.trace = table(parameters.traces, dtype=np.uint32)  # Newest first.
        self.active_subagent = 0
        self.reference = self.next_value = 0j
        # Offsets of Q(o, ·), and of Q(o, a) for the last step.
        self.row_offset = self.last_pair_offset = 0

        self.gamma, self.temperature = parameters.gamma, parameters.temperature
        self.one_minus_alpha = 1 - parameters.alpha
        self.inverse_beta = unit_complex(-parameters.phase_degrees)  # 1 / β
        powers = range(1, max(UNROLLED_TRACES, parameters.traces) + 1)
        beta_powers = np.array([unit_complex(parameters.phase_degrees * power) for power in powers])
        # α·βᵏ⁺¹. Adding 0.0 replaces −0.0.
        self.gains = make_readonly(beta_powers.view(float) * parameters.alpha + 0.0)

    def get_row_offset(self, subagent: int, observation: int) -> int:
        return subagent * self.table_size + observation * self.width

    def get_q_value(self, row: int, action: int) -> complex:
        return load_complex(self.q, get_pair_offset(row, action))

    def find_best_value(self, allowed: Flags, reference: complex, by_magnitude: bool) -> complex:
        best = best_action(
            compute_fits, (self.q, self.row_offset, reference, by_magnitude), allowed
        )
        return self.get_q_value(self.row_offset, best)

    def begin_episode(self, observation: int, allowed: Flags) -> None:
        self.begin_context(observation, allowed)

    def begin_context(self, observation: int, allowed: Flags) -> None:
        """Step 1: I = the first subagent's Q(o₀, ·) of largest magnitude; empty the trace."""
        self.row_offset = self.get_row_offset(0, observation)
        self.reference = self.find_best_value(allowed, 0j, True)
        self.clear_trace()

    def clear_trace(self) -> None:
        trace, dummy_pair = self.trace, len(self.q) - FLOATS_PER_COMPLEX
        store_complex(self.q, dummy_pair, 0j)
        for k in range(len(trace)):
            trace[k] = dummy_pair

    def act(self, observation: int, allowed: Flags) -> int:
        """Step 2: sample a with probability ∝ exp(fit(o, a) / T)."""
        arguments = (self.q, self.row_offset, self.reference, self.temperature, self.random)
        return best_action(compute_noisy_fits, arguments, allowed)

    def act_greedily(self, observation: int, allowed: Flags) -> int:
        return best_action(compute_fits, (self.q, self.row_offset, self.reference, False), allowed)

    def compute_next_value(self, step: Step, next_row: int, by_magnitude: bool) -> None:
        """Step 3: find the Q(o′, b) in `next_row` that best fits I = Q(o, a) / β, or is largest."""
        self.last_pair_offset = get_pair_offset(self.row_offset, step.action)
        self.row_offset = next_row
        if unlikely(step.terminal):
            self.next_value = 0j
        else:
            reference = self.compute_reference()
            self.next_value = self.find_best_value(step.next_allowed, reference, by_magnitude)

    def compute_target(self, reward: float) -> complex:
        """Step 3: target = r + γ·Q(o′, b)."""
        return flush_complex_subnormal(scale_add(self.next_value, self.gamma, complex(reward)))

    def update_traced_values(self, reward: float) -> None:
        """Step 4: update each Q(oₜ₋ₖ, aₜ₋ₖ), newest first, and shift the trace by one entry."""
        q, trace, pair = self.q, self.trace, self.last_pair_offset
        gains, target = self.load_unrolled_gains(), self.compute_target(reward)
        value = flush_complex_subnormal(load_complex(q, pair))
        store_complex(q, pair, self.compute_updated_value(value, target, gains, 0))
        for k in range(1, UNROLLED_TRACES):
            if k >= len(trace):
                return
            pair, trace[k] = trace[k], pair
            value = load_complex(q, pair)
            store_complex(q, pair, self.compute_updated_value(value, target, gains, k))
        if unlikely(len(trace) > UNROLLED_TRACES):
            self.update_remaining_traces(pair, target)

    def update_remaining_traces(self, pair: int, target: complex) -> None:
        """Step 4 for k ≥ UNROLLED_TRACES."""
        no_inline()
        for k in range(UNROLLED_TRACES, len(self.trace)):
            pair, self.trace[k] = self.trace[k], pair
            value = load_complex(self.q, pair)
            store_complex(self.q, pair, self.compute_updated_value(value, target, self.gains, k))

    def compute_updated_value(
        self, value: complex, target: complex, gains: Vector, k: int
    ) -> complex:
        """Step 4: (1 − α)·Q + α·target·βᵏ⁺¹, where Q is `value`, and `gains` holds α·βᵏ⁺¹."""
        gain = get_complex_element(gains, k)
        return scale_add(value, self.one_minus_alpha, multiply_complex(target, gain))

    def load_unrolled_gains(self) -> Vector:
        """Load the first UNROLLED_TRACES gains as one vector, so that they stay in registers."""
        return load_readonly(self.gains, 0, UNROLLED_FLOATS)

    def compute_reference(self) -> complex:
        """Steps 3 and 5: I = Q(o, a) / β."""
        return multiply_complex(load_complex(self.q, self.last_pair_offset), self.inverse_beta)

    def get_q_tables(self) -> NDArray[np.complex128]:
        """Return a view indexed by [subagent, observation, action]."""
        floats = self.q[:-FLOATS_PER_COMPLEX].reshape(-1, self.n_observations, self.width)
        return floats.view(complex)[..., : self.n_actions]

    def explain(self, observation: int, allowed: Flags) -> dict[str, Any]:
        q = self.get_q_tables()[self.active_subagent, observation]
        fit = (q * self.reference.conjugate()).real
        probabilities = boltzmann(fit / self.temperature, allowed)
        return {"q": q, "reference": self.reference, "probabilities": probabilities}


class ComplexQ(ComplexValuedLearner):
    """Complex-valued Q-learning: the phase of a value tells aliased states apart."""

    Parameters = ComplexQParameters

    def prepare(self, step: Step) -> None:
        self.compute_next_value(
            step, self.get_row_offset(0, step.next_observation), False
        )  # Step 3.

    def learn(self, step: Step) -> None:
        self.update_traced_values(step.reward)  # Step 4.
        self.reference = self.compute_reference()  # Step 5.

    def follow(self, step: Step) -> None:
        self.reference = self.compute_reference()

    def tables(self) -> dict[str, Learned]:
        return {"q": Learned(("observation", "action"), self.get_q_tables()[0])}
