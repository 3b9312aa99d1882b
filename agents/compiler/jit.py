"""Compiles each kernel once, and caches it on disk for every process of this user."""

import hashlib
import inspect
import logging
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FunctionType

import numba
import numpy as np
from filelock import FileLock
from llvmlite.binding import get_host_cpu_name
from numba import types
from numba.core.errors import NumbaError
from platformdirs import user_cache_path

import agents.compiler.hints
import agents.compiler.operators  # Importing these two registers their instructions.
from agents.compiler.assignments import find_assigned_attributes
from agents.compiler.pointer_list import PointerListType
from agents.compiler.structs import JIT_OPTIONS, register_inline_function
from agents.learners import marks
from agents.learners.struct_layout import StructLayout

MAX_CACHED_KERNELS = 200  # On disk, at about 0.3 MB each.
ERROR_REPLACEMENTS = {
    r"Untyped global name '(\w+)'.*": (
        r"compiled code cannot use `\1`. It calls methods on objects, and @inline functions"
    ),
    r"Cannot cast none to int64.*": "a method gives None for a number. Does `act` return?",
}

logger = logging.getLogger(__name__)
_compile_lock = threading.Lock()


class CompileError(Exception):
    """Numba cannot compile a learner's methods."""


def _hash_files(files: set[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


# Numba compiles in every constant that a kernel reads, whichever module defines it. Environments
# and plug-in discovery reach a kernel only as run-time data, and conformance checks only call it.
_EXCLUDED_DIRECTORIES = ("environments/", "conformance/", "learners/plugins/")
_PACKAGE_DIRECTORY = Path(agents.__file__).parent
_KERNEL_SOURCE_FILES = {
    path
    for path in _PACKAGE_DIRECTORY.rglob("*.py")
    if not path.relative_to(_PACKAGE_DIRECTORY).as_posix().startswith(_EXCLUDED_DIRECTORIES)
}
# Read at import: an upgrade may replace the files under a running worker.
_KERNEL_SOURCE_HASH = _hash_files(_KERNEL_SOURCE_FILES)


@cache
def load_kernel(
    loop: Callable[..., bool], layout: StructLayout, revision: str
) -> Callable[..., bool]:
    """Compile `loop(trials, step_count)` for a `PointerListType` of `layout`, or load it."""
    signature = types.boolean(PointerListType(layout, revision), types.int64)
    # Numba notices edits in one file only, and racing writers can mix up the entries of one
    # function. So each kernel is a function of its own, named after all that it depends on.
    name = f"advance_{_compute_fingerprint(layout, revision)}"
    with _compile_lock, _lock_cache_entry(name) as is_caching:
        code = loop.__code__
        if is_caching:  # Numba keys its cache by source path. All installations share this one.
            placeholder = Path(numba.config.CACHE_DIR) / "trial.py"
            placeholder.touch()
            code = code.replace(co_filename=str(placeholder))
        function = FunctionType(code, loop.__globals__, name)
        function.__qualname__ = name
        for helper in marks.INLINE_FUNCTIONS:
            register_inline_function(helper)
        try:
            compiled = numba.njit(signature, cache=is_caching, nogil=True, **JIT_OPTIONS)(function)
        except NumbaError as error:
            raise CompileError(_format_root_cause(error)) from None
        if is_caching:
            _prune_cache(Path(numba.config.CACHE_DIR), loaded_name=name)
    return compiled.get_overload(signature)


def is_missing_from_cache(layout: StructLayout, revision: str) -> bool:
    """Return whether the disk cache is writeable and lacks this kernel."""
    fingerprint = _compute_fingerprint(layout, revision)
    with _lock_cache_entry(f"advance_{fingerprint}") as is_caching:
        return is_caching and not any(Path(numba.config.CACHE_DIR).glob(f"*/*{fingerprint}*.nbc"))


def _prune_cache(directory: Path, loaded_name: str) -> None:
    """Keep the MAX_CACHED_KERNELS most recently loaded. Upgrades and plug-in edits leave stale
    ones.
    """
    with suppress(OSError):  # Another process is pruning too.
        for index in directory.glob(f"*/trial.{loaded_name}-*.nbi"):
            index.touch()
        indexes = sorted(directory.glob("*/trial.advance_*.nbi"), key=os.path.getmtime)
        for index in indexes[:-MAX_CACHED_KERNELS]:
            for file in index.parent.glob(f"{index.stem}.*"):
                file.unlink()
            name = index.name.removeprefix("trial.").partition("-")[0]
            (directory / f"{name}.lock").unlink(missing_ok=True)


def _format_root_cause(error: NumbaError) -> str:
    """Extract the cause of `error`, which Numba wraps in a page of text for each enclosing call."""
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    innermost = re.split(r"Failed in nopython mode pipeline.*", text)[-1]
    cause = re.split(r"During: |File \"|There are \d+ candidate", innermost)[0]
    for pattern, replacement in ERROR_REPLACEMENTS.items():
        cause = re.sub(pattern, replacement, cause, flags=re.DOTALL)
    location = re.search(r'File "(?:.*/)?(.+)", line (\d+)', innermost)
    return " ".join(cause.split())[:500] + (
        f" ({location[1]}, line {location[2]})" if location else ""
    )


@contextmanager
def _lock_cache_entry(name: str) -> Iterator[bool]:
    """Lock the entry `name`, so that a concurrent process waits and then loads it.

    Yield False if the cache is not writeable.
    """
    numba.config.CACHE_DIR = numba.config.CACHE_DIR or str(user_cache_path("argand") / "kernels")
    lock = FileLock(Path(numba.config.CACHE_DIR) / f"{name}.lock")
    try:
        lock.acquire()
    except OSError as error:
        logger.warning("Kernels are compiled at every start; set NUMBA_CACHE_DIR. %s", error)
    try:
        yield lock.is_locked
    finally:
        lock.release()


def _compute_fingerprint(layout: StructLayout, revision: str) -> str:
    modules = {inspect.getmodule(base) for cls in layout.iter_classes() for base in cls.__mro__}
    files = {Path(file) for module in modules if (file := getattr(module, "__file__", None))}
    cpu = (numba.config.CPU_NAME, numba.config.CPU_FEATURES, get_host_cpu_name())
    sources = (_KERNEL_SOURCE_HASH, _hash_files(files - _KERNEL_SOURCE_FILES))
    versions = (sys.version, numba.__version__, np.__version__)
    parts = (layout, sorted(find_assigned_attributes(layout)), revision, versions, cpu, sources)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
