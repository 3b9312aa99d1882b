"""Stored trials are reused by revision, so a learner's results may change only with its revision.

After raising `Learner.revision` (or `ENGINE_REVISION`), record the new results with
`python -m tests.support.golden > tests/agents/golden.json`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agents.learners import get_algorithms
from agents.learners.registry import BUILTIN_LEARNERS
from tests.support.golden import compute_fingerprint

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text())
NAMES = [
    name for name, algorithm in get_algorithms().items() if algorithm.learner in BUILTIN_LEARNERS
]


def start_golden_process(names, **variables):
    command = [sys.executable, "-m", "tests.support.golden", *names]
    root, environment = Path(__file__).parents[2], {**os.environ, **variables}
    return subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("name", NAMES)
def test_results_change_only_with_the_revision(name):
    assert compute_fingerprint(name) == GOLDEN[name]


@pytest.mark.parametrize(
    "names",
    [
        ["hierarchical_complex_q", "episode_profit_sharing"],  # They use nearly every instruction.
        pytest.param(NAMES, marks=pytest.mark.slow),
    ],
)
def test_a_generic_cpu_gives_the_same_bits(names):
    output, _ = start_golden_process(names, NUMBA_CPU_NAME="generic").communicate()
    assert json.loads(output) == {name: GOLDEN[name] for name in names}


def test_racing_processes_compile_a_kernel_once(tmp_path):
    variables = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    processes = [start_golden_process(["profit_sharing"], **variables) for _ in range(2)]
    logs = sorted(
        (process.communicate()[0] for process in processes), key=lambda log: "data saved" in log
    )
    assert [("data loaded" in log, "data saved" in log) for log in logs] == [
        (True, False),
        (False, True),
    ]
    assert all(GOLDEN["profit_sharing"][1] in log for log in logs)


@pytest.mark.slow
def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    process = start_golden_process(
        ["profit_sharing"], NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache")
    )
    assert json.loads(process.communicate()[0]) == {"profit_sharing": GOLDEN["profit_sharing"]}
