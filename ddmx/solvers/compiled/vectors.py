"""A numba type that holds ``LANES`` doubles, with arithmetic that works lane by lane.

Numba has no vector ``exp`` or ``log``, and its loop vectoriser gives up on branches and sums.
Kernels written with this type always compile to the widest instructions of the machine. Numbers
mix freely with vectors; comparisons give masks, for `where` and `any_lane`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
Vec = Any
"""A vector or a mask inside compiled code."""

intrinsic: Any = extending.intrinsic

_INDEX = ir.IntType(32)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_BITS = ir.VectorType(ir.IntType(64), LANES)


class _VectorType(types.Type):
    pass


class _MaskType(types.Type):
    pass


vector_type, _mask = _VectorType(f"float64x{LANES}"), _MaskType(f"boolx{LANES}")
register_model(_VectorType)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, _DOUBLES))
register_model(_MaskType)(
    lambda dmm, kind: models.PrimitiveModel(dmm, kind, ir.VectorType(ir.IntType(1), LANES))
)


def widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Copy a number into every lane; pass vectors and masks through."""
    if kind in (vector_type, _mask):
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(ir.Constant(_DOUBLES, ir.Undefined), number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)([0] * LANES))


def _codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(widen(context, builder, value, kind) for value, kind in pairs))

    return generate


def _binary(op: Any, operand: Any, result: Any, emit: Callable[..., Any]) -> None:
    def typer(left: Any, right: Any) -> Any:
        fits = all(kind == operand or isinstance(kind, types.Number) for kind in (left, right))
        return result if fits and operand in (left, right) else None

    type_callable(op)(lambda context: typer)
    own = type(operand)
    for pair in ((own, own), (own, types.Number), (types.Number, own)):
        lower_builtin(op, *pair)(_codegen(emit))


def _unary(op: Any, operand: Any, emit: Callable[..., Any]) -> None:
    type_callable(op)(lambda context: lambda x: operand if x == operand else None)
    lower_builtin(op, type(operand))(_codegen(emit))


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(_DOUBLES, [_DOUBLES])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(function, [x])

    return emit


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, x, y: getattr(builder, name)(x, y, flags=("contract",))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, x, y: builder.fcmp_ordered(symbol, x, y)


for _op, _name in dict(add="fadd", sub="fsub", mul="fmul", truediv="fdiv").items():  # noqa: C408
    _binary(getattr(operator, _op), vector_type, vector_type, _arithmetic(_name))
    _binary(getattr(operator, "i" + _op), vector_type, vector_type, _arithmetic(_name))
for _op, _name in dict(lt="<", le="<=", gt=">", ge=">=", eq="==").items():  # noqa: C408
    _binary(getattr(operator, _op), vector_type, _mask, _comparison(_name))
_binary(operator.and_, _mask, _mask, lambda builder, x, y: builder.and_(x, y))
_binary(operator.or_, _mask, _mask, lambda builder, x, y: builder.or_(x, y))
_unary(operator.invert, _mask, lambda builder, x: builder.not_(x))
_unary(operator.neg, vector_type, lambda builder, x: builder.fneg(x))
_unary(abs, vector_type, _llvm("fabs"))


