"""The log density at one bound, as pieces that cover all times.

Between knots it is a polynomial in log time, so it is positive and accurate in both tails. Before
the first knot that stands clear of the solver's noise it follows the short-time limit, and after
the last it decays exponentially.
"""

import math
from typing import NamedTuple

from ddmx.solvers.compiled.decorators import inline, routine
from ddmx.solvers.compiled.exp_log import log
from ddmx.solvers.compiled.vectors import Vec, maximum, minimum, splat, sqrt
from ddmx.solvers.general import memory as at
from ddmx.solvers.general.density.approach import Approach, free_passage
from ddmx.solvers.general.levels import STEP_ERROR
from ddmx.solvers.general.memory import KNOT, PIECE, STENCIL, knot_at
from ddmx.solvers.general.rows import Rows, base

NEAR, WIDTH, OFFSET, LINEAR, PULL = range(at.POWERS, at.POWERS + 5)
"""The rows of the first piece. The last has ``OFFSET`` and ``LINEAR``."""
_FAINT = 1e-13  # a peak of flux × time below this is taken for numerical noise; a judgement


class Curve(NamedTuple):
    """Pieces 0 to ``last``, each of which ends where the next starts."""

    rows: Rows
    last: int


@inline
def polynomial(piece: Rows, t: Vec) -> tuple[Vec, Vec, Vec]:
    """Return an inner piece's log density and its first two derivatives in log time."""
    x = log(t - piece[at.ORIGIN]) - piece[at.CENTRE]
    value, slope, bend = piece[at.POWERS + STENCIL - 1], splat(0.0), splat(0.0)
    for power in range(STENCIL - 2, -1, -1):
        bend, slope = bend * x + slope, slope * x + value
        value = value * x + piece[at.POWERS + power]
    return value, slope, 2.0 * bend


@inline
def _pulled(pull: Vec, near: Vec, t: Vec) -> Vec:
    """Return the drift times the mean distance that the arrivals from a wide range have come."""
    return pull * sqrt(near * near + 0.5 * math.pi * t)


@routine
def log_density(curve: Curve, index: int, t: Vec) -> Vec:
    """Return the log density at a positive time in piece ``index``."""
    piece = curve.rows + index * PIECE
    if index == curve.last:
        return piece[OFFSET] + piece[LINEAR] * (t - piece[at.START])
    if index > 0:
        return polynomial(piece, maximum(t, piece[at.ORIGIN] + 1e-16 * t))[0]
    t = maximum(t, 1e-100)
    correction = piece[OFFSET] + piece[LINEAR] * t + _pulled(piece[PULL], piece[NEAR], t)
    return free_passage(piece[NEAR], piece[WIDTH], t) + correction


@inline
def _read(work: Rows, knot: int, row: int) -> float:
    return base(knot_at(work, knot)[row])


@inline
def _height(work: Rows, knot: int, side: int) -> float:
    """Return the probability per unit of log time."""
    return _read(work, knot, at.FLUX + side) * _read(work, knot, at.TIME)


@routine
def _trusted(work: Rows, knots: int, side: int, onset: float, level: int) -> tuple[int, int, float]:
    """Return the first and last knots above the noise, and the deepest negative height."""
    begin = 0
    while begin < knots - 1 and _read(work, begin, at.TIME) < onset:
        begin += 1
    peak, dip = begin, 0.0
    for k in range(begin, knots):
        peak = k if _height(work, k, side) > _height(work, peak, side) else peak
        dip = max(dip, -_height(work, k, side))
    top, matters = _height(work, peak, side), max(STEP_ERROR[level], 2e-6)
    whole = _read(work, knots - 1, at.ABSORBED + side)
    if top < _FAINT or (top < 1e-5 and (dip > 0.03 * top or whole < 0.02 * top)):
        return peak, peak, dip
    first, last = peak, peak
    while first > begin and (
        _height(work, first - 1, side) > 5 * matters * top
        or _read(work, first - 1, at.ABSORBED + side) > matters
    ):
        first -= 1
    while last < knots - 1 and (
        _height(work, last + 1, side) > 1e-9 * top
        or whole - _read(work, last + 1, at.ABSORBED + side) > matters
    ):
        last += 1
    while _height(work, first, side) <= 0:
        first += 1
    while _height(work, last, side) <= 0:
        last -= 1
    return first, last, dip


@routine
def _interpolate(work: Rows, piece: Rows, begin: int, count: int) -> None:
    """Write the polynomial through ``count`` knots from ``begin``, in powers about the centre."""
    clocks, powers = knot_at(work, begin) + at.CLOCK, piece + at.POWERS
    for j in range(STENCIL):
        powers[j] = work[at.LOG_FLUX + begin + j] if j < count else splat(0.0)
    for order in range(1, count):
        for j in range(count - 1, order - 1, -1):
            span = clocks[j * KNOT] - clocks[(j - order) * KNOT]
            powers[j] = (powers[j] - powers[j - 1]) / span
    for order in range(count - 2, -1, -1):
        shift = piece[at.CENTRE] - clocks[order * KNOT]
        for j in range(order, count - 1):
            powers[j] = powers[j] + shift * powers[j + 1]


