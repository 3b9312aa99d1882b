"""Assemble a valid Model from unsorted, unnormalized entries."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from agents.environments.arrays import Integers, compute_row_offsets
from agents.environments.model import Flags, Floats, Model


class Starts(NamedTuple):
    state: Integers
    weight: Floats
    emission: Integers


class Outcomes(NamedTuple):
    pair: Integers  # state * n_actions + action
    state: Integers
    weight: Floats
    reward: Floats
    emission: Integers


class Emissions(NamedTuple):
    emission: Integers
    observation: Integers
    weight: Floats

    @classmethod
    def create_identity(cls, n_observations: int) -> Self:
        """Create emissions in which emission i always yields observation i."""
        indices = np.arange(n_observations)
        return cls(indices, indices, np.ones(n_observations))


def assemble_model(
    starts: Starts,
    outcomes: Outcomes,
    emissions: Emissions,
    *,
    terminal: Flags,
    states: Sequence[str],
    actions: Sequence[str],
    observations: Sequence[int | str],
    n_sensed: int | None = None,
    sensor_noise: float = 0.0,
) -> Model:
    """Normalize the weights to probabilities. An action is allowed where it has an outcome."""
    n_pairs = len(states) * len(actions)
    weight = np.where(terminal[outcomes.pair // len(actions)], 0.0, outcomes.weight)
    outcome, outcome_probability = _normalize_rows(outcomes.pair, weight)
    outcome_offsets = compute_row_offsets(outcomes.pair[outcome], n_pairs)
    start, start_probability = _normalize_rows(np.zeros_like(starts.state), starts.weight)
    emission_entry, emission_probability = _normalize_rows(emissions.emission, emissions.weight)
    return Model(
        allowed=(np.diff(outcome_offsets) > 0).reshape(len(states), len(actions)),
        terminal=terminal,
        start_state=starts.state[start].astype(np.int32),
        start_probability=start_probability,
        start_emission=starts.emission[start].astype(np.int32),
        outcome_offsets=outcome_offsets,
        outcome_state=outcomes.state[outcome].astype(np.int32),
        outcome_probability=outcome_probability,
        outcome_reward=outcomes.reward[outcome].astype(np.float64),
        outcome_emission=outcomes.emission[outcome].astype(np.int32),
        emission_offsets=compute_row_offsets(emissions.emission[emission_entry], 0),
        emission_observation=emissions.observation[emission_entry].astype(np.int32),
        emission_probability=emission_probability,
        observation_labels=tuple(observations),
        action_labels=tuple(actions),
        state_labels=tuple(states),
        n_sensed=len(observations) if n_sensed is None else n_sensed,
        sensor_noise=sensor_noise,
    )


def _normalize_rows(rows: Integers, weights: Floats) -> tuple[Integers, Floats]:
    """Return the indices of positive `weights`, sorted by row, and their probabilities."""
    indices = np.flatnonzero(weights > 0)
    indices = indices[np.argsort(rows[indices], kind="stable")]
    rows, weights = rows[indices], weights[indices]
    # bincount adds in order, so the bits do not depend on the CPU's vector width.
    return indices, weights / np.bincount(rows, weights)[rows]