def _pick(symbol: str) -> Callable[..., Any]:
    return lambda builder, x, y: builder.select(builder.fcmp_ordered(symbol, x, y), x, y)


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, x: Any) -> Any:
        width = LANES
        while (width := width // 2) >= 1:
            halves = (list(range(start, start + width)) for start in (0, width))
            low, high = (
                builder.shuffle_vector(x, x, ir.VectorType(_INDEX, width)(half)) for half in halves
            )
            x = combine(builder, low, high)
        return builder.extract_element(x, _INDEX(0))

    return emit


@intrinsic
def splat(typing: Any, x: Any) -> Any:
    """Return a vector with ``x`` in every lane."""
    return vector_type(x), _codegen(lambda builder, x: x)


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """Return 0, 1, 2, …"""
    return vector_type(), _codegen(lambda builder: _DOUBLES([float(i) for i in range(LANES)]))


@intrinsic
def where(typing: Any, mask: Any, x: Any, y: Any) -> Any:
    """Return ``x`` in the lanes where ``mask`` holds, and ``y`` elsewhere."""
    return vector_type(mask, x, y), _codegen(lambda builder, *args: builder.select(*args))


@intrinsic
def maximum(typing: Any, x: Any, y: Any) -> Any:
    """Return the larger value in each lane, or ``y`` where ``x`` is NaN."""
    return vector_type(x, y), _codegen(_pick(">"))


@intrinsic
def minimum(typing: Any, x: Any, y: Any) -> Any:
    """Return the smaller value in each lane, or ``y`` where ``x`` is NaN."""
    return vector_type(x, y), _codegen(_pick("<"))


@intrinsic
def sqrt(typing: Any, x: Any) -> Any:
    """Return the square root of each lane."""
    return vector_type(x), _codegen(_llvm("sqrt"))


@intrinsic
def total(typing: Any, x: Any) -> Any:
    """Return the sum of the lanes."""
    return types.float64(x), _codegen(_reduction(_arithmetic("fadd")))


@intrinsic
def largest(typing: Any, x: Any) -> Any:
    """Return the largest lane."""
    return types.float64(x), _codegen(_reduction(_pick(">")))


@intrinsic
def any_lane(typing: Any, mask: Any) -> Any:
    """Return whether ``mask`` holds in any lane."""

    def emit(builder: Any, mask: Any) -> Any:
        bits = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))

    return types.boolean(mask), _codegen(emit)


@intrinsic
def shift_bits(typing: Any, x: Any) -> Any:
    """Return the double whose exponent field is the lowest bits of ``x``."""

    def emit(builder: Any, x: Any) -> Any:
        shifted = builder.shl(builder.bitcast(x, _BITS), _BITS([52] * LANES))
        return builder.bitcast(shifted, _DOUBLES)

    return vector_type(x), _codegen(emit)


@intrinsic
def split(typing: Any, x: Any) -> Any:
    """Return ``m`` in [1, 2) and ``e`` with ``x = m * 2**e``, for positive normal ``x``."""
    result = types.UniTuple(vector_type, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def with_exponent(fraction: Any, exponent: int) -> Any:
            field = _BITS([(1023 + exponent) << 52] * LANES)
            return builder.bitcast(builder.or_(fraction, field), _DOUBLES)

        bits = builder.bitcast(args[0], _BITS)
        mantissa = with_exponent(builder.and_(bits, _BITS([2**52 - 1] * LANES)), 0)
        offset = with_exponent(builder.lshr(bits, _BITS([52] * LANES)), 52)
        exponent = builder.fsub(offset, _DOUBLES([2.0**52 + 1023] * LANES))
        return context.make_tuple(builder, result, [mantissa, exponent])

    return result(x), generate


def _lanes_at(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any]:
    """Return a pointer to ``array[start]``, the count, and whether it fills a vector."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    start, count = (context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2))
    full = builder.icmp_signed(">=", count, count.type(LANES))
    return builder.bitcast(builder.gep(array.data, [start]), _DOUBLES.as_pointer()), count, full


@intrinsic
def load(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """Read up to ``count`` doubles from flat position ``start`` of a contiguous array.

    Lanes beyond ``count`` are 1.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, count, full = _lanes_at(context, builder, signature, args)
        buffer, before = cgutils.alloca_once(builder, _DOUBLES), builder.block
        with builder.if_then(builder.not_(full), likely=False):
            builder.store(_DOUBLES([1.0] * LANES), buffer)
            cgutils.raw_memcpy(builder, buffer, pointer, count, 8)
            partial = builder.block
        source = builder.phi(pointer.type)
        source.add_incoming(pointer, before)
        source.add_incoming(buffer, partial)
        return builder.load(source, align=8)

    return (vector_type(array, start, count), generate) if array.layout == "C" else None


@intrinsic
def store(typing: Any, array: Any, start: Any, count: Any, x: Any) -> Any:
    """Write up to ``count`` lanes of ``x`` at flat position ``start`` of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, count, full = _lanes_at(context, builder, signature, args)
        buffer = cgutils.alloca_once(builder, _DOUBLES)
        with builder.if_else(full, likely=True) as (whole, partial):
            with whole:
                builder.store(args[3], pointer, align=8)
            with partial:
                builder.store(args[3], buffer)
                cgutils.raw_memcpy(builder, pointer, buffer, count, 8)
        return context.get_dummy_value()

    return (types.none(array, start, count, x), generate) if array.layout == "C" else None
