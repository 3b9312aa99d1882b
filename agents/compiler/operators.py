"""Python's operators on the vectors of `simd`."""

import operator
from collections.abc import Callable
from typing import Any

from numba import types

from agents.compiler.simd import (
    Lowering,
    VectorType,
    emit_broadcast,
    find_vector_type,
    register_intrinsic,
)


@register_intrinsic(operator.getitem, (VectorType, types.Integer))
def _lower_getitem(vector: Any, index_type: Any) -> Lowering:
    if not isinstance(vector, VectorType):
        return None
    return vector.item, lambda context, builder, value, index: builder.extract_element(value, index)


@register_intrinsic(operator.invert, (VectorType,))
def _lower_invert(vector: Any) -> Lowering:
    if not isinstance(vector, VectorType):
        return None
    return vector, lambda context, builder, value: builder.not_(value)


# The instruction for floats, for signed integers and for unsigned ones.
ARITHMETIC_INSTRUCTIONS = {
    operator.add: ("fadd", "add", "add"),
    operator.sub: ("fsub", "sub", "sub"),
    operator.mul: ("fmul", "mul", "mul"),
    operator.truediv: ("fdiv", None, None),
    operator.and_: (None, "and_", "and_"),
    operator.or_: (None, "or_", "or_"),
    operator.xor: (None, "xor", "xor"),
    operator.lshift: (None, "shl", "shl"),
    operator.rshift: (None, "ashr", "lshr"),
}
COMPARISON_SYMBOLS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.eq: "==",
    operator.ne: "!=",
    operator.ge: ">=",
    operator.gt: ">",
}


def _register_operator(function: Callable) -> None:
    symbol = COMPARISON_SYMBOLS.get(function)
    float_comparison = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
    instructions = ARITHMETIC_INSTRUCTIONS.get(
        function, (float_comparison, "icmp_signed", "icmp_unsigned")
    )

    @register_intrinsic(
        function, (VectorType, VectorType), (VectorType, types.Any), (types.Any, VectorType)
    )
    def lower_operator(left: Any, right: Any) -> Lowering:
        if not (vector := find_vector_type(left, right)):
            return None
        floats, signed, unsigned = instructions
        integer_instruction = signed if vector.item in types.signed_domain else unsigned
        if not (instruction := floats if vector.item in types.real_domain else integer_instruction):
            return None

        def emit_ir(context: Any, builder: Any, a: Any, b: Any) -> Any:
            a = emit_broadcast(context, builder, a, left, vector)
            b = emit_broadcast(context, builder, b, right, vector)
            return getattr(builder, instruction)(*([symbol] if symbol else []), a, b)

        return VectorType(types.boolean, vector.count) if symbol else vector, emit_ir


for _function in (*ARITHMETIC_INSTRUCTIONS, *COMPARISON_SYMBOLS):
    _register_operator(_function)
