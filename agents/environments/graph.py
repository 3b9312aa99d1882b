"""Reachability and shortest paths in a model's transition graph, ignoring probabilities."""

from weakref import WeakKeyDictionary

import numpy as np
from cachetools import cached

from agents.environments.arrays import Integers, expand_row_indices
from agents.environments.model import Flags, Floats, Model


def compute_distances(n_nodes: int, tails: Integers, heads: Integers, sources: Integers) -> Floats:
    """Return the edge count from the nearest of `sources` to each node; inf if unreachable."""
    from scipy.sparse import csgraph, csr_array

    edges = (tails.astype(np.int32), heads.astype(np.int32))
    graph = csr_array((np.ones(len(tails)), edges), shape=(n_nodes, n_nodes))
    return csgraph.dijkstra(graph, indices=sources, unweighted=True, min_only=True)


def get_source_states(model: Model) -> Integers:
    """Return the source state of each outcome."""
    return expand_row_indices(model.outcome_offsets[:: model.n_actions])


@cached(WeakKeyDictionary(), key=lambda model: model)
def find_reachable_states(model: Model) -> Flags:
    """The result is cached for the lifetime of `model`, so treat it as read-only."""
    steps = compute_distances(
        model.n_states, get_source_states(model), model.outcome_state, model.start_state
    )
    return np.isfinite(steps)


def find_reachable_outcomes(model: Model) -> Flags:
    return find_reachable_states(model)[get_source_states(model)]


def split_reachable_rewards(model: Model) -> tuple[Floats, Floats]:
    """Return the rewards of the reachable outcomes: non-terminal, then terminal."""
    is_reachable, is_terminal = find_reachable_outcomes(model), model.terminal[model.outcome_state]
    rewards = model.outcome_reward
    return rewards[is_reachable & ~is_terminal], rewards[is_reachable & is_terminal]


def compute_steps_to_targets(model: Model, targets: Flags) -> Floats:
    """Return the minimum step count from each state to any of `targets`."""
    return compute_distances(
        model.n_states, model.outcome_state, get_source_states(model), np.flatnonzero(targets)
    )


def compute_optimal_steps(model: Model) -> float | None:
    """Return the mean shortest path from a start to a goal; None if a start has no path."""
    if not model.has_terminal:
        return None
    # Only the greatest terminal reward is a goal; a failure may enter the same terminal state.
    _, final_rewards = split_reachable_rewards(model)
    is_usable = ~model.terminal[model.outcome_state] | (
        model.outcome_reward == final_rewards.max(initial=-np.inf)
    )
    reversed_edges = model.outcome_state[is_usable], get_source_states(model)[is_usable]
    steps = compute_distances(model.n_states, *reversed_edges, np.flatnonzero(model.terminal))[
        model.start_state
    ]
    if not np.isfinite(steps).all():
        return None
    # Rounded, so that ten starts 3 steps away give 3, not 3.0000000000000004.
    return float(f"{(steps * model.start_probability).sum():.13g}")


def is_deterministic(model: Model) -> bool:
    """Whether every allowed action has one outcome."""
    return len(model.outcome_state) == np.count_nonzero(model.allowed)
