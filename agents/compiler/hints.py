"""Lowerings of the hints in `agents.learners.marks`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from agents.compiler.simd import Lowering, register_intrinsic
from agents.learners import marks


@register_intrinsic(marks.to_signed)
def _lower_to_signed(number: Any) -> Lowering:
    return types.int64, lambda context, builder, n: context.cast(builder, n, number, types.int64)


@register_intrinsic(marks.to_unsigned)
def _lower_to_unsigned(number: Any) -> Lowering:
    return types.uint64, lambda context, builder, n: context.cast(builder, n, number, types.uint64)


@register_intrinsic(marks.unlikely)
def _lower_unlikely(condition: Any) -> Lowering:
    def emit_ir(context: Any, builder: Any, value: Any) -> Any:
        function_type = ir.FunctionType(cgutils.bool_t, [cgutils.bool_t] * 2)
        expect = cgutils.get_or_insert_function(builder.module, function_type, "llvm.expect.i1")
        return builder.call(expect, [context.is_true(builder, condition, value), cgutils.false_bit])

    return types.boolean, emit_ir


@register_intrinsic(marks.no_inline)
def _lower_no_inline() -> Lowering:
    def emit_ir(context: Any, builder: Any) -> Any:
        builder.function.attributes.discard("alwaysinline")
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.none, emit_ir
