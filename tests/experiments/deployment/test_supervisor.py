import sys

import psutil
import pytest

from experiments.config.data_directory import DataDirectory
from experiments.config.errors import DeploymentError
from experiments.deployment.processes import ManagedProcess, get_marker_arguments
from experiments.deployment.supervisor import Supervisor
from tests.support.lab import is_alive, wait_until


def make_process(tmp_path, *arguments):
    home = DataDirectory(tmp_path)
    return ManagedProcess(
        home, "worker", [sys.executable, *get_marker_arguments(home)["worker"], *arguments]
    )


def test_failed_start_reports_log_tail(tmp_path):
    failing = make_process(tmp_path, "-c", "raise SystemExit('out of memory')")
    failing.is_ready = lambda: False
    with (
        pytest.raises(DeploymentError, match=r"(?s)worker did not start.*out of memory"),
        Supervisor() as supervisor,
    ):
        supervisor.start_processes(failing)


def test_process_that_ignores_sigterm_is_killed(tmp_path):
    code = (
        "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(99)"
    )
    unresponsive = make_process(tmp_path, "-c", code)
    unresponsive.stop_timeout_seconds = 0.1
    with Supervisor() as supervisor:
        supervisor.start_processes(unresponsive)
        wait_until(unresponsive.log_path.read_text)
        process = psutil.Process(unresponsive.process.pid)
    assert not is_alive(process)


def test_oversized_log_is_rotated(tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.config.disk.MAX_LOG_BYTES", 10)
    verbose = make_process(
        tmp_path, "-c", "import time; print('x' * 20, flush=True); time.sleep(99)"
    )
    with Supervisor() as supervisor:
        supervisor.start_processes(verbose)
        wait_until(lambda: verbose.log_path.read_text().endswith("\n"))
        supervisor.monitor_processes(0)
    assert verbose.log_path.read_text() == ""
    assert verbose.log_path.with_suffix(".log.1").read_text() == "x" * 20 + "\n"


def test_process_group_exits_when_any_child_dies(tmp_path):
    sleep = ("-c", "import time; time.sleep(99)")
    group = make_process(tmp_path, "-m", "experiments.deployment.process_group", "3", *sleep)
    with Supervisor() as supervisor:
        supervisor.start_processes(group)
        leader = psutil.Process(group.process.pid)
        wait_until(lambda: len(leader.children()) == 3)
        children = leader.children()
        children[0].kill()
        assert group.process.wait(30) == 1
        assert not any(map(is_alive, children))
