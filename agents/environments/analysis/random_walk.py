"""The exact mean length of a uniformly random walk, from its linear equations."""

from typing import Any

import numpy as np

from agents.environments.arrays import Integers
from agents.environments.graph import (
    compute_steps_to_targets,
    find_reachable_states,
    get_source_states,
)
from agents.environments.model import Floats, Model

MAX_FACTORIZATION_WORK = 2e9  # Multiplications; about a second.
MAX_ITERATION_WORK = 2e8
# (I − P)⁻¹ has no negative entry, so the relative error is at most the largest residual.
MAX_RESIDUAL = 1e-4


def is_random_walk_finite(model: Model) -> bool:
    return model.has_terminal and bool(
        np.isfinite(
            compute_steps_to_targets(model, model.terminal)[find_reachable_states(model)]
        ).all()
    )


def get_outcome_weights(model: Model) -> Floats:
    """Return each outcome's probability given its state, under the uniformly random policy."""
    return model.outcome_probability / model.allowed.sum(axis=1)[get_source_states(model)]


def build_walk_matrix(model: Model) -> tuple[Integers, Any]:
    """Return the reachable non-terminal states, and the sparse transition matrix among them."""
    from scipy import sparse

    edges = get_source_states(model).astype(np.int32), model.outcome_state
    walk = sparse.csr_array((get_outcome_weights(model), edges), shape=(model.n_states,) * 2)
    states = np.flatnonzero(find_reachable_states(model) & ~model.terminal)
    return states, walk[states][:, states]


def compute_random_walk_steps(model: Model, planar: bool = False) -> float | None:
    """Return the mean steps to termination; None if infinite, or too slow or inexact to solve.

    Set `planar` for a grid, whose equations factor quickly at any size.
    """
    from scipy import sparse

    if not is_random_walk_finite(model):
        return None
    states, walk = build_walk_matrix(model)
    equations = sparse.eye_array(len(states), format="csr") - walk
    steps = np.zeros(model.n_states)
    with np.errstate(all="ignore"):
        steps[states] = _solve_equations(equations, planar)
        # The second term is the rounding error of the residual itself.
        residual = abs(equations @ steps[states] - 1).max() + np.spacing(abs(steps).max())
    if not residual < MAX_RESIDUAL:
        return None
    return float(f"{steps[model.start_state] @ model.start_probability:.10g}")


def _solve_equations(equations: Any, planar: bool) -> Floats:
    from scipy.sparse import csgraph, linalg

    ones = np.ones(equations.shape[0])
    if planar:
        return _solve_by_factorization(equations, "MMD_AT_PLUS_A")
    pattern = abs(equations) + abs(equations.T)
    order = csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=True)
    rows, columns = pattern[order][:, order].nonzero()
    # Factoring fills in no more than each row's band, so its cost is known beforehand.
    band = np.zeros(len(order))
    np.maximum.at(band, rows, rows - columns)
    if band @ band <= MAX_FACTORIZATION_WORK:
        return _solve_by_factorization(equations[order][:, order], "NATURAL")[np.argsort(order)]
    max_iterations = int(MAX_ITERATION_WORK / (equations.nnz + 10 * len(ones)))
    return linalg.bicgstab(equations, ones, rtol=1e-12, maxiter=max_iterations)[0]


def _solve_by_factorization(equations: Any, ordering: str) -> Floats:
    from scipy.sparse import linalg

    ones = np.ones(equations.shape[0])
    try:
        # The diagonal dominates, so pivoting would only spoil the ordering.
        factors = linalg.splu(
            equations.tocsc(), ordering, diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
    except RuntimeError:  # Singular to working precision: the walk is astronomically long.
        return ones * np.nan
    return factors.solve(ones)
