"""Single time steps of ``r' = G r``. All are L-stable, as a point start requires.

Each takes ``work[STATE]`` to ``work[NEXT]``, estimates its error in ``work[ERROR]``, and writes
the flux through both bounds to the knot(s) it is given.
"""

import math

import numpy as np

from ddmx.arrays import Floats
from ddmx.solvers.compiled.decorators import routine
from ddmx.solvers.compiled.vectors import Vec, splat
from ddmx.solvers.general.memory import DEGREE, ERROR, FLUX, KNOT, NEXT, SLOPES, STAGE, STATE
from ddmx.solvers.general.pde.elements import assemble, divide, factor
from ddmx.solvers.general.rows import Rows
from ddmx.solvers.general.tabulation.field import Field, freeze

_SOLVES = 6
# The smallest pole at which six solves are A-stable (Hairer and Wanner 1996, table IV.6.4).
_POLE = 0.184


def _rational(share: float) -> Floats:
    """Return ``c`` with ``exp(share z) = sum(c[j] / (1 - pole z)**(j + 1)) + O(z**6)``."""
    powers = range(_SOLVES)
    series = [[math.comb(j + k, k) * _POLE**k for j in powers] for k in powers]
    return np.asarray(np.linalg.solve(series, [share**k / math.factorial(k) for k in powers]))


_WHOLE, _HALF = _rational(1.0), _rational(0.5)
_DIFFERENCE = np.array([(-1.0) ** j * math.comb(_SOLVES - 1, j) for j in range(_SOLVES)])

# ESDIRK4(3)6L[2]SA of Kennedy and Carpenter (2003). Every diagonal entry but the first is 1/4.
_TIMES = np.array([0, 1 / 2, 83 / 250, 31 / 50, 17 / 20, 1])
_TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 4, 0, 0, 0, 0, 0],
        [8611 / 62500, -1743 / 31250, 0, 0, 0, 0],
        [5012029 / 34652500, -654441 / 2922500, 174375 / 388108, 0, 0, 0],
        [
            *(15267082809 / 155376265600, -71443401 / 120774400),
            *(730878875 / 902184768, 2285395 / 8070912, 0, 0),
        ],
        [82889 / 524892, 0, 15625 / 83664, 69875 / 102672, -2260 / 8211, 1 / 4],
    ]
)
_ESTIMATE = _TABLEAU[-1] - [
    *(4586570599 / 29645900160, 0, 178811875 / 945068544),
    *(814220225 / 1159782912, -3700637 / 11593932, 61727 / 225920),
]


@routine
def steady_step(work: Rows, elements: int, h: Vec, factored: bool, knots: Rows) -> None:
    """Step to fifth order under constant dynamics, with knots at the middle and the end."""
    last = elements * DEGREE
    if not factored:
        factor(work, elements, _POLE * h)
    for i in range(last + 1):
        work[STAGE + i], work[NEXT + i], work[ERROR + i] = work[STATE + i], splat(0.0), splat(0.0)
    for side in range(2):
        knots[FLUX + side] = knots[KNOT + FLUX + side] = 0.0
    per_step = 1.0 / (_POLE * h)
    for j in range(_SOLVES):
        before = work[STAGE], work[STAGE + last]
        divide(work, elements, work + STAGE)
        for side in range(2):
            flux, row = (work[STAGE + side * last] - before[side]) * per_step, FLUX + side
            knots[row] = knots[row] + _HALF[j] * flux
            knots[KNOT + row] = knots[KNOT + row] + _WHOLE[j] * flux
        for i in range(last + 1):
            value = work[STAGE + i]
            work[NEXT + i] = work[NEXT + i] + _WHOLE[j] * value
            work[ERROR + i] = work[ERROR + i] + _DIFFERENCE[j] * value


@routine
def _implicit_stage(
    field: Field, work: Rows, elements: int, panel: int, t: Vec, step: Vec, slopes: Rows
) -> None:
    """Solve ``next = stage + step G(t) next`` and write ``G(t) next`` to every sixth row."""
    freeze(field, work, panel, t)
    assemble(field, work, elements)
    factor(work, elements, step)
    for i in range(elements * DEGREE + 1):
        work[NEXT + i] = work[STAGE + i]
    divide(work, elements, work + NEXT)
    per_step = 1.0 / step
    for i in range(elements * DEGREE + 1):
        slopes[6 * i] = (work[NEXT + i] - work[STAGE + i]) * per_step


@routine
def moving_step(
    field: Field, work: Rows, elements: int, panel: int, t: Vec, h: Vec, fresh: bool, knot: Rows
) -> None:
    """Step to fourth order under changing dynamics.

    A ``fresh`` step has no slope to begin from, so it is backward Euler and must be short.
    """
    last, slopes = elements * DEGREE, work + SLOPES
    for stage in range(5 if fresh else 1, 6):
        for i in range(last + 1):
            change = splat(0.0)
            for j in range(0 if fresh else stage):
                change += _TABLEAU[stage, j] * slopes[6 * i + j]
            work[STAGE + i] = work[STATE + i] + h * change
        step = h if fresh else 0.25 * h
        _implicit_stage(field, work, elements, panel, t + _TIMES[stage] * h, step, slopes + stage)
    for i in range(last + 1):
        error = splat(0.0)
        for j in range(0 if fresh else 6):
            error += _ESTIMATE[j] * slopes[6 * i + j]
        work[ERROR + i] = h * error
    divide(work, elements, work + ERROR)
    knot[FLUX], knot[FLUX + 1] = slopes[5], slopes[6 * last + 5]


@routine
def accept(work: Rows, elements: int, moving: bool) -> None:
    """Make the step's result the state. The bounds start empty, so that no digits cancel."""
    last = elements * DEGREE
    for i in range(last + 1):
        work[STATE + i] = work[NEXT + i]
        if moving:
            work[SLOPES + 6 * i] = work[SLOPES + 6 * i + 5]
    work[STATE], work[STATE + last] = splat(0.0), splat(0.0)
