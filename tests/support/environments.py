"""Straightforward reference readings of a Model, to check the vectorized code against."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from agents.environments import resolve
from agents.errors import SpecError

SHARED_DIRECTORY = Path(__file__).parents[3] / "shared"


def require_shared_directory(name):
    if not (SHARED_DIRECTORY / name).is_dir():
        pytest.skip(f"needs third-party files in {SHARED_DIRECTORY / name}")
    return SHARED_DIRECTORY / name


def resolve_maze(layout, **options):
    return resolve({"kind": "maze", "layout": layout, **options})


def get_resolve_error(data, saved=None):
    with pytest.raises(SpecError) as error:
        resolve(data, saved)
    return error.value.problems[0]


def get_emission_distribution(model, emission):
    """{observation label: probability}, with the sensor's noise."""
    probabilities = defaultdict(float)
    for index in range(*model.emission_offsets[emission : emission + 2]):
        label = model.observation_labels[model.emission_observation[index]]
        probabilities[label] += model.emission_probability[index] * (1 - model.sensor_noise)
    for label in model.observation_labels[: model.n_sensed]:
        probabilities[label] += model.sensor_noise / model.n_sensed
    return {label: probability for label, probability in probabilities.items() if probability}


def get_start_distribution(model):
    """{(state, observation label): probability}"""
    probabilities = defaultdict(float)
    for index, state in enumerate(model.start_state.tolist()):
        for label, probability in get_emission_distribution(
            model, model.start_emission[index]
        ).items():
            probabilities[state, label] += model.start_probability[index] * probability
    return dict(probabilities)


def get_outcome_distribution(model, state, action):
    """{(next state, observation label, reward): probability}"""
    probabilities = defaultdict(float)
    pair = state * model.n_actions + action
    for index in range(*model.outcome_offsets[pair : pair + 2]):
        for label, probability in get_emission_distribution(
            model, model.outcome_emission[index]
        ).items():
            key = int(model.outcome_state[index]), label, float(model.outcome_reward[index])
            probabilities[key] += model.outcome_probability[index] * probability
    return dict(probabilities)


def assert_well_formed(model):
    """Assert the invariants in Model's docstring."""
    for offsets, probabilities in [
        (np.array([0, len(model.start_state)]), model.start_probability),
        (model.outcome_offsets, model.outcome_probability),
        (model.emission_offsets, model.emission_probability),
    ]:
        assert offsets[-1] == len(probabilities)
        assert (probabilities > 0).all()
        assert np.allclose(
            np.add.reduceat(probabilities, offsets[:-1][np.diff(offsets) > 0]), 1, 0, 1e-12
        )
    assert (np.diff(model.emission_offsets) > 0).all()
    assert (model.allowed.ravel() == (np.diff(model.outcome_offsets) > 0)).all()
    assert not model.allowed[model.terminal].any()
    assert model.allowed[model.start_state].any(axis=1).all()
    assert np.isfinite(model.outcome_reward).all()
    assert model.outcome_state.max() < model.n_states == len(model.state_labels)
    assert max(*model.outcome_emission, *model.start_emission) < len(model.emission_offsets) - 1
    assert model.emission_observation.max() < model.n_observations
    assert len(set(model.observation_labels)) == model.n_observations >= model.n_sensed > 0
    dtypes = {value.dtype.name for value in vars(model).values() if isinstance(value, np.ndarray)}
    assert dtypes == {"bool", "int32", "float64"}
