"""Short vectors. In plain Python they are NumPy arrays; compiled, they are SIMD registers.

Each function here is the reference for its lowering in `agents.compiler.simd`. Vectors also
have `v[i]` and arithmetic, bitwise and comparison operators; a scalar takes the vector's type.
Every operation is exact or correctly rounded, so results do not depend on the CPU.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Vector = NDArray[Any]


def load_vector(array: NDArray[Any], first: int, count: int) -> Vector:
    """Load `count` (a constant) items from the flat index `first`. A complex is two floats."""
    items = np.zeros(count, array.dtype)
    available = array.reshape(-1)[first : first + count]
    if len(available) < count and array.dtype != bool:  # False follows `allowed` in memory.
        raise IndexError(f"{count} items from index {first} exceed the array size {array.size}")
    items[: len(available)] = available
    return items.view(np.float64) if items.dtype.kind == "c" else items


def load_readonly(array: NDArray[Any], first: int, count: int) -> Vector:
    """`load_vector` from an immutable array, so that the load can be hoisted out of loops."""
    return load_vector(array, first, count)


def store_vector(array: NDArray[Any], first: int, vector: Vector) -> None:
    array.reshape(-1)[first : first + len(vector)] = vector


def copy_record(record: np.void, source: np.void) -> None:
    """Copy all the fields of a record of the same type at once."""
    record.setfield(source, source.dtype)


def prefetch_element(array: NDArray[Any], index: int) -> None:
    """A hint that this item of a flat array will soon be read. Any index is harmless."""


def select_where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """A branch-free conditional. Each argument is a vector or a scalar."""
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def convert_to_float(vector: Vector, dtype: DTypeLike) -> Vector:
    return vector.astype(dtype)


def reinterpret_bits(vector: Vector, dtype: DTypeLike) -> Vector:
    return vector.view(dtype)


def swap_elements(vector: Vector, distance: int) -> Vector:
    """Swap item i with item i ^ `distance` (a constant)."""
    return vector[np.arange(len(vector)) ^ distance]


def gather_elements(vector: Vector, indices: tuple[int, ...]) -> Vector:
    """Return the items at `indices` (constants)."""
    return vector[list(indices)]


def push_front(vector: Vector, item: Any) -> Vector:
    """`item` comes first, the others move up, and the last is dropped."""
    return np.concatenate([[item], vector[:-1]]).astype(vector.dtype)


def to_bitmask(flags: Vector) -> int:
    """Bit i is set where item i is true."""
    return sum(1 << i for i, flag in enumerate(flags) if flag)


def load_bitmask(flags: NDArray[np.bool_], first: int) -> int:
    """`to_bitmask(load_vector(flags, first, 4))`, computed without the vector units."""
    return to_bitmask(load_vector(flags, first, 4))


def count_trailing_zeros(bits: int) -> int:
    """Return the index of the lowest set bit, or 64 if there is none."""
    return (int(bits) & -int(bits)).bit_length() - 1 if bits else 64


def broadcast_complex(z: complex, count: int) -> Vector:
    """`count` (a constant) copies of the pair (real, imaginary)."""
    return np.array([z.real, z.imag] * count)


def to_complex(pair: Vector) -> complex:
    return complex(pair[0], pair[1])


def sum_pairs(vector: Vector) -> Vector:
    return vector[0::2] + vector[1::2]


def slice_unchecked(array: NDArray[Any], first: int, count: int) -> NDArray[Any]:
    """A slice with no checks: the array must be flat and hold all of it."""
    return array[first : first + count]
