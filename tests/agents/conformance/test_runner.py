"""The `conformance` command, as an author runs it."""

import os
import re
import subprocess

import pytest

from agents.learners import registry
from tests.support.lab import MANAGE_COMMAND
from tests.support.plugins import (
    install_distribution,
    install_example_plugin,
    install_flawed_learners,
)

# For each learner: the first check that it fails, and a pattern in the error message.
FLAWS = {
    "global_random": ("determinism", "global generator"),
    "seeded_global_random": ("determinism", "global generator"),
    "hash_order": ("determinism", "Another process"),
    "shared_among_trials": ("batches", "ran before or beside it"),
    "external_state": ("resuming", "Keep all state on `self`"),
    "learns_in_evaluation": ("evaluation", "changes the training results"),
    "mutates_in_explain": ("replays", "`explain` must change nothing"),
    "four_actions": ("bounds", r"IndexError.*size 4 \(flawed_learners, line \d+\)"),
    "unpadded_rows": ("bounds", "IndexError"),
    "overflows_buffer": ("bounds", "a long episode: IndexError"),
    "divides_by_count": ("bounds", "count = 0.*ZeroDivisionError"),
    "ignores_masks": ("bounds", "not allowed"),
    "not_finite": ("bounds", "NaN or Infinity"),
    "uncompilable": ("compiling", r"getpid.*flawed_learners.py.*line \d+"),
    "aliased_arrays": ("compiling", "self.q and self.first_row share memory"),
    "returns_nothing": ("bounds", "`act` returned None"),
    "raises": ("bounds", "always raises"),
    "exits": ("bounds", "always exits"),
    "kills": ("bounds", "process died"),
}


def run_conformance(*arguments, site=""):
    env = os.environ | {"PYTHONPATH": str(site), "PYTHONHASHSEED": "random"}
    command = [*MANAGE_COMMAND, "conformance", *arguments]
    return subprocess.run(command, env=env, text=True, capture_output=True)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    site = install_flawed_learners(
        install_example_plugin(tmp_path_factory.mktemp("site")), ["sound", *FLAWS]
    )
    install_distribution(site, {"absent": "nowhere:Absent"}, {}, "trial-absent")
    process = run_conformance(site=site)
    assert process.returncode == 1, process.stderr
    return {section.split()[0]: section for section in re.split(r"\n(?! )", process.stdout.strip())}


@pytest.mark.parametrize("name", FLAWS)
def test_flaw_is_reported(report, name):
    check, expected_message = FLAWS[name]
    first_failure = re.search("FAILED .*", report[name])
    assert first_failure, report[name]
    assert re.match(f"FAILED  {check}: .*{expected_message}", first_failure[0]), report[name]


@pytest.mark.parametrize("name", ["sound", "expected_sarsa"])
def test_valid_plugin_passes(report, name):
    assert report[name].count("\n  ok ") == 7, report[name]


def test_plugin_that_does_not_load_fails(report):
    assert "FAILED  loading: ModuleNotFoundError: No module named 'nowhere'" in report["absent"]


def test_every_builtin_learner_passes():
    names = [
        name for name, algorithm in registry.get_algorithms().items() if not algorithm.is_plugin
    ]
    process = run_conformance(*names)
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("  ok ") == 7 * len(registry.BUILTIN_LEARNERS)


def test_parameters_are_validated():
    process = run_conformance("q_learning", "--parameters", '{"alpha": 2}')
    assert (process.returncode, "alpha: should be less than" in process.stdout) == (1, True)
