"""Augment a model so that its observation is the last k observations, which reduces aliasing."""

import json
import threading
import weakref
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from agents.environments import limits
from agents.environments.arrays import (
    Integers,
    compute_row_offsets,
    count_entries,
    expand_row_indices,
    select_row_entries,
)
from agents.environments.assembly import Emissions, Outcomes, Starts, assemble_model
from agents.environments.base import CACHE_BYTES, estimate_model_bytes
from agents.environments.graph import find_reachable_states, get_source_states
from agents.environments.model import Floats, Indices, Model


def augment_with_history(model: Model, k: int) -> tuple[Model, Indices]:
    """Return the model that observes the last `k` observations, and each state's original.

    Its labels list those observations, oldest first, as in "5 5 6"; early in an episode there are
    fewer than `k`. Above a size limit this raises a SpecError whose field is empty.
    """
    if k == 1:
        return model, np.arange(model.n_states, dtype=np.int32)
    return _build_history_model(model, k)


class _ObservedOutcomes(NamedTuple):
    """Starts or outcomes, split so that each has exactly one observation."""

    source: Integers
    observation: Integers
    probability: Floats


@cached(
    LRUCache(CACHE_BYTES, getsizeof=lambda result: estimate_model_bytes(result[0])),
    key=lambda model, k: (weakref.ref(model), k),
    lock=threading.Lock(),
)
def _build_history_model(model: Model, k: int) -> tuple[Model, Indices]:
    """A node is a state with a window of recent observations; an edge, an observed outcome.

    Each iteration extends the windows by one, so the cost does not depend on the model's depth. The
    nodes with k − 1 observations are the new states, and their edges emit k observations.
    """
    starts = _split_by_observation(model, model.start_emission, model.start_probability)
    outcomes = _split_by_observation(model, model.outcome_emission, model.outcome_probability)
    offsets = compute_row_offsets(get_source_states(model)[outcomes.source], model.n_states)
    n_starts = len(starts.source)
    quoted_labels = [_quote_label(label) for label in model.observation_labels]

    is_reachable = find_reachable_states(model)
    state, node_by_state = np.flatnonzero(is_reachable), is_reachable.cumsum() - 1
    window, labels = np.zeros_like(state), [""]  # Window 0 is always the empty one.
    node, observed_outcome = select_row_entries(offsets, state)
    target_node = node_by_state[
        _get_next_states(model, starts.source, outcomes.source[observed_outcome])
    ]
    for length in range(1, k + 1):
        previous_window = np.concatenate([np.zeros(n_starts, np.int64), window[node]])
        observation = np.concatenate([starts.observation, outcomes.observation[observed_outcome]])
        labels, next_window = _extend_windows(labels, previous_window, observation, quoted_labels)
        if length == k:
            break
        keys, representative, refined_node = np.unique(
            next_window * model.n_states + state[target_node],
            return_index=True,
            return_inverse=True,
        )
        # A new node has the same edges as the old one that it refines; they arrive at new nodes.
        edge_offsets = compute_row_offsets(node, len(state))
        window, state = np.divmod(keys, model.n_states)
        limits.check_size(len(state), limits.MAX_HISTORY_STATES, "states with this history")
        _check_outcomes(count_entries(offsets, state))
        node, edge = select_row_entries(edge_offsets, target_node[representative])
        observed_outcome = observed_outcome[edge]
        target_node = np.concatenate([refined_node[:n_starts], refined_node[n_starts + edge]])

    limits.check_size(
        len(state) * model.n_actions, limits.MAX_OUTCOMES, "state-action pairs with this history"
    )
    # Windows of one observation occur only at the start, and a Model lists those last.
    initial_count = int(next_window[:n_starts].max())
    observations = labels[initial_count + 1 :] + labels[1 : initial_count + 1]
    next_window = (next_window - 1 - initial_count) % len(observations)
    outcome = outcomes.source[observed_outcome]
    action = expand_row_indices(model.outcome_offsets)[outcome] % model.n_actions
    history_model = assemble_model(
        Starts(target_node[:n_starts], starts.probability, next_window[:n_starts]),
        Outcomes(
            pair=node * model.n_actions + action,
            state=target_node[n_starts:],
            weight=outcomes.probability[observed_outcome],
            reward=model.outcome_reward[outcome],
            emission=next_window[n_starts:],
        ),
        Emissions.create_identity(len(observations)),
        terminal=model.terminal[state],
        states=[model.state_labels[original] for original in state.tolist()],
        actions=model.action_labels,
        observations=observations,
        n_sensed=len(observations) - initial_count,
    )
    return history_model, state.astype(np.int32)


def _get_next_states(model: Model, starts: Integers, outcomes: Integers) -> Integers:
    return np.concatenate([model.start_state[starts], model.outcome_state[outcomes]])


def _extend_windows(
    labels: list[str], window: Integers, observation: Integers, quoted_labels: list[str]
) -> tuple[list[str], Integers]:
    """Append `observation` to each `window`. Return the new windows' labels and indices."""
    keys, indices = np.unique(window * len(quoted_labels) + observation, return_inverse=True)
    limits.check_size(len(keys), limits.MAX_HISTORY_STATES, "distinct histories")
    pairs = [divmod(key, len(quoted_labels)) for key in keys.tolist()]
    characters = sum(len(labels[old]) + len(quoted_labels[new]) for old, new in pairs)
    limits.check_size(
        characters, limits.MAX_HISTORY_TEXT_LENGTH, "characters in the histories' names"
    )
    return [
        "",
        *(f"{labels[old]} {quoted_labels[new]}".lstrip() for old, new in pairs),
    ], indices + 1


def _quote_label(label: int | str) -> str:
    """Quote `label` if it could be read as several labels."""
    text = str(label)
    return text if text.split() == [text] and '"' not in text else json.dumps(text)


def _split_by_observation(
    model: Model, emission: Integers, probability: Floats
) -> _ObservedOutcomes:
    offsets, observation = model.emission_offsets, model.emission_observation
    emission_probability = model.emission_probability
    if model.sensor_noise:
        _check_outcomes(max(len(emission), len(offsets) - 1) * model.n_observations)
        dense = np.zeros((len(offsets) - 1, model.n_observations))
        dense[:, : model.n_sensed] = model.sensor_noise / model.n_sensed
        np.add.at(
            dense,
            (expand_row_indices(offsets), observation),
            (1 - model.sensor_noise) * emission_probability,
        )
        rows, columns = np.nonzero(dense)
        offsets, observation = compute_row_offsets(rows, len(dense)), columns.astype(np.int32)
        emission_probability = dense[rows, columns]
    _check_outcomes(count_entries(offsets, emission))
    source, entry = select_row_entries(offsets, emission)
    return _ObservedOutcomes(
        source, observation[entry], probability[source] * emission_probability[entry]
    )


def _check_outcomes(count: int) -> None:
    limits.check_size(count, limits.MAX_OUTCOMES, "outcomes with this history")
