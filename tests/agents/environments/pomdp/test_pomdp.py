import re
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.environments import analyse, compute_optimal_steps, parse_environment_file, resolve
from agents.environments.classics import TIGER_POMDP_TEXT
from agents.environments.pomdp import syntax
from agents.errors import SpecError
from tests.support.environments import (
    assert_well_formed,
    get_outcome_distribution,
    get_resolve_error,
    get_start_distribution,
    require_shared_directory,
)
from tests.support.pomdp_files import format_pomdp, generate_random_pomdp, parse_dense_pomdp

PREAMBLE = "states: a b c\nactions: go\nobservations: x y\n"
BODY = "T: go identity\nO: * uniform\n"
MDP = "states: 3\nactions: 1\nT: 0\n0 1 0\n0 0 1\n1 0 0\n"


def resolve_pomdp(text, **options):
    return resolve({"kind": "pomdp", "text": text, **options})


def assert_matches_dense(model, dense):
    assert_well_formed(model)
    start = np.bincount(model.start_state, model.start_probability, model.n_states)
    assert start == pytest.approx(dense.start)
    assert model.n_observations == model.n_sensed + 1 == dense.emissions.shape[-1] + 1
    assert {label for _, label in get_start_distribution(model)} == {model.observation_labels[-1]}
    joint = dense.transitions[..., None] * dense.emissions[:, None]
    for a, s in np.ndindex(joint.shape[:2]):
        assert get_outcome_distribution(model, s, a) == pytest.approx(
            {
                (
                    next_state,
                    model.observation_labels[o],
                    dense.rewards[a, s, next_state, o],
                ): joint[a, s, next_state, o]
                for next_state, o in np.argwhere(joint[a, s]).tolist()
            },
            rel=1e-12,
        )


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(0, 2**32))
def test_random_pomdp_round_trips_in_any_syntax(seed):
    random = Random(seed)
    dense = generate_random_pomdp(random)
    options = {"end_in_absorbing_states": False, "allow_unreachable_rewards": True}
    assert_matches_dense(resolve_pomdp(format_pomdp(dense, random), **options).model, dense)


@pytest.mark.parametrize(
    "name", ["1d", "4x3", "4x4", "cheese", "hallway", "loadunload", "parr95", "shuttle", "tiger"]
)
def test_benchmark_files_match_reference_parser(name):
    path = require_shared_directory("pomdp") / f"{name}.POMDP"
    model = resolve(parse_environment_file(path.name, path.read_bytes())).model
    assert_matches_dense(model, parse_dense_pomdp(path.read_text()))


def test_builtin_environments_match_benchmark_files():
    directory = require_shared_directory("pomdp")
    assert_matches_dense(
        resolve({"name": "tiger"}).model, parse_dense_pomdp((directory / "tiger.POMDP").read_text())
    )
    cheese = analyse(resolve_pomdp((directory / "cheese.POMDP").read_text(), terminal_states=[10]))
    builtin = analyse(resolve({"name": "cheese"}))
    for statistic in ("optimal_steps", "random_walk_steps"):
        assert cheese[statistic] == builtin[statistic]


def test_builtin_4x3_matches_corrected_benchmark_file():
    """In the file, going east from (3, 1) slips west, where the book slips into the wall."""
    text = (
        require_shared_directory("pomdp") / "4x3.POMDP"
    ).read_text() + "T: e : 9 : 8 0 T: e : 9 : 9 0.1"
    published = analyse(resolve_pomdp(text, terminal_states=[3, 6], allow_unreachable_rewards=True))
    builtin = analyse(resolve({"name": "4x3"}))
    for statistic in ("random_walk_steps", "observations"):
        assert published[statistic] == pytest.approx(builtin[statistic], rel=1e-5)


