"""Files as other programs write them and as users save them."""

import json
import lzma

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.environments import analyse, compute_optimal_steps, parse_environment_file, resolve
from agents.errors import SpecError
from tests.support.environments import (
    get_outcome_distribution,
    get_resolve_error,
    get_start_distribution,
    require_shared_directory,
    resolve_maze,
)

PREAMBLE = "states: a b\nactions: go\nobservations: 2\n"
BODY = "T: go identity\nO: * uniform\n"


def read_model(text):
    return resolve({"kind": "pomdp", "text": text, "end_in_absorbing_states": False}).model


def list_outcomes(text):
    model = read_model(text)
    return [get_outcome_distribution(model, state, 0) for state in range(model.n_states)]


def write_row_files(literals):
    """A file for each statement form that can hold a distribution."""
    row, count = " ".join(literals), len(literals)
    header = f"states: {count}\nactions: 1\nobservations: {count}\n"
    cells = "".join(f"T: 0 : * : {index} {literal}\n" for index, literal in enumerate(literals))
    return [
        f"{header}start: {row}\nT: 0 identity\nO: 0 uniform",
        f"{header}T: 0 : * {row}\nO: 0 uniform",
        f"{header}{cells}O: 0 uniform",
        f"{header}T: 0 identity\nO: 0\n" + f"{row}\n" * count,
    ]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32), st.integers(2, 60), st.sampled_from([".3f", ".6f", ".3g", ".2e"]))
def test_rounded_distribution_loads(seed, count, number_format):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(count))
    literals = [format(probability, number_format) for probability in probabilities]
    start_model, *_ = map(read_model, write_row_files(literals))
    loaded = np.bincount(start_model.start_state, start_model.start_probability, count)
    assert loaded == pytest.approx(probabilities, abs=5e-3)


@pytest.mark.parametrize(
    "literals", [["0.016667"] * 60, ["0.33"] * 3, ["0.17"] * 6, [".13", ".88"]], ids=str
)
def test_rounded_distribution_is_normalised(literals):
    weights = np.array(literals, float)
    expected = pytest.approx(weights / weights.sum())
    start_model, *transition_models, _ = map(read_model, write_row_files(literals))
    assert start_model.start_probability == expected
    for model in transition_models:
        assert model.outcome_probability[: len(literals)] == expected
    rows = [
        {"state": state, "action": 0, "next": next_state, "probability": weight}
        for state in range(len(weights))
        for next_state, weight in enumerate(weights.tolist())
    ]
    table = {"kind": "table", "states": len(weights), "actions": 1, "start": [0]}
    model = resolve(table | {"transitions": rows}).model
    assert model.outcome_probability[: len(literals)] == expected


@pytest.mark.parametrize(
    "row",
    ["0.4 0.7", "0.330000 0.330000 0.330000", "0.9 0.05 0.1", "1 0.05", "0.5 0.48", "0.01 " * 70],
)
def test_sum_that_rounding_cannot_explain_is_rejected(row):
    for text in write_row_files(row.split()):
        assert "sum to" in get_resolve_error({"kind": "pomdp", "text": text}).message


@pytest.mark.parametrize(
    ("written", "standard"),
    [
        ("T: go : a : a : 0\nT: go : a : b : 1.0", "T: go : a 0 1"),
        ("O: go : a : 0 : 0.25\nO:go:a:1:.75", "O: go : a .25 .75"),
        ("R: go : a : * : * : -1\nR: go : b : b : 1 : - 2", "R:go:a:*:* -1 R:go:b:b:1 -2"),
        ("T: go : uniform", "T: go uniform"),
        ("R:go:a:a:0-1\n", "R: go : a : a : 0 -1"),
        ("R:go:a:a:0+1e-3 R:go:b:b:01- 2", "R: go : a : a : 0 0.001 R: go : b : b : 1 -2"),
        ("R:go:a:a-1-2.5e-1", "R: go : a : a -1 -0.25"),
        ("R: go : b\n1.-2\n3+4", "R: go : b 1 -2 3 4"),
    ],
)
def test_values_after_colon_or_unspaced_sign_load(written, standard):
    expected = list_outcomes(PREAMBLE + BODY + standard)
    assert list_outcomes(PREAMBLE + BODY + written) == expected != list_outcomes(PREAMBLE + BODY)


