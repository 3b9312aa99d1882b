"""Imports plug-ins in child processes first, so that one that hangs or crashes stops nothing."""

import faulthandler
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

TIMEOUT_VARIABLE = "ARGAND_PLUGIN_IMPORT_TIMEOUT"
DEFAULT_TIMEOUT_SECONDS = 20.0
SUCCESS_EXIT_CODE = 97  # Not 0, which a plug-in that calls os._exit is likely to use.
_STARTUP_SECONDS = 60  # For the child's own imports, which precede its timer.
_CHILD_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[3:]; from agents.learners.plugins import discovery; "
    "discovery.probe_module(sys.argv[1], float(sys.argv[2]))"
)


def get_import_timeout() -> float:
    """In seconds. 0 means that plug-ins are imported without a probe."""
    text = os.environ.get(TIMEOUT_VARIABLE, "").strip() or str(DEFAULT_TIMEOUT_SECONDS)
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]*)?", text):
        raise ValueError(f"{TIMEOUT_VARIABLE} should be a number of seconds, not {text!r}")
    return float(text)


def find_import_failures(modules: Collection[str], timeout: float) -> dict[str, str]:
    """The cause for each of `modules` whose import hangs or ends its process.

    An exception is not reported here: the caller's own import raises it again.
    """
    if not modules or not timeout:
        return {}
    with ThreadPoolExecutor(len(modules)) as pool:
        causes = pool.map(partial(_run_child, timeout=timeout), modules)
        return {module: cause for module, cause in zip(modules, causes, strict=True) if cause}


def start_timer(timeout: float) -> None:
    """In the child: print a traceback and exit at a crash, or after `timeout` seconds."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(timeout, exit=True)


def _run_child(module: str, timeout: float) -> str | None:
    # A file, because a pipe would stay open in any process that the plug-in starts.
    with tempfile.TemporaryFile() as log:
        exit_code = None
        with suppress(subprocess.TimeoutExpired):
            exit_code = subprocess.run(
                [sys.executable, "-c", _CHILD_PROGRAM, module, str(timeout), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                env=os.environ | {TIMEOUT_VARIABLE: "0"},
                timeout=timeout + _STARTUP_SECONDS,
                check=False,
            ).returncode
        log.seek(0)
        output = log.read().decode(errors="replace")
    if exit_code == SUCCESS_EXIT_CODE:
        return None
    frame = re.search(r'File ".*?([^/\\"]+)", line (\d+) in <module>', output)
    location = f" ({frame[1]}, line {frame[2]})" if frame else ""
    if exit_code is None or "Timeout (" in output:
        return f"its import exceeded {TIMEOUT_VARIABLE}, {timeout:g} seconds{location}"
    return f"its import ended the process with exit code {exit_code}{location}"
