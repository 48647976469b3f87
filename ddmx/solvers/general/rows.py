"""Pointers to runs of vectors, which compiled code indexes like arrays.

Unlike arrays they carry no shape and no reference count, which would cost more than the short
loops here. They are unchecked, and valid only while the array they point into is alive.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from ddmx.solvers.compiled.decorators import routine
from ddmx.solvers.compiled.vectors import LANES, Primitive, emits, intrinsic, vector_type, widen

Rows = Any
"""A pointer to vectors, or to doubles, inside compiled code."""

WIDTH = 8  # half the memory traffic of whole vectors, and still seven derivatives a pass
"""The lanes that a row keeps. A vector repeats them, and the compiler drops the work on repeats."""
ROW = ir.VectorType(ir.DoubleType(), WIDTH)
_POINTER = ROW.as_pointer()
rows_type = Primitive("rows", _POINTER)


def to_vector(builder: Any, row: Any) -> Any:
    """Emit the repetition of a row over a vector."""
    lanes = ir.VectorType(ir.IntType(32), LANES)([i % WIDTH for i in range(LANES)])
    return builder.shuffle_vector(row, row, lanes)


def to_row(builder: Any, vector: Any) -> Any:
    """Emit the cutting of a vector to a row."""
    lanes = ir.VectorType(ir.IntType(32), WIDTH)(list(range(WIDTH)))
    return builder.shuffle_vector(vector, vector, lanes)


def _if_indexed(rows: Any, index: Any, result: Any) -> Any:
    return result if rows == rows_type and isinstance(index, types.Integer) else None


type_callable(operator.add)(lambda _: lambda rows, i: _if_indexed(rows, i, rows_type))
type_callable(operator.getitem)(lambda _: lambda rows, i: _if_indexed(rows, i, vector_type))
type_callable(operator.setitem)(lambda _: lambda rows, i, value: _if_indexed(rows, i, types.none))


@lower_builtin(operator.add, rows_type, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.intp)])


@lower_builtin(operator.getitem, rows_type, types.Integer)
def _read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return to_vector(builder, builder.load(_advance(context, builder, signature, args), align=8))


@lower_builtin(operator.setitem, rows_type, types.Integer, types.Any)
def _write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = to_row(builder, widen(context, builder, args[2], signature.args[2]))
    builder.store(value, _advance(context, builder, signature, args), align=8)
    return context.get_dummy_value()


@intrinsic
def rows_of(typing: Any, array: Any) -> Any:
    """Point at a contiguous float array whose last axis runs over the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(context.make_array(array)(context, builder, args[0]).data, _POINTER)

    return (rows_type(array), generate) if array.layout == "C" else None


@emits(types.CPointer(types.float64))
def doubles(builder: Any, rows: Any) -> Any:
    """Point at the same memory as single numbers."""
    return builder.bitcast(rows, ir.DoubleType().as_pointer())


@emits(types.float64)
def base(builder: Any, x: Any) -> Any:
    """Return lane 0, which belongs to the parameters as given."""
    return builder.extract_element(x, ir.IntType(32)(0))


@routine
def bracket(ascending: Rows, last: int, x: float) -> int:
    """Return the last index below ``last`` whose number is at most ``x``, or else 0."""
    low, high = 0, last
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if ascending[middle] <= x else (low, middle)
    return low
