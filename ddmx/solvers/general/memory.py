"""The solver's sizes and accuracy levels, and the map of its scratch memory."""

import threading

import numpy as np

from ddmx.arrays import Floats
from ddmx.solvers.general.rows import WIDTH

DEGREE = 6
"""Of the polynomial on one spectral element."""
SAMPLES = 12
"""Values of a model's methods per panel of state or time."""

MAX_PANELS = 256
MAX_ELEMENTS = 600
MAX_KNOTS = 6000
MAX_GRID = 4000
MAX_SNAPSHOTS = 24

# By accuracy level; the last two serve only to refine.
ELEMENTS_PER_RADIAN = (0.15, 0.22, 0.33, 0.5, 0.75, 1.1)
STEP_ERROR = (8e-4, 4e-5, 4e-6, 4e-7, 4e-8, 4e-9)
STEP_SHARE = (0.65, 0.5, 0.33, 0.22, 0.15, 0.1)
"""The longest time step, as a share of the time so far."""
EARLIEST = (3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5)
"""Seconds before which a start range that touches a bound follows its short-time limit."""
LEVELS = len(STEP_ERROR)

# The rows of one piece of a density curve.
START, ORIGIN, CENTRE, MASS, MOMENT, POWERS = range(6)
STENCIL = 6
PIECE = POWERS + STENCIL
# The rows of one knot. FLUX and ABSORBED are followed by the same for the upper bound.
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
