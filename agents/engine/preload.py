"""Compiles and loads every learner's kernel at startup."""

import logging
import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait
from typing import Any

from agents.compiler import jit
from agents.engine.trial import Trial
from agents.engine.trial_loop import advance_trials
from agents.environments import resolve
from agents.learners import get_algorithms, parse_agent
from agents.learners.struct_layout import StructLayout, compute_layout
from agents.task import Task

_MAX_COMPILER_PROCESSES = 4  # Each takes some hundreds of megabytes.

logger = logging.getLogger(__name__)


def preload_kernels() -> None:
    """Load all kernels. Subprocesses compile the uncached ones, so the compiler's memory is
    released.

    A learner that fails to compile is logged, and fails again in its experiments.
    """
    kernel_keys = {}
    for name, algorithm in get_algorithms().items():
        if algorithm.learner.compiled:
            with _log_compile_errors(name):
                kernel_keys[name] = _get_kernel_key(name)
    missing = [name for name, key in kernel_keys.items() if jit.is_missing_from_cache(*key)]
    _compile_in_subprocesses(missing[::-1])  # The larger learners are registered last.
    for name, key in kernel_keys.items():
        if name not in missing or not jit.is_missing_from_cache(*key):
            with _log_compile_errors(name):
                jit.load_kernel(advance_trials, *key)


def _get_kernel_key(name: str) -> tuple[StructLayout, str]:
    agent = parse_agent({"algorithm": name})
    task = Task(resolve({"name": "ring-8"}), agent, episodes=1, max_steps=1, seed=0)
    return compute_layout(Trial(task)), task.algorithm.revision


def _compile_in_subprocesses(names: list[str]) -> None:
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    max_process_count = min(_MAX_COMPILER_PROCESSES, os.process_cpu_count() or 1)
    running: dict[Any, Any] = {}
    while names or running:
        while names and len(running) < max_process_count:
            process = context.Process(target=_compile_kernel, args=[names.pop(0)], daemon=True)
            process.start()
            running[process.sentinel] = process
        for sentinel in wait(list(running)):
            running.pop(sentinel).join()


def _compile_kernel(name: str) -> None:
    with _log_compile_errors(name):
        jit.load_kernel(advance_trials, *_get_kernel_key(name))


@contextmanager
def _log_compile_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.warning(
            "%s could not be compiled: %s", name, get_algorithms()[name].format_error(error)
        )
