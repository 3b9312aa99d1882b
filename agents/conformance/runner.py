"""Runs the checks in other processes, so that a learner that crashes or hangs is reported too."""

import faulthandler
import logging
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from typing import Any, NamedTuple

from agents.learners import get_algorithms

CHECKS = ("bounds", "compiling", "determinism", "batches", "resuming", "evaluation", "replays")
_BLOCKING_CHECKS = ("bounds", "compiling")  # Later checks would only repeat their failure.
_CHECK_TIMEOUT_SECONDS = 300


class CheckResult(NamedTuple):
    check: str
    error_message: str  # Empty if it passed.


class ConformanceRunner:
    """Use it in `contextlib.closing`."""

    def __init__(self) -> None:
        self._pools = [_create_process_pool(), _create_process_pool()]

    def close(self) -> None:
        for pool in self._pools:
            pool.shutdown()

    def run_checks(self, agent: dict[str, Any]) -> Iterator[CheckResult]:
        for check in CHECKS:
            error_message, digests = self._run_in_subprocess(0, check, agent)
            if (
                check == "determinism"
                and not error_message
                and self._run_in_subprocess(1, check, agent) != ("", digests)
            ):
                error_message = (
                    "Another process gives other results. Does it depend on a set's order, or time?"
                )
            yield CheckResult(check, error_message)
            if error_message and check in _BLOCKING_CHECKS:
                return

    def _run_in_subprocess(
        self, pool_index: int, check: str, agent: dict[str, Any]
    ) -> tuple[str, Any]:
        try:
            return self._pools[pool_index].submit(_run_check, check, agent).result()
        except BrokenProcessPool:
            self._pools[pool_index] = _create_process_pool()
            return f"Its process died, or hung for {_CHECK_TIMEOUT_SECONDS} seconds.", None


def _create_process_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"), logging.disable, (logging.WARNING,))


def _run_check(check: str, agent: dict[str, Any]) -> tuple[str, Any]:
    from agents.conformance import checks

    faulthandler.enable()
    faulthandler.dump_traceback_later(_CHECK_TIMEOUT_SECONDS, exit=True)
    try:
        return "", getattr(checks, f"check_{check}")(agent)
    except checks.ConformanceError as error:
        cause = error.__cause__
        if cause is None:
            return str(error), None
        if isinstance(cause, checks.ConformanceError):
            return f"{error}: {cause}", None
        return f"{error}: {get_algorithms()[agent['algorithm']].format_error(cause)}", None
    finally:
        faulthandler.cancel_dump_traceback_later()
