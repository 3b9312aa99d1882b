"""Which plug-ins load, the errors of those that do not, and what their revisions depend on."""

import importlib
import os
import py_compile
import sys

import pytest

from agents.learners.plugins import discovery, sources
from tests.support.plugins import install_distribution, write_files

LEARNER = '''
from typing import Annotated, Any, Literal
from pydantic import BaseModel, ConfigDict, Field
from agents.learners import AgentParameters, Learner
from agents.validation import Strict

class Inner(Strict):
    size: int = Field(1, ge=0, le=9)

class Loose(BaseModel):
    size: int = Field(1, ge=0, le=9)

class Parameters(AgentParameters):
    algorithm: Literal["mine"] = "mine"
    rate: float = Field(0.5, ge=0, le=1)
    """A rate."""

class Mine(Learner):
    """Mine."""
    Parameters = Parameters
    columns = ("error",)

    def act(self, observation, allowed):
        from pack.deep import late
        return late.ANSWER
'''
RATE = "rate: float = Field(0.5, ge=0, le=1)"
ENTRY_POINTS = {"mine": "pack.learner:Mine"}
FILES = {
    "pack/__init__.py": "import sibling\nimport library\n",
    "pack/learner.py": LEARNER,
    "pack/deep/late.py": "ANSWER = 1\n",
    "sibling.py": "VALUE = 1\n",
}


def unload_modules():
    for name in list(sys.modules):
        if sources.get_top_level_package(name) in ("pack", "sibling", "library", "other"):
            del sys.modules[name]
    sources._snapshot_finder.packages.clear()
    importlib.invalidate_caches()


@pytest.fixture
def discover(tmp_path, monkeypatch):
    """As a new process would, with `directories` on its path."""
    write_files(tmp_path / "elsewhere", {"library.py": ""})
    path = [str(tmp_path / "elsewhere"), *sys.path]

    def discover(*directories, import_timeout=0):
        unload_modules()
        monkeypatch.setattr(sys, "path", [*map(str, directories), *path])
        plugins = discovery.discover_plugins(["q_learning"], import_timeout)
        return [plugin for plugin in plugins if plugin.source.startswith("trial-")]

    yield discover
    unload_modules()


@pytest.fixture
def load(discover, tmp_path_factory):
    def load(changed_files=None, entry_points=ENTRY_POINTS):
        files = FILES | (changed_files or {})
        (plugin,) = discover(
            install_distribution(tmp_path_factory.mktemp("site"), entry_points, files)
        )
        return plugin

    return load


