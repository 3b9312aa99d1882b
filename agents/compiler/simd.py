"""Lowerings of `agents.learners.vectors` to LLVM vector types, which are legal on any CPU."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from agents.learners import vectors

INT32, INT64 = ir.IntType(32), ir.IntType(64)
# The result type and `emit_ir(context, builder, *values)`, or None for unsupported argument types.
Lowering = tuple[Any, Callable[..., Any]] | None


class VectorType(types.Type):
    def __init__(self, item: Any, count: int) -> None:
        self.item, self.count = item, count
        super().__init__(f"Vector({item}, {count})")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        item = manager.lookup(vector.item).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.count))


def register_intrinsic(function: Callable, *signatures: tuple[Any, ...]) -> Callable:
    """Compile calls of `function` by the decorated lowering, for `signatures` or any arguments."""

    def register_lowering(get_lowering: Callable[..., Lowering]) -> Callable:
        @infer_global(function)
        class TypingTemplate(AbstractTemplate):
            def generic(self, arguments: tuple, keywords: dict) -> Any:
                lowering = get_lowering(*arguments)
                return lowering and lowering[0](*arguments)

        def lower_call(context: Any, builder: Any, signature: Any, values: list) -> Any:
            lowering = get_lowering(*signature.args)
            assert lowering
            return lowering[1](context, builder, *values)

        for argument_types in signatures or [(types.VarArg(types.Any),)]:
            lower_builtin(function, *argument_types)(lower_call)
        return get_lowering

    return register_lowering


def emit_shuffle(builder: Any, a: Any, indices: Iterable[int], b: Any = None) -> Any:
    mask = [INT32(index) for index in indices]
    return builder.shuffle_vector(a, b or a, ir.Constant(ir.VectorType(INT32, len(mask)), mask))


def emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, vector: VectorType
) -> Any:
    """Return a vector `value` unchanged, or a scalar broadcast to every element of `vector`."""
    if isinstance(value_type, VectorType):
        return value
    item = context.cast(builder, value, value_type, vector.item)
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    return emit_shuffle(builder, builder.insert_element(empty, item, INT32(0)), [0] * vector.count)


def _emit_element_pointer(
    context: Any, builder: Any, array: Any, value: Any, index: Any, ir_type: Any
) -> Any:
    data = context.make_array(array)(context, builder, value).data
    return builder.bitcast(builder.gep(data, [index]), ir_type.as_pointer())


def find_vector_type(*value_types: Any) -> VectorType | None:
    vector_types = {value_type for value_type in value_types if isinstance(value_type, VectorType)}
    return vector_types.pop() if len(vector_types) == 1 else None


@register_intrinsic(vectors.load_vector)
def _lower_load_vector(array: Any, first: Any, count: Any, is_invariant: bool = False) -> Lowering:
    if not isinstance(count, types.IntegerLiteral):
        return None
    result = VectorType(array.dtype, count.literal_value)
    if array.dtype == types.complex128:
        result = VectorType(types.float64, 2 * result.count)

    def emit_ir(context: Any, builder: Any, items: Any, index: Any, _: Any) -> Any:
        ir_type = ir.VectorType(context.get_data_type(result.item), result.count)
        index = context.cast(builder, index, first, types.intp)
        vector = builder.load(
            _emit_element_pointer(context, builder, array, items, index, ir_type), align=1
        )
        if is_invariant:
            vector.set_metadata("invariant.load", builder.module.add_metadata([]))
        if result.item == types.boolean:
            return builder.icmp_unsigned("!=", vector, ir.Constant(ir_type, None))
        return vector

    return result, emit_ir


@register_intrinsic(vectors.load_readonly)
def _lower_load_readonly(array: Any, first: Any, count: Any) -> Lowering:
    # A read-only type proves nothing alone: a variable that may hold either kind of array has one.
    return None if array.mutable else _lower_load_vector(array, first, count, is_invariant=True)


@register_intrinsic(vectors.store_vector)
def _lower_store_vector(array: Any, first: Any, vector: VectorType) -> Lowering:
    def emit_ir(context: Any, builder: Any, items: Any, index: Any, value: Any) -> Any:
        index = context.cast(builder, index, first, types.intp)
        builder.store(
            value, _emit_element_pointer(context, builder, array, items, index, value.type), align=1
        )
        return context.get_dummy_value()

    return (types.none, emit_ir) if array.dtype == vector.item != types.boolean else None


@register_intrinsic(vectors.copy_record)
def _lower_copy_record(record: Any, source: Any) -> Lowering:
    def emit_ir(context: Any, builder: Any, target: Any, value: Any) -> Any:
        as_bytes = ir.VectorType(ir.IntType(8), record.size).as_pointer()
        loaded = builder.load(builder.bitcast(value, as_bytes), align=1)
        builder.store(loaded, builder.bitcast(target, as_bytes), align=1)
        return context.get_dummy_value()

    return (types.none, emit_ir) if record == source else None


@register_intrinsic(vectors.prefetch_element)
def _lower_prefetch_element(array: Any, first: Any) -> Lowering:
    def emit_ir(context: Any, builder: Any, items: Any, index: Any) -> Any:
        index = context.cast(builder, index, first, types.intp)
        address = _emit_element_pointer(context, builder, array, items, index, ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *[INT32] * 3])
        hint = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(hint, [address, INT32(0), INT32(3), INT32(1)])  # Read, high locality, data.
        return context.get_dummy_value()

    return types.none, emit_ir


@register_intrinsic(vectors.select_where)
def _lower_select_where(condition: Any, if_true: Any, if_false: Any) -> Lowering:
    vector = find_vector_type(if_true, if_false)
    if not vector and isinstance(condition, VectorType):
        vector = VectorType(types.unliteral(if_true), condition.count)
    result = vector or types.unliteral(if_true)
    if not vector and result != types.unliteral(if_false):
        return None

    def emit_ir(context: Any, builder: Any, test: Any, a: Any, b: Any) -> Any:
        if vector:
            a = emit_broadcast(context, builder, a, if_true, vector)
            b = emit_broadcast(context, builder, b, if_false, vector)
        if result == types.complex128:
            a, b = _emit_complex_to_vector(builder, a), _emit_complex_to_vector(builder, b)
        if not isinstance(condition, VectorType):
            test = context.is_true(builder, condition, test)
            if isinstance(a.type, ir.VectorType):  # Otherwise LLVM would emit a branch.
                flags = VectorType(types.boolean, a.type.count)
                test = emit_broadcast(context, builder, test, types.boolean, flags)
        selected = builder.select(test, a, b)
        selected.set_metadata("unpredictable", builder.module.add_metadata([]))
        return (
            emit_vector_to_complex(builder, emit_arithmetic_fence(builder, selected))
            if result == types.complex128
            else selected
        )

    return result, emit_ir


@register_intrinsic(vectors.convert_to_float)
def _lower_convert_to_float(vector: VectorType, dtype: Any) -> Lowering:
    result = VectorType(dtype.instance_type, vector.count)
    if isinstance(vector.item, types.Float):
        instruction = "fpext" if result.item.bitwidth > vector.item.bitwidth else "fptrunc"
    else:
        instruction = "sitofp" if getattr(vector.item, "signed", False) else "uitofp"
    return result, lambda context, builder, value, _: getattr(builder, instruction)(
        value, context.get_value_type(result)
    )


@register_intrinsic(vectors.reinterpret_bits)
def _lower_reinterpret_bits(vector: VectorType, dtype: Any) -> Lowering:
    item = dtype.instance_type
    result = VectorType(item, vector.count * vector.item.bitwidth // item.bitwidth)
    return result, lambda context, builder, value, _: builder.bitcast(
        value, context.get_value_type(result)
    )


@register_intrinsic(vectors.swap_elements)
def _lower_swap_elements(vector: VectorType, distance: Any) -> Lowering:
    if not isinstance(distance, types.IntegerLiteral):
        return None
    indices = [index ^ distance.literal_value for index in range(vector.count)]
    return vector, lambda context, builder, value, _: emit_shuffle(builder, value, indices)


@register_intrinsic(vectors.gather_elements)
def _lower_gather_elements(vector: VectorType, indices: Any) -> Lowering:
    result = VectorType(vector.item, len(indices))

    def emit_ir(context: Any, builder: Any, value: Any, index_values: Any) -> Any:
        gathered = ir.Constant(context.get_value_type(result), ir.Undefined)
        for position, index in enumerate(cgutils.unpack_tuple(builder, index_values)):
            gathered = builder.insert_element(
                gathered, builder.extract_element(value, index), INT32(position)
            )
        return gathered  # LLVM makes one shuffle of it.

    return result, emit_ir


@register_intrinsic(vectors.push_front)
def _lower_push_front(vector: VectorType, item: Any) -> Lowering:
    def emit_ir(context: Any, builder: Any, value: Any, new: Any) -> Any:
        indices = range(vector.count - 1, 2 * vector.count - 1)
        return emit_shuffle(
            builder, emit_broadcast(context, builder, new, item, vector), indices, value
        )

    return vector, emit_ir


@register_intrinsic(vectors.to_bitmask)
def _lower_to_bitmask(flags: VectorType) -> Lowering:
    return types.int64, lambda context, builder, value: builder.zext(
        builder.bitcast(value, ir.IntType(flags.count)), INT64
    )


@register_intrinsic(vectors.load_bitmask)
def _lower_load_bitmask(flags: Any, first: Any) -> Lowering:
    def emit_ir(context: Any, builder: Any, items: Any, index: Any) -> Any:
        index = context.cast(builder, index, first, types.intp)
        flag_bytes = builder.load(
            _emit_element_pointer(context, builder, flags, items, index, INT32), align=1
        )
        gathered = builder.mul(
            flag_bytes, INT32(0x10204080)
        )  # Each byte's bit lands in the top four.
        return builder.zext(builder.lshr(gathered, INT32(28)), INT64)

    return types.int64, emit_ir


@register_intrinsic(vectors.count_trailing_zeros)
def _lower_count_trailing_zeros(bits: Any) -> Lowering:
    return types.int64, lambda context, builder, value: builder.cttz(
        context.cast(builder, value, bits, types.int64), cgutils.false_bit
    )


def _emit_complex_to_vector(builder: Any, z: Any) -> Any:
    pair = ir.Constant(ir.VectorType(ir.DoubleType(), 2), ir.Undefined)
    for part in range(2):
        pair = builder.insert_element(pair, builder.extract_value(z, part), INT32(part))
    return pair


def emit_arithmetic_fence(builder: Any, vector: Any) -> Any:
    """Return `vector` unchanged. The fence stops LLVM from scalarizing it, which is slower."""
    function_type, name = ir.FunctionType(vector.type, [vector.type]), f"v{vector.type.count}f64"
    fence = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.arithmetic.fence.{name}"
    )
    return builder.call(fence, [vector])


def emit_vector_to_complex(builder: Any, pair: Any) -> Any:
    parts = [builder.extract_element(pair, INT32(part)) for part in range(2)]
    return cgutils.make_anonymous_struct(builder, parts)


@register_intrinsic(vectors.broadcast_complex)
def _lower_broadcast_complex(z: Any, count: Any) -> Lowering:
    if z != types.complex128 or not isinstance(count, types.IntegerLiteral):
        return None
    indices = [0, 1] * count.literal_value
    return VectorType(types.float64, len(indices)), lambda context, builder, value, _: emit_shuffle(
        builder, _emit_complex_to_vector(builder, value), indices
    )


@register_intrinsic(vectors.to_complex)
def _lower_to_complex(pair: VectorType) -> Lowering:
    return types.complex128, lambda context, builder, value: emit_vector_to_complex(
        builder, emit_arithmetic_fence(builder, value)
    )


@register_intrinsic(vectors.sum_pairs)
def _lower_sum_pairs(vector: VectorType) -> Lowering:
    def emit_ir(context: Any, builder: Any, value: Any) -> Any:
        value = emit_arithmetic_fence(builder, value)
        swapped = emit_shuffle(builder, value, [index ^ 1 for index in range(vector.count)])
        sums = emit_arithmetic_fence(builder, builder.fadd(value, swapped))
        return emit_shuffle(builder, sums, range(0, vector.count, 2))

    return VectorType(vector.item, vector.count // 2), emit_ir


@register_intrinsic(vectors.slice_unchecked)
def _lower_slice_unchecked(array: Any, first: Any, count: Any) -> Lowering:
    def emit_ir(context: Any, builder: Any, items: Any, index: Any, length: Any) -> Any:
        view = context.make_array(array)(context, builder, items)
        view.data = builder.gep(view.data, [context.cast(builder, index, first, types.intp)])
        view.nitems = context.cast(builder, length, count, types.intp)
        view.shape = cgutils.pack_array(builder, [view.nitems])
        return impl_ret_borrowed(context, builder, array, view._getvalue())

    return array, emit_ir
