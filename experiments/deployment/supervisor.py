"""Starts a lab's processes, and restarts those that fail."""

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from experiments.config.disk import measure_disk
from experiments.config.errors import DeploymentError
from experiments.deployment.processes import ManagedProcess

MAX_RESTART_DELAY_SECONDS = 5.0  # For a process that crashes repeatedly.
SLOW_START_NOTICE_SECONDS = 90.0  # Between progress messages during a slow start.
PROBE_INTERVAL_SECONDS = 2.0
MAX_PROBE_FAILURES = 4  # Consecutive failures before a restart.


@dataclass
class _ProcessState:
    process: ManagedProcess
    started_at: float
    restart_delay_seconds: float = 0.0
    probed_at: float = 0.0
    probe_failure_count: int = 0


class Supervisor:
    """A context manager that runs processes, and on exit stops them in reverse order."""

    def __init__(self) -> None:
        self._groups: list[list[_ProcessState]] = []

    def __enter__(self) -> Supervisor:
        return self

    def __exit__(self, *_: object) -> None:
        for group in reversed(self._groups):
            for state in group:
                state.process.send_stop_signal()
            for state in group:
                state.process.stop()

    def start_processes(self, *processes: ManagedProcess) -> None:
        """Start `processes` concurrently, and wait until each is ready."""
        self._groups.append([_ProcessState(process, time.monotonic()) for process in processes])
        for process in processes:
            process.start()
        for process in processes:
            self.wait_until(process.is_ready)

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Wait for `condition` during startup. Fail if a process exits: a restart would not help.

        There is no timeout, because crash recovery of a large database can take any time.
        """
        processes = [state.process for group in self._groups for state in group]
        started_at = time.monotonic()
        next_notice_at = started_at + SLOW_START_NOTICE_SECONDS
        while not condition():
            if time.monotonic() > next_notice_at:
                print(
                    f"Still starting: the logs are in {processes[0].log_path.parent}",
                    file=sys.stderr,
                )
                next_notice_at += SLOW_START_NOTICE_SECONDS
            for process in processes:
                if not process.is_running:
                    log_tail = process.log_path.read_text(errors="replace").splitlines()[-8:]
                    raise DeploymentError(
                        "\n".join(
                            [f"{process.name} did not start. {process.log_path} ends:", *log_tail]
                        )
                    )
            time.sleep(min(0.01 + (time.monotonic() - started_at) / 30, 0.25))

    def monitor_processes(self, seconds: float = 0.25) -> None:
        """Sleep for `seconds`, then restart each process that has exited or fails its probes."""
        time.sleep(seconds)
        for state in (state for group in self._groups for state in group):
            try:
                if not state.process.is_running:
                    _restart_process(state)
                elif time.monotonic() - state.probed_at > PROBE_INTERVAL_SECONDS:
                    _probe_process(state)
                _rotate_log(state.process)
            except (OSError, DeploymentError) as error:  # A full disk must not stop the lab.
                _report_event(f"{state.process.name}: {error}")


def _restart_process(state: _ProcessState) -> None:
    uptime_seconds = time.monotonic() - state.started_at
    if uptime_seconds < state.restart_delay_seconds:
        return
    state.restart_delay_seconds = (
        min(2 * state.restart_delay_seconds + 0.5, MAX_RESTART_DELAY_SECONDS)
        if uptime_seconds < 30
        else 0.0
    )
    state.started_at = time.monotonic()
    state.process.start()
    _report_event(
        f"{state.process.name} stopped and was started again: see {state.process.log_path}"
    )


def _probe_process(state: _ProcessState) -> None:
    error = state.process.probe_liveness()
    state.probed_at = time.monotonic()
    state.probe_failure_count = state.probe_failure_count + 1 if error else 0
    if state.probe_failure_count >= MAX_PROBE_FAILURES:
        _report_event(f"{state.process.name} accepts no connections, and is restarted: {error}")
        state.probe_failure_count = 0
        state.process.send_stop_signal()
        state.process.stop()


def _report_event(message: str) -> None:
    with suppress(OSError):  # stderr may be a file on the full disk.
        print(message, file=sys.stderr)


def _rotate_log(process: ManagedProcess) -> None:
    if (
        process.log_path.exists()
        and process.log_path.stat().st_size > measure_disk(process.home).max_log_bytes
    ):
        # Copy and truncate instead of renaming, because the process keeps the file open.
        with suppress(OSError):  # Truncate even if there is no space for the copy.
            shutil.copyfile(process.log_path, process.log_path.with_suffix(".log.1"))
        process.log_path.write_bytes(b"")