@routine
def _inner_piece(work: Rows, piece: Rows, k: int, first: int, last: int) -> None:
    """Write the piece between knots ``k`` and ``k + 1``. Stencils never span a rough time."""
    here, after = knot_at(work, k), knot_at(work, k + 1)
    since = base(after[at.SINCE])
    piece[at.START], piece[at.ORIGIN] = here[at.TIME], after[at.SINCE]
    piece[at.CENTRE] = 0.5 * (here[at.CLOCK] + after[at.CLOCK])
    begin, end = k + 1, k + 2
    if base(here[at.SINCE]) == since:
        for _ in range(STENCIL - 1):
            earlier = begin > first and _read(work, begin - 1, at.SINCE) == since
            later = end <= last and _read(work, end, at.SINCE) == since
            if earlier and (k + 1 - begin <= end - k - 1 or not later):
                begin -= 1
            elif later:
                end += 1
    _interpolate(work, piece, begin, end - begin)
    chord = 0.5 * base(work[at.LOG_FLUX + k] + work[at.LOG_FLUX + k + 1])
    if end - begin > 2 and not abs(base(piece[at.POWERS]) - chord) < 0.7:
        _interpolate(work, piece, k, 2)


@routine
def _first_piece(work: Rows, piece: Rows, way: Approach, first: int) -> None:
    """Fit the short-time limit to two knots. It is exact for constant drift from a point."""
    t, later = knot_at(work, first)[at.TIME], knot_at(work, first + 1)[at.TIME]
    excess = work[at.LOG_FLUX + first] - free_passage(way.near, way.width, t)
    change = work[at.LOG_FLUX + first + 1] - free_passage(way.near, way.width, later) - excess
    if base(way.near) ** 2 < 4 * base(t) < base(way.width) ** 2:
        # With starts next to the bound, the limit at time zero is the better second point.
        piece[PULL], piece[LINEAR] = way.pull, (excess - _pulled(way.pull, way.near, t)) / t
    else:
        # The density must not rise towards earlier times.
        piece[LINEAR] = maximum(change / (later - t), -0.5 * way.near * way.near / (t * t))
        piece[OFFSET] = excess - piece[LINEAR] * t


@routine
def _faint_curve(rows: Rows, way: Approach) -> Curve:
    """Stand in for a density that never rises above the noise, as if the drift were constant."""
    distance = way.near + way.width
    rows[OFFSET] = minimum(way.pull * way.near, -12.0)
    rows[LINEAR] = -(1.0 + 0.5 * rows[OFFSET] * rows[OFFSET]) / (distance * distance)
    curve, tail = Curve(rows, 1), rows + PIECE
    tail[at.START] = distance * distance
    tail[OFFSET], tail[LINEAR] = log_density(curve, 0, tail[at.START]), rows[LINEAR]
    return curve


@routine
def build_curve(
    work: Rows, rows: Rows, knots: int, side: int, way: Approach, level: int
) -> tuple[Curve, float]:
    """Turn the flux at the knots into a curve. Also return how far the flux fell below zero."""
    first, last, dip = _trusted(work, knots, side, way.onset, level)
    for row in range(PIECE):
        rows[row] = 0.0
    rows[NEAR], rows[WIDTH] = way.near, way.width
    for index in range(last - first + 2):
        rows[index * PIECE + at.MASS] = math.nan
    if last == first:
        return _faint_curve(rows, way), max(dip, _height(work, first, side))
    for k in range(first, last + 1):
        knot = knot_at(work, k)
        knot[at.CLOCK] = log(knot[at.TIME] - knot[at.SINCE])
        least = 1e-12 if base(knot[at.FLUX + side]) <= 0 else 1e-300
        work[at.LOG_FLUX + k] = log(maximum(knot[at.FLUX + side], least))
    _first_piece(work, rows, way, first)
    for k in range(first, last):
        _inner_piece(work, rows + (k - first + 1) * PIECE, k, first, last)
    tail, t = rows + (last - first + 1) * PIECE, knot_at(work, last)[at.TIME]
    fall = work[at.LOG_FLUX + last] - work[at.LOG_FLUX + last - 1]
    tail[at.START], tail[OFFSET] = t, work[at.LOG_FLUX + last]
    tail[LINEAR] = minimum(fall / (t - knot_at(work, last - 1)[at.TIME]), -0.1 / t)
    return Curve(rows, last - first + 1), dip
