"""Gaussian elimination on one spectral element, emitted as straight-line vector code.

Elements overlap in one node, so eliminating them in order causes no fill. The loops below run at
compile time; left to the compiler, the triangular ones stay rolled and run several times slower.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ddmx.solvers.compiled.vectors import emits, vector_type
from ddmx.solvers.general.memory import DEGREE
from ddmx.solvers.general.polynomials import DERIVATIVE, STIFFNESS
from ddmx.solvers.general.rows import ROW, WIDTH, to_row, to_vector

SIZE = DEGREE + 1


class _Emitter:
    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def read(self, rows: Any, index: int) -> Any:
        return self.builder.load(self.builder.gep(rows, [ir.IntType(64)(index)]), align=8)

    def write(self, rows: Any, index: int, value: Any) -> None:
        self.builder.store(value, self.builder.gep(rows, [ir.IntType(64)(index)]), align=8)

    def times(self, x: Any, y: Any) -> Any:
        return self.builder.fmul(x, y, flags=("contract",))

    def less(self, x: Any, y: Any, z: Any) -> Any:
        """Return ``x - y z``."""
        return self.builder.fsub(x, self.times(y, z), flags=("contract",))


def _constant(value: float) -> Any:
    return ROW([float(value)] * WIDTH)


def _on_rows(emit: Callable[..., Any]) -> Any:
    """Like `emits`, but give ``emit`` an `_Emitter`, and vectors that are cut to rows."""

    def on_vectors(builder: Any, *args: Any) -> Any:
        rows = (to_row(builder, x) if isinstance(x.type, ir.VectorType) else x for x in args)
        return to_vector(builder, emit(_Emitter(builder), *rows))

    return emits(vector_type)(on_vectors)


@_on_rows
def factor_element(
    code: _Emitter, out: Any, transport: Any, per_mass: Any, per_length: Any, step: Any, carry: Any
) -> Any:
    """Factor an element's share of ``I - step G``; return what it adds to the next pivot."""
    matrix = {}
    for j in range(SIZE):
        scale = code.times(step, code.read(per_mass, j))
        spread, flow = code.times(scale, per_length), code.times(scale, code.read(transport, j))
        for i in range(SIZE):
            # The last node gets its 1 from the next element.
            entry = code.less(_constant(i == j < DEGREE), spread, _constant(-STIFFNESS[i, j]))
            matrix[i, j] = code.less(entry, flow, _constant(DERIVATIVE[j, i]))
    matrix[0, 0] = code.builder.fadd(matrix[0, 0], carry)
    for k in range(DEGREE):
        inverse = code.builder.fdiv(_constant(1), matrix[k, k])
        code.write(out, k * SIZE + k, inverse)
        for i in range(k + 1, SIZE):
            multiplier = code.times(matrix[i, k], inverse)
            code.write(out, i * SIZE + k, multiplier)
            code.write(out, k * SIZE + i, code.times(matrix[k, i], inverse))
            for j in range(k + 1, SIZE):
                matrix[i, j] = code.less(matrix[i, j], multiplier, matrix[k, j])
    return matrix[DEGREE, DEGREE]


@_on_rows
def sweep_up(code: _Emitter, factors: Any, x: Any, carry: Any) -> Any:
    """Substitute forward in place, from the element's first value to its last."""
    solved = [carry]
    for i in range(1, SIZE):
        value = code.read(x, i)
        for k in range(i):
            value = code.less(value, code.read(factors, i * SIZE + k), solved[k])
        code.write(x, i, value)
        solved.append(value)
    return solved[DEGREE]


@_on_rows
def sweep_down(code: _Emitter, factors: Any, x: Any, carry: Any) -> Any:
    """Substitute backward in place, from the element's last value to its first."""
    solved = {DEGREE: carry}
    for k in reversed(range(DEGREE)):
        value = code.times(code.read(x, k), code.read(factors, k * SIZE + k))
        for j in range(DEGREE, k, -1):
            value = code.less(value, code.read(factors, k * SIZE + j), solved[j])
        code.write(x, k, value)
        solved[k] = value
    return solved[0]
