"""A vector of doubles for Numba kernels: load, store, arithmetic and a sum.

A vector may span several registers, which unrolls a loop and hides the latency of its additions.
Arithmetic mixes vectors with scalars, and `a + b * c` becomes one fused instruction.
"""

import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model


def _registers() -> tuple[int, int]:
    """How many vector registers the processor has, and the lanes of each."""
    features = config.CPU_FEATURES
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return 32, 8
    if llvmlite.binding.get_process_triple().startswith(("aarch64", "arm64")):
        return 32, 2
    return 16, 4 if "+avx" in enabled else 2


REGISTERS, NARROW = _registers()
MEDIUM = 2 * NARROW
WIDE = 4 * NARROW


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(name=f"float64x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.DoubleType(), vector.lanes))


def call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    """Emit a call of LLVM's elementwise function `name`."""
    kind = vectors[0].type
    declared = ir.FunctionType(kind, [kind] * len(vectors))
    function = cgutils.get_or_insert_function(
        builder.module, declared, f"llvm.{name}.v{kind.count}f64"
    )
    return builder.call(function, vectors)


def like(vector: Any, value: float) -> Any:
    return ir.Constant(vector.type, [value] * vector.type.count)


def shuffle(builder: Any, vector: Any, lanes: list[int], following: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector if following is None else following, mask)


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(ir.DoubleType(), lanes), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, value, ir.IntType(32)(0)), [0] * lanes)


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int) -> Any:
    """A pointer to `lanes` values of an `array` of the type `kind`, from the list `index` on."""
    array = context.make_array(kind)(context, builder, array)
    first = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(first, ir.VectorType(ir.DoubleType(), lanes).as_pointer())


def _address(context: Any, builder: Any, sig: Any, args: Any, vector: Vector) -> Any:
    index = cgutils.unpack_tuple(builder, args[1])
    return address(context, builder, sig.args[0], args[0], index, vector.lanes)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`lanes` values along the last axis, from the tuple `index` on."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, sig, args, sig.return_type), align=8)

    return Vector(lanes.literal_value)(array, types.UniTuple(types.intp, array.ndim), lanes), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, sig, args, vector), align=8)

    return types.void(array, types.UniTuple(types.intp, array.ndim), vector), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line at `index`, which may lie beyond the array."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        place = builder.bitcast(_address(context, builder, sig, args, Vector(1)), cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # to read, to keep, as data
        declared = ir.FunctionType(ir.VoidType(), [place.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        builder.call(function, [place, *hints])

    return types.void(array, types.UniTuple(types.intp, array.ndim)), emit


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """`value` in every lane."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _broadcast(builder, args[0], lanes.literal_value)

    return Vector(lanes.literal_value)(types.float64, lanes), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        (value,) = args
        while (half := value.type.count // 2) >= 1:
            low = shuffle(builder, value, list(range(half)))
            value = builder.fadd(low, shuffle(builder, value, list(range(half, 2 * half))))
        return builder.extract_element(value, ir.IntType(32)(0))

    return types.float64(vector), emit


@intrinsic
def lane(_: Any, vector: Any, i: Any) -> Any:
    """The `i`th value of a vector."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return types.float64(vector, types.intp), emit


@intrinsic
def is_below(_: Any, vector: Any, bar: Any) -> Any:
    """Whether any value of a vector is below that of `bar`."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        marks = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(vector.lanes))
        return builder.icmp_unsigned("!=", marks, marks.type(0))

    return types.boolean(vector, bar), emit


@intrinsic
def transposed(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The columns of four vectors of four lanes."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        low, high = (shuffle(builder, args[i], list(range(8)), args[i + 1]) for i in (0, 2))
        columns = [shuffle(builder, low, list(range(j, 16, 4)), high) for j in range(4)]
        return context.make_tuple(builder, sig.return_type, columns)

    return types.UniTuple(a, 4)(a, b, c, d), emit


def elementwise(emit: Callable[[Any, Any], Any]) -> Any:
    """Make a function of one vector from `emit(builder, value)`, which writes its LLVM code."""

    def typed(_: Any, vector: Any) -> Any:
        return vector(vector), lambda context, builder, sig, args: emit(builder, args[0])

    return intrinsic(typed)


sqrt = elementwise(lambda builder, value: call_llvm(builder, "sqrt", value))


def maximum(a: Any, b: Any) -> Any:
    """The larger value in each lane; `b` where either is NaN. Only for use in kernels."""


def _define(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Teach Numba a binary `function` of two vectors, or of a vector and a scalar."""

    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            vectors = [arg for arg in args if isinstance(arg, Vector)]
            if not vectors:
                return None
            return signature(vectors[0], *(a if a in vectors else types.float64 for a in args))

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return emit(builder, *(_broadcast(builder, arg, sig.return_type.lanes) for arg in args))

    for pair in (Vector, Vector), (Vector, types.Float), (types.Float, Vector):
        lower_builtin(function, *pair)(lower)


def _instruction(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


_define(operator.add, _instruction("fadd"))
_define(operator.iadd, _instruction("fadd"))
_define(operator.sub, _instruction("fsub"))
_define(operator.mul, _instruction("fmul"))
_define(operator.truediv, _instruction("fdiv"))
_define(maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
