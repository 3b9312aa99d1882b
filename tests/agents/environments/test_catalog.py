import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from agents.environments import (
    BUILTIN_ENVIRONMENTS,
    ENVIRONMENT_KINDS,
    analyse,
    parse_environment_file,
    resolve,
)
from agents.environments.base import _get_cached_model
from agents.errors import SpecError
from agents.validation import compute_content_hash
from tests.support.environments import assert_well_formed, get_resolve_error, resolve_maze

# Stored results depend on these: the digest of each definition, and the hash of its model.
GOLDEN = {
    "ring-8": ("43e50e881888", "060471abe12a"),
    "aliased-25": ("a50f5c189d19", "8bb164ce7e88"),
    "aliased-38": ("6aac3df8b000", "392500d0a46a"),
    "sutton": ("da02c08b4b06", "023de1f7f525"),
    "aliased-chain": ("de8278162142", "975e7bc531a0"),
    "cheese": ("6b3392841546", "f370dd305974"),
    "t-maze": ("e425093bd2b2", "63b086fa5ec2"),
    "load-unload": ("b3116718b3e4", "6ab7b0529792"),
    "4x3": ("01741368dcf5", "46811e390c26"),
    "tiger": ("098b76f486d1", "1cad8a96b7e6"),
}


def hash_model(model):
    parts = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in vars(model).items()}
    assert parts.pop("absorbed_start_state") is None
    return compute_content_hash(parts)[:12]


@pytest.mark.parametrize("name", BUILTIN_ENVIRONMENTS)
def test_builtin_environment_matches_golden_hashes(name):
    environment = resolve({"name": name, "discount": 1})
    assert_well_formed(environment.model)
    assert (environment.digest[:12], hash_model(environment.model)) == GOLDEN[name]
    round_tripped = resolve(json.loads(json.dumps(environment.definition())))
    assert (round_tripped, hash(round_tripped)) == (environment, hash(environment))


def test_maze_options_match_golden_hash():
    options = {"sensor": "walls8", "moves": 8, "wrap": True, "slip": 0.1, "step_reward": -1}
    assert hash_model(resolve({"name": "sutton", **options}).model) == "dd779afb40ad"


def test_options_override_named_environment():
    environment = resolve({"name": "cheese", "goal_reward": 10})
    assert (environment.goal_reward, environment.blocked_moves) == (10, "stay")
    assert resolve({"name": "cheese"}).goal_reward == 1


def test_equal_numbers_have_same_digest():
    equivalent = resolve_maze("SG", goal_reward=100, step_reward=-0.0, moves=4.0)
    assert (
        equivalent.digest == resolve_maze("SG").digest != resolve_maze("SG", goal_reward=10).digest
    )


def lookup_saved(name, version):
    return {
        ("mine", None): {"kind": "maze", "layout": "S.G"},
        ("mine", 1): resolve_maze("SG").definition(),
    }.get((name, version))


def test_saved_environment_resolves_by_name_and_version():
    assert resolve({"name": "mine", "slip": 0.5}, lookup_saved) == resolve_maze("S.G", slip=0.5)
    assert resolve({"name": "mine", "version": 1}, lookup_saved) == resolve_maze("SG")


@pytest.mark.parametrize(
    ("data", "field", "message"),
    [
        ("ring-8", "", "a name or a kind"),
        ({"layout": "SG"}, "", "a name or a kind"),
        ({"name": "Suton"}, "name", "did you mean 'sutton'?"),
        ({"name": ["ring-8"]}, "name", "text"),
        ({"kind": {}}, "kind", "text"),
        ({"kind": "maize"}, "kind", "did you mean 'maze'?"),
        ({"name": "ring-8", "kind": "table"}, "kind", "not both"),
        ({"name": "ring-8", "version": 1}, "version", "no versions"),
        ({"name": "mine", "version": 2}, "version", "no such version"),
        ({"name": "mine", "version": True}, "version", "not a version"),
        ({"name": "ring-8", "slipp": 0.1}, "slipp", "did you mean 'slip'?"),
        ({"name": "ring-8", "slip": 2}, "slip", "less than or equal to 1"),
        ({"name": "t-maze", "length": 0}, "length", "greater than or equal to 1"),
    ],
)
def test_bad_request_names_its_field(data, field, message):
    error = get_resolve_error(data, lookup_saved)
    assert error.field == field
    assert message in error.message


