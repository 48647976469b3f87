"""The Fokker-Planck equation on spectral elements, as ``r' = G r``.

``r`` holds the probability at each Gauss-Lobatto node, and ``G`` is the transposed Galerkin
operator of the backward equation, so that a point start needs no smoothing. The first and last
nodes are the bounds: they collect probability and never release it.
"""

from ddmx.solvers.compiled.decorators import routine
from ddmx.solvers.compiled.vectors import Vec, maximum, minimum, splat
from ddmx.solvers.general import memory as at
from ddmx.solvers.general import polynomials
from ddmx.solvers.general.memory import DEGREE, SAMPLES
from ddmx.solvers.general.pde.elimination import SIZE, factor_element, sweep_down, sweep_up
from ddmx.solvers.general.polynomials import LOBATTO, LOBATTO_SCALES, LOBATTO_WEIGHTS, lagrange
from ddmx.solvers.general.rows import Rows, base, doubles
from ddmx.solvers.general.tabulation.field import Field, coefficients, find_panel, weights_at

_GAUSS, _GAUSS_WEIGHTS = polynomials.gauss(DEGREE // 2 + 1)
_POINT_START = 1e-6  # a narrower range of starts counts as a point; a judgement


@routine
def locate_nodes(field: Field, work: Rows, elements: int) -> None:
    """Prepare to interpolate the dynamics at every element's nodes."""
    panels = doubles(work + at.POINT_PANEL)
    for e in range(elements):
        low, length = work[at.VERTEX + e], work[at.VERTEX + e + 1] - work[at.VERTEX + e]
        for j in range(SIZE):
            # A node on a step in the drift takes the value on its own element's side.
            panel = find_panel(field.state, base(low + length * (1e-4 + 0.9998 * LOBATTO[j])))
            panels[e * SIZE + j] = panel
            if field.drift.states > 1 or field.noise.states > 1:
                out = work + (at.POINT_BASIS + (e * SIZE + j) * SAMPLES)
                weights_at(field.state, panel, low + length * LOBATTO[j], out)


@routine
def assemble(field: Field, work: Rows, elements: int) -> None:
    """Set ``G`` from the dynamics at the frozen time."""
    panels = doubles(work + at.POINT_PANEL)
    mass = splat(0.0)
    for e in range(elements):
        low, length = work[at.VERTEX + e], work[at.VERTEX + e + 1] - work[at.VERTEX + e]
        for j in range(SIZE):
            point = e * SIZE + j
            weights = work + (at.POINT_BASIS + point * SAMPLES)
            y = low + length * LOBATTO[j]
            peclet, inertia = coefficients(field, work, int(panels[point]), weights, y)
            work[at.TRANSPORT + point] = peclet * LOBATTO_WEIGHTS[j]
            mass += inertia * length * LOBATTO_WEIGHTS[j]
            if j < DEGREE:
                work[at.PER_MASS + e * DEGREE + j] = 1.0 / mass
                mass = splat(0.0)
    work[at.PER_MASS] = work[at.PER_MASS + elements * DEGREE] = 0.0


@routine
def factor(work: Rows, elements: int, step: Vec) -> None:
    """Factor ``I - step G``."""
    carry = splat(0.0)
    for e in range(elements):
        out, transport = work + (at.FACTORS + e * SIZE * SIZE), work + (at.TRANSPORT + e * SIZE)
        per_mass = work + (at.PER_MASS + e * DEGREE)
        per_length = 1.0 / (work[at.VERTEX + e + 1] - work[at.VERTEX + e])
        carry = factor_element(out, transport, per_mass, per_length, step, carry)


@routine
def divide(work: Rows, elements: int, x: Rows) -> None:
    """Replace ``x`` with ``(I - step G)⁻¹ x``."""
    carry = x[0]
    for e in range(elements):
        carry = sweep_up(work + (at.FACTORS + e * SIZE * SIZE), x + e * DEGREE, carry)
    for e in range(elements - 1, -1, -1):
        carry = sweep_down(work + (at.FACTORS + e * SIZE * SIZE), x + e * DEGREE, carry)


@routine
def _deposit(work: Rows, e: int, y: Vec, mass: Vec) -> None:
    low = work[at.VERTEX + e]
    lagrange(LOBATTO, LOBATTO_SCALES, (y - low) / (work[at.VERTEX + e + 1] - low), work + at.BASIS)
    for j in range(SIZE):
        node = at.STATE + e * DEGREE + j
        work[node] = work[node] + mass * work[at.BASIS + j]


@routine
def release(field: Field, work: Rows, elements: int) -> None:
    """Set the state to the distribution of starts."""
    for node in range(elements * DEGREE + 1):
        work[at.STATE + node] = 0.0
    low, high = field.start[0], field.start[1]
    middle = 0.5 * (low + high)
    for e in range(elements):
        left, right = work[at.VERTEX + e], work[at.VERTEX + e + 1]
        if base(high - low) > _POINT_START:
            left = maximum(left, low)
            length = maximum(minimum(right, high) - left, 0.0)
            for j in range(len(_GAUSS)):
                share = length * _GAUSS_WEIGHTS[j] / (high - low)
                _deposit(work, e, minimum(left + length * _GAUSS[j], right), share)
        elif base(left) <= base(middle) < base(right):
            _deposit(work, e, middle, splat(1.0))
