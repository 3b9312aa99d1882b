"""A list of structs as a Numba type. The first holds the invariant fields: see `structs`."""

import operator
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox

from agents.compiler.assignments import find_assigned_attributes
from agents.compiler.simd import INT64, Lowering, register_intrinsic
from agents.compiler.structs import StructType
from agents.learners.struct_layout import StructLayout

ADDRESSES_FIELD, COUNT_FIELD = range(2)
BOXED_TYPE = types.UniTuple(types.int64, 2)


class PointerListType(types.Type):
    """Python passes the address of an array of pointers, and its length, which is at least 1.

    A NumPy array would work, but each call would count its references with slow atomic
    instructions.
    """

    def __init__(self, layout: StructLayout, revision: str = "") -> None:
        self.item = StructType(layout, find_assigned_attributes(layout), revision)
        super().__init__(f"PointerList_{self.item.name}")

    @property
    def key(self) -> StructType:
        return self.item


@register_model(PointerListType)
class PointerListModel(models.StructModel):
    def __init__(self, manager: Any, list_type: PointerListType) -> None:
        fields = [("addresses", types.CPointer(types.voidptr)), ("count", types.int64)]
        super().__init__(manager, list_type, fields)


@unbox(PointerListType)
def _unbox_pointer_list(list_type: PointerListType, boxed: Any, unbox_context: Any) -> NativeValue:
    builder, numbers = unbox_context.builder, unbox_context.unbox(BOXED_TYPE, boxed)
    address, count = cgutils.unpack_tuple(builder, numbers.value)
    addresses = builder.inttoptr(address, cgutils.voidptr_t.as_pointer())
    return NativeValue(cgutils.make_anonymous_struct(builder, [addresses, count]), numbers.is_error)


@register_intrinsic(len, (PointerListType,))
def _lower_len(list_type: Any) -> Lowering:
    if not isinstance(list_type, PointerListType):
        return None
    return types.int64, lambda context, builder, value: builder.extract_value(value, COUNT_FIELD)


@register_intrinsic(operator.getitem, (PointerListType, types.Integer))
def _lower_getitem(list_type: Any, index: Any) -> Lowering:
    if not isinstance(list_type, PointerListType):
        return None

    def emit_ir(context: Any, builder: Any, value: Any, index_value: Any) -> Any:
        addresses = builder.extract_value(value, ADDRESSES_FIELD)
        instance = builder.load(builder.gep(addresses, [index_value]))
        first = builder.load(addresses)
        # This lets LLVM hoist a field load out of a loop, even if the loop might never execute it.
        first.set_metadata("invariant.load", builder.module.add_metadata([]))
        for key, size in ("dereferenceable", list_type.item.layout.size), ("align", 8):
            first.set_metadata(key, builder.module.add_metadata([INT64(size)]))
        return cgutils.make_anonymous_struct(builder, [instance, first])

    return list_type.item, emit_ir