@pytest.mark.parametrize(
    ("start", "probabilities"),
    [
        ("", [1 / 3] * 3),
        ("start: uniform", [1 / 3] * 3),
        ("start: b", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: a c", [0.5, 0, 0.5]),
        ("start: 0 1 0", [0, 1, 0]),
        ("start include: a 2", [0.5, 0, 0.5]),
        ("start exclude : a", [0, 0.5, 0.5]),
        ("start: 0.333333 0.333333 0.333333", [1 / 3] * 3),
    ],
)
def test_every_form_of_start(start, probabilities):
    for text in (
        f"{PREAMBLE}{start}\n{BODY}",
        f"{start}\n{PREAMBLE}{BODY}",
        PREAMBLE + BODY + start,
    ):
        model = resolve_pomdp(text).model
        assert np.bincount(model.start_state, model.start_probability, 3) == pytest.approx(
            probabilities
        )


def test_file_without_observations_is_an_mdp():
    model = resolve_pomdp(
        f"values: rewards\n{MDP}R: 0 : 0 : 1 - 2\nR: 0 : 1\n7 8 9\nR:*:2:*:*5"
    ).model
    assert set(get_start_distribution(model)) == {(0, 0), (1, 1), (2, 2)}
    assert [get_outcome_distribution(model, state, 0) for state in range(3)] == [
        {(1, 1, -2): 1},
        {(2, 2, 9): 1},
        {(0, 0, 5): 1},
    ]


def test_terminal_states_are_removed_from_start():
    model = resolve_pomdp(MDP, terminal_states=[2]).model
    assert get_start_distribution(model) == {(0, 0): 0.5, (1, 1): 0.5}
    assert compute_optimal_steps(model) == 1.5


def test_episodes_end_at_a_reward():
    model = resolve_pomdp(f"values: cost\n{MDP}R: 0 : 2 : 0 4", terminal_rewards=[-4]).model
    assert get_outcome_distribution(model, 2, 0) == {(3, 0, -4): 1}
    assert compute_optimal_steps(model) == 2


@pytest.mark.parametrize(
    ("options", "field", "message"),
    [
        ({"terminal_states": ["tiger-lef"]}, "terminal_states.0", "did you mean 'tiger-left'"),
        ({"terminal_states": [0, 1]}, "terminal_states", "every state of the start"),
        ({"terminal_rewards": [1]}, "terminal_rewards", "no step pays 1"),
    ],
)
def test_invalid_termination_option_is_rejected(options, field, message):
    error = get_resolve_error({"name": "tiger", **options})
    assert error.field == field
    assert message in error.message


def test_wildcards_with_zero_value_are_not_expanded():
    text = "states: 20000 actions: 2 observations: 20000 T:*:*:* 0 T:* identity O:* identity"
    assert get_outcome_distribution(resolve_pomdp(text + " R:*:*:*:* -1").model, 7, 1) == {
        (7, 7, -1): 1
    }


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (PREAMBLE + "T: og identity", 4, "unknown action 'og'"),
        (PREAMBLE + "T: go : 3 : a 1", 4, "there is no state 3"),
        (PREAMBLE + "T: go : " + "9" * 5000 + " : a 1", 4, "there is no state"),
        (PREAMBLE + "T: go\n1 0 0\n0 1 0\n0 1\nO: * uniform", 4, "9 numbers (3 states × 3 states)"),
        (PREAMBLE + "T: go\n1 0 0 # one\n\n0 .9 0\n0 0 1", 7, "state 'b' sum to 0.9, not 1"),
        (PREAMBLE + "T: go\n1 0 0\n2 -1 0\n0 0 1", 6, "from 0 to 1, not 2"),
        (PREAMBLE + BODY + "T: go : a : b 1", 6, "state 'a' sum to 2, not 1"),
        (PREAMBLE + BODY + "T: go : a : a 0\n\n", 6, "sum to 0, not 1"),
        (PREAMBLE + BODY + "O: go : b 0.5 0.49998", 6, "sum to 0.99998"),
        (PREAMBLE + BODY + "O: go : b 0,5 0,5", 6, "'0,5'"),
        (PREAMBLE + BODY + "T: * : a\nR: * : * : * : * 1", 6, "needs 3 numbers"),
        (PREAMBLE + BODY + "R: go : a : a 1", 6, "needs 2 numbers (2 observations), not 1"),
        (PREAMBLE + BODY + "R: go : a : a : x 1e999", 6, "a reward should be"),
        (PREAMBLE + BODY + "R: go : a : a : x nan", 6, "'nan'"),
        (PREAMBLE + BODY + "T: go : a : a : x 1", 6, "too many colons"),
        (PREAMBLE + BODY + "O: go identity", 6, "'identity' cannot stand here"),
        (PREAMBLE + BODY + "T: go : a reset\nstart: a", 7, "before any 'reset'"),
        (PREAMBLE + BODY + "\nstates: 2", 7, "given twice"),
        (PREAMBLE + "T: go identity", 4, "there is no O for action 'go' and state 'a'"),
        (PREAMBLE + "start: 0.5 0.5\n" + BODY, 4, "needs 3 numbers, not 2"),
        (PREAMBLE + "start: 0.5 0.5 0.5\n" + BODY, 4, "sum to 1.5"),
        (PREAMBLE + "start exclude: a b c\n" + BODY, 4, "every state is excluded"),
        (MDP + "O: * uniform", 7, "no 'observations:'"),
        (MDP + "observations: 2", 7, "should come before"),
        ("states: 2\nT: * identity", 2, "'actions:' is missing"),
        ("states: 2\nactoins: 2", 2, "'actoins:'"),
        ("states: 2\nactions 2", 1, "'actions' after the number"),
        ("states:\nactions: 2", 1, "has no value"),
        ("states: 0", 1, "at least 1"),
        ("states: -2", 1, "at least 1"),
        ("\nstates: a b a", 2, "two states are named 'a'"),
        ("discount: 1.5", 1, "from 0 to 1"),
        ("values: profit", 1, "reward or cost"),
        ("states: 2\n# \0", 2, "is not text"),
        ("states: 2\r# \ud800", 2, "is not text"),
        ("states: 1000000000000", 1, "the limit of 100,000"),
        ("states: 100000\nactions: 1000", 2, "100,000,000 state-action pairs"),
        ("states: 100000\nactions: 1\nT: 0 1 0", 3, "needs 10,000,000,000 numbers"),
        ("states: 100000\nactions: 10\n\nT: * uniform", 4, "too large"),
        ("states: 100000\nactions: 1\n" + "T: 0 identity\n" * 20, 13, "too large"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_parse_error_reports_line_and_cause(text, line, cause):
    error = get_resolve_error({"kind": "pomdp", "text": text})
    assert error.field == "text"
    assert error.message.startswith(f"line {line}: ")
    assert cause in error.message


@pytest.mark.parametrize("batch_size", [1, 3, 4096])
def test_last_entry_wins_and_first_error_is_reported(monkeypatch, batch_size):
    monkeypatch.setattr(syntax, "ENTRY_BATCH_SIZE", batch_size)
    # The first form recurs after the second, and is parsed in the same group.
    valid_text = PREAMBLE + BODY + "R: go : a : a : * 1\nR: go : a : a 2 2\nR: go : a : a : * 3\n"
    assert {
        reward for *_, reward in get_outcome_distribution(resolve_pomdp(valid_text).model, 0, 0)
    } == {3}
    invalid_entries = [
        "R: go : a : a 1",
        "R: go : d : a : * 1",
        "T: go : a 2 0 0",
        "O: go reset",
        "?",
    ]
    for first, cause in enumerate(["needs 2 numbers", "unknown state", "from 0 to 1", "'reset'"]):
        text = valid_text + "\nR: * : * : * : * 0\n".join(invalid_entries[first:])
        assert re.match(
            f"line 9: .*{cause}", get_resolve_error({"kind": "pomdp", "text": text}).message
        )


def test_statement_limit_is_checked_before_parsing(monkeypatch):
    monkeypatch.setattr(syntax, "MAX_STATEMENTS", 2)
    error = get_resolve_error({"kind": "pomdp", "text": "nonsense\n" + BODY * 2})
    assert error.message == "line 4: too large: the limit is 2 statements"


MUTATION_TOKENS = [
    *[":", "*", "#", "-", "+", ".", "0", "1", "2", "0.5", "-1", "1e400", "1e-400", "9" * 20],
    *["²", "٣", "T", "O", "R", "T:", "O:", "R:", "start:", "uniform", "identity", "reset"],
    *["include", "exclude", "states:", "actions:", "observations:", "values:", "?"],
    *["\n", " ", "", "\x1c", "\x85", "\xa0", "\u2028", "\ufeff"],
]


@pytest.mark.parametrize("cases", [400, pytest.param(20_000, marks=pytest.mark.slow)])
def test_mutated_file_gives_valid_model_or_line_number(cases):
    random = Random(0)
    accepted = 0
    for _ in range(cases):
        original = random.choice(
            [TIGER_POMDP_TEXT, MDP, f"{PREAMBLE}start: .5 .5 0\n{BODY}T:*:a reset"]
        )
        words = re.split(r"(\s|:)", original)
        for _ in range(random.randint(1, 3)):
            index = random.randrange(len(words))
            words[index : index + random.randint(0, 2)] = [
                random.choice(random.choice([MUTATION_TOKENS, words]))
            ]
        try:
            assert_well_formed(resolve_pomdp("".join(words)).model)
            accepted += 1
        except SpecError as error:
            assert re.match(r"text: line \d+: ", str(error))  # noqa: PT017
    assert 0.05 < accepted / cases < 0.95
