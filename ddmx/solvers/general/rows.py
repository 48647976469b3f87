"""Pointers to runs of vectors, which compiled code indexes like arrays.

Unlike arrays they carry no shape and no reference count, which would cost more than the short
loops here. They are unchecked, and valid only while the array they point into is alive.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from ddmx.solvers.compiled.vectors import LANES, intrinsic, vector_type, widen

Rows = Any
"""A pointer to vectors, or to doubles, inside compiled code."""


WIDTH = 8
"""The lanes that a row keeps. A vector repeats them, and the compiler drops the work on repeats."""
ROW = ir.VectorType(ir.DoubleType(), WIDTH)


def to_vector(builder: Any, row: Any) -> Any:
    """Emit the repetition of a row over a vector."""
    lanes = ir.VectorType(ir.IntType(32), LANES)([i % WIDTH for i in range(LANES)])
    return builder.shuffle_vector(row, row, lanes)


def to_row(builder: Any, vector: Any) -> Any:
    """Emit the cutting of a vector to a row."""
    lanes = ir.VectorType(ir.IntType(32), WIDTH)(list(range(WIDTH)))
    return builder.shuffle_vector(vector, vector, lanes)


class _RowsType(types.Type):
    pass


rows_type = _RowsType("rows")
_POINTER = ROW.as_pointer()
register_model(_RowsType)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, _POINTER))


def _indexes(rows: Any, index: Any) -> bool:
    return rows == rows_type and isinstance(index, types.Integer)


type_callable(operator.add)(lambda _: lambda rows, i: rows_type if _indexes(rows, i) else None)
type_callable(operator.getitem)(
    lambda _: lambda rows, i: vector_type if _indexes(rows, i) else None
)
type_callable(operator.setitem)(
    lambda _: lambda rows, i, value: types.none if _indexes(rows, i) else None
)


@lower_builtin(operator.add, _RowsType, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.intp)])


@lower_builtin(operator.getitem, _RowsType, types.Integer)
def _read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return to_vector(builder, builder.load(_advance(context, builder, signature, args), align=8))


@lower_builtin(operator.setitem, _RowsType, types.Integer, types.Any)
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


@intrinsic
def doubles(typing: Any, rows: Any) -> Any:
    """Point at the same memory as single numbers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(rows), generate


@intrinsic
def base(typing: Any, x: Any) -> Any:
    """Return lane 0, which belongs to the parameters as given."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(args[0], ir.IntType(32)(0))

    return types.float64(x), generate
