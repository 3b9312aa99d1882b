"""Compiler hints that plain Python code can use without importing the compiler."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

CACHE_LINE_BYTES = 64
INLINE_FUNCTIONS: list[Callable] = []


def inline[F: Callable](function: F) -> F:
    """Let compiled methods call this function. It remains an ordinary Python function too."""
    INLINE_FUNCTIONS.append(function)
    return function


if TYPE_CHECKING:
    Unsigned = int  # Any integer may be assigned to such an attribute later.
else:

    class Unsigned(int):
        """An attribute that starts as `Unsigned(n)` is compiled as an unsigned 64-bit integer."""


def make_readonly(values: ArrayLike) -> NDArray[Any]:
    """Return a read-only, cache-aligned copy of `values`, which all trials share."""
    values = np.asarray(values)
    memory = np.empty(values.nbytes + CACHE_LINE_BYTES, np.uint8)
    copy = np.ndarray(values.shape, values.dtype, memory, -memory.ctypes.data % CACHE_LINE_BYTES)
    copy[...] = values
    copy.flags.writeable = False
    return copy


def to_signed(number: Any) -> int:
    """Convert to int64. Compiled, `int` would leave a narrow or unsigned type unchanged."""
    return int(number)


def to_unsigned(number: Any) -> int:
    """Convert to uint64. As an index, it saves compiled code the check for a negative value."""
    return int(number) % 2**64


def unlikely(condition: Any) -> bool:
    """Return `condition`. Compiled, the branch that it guards is moved off the hot path."""
    return bool(condition)


def no_inline() -> None:
    """As a function's first statement, prevents the compiler from inlining that function."""