@pytest.mark.parametrize(
    "field",
    [
        RATE,
        'rate: Literal["a", "b"] | bool | None = None',
        "rate: Inner = Inner()",
        "rate: list[Annotated[int, Field(gt=0, lt=5)]] = Field([1], max_length=3)",
    ],
)
def test_valid_plugin_loads(load, field):
    plugin = load({"pack/learner.py": LEARNER.replace(RATE, field)})
    assert (plugin.learner.__name__, plugin.source) == ("Mine", "trial-learners 1.0")


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("from typing", "import absent\nfrom typing", "named 'absent' (pack.learner, line 2)"),
        ("class Mine(Learner):", "class Mine(Learner)", "SyntaxError"),
        ("class Inner", "raise SystemExit(3)\nclass Inner", "SystemExit: 3"),
        ("class Mine(", "class Yours(", "has no attribute 'Mine'"),
        ("Mine(Learner)", "Mine", "not a subclass"),
        ("def act", "def choose", "no `act`"),
        ('"""Mine."""', "", "needs a docstring"),
        ("Parameters = Parameters", "", "subclass of agents.learners.AgentParameters"),
        ("Parameters(AgentParameters)", "Parameters(BaseModel)", "subclass of agents.learners.A"),
        (RATE, f"model_config = ConfigDict(extra='allow')\n    {RATE}", "extra='forbid'"),
        (RATE, f"model_config = ConfigDict(strict=False)\n    {RATE}", "strict=True"),
        ('["mine"] = "mine"', '["yours"] = "yours"', 'Literal["mine"]'),
        ('Literal["mine"]', "str", 'Literal["mine"]'),
        (", le=1)", ")", "rate needs both bounds"),
        (RATE, "rate: int | None = None", "rate needs both bounds"),
        (RATE, "rate: str = ''", "rate needs a max_length"),
        (RATE, "rate: list[float] = Field([], max_length=3)", "rate[] needs both bounds"),
        (RATE, "rate: Any = 1", "rate must be a number"),
        (RATE, "rate: dict[str, bool] = {}", "rate must be a number"),
        (RATE, "rate: Loose = Loose()", "rate must be a number"),
        (RATE, "rate: 'Parameters | None' = None", "rate can be nested without end"),
        ('"""A rate."""', "", "rate needs a docstring"),
        ("Field(0.5, ", "Field(", "needs a default"),
        ("Field(0.5, ", "Field(2.0, ", "needs a default that is valid"),
        ("Field(0.5, ", "Field(0.5, exclude=True, ", "rate must be stored"),
        ('("error",)', '"error"', "must be a tuple"),
        ('("error",)', '("steps",)', "'steps' is taken"),
        ('("error",)', '("evaluation_error",)', "is taken"),
        ('("error",)', '("error", "error")', "'error' is taken"),
        ('("error",)', '("TD error",)', "lower-case"),
    ],
)
def test_broken_plugin_is_reported_with_reason(load, caplog, old, new, expected_message):
    assert old in LEARNER
    broken = load({"pack/learner.py": LEARNER.replace(old, new)})
    assert expected_message in broken.reason
    assert f"the plug-in mine of trial-learners 1.0 cannot be used: {broken.reason}" in caplog.text


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("q_learning", "clashes with q_learning of Argand"),
        ("qlearning", "clashes"),
        ("My", "lower"),
    ],
)
def test_name_must_be_unique_and_valid(load, name, expected_message):
    learner = LEARNER.replace('"mine"', f'"{name}"')
    assert (
        expected_message in load({"pack/learner.py": learner}, {name: "pack.learner:Mine"}).reason
    )


def test_duplicate_names_are_both_rejected(discover, tmp_path):
    install_distribution(tmp_path, ENTRY_POINTS, FILES)
    files = {"other.py": LEARNER.replace('"mine"', '"third"')}
    install_distribution(
        tmp_path, {"mine": "other:Mine", "third": "other:Mine"}, files, "trial-rival"
    )
    first, second, third = discover(tmp_path)
    assert first.reason == "its name clashes with mine of trial-rival 1.0"
    assert second.reason == "its name clashes with mine of trial-learners 1.0"
    assert third.learner.__module__ == "other"


@pytest.mark.parametrize("path", [*FILES, "pack/new.py"])
def test_revision_depends_on_every_module(load, path):
    assert load({path: FILES.get(path, "") + "\nX = 2\n"}).revision != load().revision


def test_revision_depends_on_base_learner(load, monkeypatch):
    before = load().revision
    monkeypatch.setattr("agents.learners.Learner.revision", "next")
    assert load().revision != before


def test_revision_is_independent_of_installation(load, discover, tmp_path):
    windows = {path: "\ufeff" + text.replace("\n", "\r\n") for path, text in FILES.items()}
    stray_files = {
        "pack/.#learner.py": "",
        "pack/.ipynb_checkpoints/learner.py": "",
        "pack/a.txt": "",
    }
    revisions = {load().revision, load(windows).revision, load(stray_files).revision}

    write_files(
        install_distribution(tmp_path / "crowded", ENTRY_POINTS, FILES),
        {"library.py": "NOT_OURS = 1"},
    )
    write_files(tmp_path / "editable", FILES)
    editable = install_distribution(tmp_path / "site", ENTRY_POINTS, {}), tmp_path / "editable"
    revisions |= {discover(tmp_path / "crowded")[0].revision, discover(*editable)[0].revision}
    assert len(revisions) == 1


