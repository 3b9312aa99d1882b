import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents import text_input
from agents.environments.limits import MAX_TABLE_ROWS
from agents.errors import SpecError
from experiments.core import json_input

TEXT = st.text('a迷,:[{"\\')
JSON = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda children: st.lists(children) | st.dictionaries(TEXT, children),
)


def count_keys(data):
    if isinstance(data, dict):
        return len(data) + count_keys(list(data.values()))
    return sum(map(count_keys, data)) if isinstance(data, list) else 0


@settings(derandomize=True, deadline=None)
@given(JSON)
def test_delimiters_inside_strings_are_not_counted(data):
    text = json.dumps(data) + " " * text_input.MAX_CONTAINERS
    with patch.object(text_input, "_ELEMENT_LIMITS", [("keys", b":", count_keys(data))]):
        assert json_input.load_json(text) == data
        with pytest.raises(SpecError, match="at most"):
            json_input.load_json(f'{{"extra": {text}}}')


def test_largest_table_is_within_limits():
    rows = {
        "transitions": {"state": 0, "action": 0, "next": 0, "probability": 1, "reward": 0},
        "emissions": {"state": 0, "observation": 0, "probability": 1, "action": 0},
        **dict.fromkeys(
            ("states", "observations", "start", "start_probabilities", "terminal_states"), 0
        ),
    }
    table = {name: [row] * MAX_TABLE_ROWS for name, row in rows.items()}
    assert json_input.load_json(json.dumps(table)) == table
