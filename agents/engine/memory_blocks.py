"""Copies of an object in raw memory, which compiled code and Python can both read and write."""

import struct
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents.learners.marks import CACHE_LINE_BYTES
from agents.learners.struct_layout import (
    WORD_BYTES,
    ArraySpec,
    StructLayout,
    round_up_to_cache_line,
)
from agents.validation import Strict

POINTER_DTYPE = np.dtype(np.uintp)
PAGE_BYTES = 4096
BLOCK_OFFSET_BYTES = 7 * CACHE_LINE_BYTES


class BlockTemplate[T]:
    """A block's initial contents: the fields of `prototype`, and then its writeable arrays."""

    def __init__(self, prototype: T, layout: StructLayout) -> None:
        self.prototype, self.proxy_class = prototype, _create_proxy_class(layout)
        self.size = round_up_to_cache_line(layout.size)
        self.contents: list[tuple[int, NDArray[np.uint8]]] = []  # By offset; all else is zero.
        self._fields = bytearray(layout.size)
        self._relocations: list[int] = []
        self._readonly_arrays: list[NDArray[Any]] = []  # Must outlive the blocks' pointers.
        self._pack_fields(prototype, layout, 0)
        self.contents.append((0, np.frombuffer(self._fields, np.uint8)))
        self.relocations = np.array(self._relocations)  # Words that hold block-relative addresses.

    def _pack_fields(self, instance: Any, layout: StructLayout, start: int) -> None:
        for name, offset, kind in layout.fields:
            value, field_offset = getattr(instance, name), start + offset
            if isinstance(kind, StructLayout):
                self._pack_fields(value, kind, field_offset)
            elif isinstance(kind, ArraySpec):
                address = self._allocate_array(np.ascontiguousarray(value), kind, field_offset)
                struct.pack_into(
                    f"{1 + value.ndim}Q", self._fields, field_offset, address, *value.shape
                )
            else:
                _write_scalar(self._fields, field_offset, kind, value)

    def _allocate_array(self, array: NDArray[Any], kind: ArraySpec, field_offset: int) -> int:
        if not kind.writeable:
            self._readonly_arrays.append(array)
            return array.ctypes.data
        offset, contents = self.size, array.reshape(-1).view(np.uint8)
        self.size += round_up_to_cache_line(array.nbytes)
        self._relocations.append(field_offset // WORD_BYTES)
        if np.count_nonzero(contents):
            self.contents.append((offset, contents))
        return offset


class MemoryBlock[T]:
    """Compiled code takes `address`. `proxy` exposes that memory as an instance of the prototype's
    class.
    """

    def __init__(self, template: BlockTemplate[T], block_index: int) -> None:
        self._template = template
        memory = np.zeros(template.size + PAGE_BYTES, np.uint8)
        # Blocks of one batch start at different page offsets, so that they use different cache
        # sets.
        base_address = memory.ctypes.data
        padding = (block_index * BLOCK_OFFSET_BYTES - base_address) % PAGE_BYTES
        self._memory, self.address = (
            memory[padding : padding + template.size],
            base_address + padding,
        )
        self._copy_template()
        self.proxy: T = _create_proxy(
            template.proxy_class, template.prototype, self._memory, self.address, 0
        )

    def reset_memory(self) -> None:
        self._memory.fill(0)
        self._copy_template()

    def _copy_template(self) -> None:
        for offset, contents in self._template.contents:
            self._memory[offset : offset + len(contents)] = contents
        self._memory.view(np.uint64)[self._template.relocations] += self.address


def _create_proxy(
    cls: Any, prototype: Any, memory: NDArray[np.uint8], address: int, start: int
) -> Any:
    """Attributes that are not in the layout keep their values from `prototype`."""
    proxy = object.__new__(cls)
    proxy.__dict__ = vars(prototype) | {
        "_fields": memory.data[start:],
        "_backing": (prototype, memory, address, start),
        "_attribute_cache": {},
    }
    return proxy


@cache
def _create_proxy_class(layout: StructLayout) -> type:
    """Nested objects and arrays are created lazily, since most are never accessed."""
    fields = {
        name: _create_field_property(name, offset, kind) for name, offset, kind in layout.fields
    }
    return type(layout.cls.__name__, (layout.cls,), fields)


def _create_field_property(
    name: str, offset: int, kind: np.dtype | ArraySpec | StructLayout
) -> Any:
    if isinstance(kind, np.dtype):
        return property(
            lambda self: _read_scalar(self._fields, offset, kind),
            lambda self, value: _write_scalar(self._fields, offset, kind, value),
        )
    if isinstance(kind, StructLayout) and issubclass(kind.cls, Strict):  # Frozen, so unchanged.
        return property(lambda self: getattr(self._backing[0], name))
    inner_class = _create_proxy_class(kind) if isinstance(kind, StructLayout) else None

    def create_value(self: Any) -> Any:
        prototype, memory, address, start = self._backing
        value = getattr(prototype, name)
        if inner_class:
            return _create_proxy(inner_class, value, memory, address, start + offset)
        if not value.flags.writeable:
            return value
        return np.ndarray(
            value.shape,
            value.dtype,
            memory,
            _read_scalar(self._fields, offset, POINTER_DTYPE) - address,
        )

    def get_value(self: Any) -> Any:
        if name not in self._attribute_cache:
            self._attribute_cache[name] = create_value(self)
        return self._attribute_cache[name]

    return property(get_value)


def _read_scalar(fields: Any, offset: int, dtype: np.dtype) -> Any:
    if dtype.char == "V":
        return np.frombuffer(fields, dtype, 1, offset)[0]
    if dtype.char == "D":
        return complex(*struct.unpack_from("dd", fields, offset))
    return struct.unpack_from(dtype.char, fields, offset)[0]


def _write_scalar(fields: Any, offset: int, dtype: np.dtype, value: Any) -> None:
    if dtype.char in "VD":
        np.frombuffer(fields, dtype, 1, offset)[0] = value
    else:
        struct.pack_into(dtype.char, fields, offset, value)
