"""Which attributes compiled code can assign, and where it would differ from plain Python."""

import dis
import inspect
from collections.abc import Iterator
from functools import cache
from itertools import combinations
from numbers import Number
from types import CodeType
from typing import Any

import numpy as np

from agents.learners import Setting, marks
from agents.learners.struct_layout import ArraySpec, StructLayout
from agents.validation import Strict


def find_assigned_attributes(layout: StructLayout) -> frozenset[str]:
    """Return the attribute names that any method in `layout` or `@inline` function assigns."""
    classes = {base for cls in layout.iter_classes() for base in cls.__mro__}
    attributes = [
        attribute for cls in classes for name, attribute in vars(cls).items() if name != "__init__"
    ]
    functions = filter(
        inspect.isfunction, [*map(unwrap_function, attributes), *marks.INLINE_FUNCTIONS]
    )
    return frozenset(
        name for function in functions for name in _find_stored_attributes(function.__code__)
    )


def get_class_attribute(layout: StructLayout, name: str) -> Any:
    return inspect.getattr_static(layout.cls, name, None)


def is_compilable_attribute(attribute: Any) -> bool:
    return isinstance(attribute, Number) or inspect.isfunction(unwrap_function(attribute))


def unwrap_function(attribute: Any) -> Any:
    if isinstance(attribute, property):
        return attribute.fget
    return attribute.__func__ if isinstance(attribute, staticmethod) else attribute


@cache
def _find_stored_attributes(code: CodeType) -> frozenset[str]:
    stored = [
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname == "STORE_ATTR"
    ]
    inner = [
        _find_stored_attributes(constant)
        for constant in code.co_consts
        if isinstance(constant, CodeType)
    ]
    return frozenset(stored).union(*inner)


def find_aliasing_errors(instance: Any, layout: StructLayout) -> Iterator[str]:
    """Yield the reasons why a memory block copied from `instance` would behave differently."""
    values, assigned = (
        list(_iter_values(instance, layout, "self")),
        find_assigned_attributes(layout),
    )
    for path, value, kind in values:
        for name in vars(value) if isinstance(kind, StructLayout) else ():
            if not kind.get_field(name) and is_compilable_attribute(
                get_class_attribute(kind, name)
            ):
                yield f"compiled code cannot see {path}.{name}, and would use the class's instead"
    mutable_values = [
        (path, value) for path, value, kind in values if _is_mutable(value, kind, assigned)
    ]
    for (path, value), (other_path, other) in combinations(mutable_values, 2):
        are_arrays = isinstance(value, np.ndarray) and isinstance(other, np.ndarray)
        if value is other or (are_arrays and np.shares_memory(value, other)):
            yield (
                f"{path} and {other_path} share memory, but compiled each would be a copy of its "
                "own. Keep one, and pass it as an argument"
            )


def _iter_values(instance: Any, kind: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    yield path, instance, kind
    for field in kind.fields if isinstance(kind, StructLayout) else ():
        yield from _iter_values(getattr(instance, field.name), field.kind, f"{path}.{field.name}")


def _is_mutable(value: Any, kind: Any, assigned: frozenset[str]) -> bool:
    if isinstance(kind, StructLayout):
        return not _is_frozen(value) and any(field.name in assigned for field in kind.fields)
    return isinstance(kind, ArraySpec) and kind.writeable


def _is_frozen(value: Any) -> bool:
    return isinstance(value, Strict | Setting)
