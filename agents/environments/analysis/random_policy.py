"""The exact expected results of the uniformly random policy in episodes of limited length."""

import math
from typing import Any

import numpy as np

from agents.environments.analysis.planning import sum_powers
from agents.environments.analysis.random_walk import build_walk_matrix, get_outcome_weights
from agents.environments.graph import get_source_states
from agents.environments.model import Floats, Model

MAX_DENSE_STATES = 400
MAX_ITERATION_WORK = 1e9  # Matrix entries visited; about a second.
ITERATION_OVERHEAD = 4000  # The cost of one iteration's calls, in the same unit.
CHECK_INTERVAL = 16
TOLERANCE = 1e-14


def evaluate_random_policy(
    model: Model, horizon: int, discount: float, goal_reward: float | None
) -> dict[str, float | None]:
    """Return the mean of each metric by name; None where the computation exceeds its budget."""
    is_goal = model.terminal[model.outcome_state] & (model.outcome_reward == goal_reward)
    amounts = {"steps": 1.0, "return": model.outcome_reward}
    if goal_reward is not None:
        amounts["success_rate"] = is_goal.astype(float)
    means = dict(zip(amounts, _sum_amounts(model, [*amounts.values()], horizon, 1.0), strict=True))
    if discount < 1:
        (means["discounted_return"],) = _sum_amounts(
            model, [model.outcome_reward], horizon, discount
        )
    return means


def compute_random_value(model: Model, discount: float) -> float | None:
    """Return the expected discounted return with no limit on steps. `discount` is below 1."""
    horizon = math.ceil(math.log(TOLERANCE) / math.log(max(discount, TOLERANCE)))
    return _sum_amounts(model, [model.outcome_reward], horizon, discount)[0]


def _sum_amounts(
    model: Model, amounts: list[Any], horizon: int, discount: float
) -> list[float | None]:
    """Return the expected discounted total of each amount, which has a value per outcome."""
    states, walk = build_walk_matrix(model)
    start = np.bincount(model.start_state, model.start_probability, model.n_states)[states]
    count_visits = _count_by_squaring if len(states) <= MAX_DENSE_STATES else _count_by_iteration
    visits = count_visits(discount * walk, start, horizon)
    if visits is None:
        return [None] * len(amounts)
    state_visits = np.zeros(model.n_states)
    state_visits[states] = visits
    outcome_counts = state_visits[get_source_states(model)] * get_outcome_weights(model)
    return [_sum_rounded(outcome_counts * amount) for amount in amounts]


def _sum_rounded(terms: Floats) -> float:
    """Sum to 10 significant digits. Terms that cancel give 0 rather than their rounding error."""
    total = terms.sum()
    return float(f"{total:.10g}") if abs(total) > 100 * TOLERANCE * abs(terms).sum() else 0.0


def _count_by_squaring(walk: Any, start: Floats, horizon: int) -> Floats:
    """Return the sum of start · walk**t over t < horizon, in log(horizon) matrix products."""
    power, visits = walk.toarray(), np.zeros_like(start)
    block_visits = start  # The sum over as many steps as the exponent of `power`.
    while horizon:
        if horizon & 1:
            visits = block_visits + visits @ power
        block_visits = block_visits + block_visits @ power
        power = power @ power
        power[power < 1e-150] = 0  # Products of subnormal numbers are slow.
        horizon >>= 1
    return visits


def _count_by_iteration(walk: Any, start: Floats, horizon: int) -> Floats | None:
    """Return the same sum step by step, until its terms form a geometric series."""
    forward = walk.T.tocsr()
    max_iterations = int(MAX_ITERATION_WORK / (walk.nnz + 2 * len(start) + ITERATION_OVERHEAD))
    distribution, visits = start, start.copy()
    for step in range(1, min(horizon, max_iterations)):
        previous, distribution = distribution, forward @ distribution
        visits += distribution
        if step % CHECK_INTERVAL == 0:
            mass, remaining_steps = distribution.sum(), horizon - 1 - step
            if mass * remaining_steps < TOLERANCE:
                return visits
            ratio = mass / previous.sum()
            if abs(distribution - ratio * previous).sum() < TOLERANCE * mass:
                return visits + distribution * sum_powers(ratio, remaining_steps)
    return visits if horizon <= max_iterations else None
