"""Starts a long-running process of a lab, and stops it with its descendants."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from experiments.config.data_directory import DataDirectory

PR_SET_PDEATHSIG = 1


def make_parent_death_hook(stop_signal: int) -> Callable[[], object] | None:
    """Return a `preexec_fn` by which the child gets `stop_signal` when this process dies."""
    # Linux sends it when the parent thread exits, so only the main thread may request it.
    if sys.platform != "linux" or threading.current_thread() is not threading.main_thread():
        return None
    return partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, int(stop_signal))


def get_marker_arguments(home: DataDirectory) -> dict[str, list[str]]:
    """Return each process's first arguments, which are unique to `home`.

    They identify the orphans of an earlier start. A recorded PID could not, because it may have
    been reused. Python ignores an unknown -X option.
    """
    return {
        "postgres": ["-k", str(home.socket_directory / "postgres")],
        "redis": ["--unixsocket", str(home.socket_directory / "redis.sock")],
        "web": ["-X", f"{home.socket_directory.name}-web"],
        "worker": ["-X", f"{home.socket_directory.name}-worker"],
    }


def terminate_orphans(home: DataDirectory, process_name: str | None = None) -> None:
    """Terminate the orphaned processes of `home`: all, or those of `process_name`."""
    markers = [
        marker
        for name, marker in get_marker_arguments(home).items()
        if process_name in (None, name)
    ]

    def is_orphan(process: psutil.Process) -> bool:
        try:
            return process.cmdline()[1:3] in markers
        except psutil.Error:
            return False

    # Every managed process shuts down quickly and cleanly on SIGINT.
    for stop_signal in (signal.SIGINT, signal.SIGKILL):
        orphans = list(filter(is_orphan, psutil.process_iter()))
        for process in orphans:
            with suppress(psutil.Error):
                process.send_signal(stop_signal)
        deadline = time.monotonic() + 5
        while any(map(_is_alive, orphans)) and time.monotonic() < deadline:
            time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    """An exiting process loses its command line before it closes its sockets."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


class ManagedProcess:
    """`command` is the executable, then its `get_marker_arguments`, then any other arguments."""

    stop_signal = signal.SIGTERM
    stop_timeout_seconds = 20.0  # Between `stop_signal` and SIGKILL.

    def __init__(self, home: DataDirectory, name: str, command: list[str], **options: Any) -> None:
        self.home = home
        self.name = name
        self.command = command
        self.options = options
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def log_path(self) -> Path:
        return self.home.ensure_subdirectory("logs") / f"{self.name}.log"

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def prepare_start(self) -> None:
        """Called before every start, after the previous process and its orphans have exited."""

    def is_ready(self) -> bool:
        return self.is_running

    def probe_liveness(self) -> str | None:
        """Return an error if the process runs but fails in a way that a restart may fix."""
        return None

    def start(self) -> None:
        self.stop()
        self.prepare_start()
        with self.log_path.open("ab") as log:
            # In a new session it does not receive Ctrl-C, so the lab can stop processes in order.
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=make_parent_death_hook(self.stop_signal),
                **self.options,
            )
        with suppress(OSError):  # The file is informational, and the disk may be full.
            self.home.write_file(f"run/{self.name}.pid", str(self.process.pid))

    def send_stop_signal(self) -> None:
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        """Wait for the process to exit, kill it after the timeout, and terminate any orphans."""
        if self.process:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(self.stop_timeout_seconds)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None
        terminate_orphans(self.home, self.name)
        (self.home.path / f"run/{self.name}.pid").unlink(missing_ok=True)
