"""Optimal values under full observability, by dynamic programming within a work budget."""

from typing import NamedTuple

import numpy as np

from agents.environments.arrays import expand_row_indices
from agents.environments.graph import (
    compute_optimal_steps,
    compute_steps_to_targets,
    find_reachable_states,
    is_deterministic,
)
from agents.environments.model import Flags, Floats, Model

MAX_PLANNING_WORK = 1e9  # Outcomes and pairs visited; about a second.
SWEEP_OVERHEAD = 6000  # The cost of one sweep's calls, in the same unit.
DEFAULT_DISCOUNT = 0.99
CONVERGENCE_TOLERANCE = 1e-13
TIE_TOLERANCE = 1e-9


class Bound(NamedTuple):
    """A bound on every learner's mean. It is valid but loose if `exact` is False."""

    value: float | None
    exact: bool


def sum_powers(ratio: float, count: int) -> float:
    """Return ratio + ratio**2 + ... + ratio**count, for a ratio from 0 to 1."""
    return count if ratio >= 1 - CONVERGENCE_TOLERANCE else ratio * (1 - ratio**count) / (1 - ratio)


class Planner:
    """Arrays are [action, state], the layout in which NumPy's maximum is much faster."""

    def __init__(self, model: Model) -> None:
        from scipy.sparse import csr_array

        self.model = model
        n_pairs = model.allowed.size
        state, action = np.divmod(expand_row_indices(model.outcome_offsets), model.n_actions)
        row = (action * model.n_states + state).astype(np.int32)
        self.transitions = csr_array(
            (model.outcome_probability, (row, model.outcome_state)), shape=(n_pairs, model.n_states)
        )
        mean_reward = np.bincount(row, model.outcome_probability * model.outcome_reward, n_pairs)
        self.rewards = self._mask_disallowed(mean_reward.astype(float).reshape(model.n_actions, -1))
        self.is_inactive = model.terminal | ~find_reachable_states(model)
        self.max_sweeps = int(
            MAX_PLANNING_WORK / (self.transitions.nnz + 3 * n_pairs + SWEEP_OVERHEAD)
        )

    def compute_min_steps(self) -> tuple[Bound, Flags]:
        """Return the minimum mean steps to termination, and the optimal [state, action] pairs."""
        # Starting from the shortest paths, every sweep is a lower bound.
        values = np.where(
            self.is_inactive, 0.0, -compute_steps_to_targets(self.model, self.model.terminal)
        )
        values, is_optimal, exact = self._run_value_iteration(
            self._mask_disallowed(-1.0), values, 1.0
        )
        steps = -self._average_over_starts(values)
        return Bound(steps if np.isfinite(steps) else None, exact), is_optimal

    def compute_truncated_steps(self, horizon: int) -> Bound:
        """The least mean steps of an episode that ends, or is truncated after `horizon` steps."""
        if is_deterministic(self.model):
            steps = np.minimum(compute_steps_to_targets(self.model, self.model.terminal), horizon)
            return Bound(self._average_over_starts(steps), True)
        total, exact = self._maximize_total(self._mask_disallowed(-1.0), horizon, 1.0)
        return Bound(-total, exact)

    def find_optimal_actions(self, discount: float) -> tuple[Flags, bool]:
        discount = discount if discount < 1 else DEFAULT_DISCOUNT
        _, is_optimal, exact = self._run_value_iteration(
            self.rewards, np.zeros(self.model.n_states), discount
        )
        return is_optimal, exact

    def compute_max_return(self, horizon: int, discount: float = 1.0) -> Bound:
        """The greatest mean return of an episode of at most `horizon` steps."""
        return Bound(*self._maximize_total(self.rewards, horizon, discount))

    def _maximize_total(self, rewards: Floats, horizon: int, discount: float) -> tuple[float, bool]:
        block_size = self.max_sweeps // 3
        sweeps = horizon if horizon <= self.max_sweeps else 2 * block_size + horizon % block_size
        values = previous_block_values = np.zeros(self.model.n_states)
        # Unreachable states must not prevent detecting that all others gain equally.
        is_reachable = find_reachable_states(self.model)
        for sweep in range(1, sweeps + 1):
            action_values = self._compute_action_values(rewards, discount * values)
            previous_values, values = values, self._compute_state_values(action_values)
            if sweep % 16 == 0:
                gain = (values - previous_values)[is_reachable]
                if np.ptp(gain) <= CONVERGENCE_TOLERANCE * abs(values).max():
                    remaining_gain = sum_powers(discount, horizon - sweep) * gain.mean()
                    return self._average_over_starts(values + remaining_gain), True
            if sweep == sweeps - block_size:
                previous_block_values = values
        # No later block of sweeps can gain more than the most that a state gained in the last.
        block_gain = (values - previous_block_values)[is_reachable].max()
        remaining_gain = (
            sum_powers(discount**block_size, (horizon - sweeps) // block_size) * block_gain
        )
        return self._average_over_starts(values + remaining_gain), sweeps == horizon

    def _run_value_iteration(
        self, rewards: Floats, values: Floats, discount: float
    ) -> tuple[Floats, Flags, bool]:
        for _ in range(self.max_sweeps):
            action_values = self._compute_action_values(rewards, discount * values)
            previous_values, values = values, self._compute_state_values(action_values)
            with np.errstate(invalid="ignore"):  # A state that cannot terminate stays at −∞.
                has_changed = (values != previous_values) & ~(
                    abs(values - previous_values) < CONVERGENCE_TOLERANCE * abs(values)
                )
            if not has_changed.any():
                break
        is_optimal = self.model.allowed & (action_values >= values - TIE_TOLERANCE * abs(values)).T
        return values, is_optimal, not has_changed.any()

    def _compute_action_values(self, rewards: Floats, values: Floats) -> Floats:
        return rewards + (self.transitions @ values).reshape(rewards.shape)

    def _compute_state_values(self, action_values: Floats) -> Floats:
        return np.where(self.is_inactive, 0.0, action_values.max(axis=0))

    def _mask_disallowed(self, rewards: Floats | float) -> Floats:
        return np.ascontiguousarray(np.where(self.model.allowed.T, rewards, -np.inf))

    def _average_over_starts(self, values: Floats) -> float:
        return float(f"{values[self.model.start_state] @ self.model.start_probability:.10g}")


def compute_target_steps(model: Model) -> float | None:
    """Return the least mean steps that a policy attains, where every ending is a goal.

    None if no policy is sure to reach a goal, or if the computation exceeds its budget.
    """
    if is_deterministic(model):
        return compute_optimal_steps(model)
    (steps, exact), _ = Planner(model).compute_min_steps()
    return steps if exact else None