def build_nested_list(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


EDGE_CASE_VALUES = [
    *(None, True, -1, 0, 1, 3, 2**70, 10**5000, 0.5, 1e-320, 1e308, float("nan"), float("inf")),
    *("", "\0", "\ud800", "x" * 1000, b"SG", [], [None], ["\ud800"], ["\0"], [2**70], [[]]),
    *({}, {1: 2}, [{"\ud800": 1}], build_nested_list(5000)),
]


@pytest.mark.parametrize(
    "name", ["ring-8", "aliased-chain", "tiger", "t-maze", "load-unload", "generated_maze"]
)
def test_no_value_in_any_field_raises_anything_but_a_spec_error(name):
    base = BUILTIN_ENVIRONMENTS[name].definition if name in BUILTIN_ENVIRONMENTS else {"kind": name}
    for field in [
        *ENVIRONMENT_KINDS[base["kind"]].model_fields,
        "name",
        "version",
        "\ud800",
        "\0",
        7,
    ]:
        for value in EDGE_CASE_VALUES:
            with suppress(SpecError):
                environment = resolve(base | {field: value}, lookup_saved)
                json.dumps(environment.definition(), allow_nan=False, ensure_ascii=False).encode()
                assert_well_formed(environment.model)


def test_extreme_options_keep_the_analysis_finite():
    for options in [{"slip": 1e-320}, {"slip": 1}, {"step_reward": 1e12}, {"goal_reward": -1e12}]:
        json.dumps(analyse(resolve({"name": "ring-8", **options})), allow_nan=False)


def test_equal_environments_share_a_model_and_the_cache_is_bounded():
    assert resolve_maze("S...G").model is resolve_maze(["s...g"]).model
    rows = ["SG" + "." * 98, *["." * 100] * 99]

    def get_max_reward(reward):
        return resolve_maze(rows, slip=0.5, goal_reward=reward).model.outcome_reward.max()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(get_max_reward, range(24))) == list(range(24))
    assert len(_get_cached_model.cache) < 24
    assert _get_cached_model.cache.currsize <= _get_cached_model.cache.maxsize


def test_importing_loads_no_heavy_library():
    heavy = {"scipy", "gymnasium", "numba"}
    code = f"import sys, agents.environments; sys.exit(bool({heavy} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", code], check=True)


MDP = "states: 1\nactions: 1\nT: * identity\n"
LOOP = {
    "states": 1,
    "actions": 1,
    "start": [0],
    "transitions": [{"state": 0, "action": 0, "next": 0}],
}


@pytest.mark.parametrize(
    ("filename", "content", "data"),
    [
        ("m.txt", b"\xef\xbb\xbfs.g\r\n", {"kind": "maze", "layout": "S.G"}),
        ("a.POMDP", MDP.replace("\n", "\r\n").encode("utf-8-sig"), {"kind": "pomdp", "text": MDP}),
        ("a.pomdp.txt", MDP.encode(), {"kind": "pomdp", "text": MDP}),
        ("a.mdp", b"#\xe9\n" + MDP.encode(), {"kind": "pomdp", "text": "#\ufffd\n" + MDP}),
        ("t.json", json.dumps(LOOP).encode(), {"kind": "table", **LOOP}),
        ("", b' {"kind": "t_maze"}', {"kind": "t_maze"}),
    ],
)
def test_file_becomes_a_definition(filename, content, data):
    assert parse_environment_file(filename, content) == resolve(data).definition()


@pytest.mark.parametrize(
    ("filename", "content", "message"),
    [
        ("m.txt", "S.G".encode("utf-16"), "save it as UTF-8"),
        ("t.json", b'{"kind":\n}', "not valid JSON.*line 2"),
        pytest.param("t.json", b"[" * 100_000, "not valid JSON", id="deep"),
        pytest.param("t.json", b"1" * 5000, "not valid JSON", id="long number"),
        ("t.json", b"[]", "should be an object"),
        ("a.POMDP", b"", "'states:' is missing"),
        pytest.param("m.txt", b"." * 32_000_001, "too large", id="large"),
    ],
)
def test_invalid_file_is_rejected(filename, content, message):
    with pytest.raises(SpecError, match=message):
        parse_environment_file(filename, content)


def test_options_are_merged_before_file_validation():
    assert (
        parse_environment_file("m.txt", b"S#\n#G", {"moves": 8})
        == resolve_maze("S#\n#G", moves=8).definition()
    )
