"""Python objects as Numba sees them: a pointer to fields at fixed offsets, and inlined methods.

A second pointer refers to another instance of the same layout, from which the fields that no method
assigns are read. A loop over objects that share that pointer loads those invariant fields once.

Unlike a jitclass such an object counts no references, can be cached on disk, and leaves its class
an ordinary one that runs uncompiled too.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from numbers import Number
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils, compiler
from numba.core.compiler_machinery import AnalysisPass, register_pass
from numba.core.errors import TypingError
from numba.core.ir import SetAttr
from numba.core.typed_passes import NopythonTypeInference
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr
from numba.extending import (
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload,
    register_model,
)
from numba.np.arrayobj import populate_array

from agents.compiler.assignments import (
    get_class_attribute,
    is_compilable_attribute,
    unwrap_function,
)
from agents.compiler.simd import INT64, emit_arithmetic_fence, emit_vector_to_complex
from agents.learners.struct_layout import ArraySpec, StructLayout

INSTANCE_POINTER, INVARIANT_POINTER = range(2)
# No fastmath: LLVM may then neither reorder nor fuse, so every CPU gives the same bits.
JIT_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
UNSUPPORTED_ATTRIBUTE_HINT = (
    "`__init__` must set it to a number, a NumPy array or a plain object that holds those"
)


@cache
def register_inline_function(function: Callable) -> None:
    """Let compiled code call the plain Python `function`, which is then inlined."""
    options = {**JIT_OPTIONS, "forceinline": True, "pipeline_class": AssignmentCheckCompiler}
    overload(function, jit_options=options, strict=False)(lambda *_, **__: function)


class StructType(types.Type):
    def __init__(self, layout: StructLayout, assigned: frozenset[str], revision: str) -> None:
        self.layout, self.assigned_attributes, self.revision = layout, assigned, revision
        # The name goes into symbols, which must differ wherever the code does. Classes from one
        # factory have one name, and only their revisions tell them apart.
        digest = hashlib.sha256(repr((layout, sorted(assigned), revision)).encode()).hexdigest()
        super().__init__(f"{layout.cls.__name__}_{digest[:16]}")

    @property
    def key(self) -> tuple[StructLayout, str]:
        return self.layout, self.name

    def get_qualified_name(self, name: str) -> str:
        return f"{self.layout.cls.__name__}.{name}"

    def get_field_type(self, name: str) -> Any:
        field = self.layout.get_field(name)
        if field is None:
            return None
        if isinstance(field.kind, StructLayout):
            return StructType(field.kind, self.assigned_attributes, self.revision)
        if isinstance(field.kind, ArraySpec):
            dtype, dimensions, writeable = field.kind
            return types.Array(from_dtype(dtype), dimensions, "C", readonly=not writeable)
        return from_dtype(field.kind)


class MethodType(types.BoundFunction):
    """A plain function whose first argument is the struct."""

    def __init__(self, function: Any, struct: StructType) -> None:
        class CallTemplate(AbstractTemplate):
            key = function

            def generic(self, arguments: tuple, keywords: dict) -> Any:
                call = function.get_call_type(self.context, (struct, *arguments), keywords)
                return call.as_method()

        super().__init__(CallTemplate, struct)

    def get_impl_key(self, signature: Any) -> Any:
        return self.typing_key.get_impl_key(signature)


@register_model(StructType)
@register_model(MethodType)
class PointerPairModel(models.PrimitiveModel):
    def __init__(self, manager: Any, field_type: Any) -> None:
        super().__init__(manager, field_type, ir.LiteralStructType([cgutils.voidptr_t] * 2))


@infer_getattr
class StructAttributeTemplate(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        if struct.layout.get_field(name):
            return struct.get_field_type(name)
        attribute = get_class_attribute(struct.layout, name)
        if not is_compilable_attribute(attribute):
            path = struct.get_qualified_name(name)
            raise TypingError(f"compiled code cannot see {path}: {UNSUPPORTED_ATTRIBUTE_HINT}")
        if isinstance(attribute, Number):
            return self.context.resolve_value_type(attribute)
        register_inline_function(unwrap_function(attribute))
        self.context.refresh()
        function = self.context.resolve_value_type(unwrap_function(attribute))
        if isinstance(attribute, property):
            return function.get_call_type(self.context, (struct,), {}).return_type
        return function if isinstance(attribute, staticmethod) else MethodType(function, struct)


def _emit_field_pointer(
    builder: Any, struct: StructType, value: Any, pointer_index: int, name: str
) -> Any:
    field = struct.layout.get_field(name)
    assert field
    return builder.gep(builder.extract_value(value, pointer_index), [INT64(field.offset)], True)


@lower_getattr_generic(StructType)
def _lower_getattr(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    field_type = struct.get_field_type(name)
    if field_type is None:
        return _lower_class_attribute(
            context, builder, struct, value, get_class_attribute(struct.layout, name)
        )
    pointers = [
        _emit_field_pointer(builder, struct, value, pointer_index, name)
        for pointer_index in (INSTANCE_POINTER, INVARIANT_POINTER)
    ]

    def load_word(ir_type: Any, pointer_index: int, word: int = 0) -> Any:
        word_pointer = builder.gep(pointers[pointer_index], [INT64(8 * word)], True)
        loaded = builder.load(builder.bitcast(word_pointer, ir_type.as_pointer()), align=8)
        if pointer_index == INVARIANT_POINTER:
            loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    if isinstance(field_type, StructType):
        return cgutils.make_anonymous_struct(builder, pointers)
    if isinstance(field_type, types.Array):
        return _emit_array_view(context, builder, field_type, load_word)
    if isinstance(field_type, types.Record):
        return builder.bitcast(pointers[INSTANCE_POINTER], context.get_value_type(field_type))
    pointer_index = INSTANCE_POINTER if name in struct.assigned_attributes else INVARIANT_POINTER
    if field_type == types.complex128:
        pair = load_word(ir.VectorType(ir.DoubleType(), 2), pointer_index)
        return emit_vector_to_complex(
            builder,
            pair if pointer_index == INSTANCE_POINTER else emit_arithmetic_fence(builder, pair),
        )
    model = context.data_model_manager[field_type]
    return model.from_data(builder, load_word(model.get_data_type(), pointer_index))


def _lower_class_attribute(
    context: Any, builder: Any, struct: StructType, value: Any, attribute: Any
) -> Any:
    typing_context = context.typing_context
    field_type = typing_context.resolve_value_type(unwrap_function(attribute))
    if isinstance(attribute, property):
        call = context.get_function(
            field_type, field_type.get_call_type(typing_context, (struct,), {})
        )
        return call(builder, [value])
    return context.get_constant_generic(builder, field_type, unwrap_function(attribute))


def _emit_array_view(
    context: Any, builder: Any, field_type: Any, load_word: Callable[..., Any]
) -> Any:
    """Build a non-owning array from its address and shape."""
    array = context.make_array(field_type)(context, builder)
    data = load_word(array.data.type, INSTANCE_POINTER if field_type.mutable else INVARIANT_POINTER)
    shape = [load_word(INT64, INVARIANT_POINTER, 1 + axis) for axis in range(field_type.ndim)]
    for length in shape:
        length.set_metadata("range", builder.module.add_metadata([INT64(0), INT64(2**31)]))
    strides = [INT64(context.get_abi_sizeof(context.get_data_type(field_type.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    populate_array(array, data, shape, strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@lower_setattr_generic(StructType)
def _lower_setattr(context: Any, builder: Any, signature: Any, values: list, name: str) -> None:
    struct, field_type = signature.args
    if name not in struct.assigned_attributes:
        attribute = struct.get_qualified_name(name)
        raise TypingError(f"{attribute} can only be assigned by a method or an @inline function")
    address = _emit_field_pointer(builder, struct, values[0], INSTANCE_POINTER, name)
    ir_type = context.get_data_type(field_type)
    context.pack_value(
        builder, field_type, values[1], builder.bitcast(address, ir_type.as_pointer())
    )


def _find_assignment_error(struct: StructType, name: str, value_type: Any) -> str:
    field_type = struct.get_field_type(name)
    if field_type is None:
        return f"cannot be assigned: {UNSUPPORTED_ATTRIBUTE_HINT}"
    if isinstance(field_type, types.Array):
        return f"cannot be replaced; assign into it, as in `{name}[:] = …` or `{name}[:] *= …`"
    if isinstance(field_type, StructType | types.Record):
        return "cannot be replaced; assign to its parts instead"
    if isinstance(field_type, types.Integer | types.Boolean) and isinstance(
        value_type, types.Float
    ):
        return "starts as a whole number, so a float would lose its fraction; start it as 0.0"
    return ""


@register_pass(mutates_CFG=False, analysis_only=True)
class AssignmentCheckPass(AnalysisPass):
    """Checks assignments while the value's own type is known: `_lower_setattr` gets it cast."""

    _name = "check_assignments"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(SetAttr):
                struct = state.typemap[assignment.target.name]
                value_type = state.typemap[assignment.value.name]
                if isinstance(struct, StructType) and (
                    error := _find_assignment_error(struct, assignment.attr, value_type)
                ):
                    raise TypingError(
                        f"{struct.get_qualified_name(assignment.attr)} {error}", loc=assignment.loc
                    )
        return False


class AssignmentCheckCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(AssignmentCheckPass, NopythonTypeInference)
        passes.finalize()
        return [passes]
