from collections import defaultdict

import pytest

from agents.environments import augment_with_history, resolve
from agents.errors import SpecError
from tests.support.environments import (
    assert_well_formed,
    get_outcome_distribution,
    get_start_distribution,
)

CASES = [
    {"name": "ring-8", "slip": 0.2},
    {"kind": "maze", "layout": "S..GS", "sensor_noise": 0.3, "blocked_moves": "stay"},
    {"name": "tiger", "terminal_rewards": [-100]},
    {"name": "4x3"},
    {"name": "t-maze", "length": 2},
]


@pytest.mark.parametrize("k", [2, 3, 4])
@pytest.mark.parametrize("spec", CASES)
def test_history_model_keeps_dynamics_and_observes_last_k(spec, k):
    model = resolve(spec).model
    product, original = augment_with_history(model, k)
    assert_well_formed(product)

    def map_to_original_states(distribution):
        merged = defaultdict(float)
        for (state, *rest), probability in distribution.items():
            merged[original[state], *rest] += probability
        return merged

    start_distribution = {
        (state, str(label)): probability
        for (state, label), probability in get_start_distribution(model).items()
    }
    assert map_to_original_states(get_start_distribution(product)) == pytest.approx(
        start_distribution
    )
    assert set(product.observation_labels[product.n_sensed :]) == {
        label for _, label in start_distribution
    }

    frontier = list(get_start_distribution(product))
    visited = set(frontier)
    while frontier:
        state, label = frontier.pop()
        assert product.terminal[state] == model.terminal[original[state]]
        for action in range(model.n_actions):
            expected = {
                (next_state, " ".join([*label.split(), str(observation)][-k:]), reward): probability
                for (next_state, observation, reward), probability in get_outcome_distribution(
                    model, original[state], action
                ).items()
            }
            actual = get_outcome_distribution(product, state, action)
            assert map_to_original_states(actual) == pytest.approx(expected)
            new = {key[:2] for key in actual} - visited
            visited |= new
            frontier.extend(new)
    assert {state for state, _ in visited} == set(range(product.n_states))
    assert {label for _, label in visited} == set(product.observation_labels)


def test_history_length_1_returns_same_model():
    model = resolve({"name": "ring-8"}).model
    same, original = augment_with_history(model, 1)
    assert same is model
    assert original.tolist() == list(range(15))


def test_labels_with_spaces_remain_distinct():
    names = ["a", "a a"]
    table = {
        "kind": "table",
        "states": names,
        "actions": names,
        "start": names,
        "transitions": [{"state": s, "action": a, "next": a} for s in names for a in names],
    }
    assert_well_formed(augment_with_history(resolve(table).model, 2)[0])


def test_history_above_size_limit_is_rejected():
    with pytest.raises(SpecError, match=r"too large.*with this history"):
        augment_with_history(resolve({"name": "sutton", "sensor_noise": 0.1}).model, 8)
