import io
import json
from pathlib import Path

import numpy as np
import pytest
from argand import InputError, overrides, specs, yaml_input
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

MAZE = """\
name: Café
environment:
  kind: maze
  layout: |
    #####
    #S.G#
    #####
agent: {algorithm: complex_q, alpha: 1e-3}  # a comment
"""
EXPECTED_SPEC = {
    "name": "Café",
    "environment": {"kind": "maze", "layout": "#####\n#S.G#\n#####\n"},
    "agent": {"algorithm": "complex_q", "alpha": 0.001},
}
STUDY = {
    "base": {"agent": {"algorithm": "complex_q"}, "agent.gamma": 0.9},
    "variants": {"a.b": {"agent.history": 1}, "c": {"agent": {"history": 2}}},
    "grid": {"agent.alpha": [0.1], "environment.seed": {"first": 0, "last": 3}},
    "random": {"draws": 2, "parameters": {"agent.temperature": {"uniform": [1, 2]}}},
}


def load_spec_file(content, name="spec.yaml"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return specs.load_spec(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encoding_and_newlines_do_not_change_spec(encoding, newline):
    as_json = json.dumps(EXPECTED_SPEC, indent="\t", ensure_ascii=False)
    assert load_spec_file(MAZE.replace("\n", newline).encode(encoding)) == EXPECTED_SPEC
    assert (
        load_spec_file(as_json.replace("\n", newline).encode(encoding), "spec.JSON")
        == EXPECTED_SPEC
    )


def test_yaml_1_1_booleans_and_dates_remain_strings():
    assert load_spec_file("tags: [no, on, 2027-01-02, 12:30]") == {
        "tags": ["no", "on", "2027-01-02", "12:30"]
    }


def test_merges_may_be_overridden_and_chained():
    spec = load_spec_file("a: &a {x: 1, y: 1}\nb: &b {<<: *a, x: 2}\nc: {<<: *b, y: 3}")
    assert (spec["b"], spec["c"]) == ({"x": 2, "y": 1}, {"x": 2, "y": 3})


ALIASES = "a0: &a0 [" + "x" * 9000 + "]\n"
ALIASES += "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\ntrials: 2\nseed: 1", 'line 3: the key "seed" is repeated'),
        ("a: &a {x: 1}\nb: {<<: *a, y: 1, y: 2}", 'line 2: the key "y" is repeated'),
        ("layout:\n  #####\n  #S.G#\n", "write `layout: |`"),
        ("layout:\n  S..\n  ##.\n  G..\n", "write `layout: |`"),
        ("layout: >\n  S..\n  G..\n", "write `layout: |`"),
        ("agent:\n\talpha: 1", "line 2, column 1.*not tabs"),
        ("agent: {alpha: .nan}", "agent.alpha: JSON has no such value"),
        ("seed: !!python/name:os.getcwd", "line 1.*could not determine a constructor"),
        ("seed: !!bool maybe", "does not fit its tag"),
        ("a: 1\n---\na: 2", "several documents"),
        ("name: Café".encode("latin-1"), "not UTF-8"),
        ("agent:\n\xa0\xa0alpha: 1", "line 2: has a no-break space"),
        ("- 1", "should hold the keys"),
        ("\n", "is empty"),
        ("a: &a [*a]", "50 levels"),
        ("a: " + "[" * 600, "nested too deeply"),
        (ALIASES, "5,000,000 values"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_yaml_is_rejected_with_cause(content, message):
    with pytest.raises(InputError, match=f"^spec.yaml: .*{message}".replace("|", r"\|")):
        load_spec_file(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"a": {"b": 1, "b": 1}}', '"b" is repeated'), ('{"a": 1,\n}', "trailing commas")],
)
def test_invalid_json_is_rejected_with_cause(content, message):
    with pytest.raises(InputError, match=message):
        load_spec_file(content, "spec.json")


def test_numpy_values_are_converted():
    spec = {"grid": {"seed": range(2), "agent.alpha": np.array([0.5])}, "trials": np.int64(3)}
    assert specs.load_spec(spec) == {"grid": {"seed": [0, 1], "agent.alpha": [0.5]}, "trials": 3}


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.text("#.SG", min_size=1), min_size=1), st.floats(allow_nan=False))
def test_layouts_and_numbers_round_trip_through_yaml(rows, number):
    block = "layout: |\n" + "".join(f"  {row}\n" for row in rows)
    assert yaml_input.parse_yaml(block.encode())["layout"].split() == rows
    buffer = io.BytesIO()
    YAML(typ="safe", pure=True).dump({"x": number}, buffer)
    assert yaml_input.parse_yaml(buffer.getvalue()) == {"x": number}


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("agent.alpha=1e-3", 0.001),
        ("agent.alpha=.5", 0.5),
        ("environment.step_reward=-1", -1),
        ("reuse=false", False),
        ("evaluation=null", None),
        ("tags=[a, b]", ["a", "b"]),
        ("environment={name: ring-8}", {"name": "ring-8"}),
        ("name=2027", "2027"),
        ("notes=a=b: c #3", "a=b: c #3"),
        ("environment.layout=#S.G#", "#S.G#"),
    ],
)
def test_values_of_overrides(assignment, value):
    assert overrides.parse_override(assignment)[1] == value


