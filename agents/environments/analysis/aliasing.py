"""Find perceptual aliasing: states that share an observation but no optimal action."""

from typing import Any

import numpy as np

from agents.environments.arrays import Integers, expand_row_indices, select_row_entries, sort_unique
from agents.environments.graph import find_reachable_outcomes
from agents.environments.model import Flags, Model

MAX_LISTED_OBSERVATIONS = 30
MAX_LISTED_GROUPS = 8
MAX_LISTED_GROUP_ITEMS = 12


def analyze_aliasing(model: Model, is_optimal: Flags) -> dict[str, Any]:
    """`is_optimal` is [state, action]. The counts are complete; the lists are truncated."""
    observation, state = _find_observation_state_pairs(model)
    labels, first, sizes = np.unique(observation, return_index=True, return_counts=True)
    has_common_action = np.zeros(len(labels), bool)
    for action_bits in np.packbits(is_optimal, axis=1).T:
        has_common_action |= np.bitwise_and.reduceat(action_bits[state], first) > 0
    conflicts = np.flatnonzero(~has_common_action)
    largest = conflicts[np.argsort(-sizes[conflicts], kind="stable")][:MAX_LISTED_OBSERVATIONS]
    return {
        "observations": len(conflicts),
        "states": len(sort_unique(state[np.repeat(~has_common_action, sizes)])),
        "conflicts": [
            {
                "observation": model.observation_labels[labels[index]],
                "states": int(sizes[index]),
                "needs": _group_by_optimal_actions(
                    model, is_optimal, state[first[index] : first[index] + sizes[index]]
                ),
            }
            for index in largest
        ],
    }


def _find_observation_state_pairs(model: Model) -> tuple[Integers, Integers]:
    """Return sorted pairs of a most likely observation and its non-terminal state."""
    is_nonterminal = find_reachable_outcomes(model) & ~model.terminal[model.outcome_state]
    state = np.concatenate([model.start_state, model.outcome_state[is_nonterminal]])
    emission = np.concatenate([model.start_emission, model.outcome_emission[is_nonterminal]])
    emission, state = _deduplicate_pairs(emission, state, model.n_states)
    probability, offsets = model.emission_probability, model.emission_offsets
    is_most_likely = (
        probability == np.maximum.reduceat(probability, offsets[:-1])[expand_row_indices(offsets)]
    )
    is_most_likely &= model.emission_observation < model.n_sensed
    row_index, entry = select_row_entries(offsets, emission)
    row_index, entry = row_index[is_most_likely[entry]], entry[is_most_likely[entry]]
    return _deduplicate_pairs(model.emission_observation[entry], state[row_index], model.n_states)


def _deduplicate_pairs(major: Integers, minor: Integers, n_minor: int) -> tuple[Integers, Integers]:
    return np.divmod(sort_unique(major.astype(np.int64) * n_minor + minor), n_minor)


def _group_by_optimal_actions(
    model: Model, is_optimal: Flags, states: Integers
) -> list[dict[str, Any]]:
    groups: list[dict[str, Any]] = []
    while len(states) and len(groups) < MAX_LISTED_GROUPS:
        actions = is_optimal[states[0]]
        is_in_group = (is_optimal[states] == actions).all(axis=1)
        groups.append(
            {
                "actions": [
                    model.action_labels[action]
                    for action in actions.nonzero()[0][:MAX_LISTED_GROUP_ITEMS]
                ],
                "count": int(is_in_group.sum()),
                "states": [
                    model.state_labels[state]
                    for state in states[is_in_group][:MAX_LISTED_GROUP_ITEMS]
                ],
            }
        )
        states = states[~is_in_group]
    return groups