def test_edit_affects_only_new_processes(discover, tmp_path):
    (plugin,) = discover(install_distribution(tmp_path, ENTRY_POINTS, FILES))
    write_files(tmp_path, {"pack/deep/late.py": "ANSWER = 2\n", "pack/added.py": ""})
    assert plugin.learner.act(None, 0, []) == 1
    importlib.invalidate_caches()
    with pytest.raises(ImportError, match="added after this process started"):
        importlib.import_module("pack.added")
    assert discover(tmp_path)[0].learner.act(None, 0, []) == 2


def test_stale_bytecode_is_never_run(discover, tmp_path):
    late = install_distribution(tmp_path, ENTRY_POINTS, FILES) / "pack/deep/late.py"
    py_compile.compile(late)
    modified_ns = late.stat().st_mtime_ns
    late.write_text("ANSWER = 2\n")
    os.utime(late, ns=(modified_ns, modified_ns))
    assert discover(tmp_path)[0].learner.act(None, 0, []) == 2


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, None),
        ({"pack/learner.py": LEARNER.replace("\n", "\r\n"), "pack/notes.txt": ""}, None),
        ({"pack/deep/late.py": "ANSWER = 2\n"}, "pack.deep.late"),
        ({"sibling.py": "VALUE = 2\n"}, "sibling"),
        ({"pack/added.py": ""}, "pack.added"),
    ],
)
def test_changed_source_is_detected(discover, tmp_path, files, expected):
    (loaded,) = discover(install_distribution(tmp_path, ENTRY_POINTS, FILES))
    write_files(tmp_path, files)
    assert sources.find_changed_module(loaded.module_texts) == expected


def test_import_that_hangs_or_crashes_is_isolated(discover, tmp_path):
    prefixes = {
        "crashes": "import os; os._exit(0)\n",
        "hangs": "import time\ntime.sleep(1000)\n",
        "spins": "while True: pass\n",
        "other": "",
    }
    files = {f"{name}.py": text + LEARNER.replace("mine", name) for name, text in prefixes.items()}
    install_distribution(tmp_path, {name: f"{name}:Mine" for name in prefixes}, files)
    crashes, hangs, other, spins = discover(tmp_path, import_timeout=3)
    assert crashes.reason == "its import ended the process with exit code 0"
    assert hangs.reason.endswith("ARGAND_PLUGIN_IMPORT_TIMEOUT, 3 seconds (hangs.py, line 2)")
    assert "3 seconds" in spins.reason
    assert other.learner.__module__ == "other"


GREEDY = "def act_greedily(self, observation, allowed): return self.choose(observation)"
CHOOSE = "def choose(self, observation): return self.q[self.context[0], self.last].argmax()"
RESET = "def begin_episode(self, observation, allowed): self.context[:], self.trace[:] = 0, 0"
LEARN = "def learn(self, step): self.q[step.observation] += self.trace; self.trace[0] = 1"


@pytest.mark.parametrize(
    ("methods", "expected"),
    [
        ([], None),
        ([LEARN], "does not define `act_greedily`"),
        ([LEARN, "def act(self, observation, allowed): return int(self.learning)"], None),
        ([LEARN, RESET, GREEDY, CHOOSE], None),
        ([f"{LEARN}; self.last = step.action", GREEDY, CHOOSE], "updates self.last"),
        ([f"{LEARN}; self.context.fill(1)", RESET, GREEDY, CHOOSE], "updates self.context"),
        ([f"{LEARN}; self.last = 1", GREEDY, CHOOSE, "def follow(self, step): pass"], None),
    ],
)
def test_missing_evaluation_method_is_detected(load, methods, expected):
    source = LEARNER + "".join(f"\n    {method}\n" for method in methods)
    error = load({"pack/learner.py": source}).evaluation_error
    assert expected in error if expected else error is None
