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

from ddmx.solvers.compiled.decorators import declare

LANES = 16  # the doubles in two AVX-512 registers; a judgement
Vec = Any
"""A vector or a mask inside compiled code."""
Vecs = tuple[Vec, ...]

intrinsic: Any = extending.intrinsic

_INDEX = ir.IntType(32)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_BITS = ir.VectorType(ir.IntType(64), LANES)


class Primitive(types.Type):
    """A numba type whose values are of one LLVM type."""

    def __init__(self, name: str, llvm: Any) -> None:
        super().__init__(name)
        self.llvm = llvm


register_model(Primitive)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, kind.llvm))
vector_type = Primitive(f"float64x{LANES}", _DOUBLES)
_mask = Primitive(f"boolx{LANES}", ir.VectorType(ir.IntType(1), LANES))


def widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Copy a number into every lane; pass anything else through."""
    if not isinstance(kind, types.Number):
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(ir.Constant(_DOUBLES, ir.Undefined), number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)([0] * LANES))


def _codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(widen(context, builder, value, kind) for value, kind in pairs))

    return generate


def emits(result: Any = None) -> Callable[[Any], Any]:
    """Turn a function that emits LLVM instructions into one that compiled code can call.

    Callers leave out ``builder``, and their numbers arrive as vectors. The call returns the numba
    type ``result``, by default that of its last argument.
    """
    return lambda emit: declare(emit, lambda *kinds: (result or kinds[-1])(*kinds), _codegen(emit))


def _binary(op: Any, operand: Any, result: Any, emit: Callable[..., Any]) -> None:
    def typer(left: Any, right: Any) -> Any:
        fits = all(kind == operand or isinstance(kind, types.Number) for kind in (left, right))
        return result if fits and operand in (left, right) else None

    type_callable(op)(lambda context: typer)
    for pair in ((operand, operand), (operand, types.Number), (types.Number, operand)):
        lower_builtin(op, *pair)(_codegen(emit))


def _unary(op: Any, operand: Any, emit: Callable[..., Any]) -> None:
    type_callable(op)(lambda context: lambda x: operand if x == operand else None)
    lower_builtin(op, operand)(_codegen(emit))


def _llvm(builder: Any, name: str, x: Any) -> Any:
    kind = ir.FunctionType(_DOUBLES, [_DOUBLES])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, [x])


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, x, y: getattr(builder, name)(x, y, flags=("contract",))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, x, y: builder.fcmp_ordered(symbol, x, y)


for _op, _name in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _binary(getattr(operator, _op), vector_type, vector_type, _arithmetic(_name))
    _binary(getattr(operator, "i" + _op), vector_type, vector_type, _arithmetic(_name))
for _op, _name in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _binary(getattr(operator, _op), vector_type, _mask, _comparison(_name))
_binary(operator.and_, _mask, _mask, lambda builder, x, y: builder.and_(x, y))
_binary(operator.or_, _mask, _mask, lambda builder, x, y: builder.or_(x, y))
_unary(operator.invert, _mask, lambda builder, x: builder.not_(x))
_unary(operator.neg, vector_type, lambda builder, x: builder.fneg(x))
_unary(abs, vector_type, lambda builder, x: _llvm(builder, "fabs", x))


def _reduce(builder: Any, x: Any, combine: Callable[..., Any]) -> Any:
    width = LANES
    while (width := width // 2) >= 1:
        halves = (ir.VectorType(_INDEX, width)(list(range(i, i + width))) for i in (0, width))
        x = combine(builder, *(builder.shuffle_vector(x, x, half) for half in halves))
    return builder.extract_element(x, _INDEX(0))


@emits(vector_type)
def splat(builder: Any, x: Any) -> Any:
    """Return a vector with ``x`` in every lane."""
    return x


@emits(vector_type)
def lane_numbers(builder: Any) -> Any:
    """Return 0, 1, 2, …"""
    return _DOUBLES([float(i) for i in range(LANES)])


@emits(vector_type)
def where(builder: Any, mask: Any, x: Any, y: Any) -> Any:
    """Return ``x`` in the lanes where ``mask`` holds, and ``y`` elsewhere."""
    return builder.select(mask, x, y)


@emits(vector_type)
def maximum(builder: Any, x: Any, y: Any) -> Any:
    """Return the larger value in each lane, or ``y`` where ``x`` is NaN."""
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@emits(vector_type)
def minimum(builder: Any, x: Any, y: Any) -> Any:
    """Return the smaller value in each lane, or ``y`` where ``x`` is NaN."""
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


@emits(vector_type)
def sqrt(builder: Any, x: Any) -> Any:
    """Return the square root of each lane."""
    return _llvm(builder, "sqrt", x)


@emits(types.float64)
def total(builder: Any, x: Any) -> Any:
    """Return the sum of the lanes."""
    return _reduce(builder, x, _arithmetic("fadd"))


@emits(types.float64)
def largest(builder: Any, x: Any) -> Any:
    """Return the largest lane."""
    return _reduce(builder, x, maximum)


@emits(types.boolean)
def any_lane(builder: Any, mask: Any) -> Any:
    """Return whether ``mask`` holds in any lane."""
    bits = ir.IntType(LANES)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))


@emits(vector_type)
def shift_bits(builder: Any, x: Any) -> Any:
    """Return the double whose exponent field is the lowest bits of ``x``."""
    return builder.bitcast(builder.shl(builder.bitcast(x, _BITS), _BITS([52] * LANES)), _DOUBLES)


@emits(types.UniTuple(vector_type, 2))
def split(builder: Any, x: Any) -> Any:
    """Return ``m`` in [1, 2) and ``e`` with ``x = m * 2**e``, for positive normal ``x``."""

    def with_exponent(fraction: Any, exponent: int) -> Any:
        field = _BITS([(1023 + exponent) << 52] * LANES)
        return builder.bitcast(builder.or_(fraction, field), _DOUBLES)

    bits = builder.bitcast(x, _BITS)
    mantissa = with_exponent(builder.and_(bits, _BITS([2**52 - 1] * LANES)), 0)
    offset = with_exponent(builder.lshr(bits, _BITS([52] * LANES)), 52)
    exponent = builder.fsub(offset, _DOUBLES([2.0**52 + 1023] * LANES))
    return cgutils.pack_array(builder, [mantissa, exponent])


@emits()
def where_each(builder: Any, mask: Any, xs: Any, ys: Any) -> Any:
    """Return `where` of each pair of vectors in two tuples."""
    pairs = zip(cgutils.unpack_tuple(builder, xs), cgutils.unpack_tuple(builder, ys), strict=True)
    return cgutils.pack_array(builder, [builder.select(mask, x, y) for x, y in pairs])


@emits()
def add_each(builder: Any, xs: Any, ys: Any) -> Any:
    """Return the sum of each pair of vectors in two tuples."""
    pairs = zip(cgutils.unpack_tuple(builder, xs), cgutils.unpack_tuple(builder, ys), strict=True)
    return cgutils.pack_array(builder, [_arithmetic("fadd")(builder, x, y) for x, y in pairs])


@emits()
def scale_each(builder: Any, factor: Any, xs: Any) -> Any:
    """Return ``factor`` times each vector of a tuple."""
    products = [_arithmetic("fmul")(builder, factor, x) for x in cgutils.unpack_tuple(builder, xs)]
    return cgutils.pack_array(builder, products)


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
