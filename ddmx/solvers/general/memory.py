"""The solver's sizes, and the map of its scratch memory."""

import threading

import numpy as np

from ddmx.arrays import Floats
from ddmx.solvers.compiled.decorators import inline
from ddmx.solvers.general.rows import WIDTH, Rows

DEGREE = 6  # a judgement, like the other sizes here
"""Of the polynomial on one spectral element."""
SAMPLES = 12
"""Values of a model's methods per panel of state or time."""

MAX_PANELS = 256
MAX_ELEMENTS = 600
MAX_KNOTS = 6000
MAX_GRID = 4000
MAX_SNAPSHOTS = 24

# The rows of one piece of a density curve.
START, ORIGIN, CENTRE, MASS, MOMENT, POWERS = range(6)
STENCIL = 6
PIECE = POWERS + STENCIL
# The rows of one knot, a time at which the flux through the bounds is known. SINCE is the last
# rough time, CLOCK the log of the time since. FLUX and ABSORBED have a row for each bound.
TIME, SINCE, CLOCK, FLUX, ABSORBED, KNOT = 0, 1, 2, 3, 5, 7

_NODES = MAX_ELEMENTS * DEGREE + 1
_POINTS = MAX_ELEMENTS * (DEGREE + 1)
_size = 0


def _reserve(rows: int) -> int:
    global _size
    _size += rows
    return _size - rows


BASIS = _reserve(SAMPLES)
FRAME = _reserve(3)
DRIFT_LINE = _reserve(MAX_PANELS * SAMPLES + 5)
NOISE_LINE = _reserve(MAX_PANELS * SAMPLES + 5)
SNAPSHOTS = _reserve(MAX_SNAPSHOTS)
GRID, PECLET, INERTIA, NEED = (_reserve(MAX_GRID // WIDTH + 1) for _ in range(4))
WAVE, DECAY = _reserve(MAX_GRID), _reserve(MAX_GRID)
FIXED = _reserve(MAX_PANELS + 4)
VERTEX = _reserve(MAX_ELEMENTS + 1)
POINT_PANEL = _reserve(_POINTS // WIDTH + 1)
POINT_BASIS = _reserve(_POINTS * SAMPLES)
TRANSPORT = _reserve(_POINTS)
PER_MASS = _reserve(_NODES)
FACTORS = _reserve(MAX_ELEMENTS * (DEGREE + 1) ** 2)
STATE, NEXT, STAGE, ERROR = (_reserve(_NODES) for _ in range(4))
SLOPES = _reserve(6 * _NODES)
KNOTS = _reserve((MAX_KNOTS + 4) * KNOT)
LOG_FLUX = _reserve(MAX_KNOTS + 4)
CURVE = (MAX_KNOTS + 6) * PIECE
CURVES = _reserve(4 * CURVE)
"""Both bounds' curves, for two solutions that can be compared."""

_local = threading.local()


def scratch() -> Floats:
    """Return this thread's scratch memory, aligned to cache lines. Few pages are ever touched."""
    if not hasattr(_local, "memory"):
        memory = np.empty((_size + 1) * WIDTH)
        _local.memory = memory[-memory.ctypes.data % 64 // 8 :]
    return _local.memory


@inline
def knot_at(work: Rows, index: int) -> Rows:
    """Point at the rows of one knot."""
    return work + (KNOTS + index * KNOT)
