import pytest

from agents.environments import resolve
from tests.support.environments import (
    assert_well_formed,
    get_outcome_distribution,
    get_resolve_error,
    get_start_distribution,
)

TABLE = {
    "kind": "table",
    "states": ["a", "b", "end"],
    "actions": ["go", "look"],
    "observations": ["dark", "light"],
    "start": ["a", 1],
    "start_probabilities": [0.25, 0.75],
    "terminal_states": ["end"],
    "transitions": [
        {"state": "b", "action": "go", "next": "end", "reward": 5},
        {"state": "a", "action": "go", "next": "b", "probability": 0.9, "reward": -1},
        {"state": "a", "action": "go", "next": "a", "probability": 0.1},
        {"state": "a", "action": "look", "next": "a"},
        {"state": "end", "action": "go", "next": "end"},
    ],
    "emissions": [
        *({"state": state, "observation": "dark"} for state in range(3)),
        {"state": "a", "action": "look", "observation": "light", "probability": 0.8},
        {"state": "a", "action": "look", "observation": "dark", "probability": 0.2},
    ],
}


def test_table_compiles_to_declared_distributions():
    model = resolve(TABLE).model
    assert_well_formed(model)
    assert get_start_distribution(model) == {(0, "dark"): 0.25, (1, "dark"): 0.75}
    assert model.allowed.tolist() == [[True, True], [True, False], [False, False]]
    assert get_outcome_distribution(model, 0, 0) == {(1, "dark", -1): 0.9, (0, "dark", 0): 0.1}
    assert get_outcome_distribution(model, 0, 1) == {(0, "light", 0): 0.8, (0, "dark", 0): 0.2}


def test_state_is_observed_without_observations():
    model = resolve(TABLE | {"observations": None, "emissions": []}).model
    assert get_outcome_distribution(model, 1, 0) == {(2, "end", 5): 1}


@pytest.mark.parametrize(
    ("change", "field", "message"),
    [
        ({"states": ["a", "b", "end", "a"]}, "states", "two states are named 'a'"),
        ({"start": ["a", "ends"]}, "start.1", "did you mean 'end'?"),
        ({"start": ["a", 3]}, "start.1", "they run from 0 to 2"),
        ({"start": ["a", "end"]}, "start", "state 'end' is terminal"),
        ({"start_probabilities": [1]}, "start_probabilities", "1 numbers for 2"),
        ({"start_probabilities": [0.5, 0.6]}, "start_probabilities.0", "sum to 1.1"),
        ({"transitions": TABLE["transitions"][:2]}, "transitions.1", "state 'a' sum to 0.9"),
        ({"transitions": TABLE["transitions"][1:]}, "transitions", "state 'b' can be reached"),
        ({"transitions": [{"state": 0, "action": 0}]}, "transitions.0.next", "is required"),
        ({"emissions": []}, "emissions", "state 'a' has no observation"),
        ({"emissions": TABLE["emissions"][:4]}, "emissions.3", "sum to 0.8"),
        ({"observations": None}, "observations", "is required"),
        ({"actions": 1001}, "actions", "too large"),
        ({"states": 100_000, "actions": 1000}, "", "too large"),
    ],
)
def test_invalid_table_is_rejected(change, field, message):
    error = get_resolve_error(TABLE | change)
    assert error.field == field
    assert message in error.message
