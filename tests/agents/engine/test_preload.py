import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import agents
from agents.compiler import jit
from agents.engine import preload
from agents.engine.trial_loop import advance_trials
from agents.learners import get_algorithms


def test_a_warm_start_starts_no_process_and_loads_every_kernel(monkeypatch):
    keys = [
        preload._get_kernel_key(name)
        for name, algorithm in get_algorithms().items()
        if algorithm.learner.compiled
    ]
    for key in keys:
        jit.load_kernel(advance_trials, *key)
    loaded = []
    monkeypatch.setattr("os.fork", pytest.fail)
    monkeypatch.setattr(jit, "load_kernel", lambda loop, *key: loaded.append(key))
    preload.preload_kernels()
    assert loaded == keys


def test_other_revision_is_missing_from_cache():
    layout, _ = preload._get_kernel_key("random")
    assert jit.is_missing_from_cache(layout, "never compiled")


def test_a_copy_of_the_source_shares_kernels_until_a_constant_changes(tmp_path):
    def run_in_copy(statement):
        setup = (
            "from agents.compiler import jit; from agents.engine import preload; "
            "key = preload._get_kernel_key('random')"
        )
        command = [sys.executable, "-c", f"{setup}; {statement}"]
        variables = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)

    jit.load_kernel(advance_trials, *preload._get_kernel_key("random"))
    copy = shutil.copytree(Path(agents.__file__).parent, tmp_path / "agents")
    assert "data loaded" in run_in_copy("jit.load_kernel(preload.advance_trials, *key)")
    for directory in ("environments", "conformance", "learners/plugins"):
        (copy / directory / "added.py").write_text("VALUE = 1\n")
    assert run_in_copy("print(jit.is_missing_from_cache(*key))") == "False\n"
    task = copy / "task.py"
    task.write_text(
        task.read_text().replace("REACHED_GOAL, TRUNCATED,", "TRUNCATED, REACHED_GOAL,")
    )
    assert run_in_copy("print(jit.is_missing_from_cache(*key))") == "True\n"