def test_override_paths_resolve_in_study():
    changes = {
        "name": "new",
        "trials": 3,
        "agent.gamma": 0.5,
        "variants.a.b.agent.history": 3,
        "grid.agent.alpha": [0.2],
        "grid.agent.traces": [1],
        "grid.environment.seed.last": 9,
        "random.draws": 5,
    }
    assert overrides.apply_overrides(STUDY, changes) == {
        "name": "new",
        "base": {"agent": {"algorithm": "complex_q"}, "agent.gamma": 0.5, "trials": 3},
        "variants": {"a.b": {"agent.history": 3}, "c": {"agent": {"history": 2}}},
        "grid": {
            "agent.alpha": [0.2],
            "environment.seed": {"first": 0, "last": 9},
            "agent.traces": [1],
        },
        "random": {**STUDY["random"], "draws": 5},
    }
    assert STUDY["random"]["draws"] == 2


@pytest.mark.parametrize("path", ["agent.alpha", "agent.temperature", "agent.history"])
def test_override_of_varied_path_is_rejected(path):
    with pytest.raises(InputError, match="the study varies this"):
        overrides.apply_overrides(STUDY, {path: 1})


def test_override_does_not_modify_yaml_alias():
    load_spec_file("variants: {a: &a {seed: 1}, b: *a}")
    changed = overrides.apply_overrides("spec.yaml", {"variants.a.seed": 2})
    assert changed["variants"] == {"a": {"seed": 2}, "b": {"seed": 1}}


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("# comment\nname:\xa0first run\ntags: [a]\n", 2),
        ("tags: [a]\nname:\xa0first run\ntrials: 2\n", 2),
        ("tags: [a]\nname:\xa0first run\n", 2),
        ("agent:\n  algorithm:\xa0random\n", 2),
        ("agent:\xa0\n  algorithm: random\n", 1),
        ("agent:\n\xa0\xa0algorithm: random\n", 2),
        ("tags:\n  -\xa0a\n", 2),
        ("trials\xa0: 2\n", 1),
    ],
)
def test_no_break_space_in_yaml_syntax_is_named(text, line):
    with pytest.raises(InputError, match=f"line {line}: has a no-break space"):
        load_spec_file(text)


def test_no_break_space_in_text_is_kept():
    assert load_spec_file("name: Note:\xa0one\xa0run") == {"name": "Note:\xa0one\xa0run"}


@pytest.mark.parametrize("filename", ["spec.json", "spec.yaml"])
def test_windows_1252_is_rejected(filename):
    with pytest.raises(InputError, match="is not UTF-8 text"):
        load_spec_file('{"name": "café"}'.encode("cp1252"), filename)
