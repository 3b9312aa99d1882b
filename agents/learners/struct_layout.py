"""An object, with the objects and arrays that it holds, laid out in one block of memory."""

from collections.abc import Iterator
from enum import Enum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agents.learners.marks import CACHE_LINE_BYTES, Unsigned

WORD_BYTES = 8
# A bool is an int, and so is an Unsigned: the order matters.
SCALAR_TYPE_CODES: dict[Any, str] = {
    bool | np.bool_: "?",
    Unsigned | np.uint64: "Q",
    int | np.integer: "q",
    float | np.floating: "d",
    complex | np.complexfloating: "D",
}


class ArraySpec(NamedTuple):
    """An array field holds the address and then the shape, so compiled code is independent of
    sizes.
    """

    dtype: np.dtype
    dimensions: int
    writeable: bool


class LayoutField(NamedTuple):
    name: str
    offset: int
    kind: np.dtype | ArraySpec | StructLayout


class StructLayout(NamedTuple):
    cls: type
    fields: tuple[LayoutField, ...]
    size: int

    def get_field(self, name: str) -> LayoutField | None:
        return next((field for field in self.fields if field.name == name), None)

    def iter_classes(self) -> Iterator[type]:
        yield self.cls
        for field in self.fields:
            if isinstance(field.kind, StructLayout):
                yield from field.kind.iter_classes()


def compute_layout(instance: Any, ancestor_ids: tuple[int, ...] = ()) -> StructLayout:
    """Attributes of any other type (text, lists, None) stay in Python, unseen by compiled code."""
    fields, size, ancestor_ids = [], 0, (*ancestor_ids, id(instance))
    for name, value in vars(instance).items():
        kind: np.dtype | ArraySpec | StructLayout
        if isinstance(value, np.void):
            kind, field_size = value.dtype, -(-value.itemsize // WORD_BYTES) * WORD_BYTES
        elif isinstance(value, np.ndarray):
            kind = ArraySpec(value.dtype, value.ndim, value.flags.writeable)
            field_size = WORD_BYTES * (1 + value.ndim)
        elif (scalar := _get_scalar_dtype(value.__class__)) is not None:
            kind, field_size = scalar, max(WORD_BYTES, scalar.itemsize)
        elif _is_struct(value) and id(value) not in ancestor_ids:
            kind = compute_layout(value, ancestor_ids)
            field_size = kind.size
        else:
            continue
        fields.append(LayoutField(name, size, kind))
        size += field_size
    return StructLayout(type(instance), tuple(fields), size)


def _is_struct(value: Any) -> bool:
    return hasattr(value, "__dict__") and not (callable(value) or isinstance(value, Enum))


def iter_arrays(instance: Any, layout: StructLayout) -> Iterator[NDArray[Any]]:
    for name, _, kind in layout.fields:
        if isinstance(kind, StructLayout):
            yield from iter_arrays(getattr(instance, name), kind)
        elif isinstance(kind, ArraySpec):
            yield getattr(instance, name)


def count_instance_bytes(instance: Any, layout: StructLayout) -> int:
    """Return the size of one copy of `instance`, with its writeable arrays."""
    arrays = [array for array in iter_arrays(instance, layout) if array.flags.writeable]
    return round_up_to_cache_line(layout.size) + sum(
        round_up_to_cache_line(array.nbytes) for array in arrays
    )


def round_up_to_cache_line(size: int) -> int:
    return -(-size // CACHE_LINE_BYTES) * CACHE_LINE_BYTES


@cache
def _get_scalar_dtype(cls: type) -> np.dtype | None:
    return next(
        (
            np.dtype(code)
            for scalar_type, code in SCALAR_TYPE_CODES.items()
            if issubclass(cls, scalar_type)
        ),
        None,
    )