def test_declared_name_is_not_split_at_its_hyphen():
    text = "states: s\nactions: go\nobservations: o o-1\n" + BODY + "R:go:s:s:o-1 5 R:go:s:s:o-7"
    assert list_outcomes(text) == [{(0, "o", -7): 0.5, (0, "o-1", 5): 0.5}]
    assert list_outcomes(text + " R:go:s:s:o-1-3")[0][0, "o-1", -3] == 0.5


@pytest.mark.parametrize("value", ["0", "5", "-2.5"])
def test_mdp_reward_after_colon_loads(value):
    text = f"states: 1\nactions: 1\nT: 0 identity\nR: 0 : 0 : 0 : {value}"
    assert list_outcomes(text) == [{(0, 0, float(value)): 1}]


@pytest.mark.slow
def test_rock_sample_loads():
    content = lzma.decompress(
        (require_shared_directory("pomdp") / "RockSample_7_8.pomdp.xz").read_bytes()
    )
    analysis = analyse(resolve(parse_environment_file("RockSample_7_8.pomdp", content)))
    sizes = [analysis[key] for key in ("states", "actions", "observations", "start_states")]
    assert sizes == [7 * 7 * 2**8 + 1, 13, 2, 2**8]


@pytest.mark.parametrize("layout", ["OOOO\nO**O\nOOFO", "TTTT\nT..T\nTTFT", "qqqq\nq**q\nqqgq"])
def test_classifier_layout_with_one_kind_equals_standard_layout(layout):
    assert resolve_maze(layout).digest == resolve_maze("####\n#..#\n##G#").digest


def test_sensors_distinguish_kinds_of_obstacle_and_food():
    layout = "OQF\nTS*\n**G"
    model = resolve_maze(layout, sensor="walls8", moves=8).model
    assert get_start_distribution(model) == {(1, "QF.G..TO"): 1}
    assert model.terminal.tolist() == [True, False, False, False, False, True]
    assert get_start_distribution(resolve_maze(layout).model) == {(1, "Q..T"): 1}
    assert resolve(resolve_maze(layout).definition()) == resolve_maze(layout)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("*****\n*S G*\n*****", "row 1, column 1: '*' is floor only"),
        ("****\n*SG*\n****", "row 1, column 1: '*' is floor only"),
        ("#####\n#SOG#\n#####", "row 2, column 3: 'O' is an obstacle only"),
        ("SFF\nFFG", "row 1, column 2: 'F' is food"),
    ],
)
def test_classifier_symbol_with_another_likely_meaning_is_rejected(layout, message):
    assert message in get_resolve_error({"kind": "maze", "layout": layout}).message


def test_classifier_file_gets_conventional_options_unless_overridden():
    definition = parse_environment_file("m.txt", b"OOO\n*F*", {"wrap": False})
    assert [definition[key] for key in ("moves", "sensor", "wrap")] == [8, "walls8", False]
    assert parse_environment_file("m.txt", b"###\n.G.")["moves"] == 4


@pytest.mark.parametrize(("name", "steps"), [("woods2", 1.6875), ("woods101", 2.7)])
def test_original_classifier_files_have_published_shortest_paths(name, steps):
    path = require_shared_directory("mazes/classifier-systems") / f"{name}.original.txt"
    assert (
        compute_optimal_steps(resolve(parse_environment_file(path.name, path.read_bytes())).model)
        == steps
    )


@pytest.mark.parametrize(
    ("filename", "content", "message"),
    [
        ("t.json", b'{"kind": "t_maze", "length": 2, "length": 3}', "length: is given twice"),
        ("t.json", '{\n"states": ["café"]}'.encode("cp1252"), "line 2: byte 0xe9 is not UTF-8"),
        ("a.pomdp", "# é\nstates: café".encode("cp1252"), "line 2: byte 0xe9 is not UTF-8"),
        ("m.txt", "S\xa0G".encode("cp1252"), "line 1: byte 0xa0 is not UTF-8"),
        ("a.pomdp.xz", lzma.compress(b"states: 1"), "compressed"),
        ("a.pomdpx", b"<pomdpx/>", "POMDPX is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rejection_names_cause(filename, content, message):
    with pytest.raises(SpecError, match=message):
        parse_environment_file(filename, content)


def test_download_with_analysis_loads():
    environment = resolve({"name": "4x3"})
    definition = environment.definition()
    download = {"name": "4x3", "kind": "table", "definition": definition, "analysis": {}}
    assert parse_environment_file("4x3.json", json.dumps(download).encode()) == definition
