"""Integrals of a density curve. They only ever add positive terms, so tails keep their digits."""

import math

from ddmx.solvers.compiled.decorators import inline, routine
from ddmx.solvers.compiled.exp_log import exp, log
from ddmx.solvers.compiled.vectors import Vec, maximum, splat, sqrt
from ddmx.solvers.general.density.curve import LINEAR, NEAR, OFFSET, Curve, log_density
from ddmx.solvers.general.memory import MASS, MOMENT, ORIGIN, PIECE, POWERS, START
from ddmx.solvers.general.polynomials import gauss
from ddmx.solvers.general.rows import base

FOREVER = 1e100  # a finite stand-in for an infinite time
_NODES, _WEIGHTS = gauss(4)
_PARTS = 30  # at two e-folds each, enough for the exponential tail to fall to 1e-26


@inline
def find_piece(curve: Curve, t: float, guess: int) -> int:
    """Return the piece that holds ``t``, searching from ``guess``."""
    index = min(guess, curve.last)
    while index > 0 and t < base(curve.rows[index * PIECE + START]):
        index -= 1
    while index < curve.last and t >= base(curve.rows[(index + 1) * PIECE + START]):
        index += 1
    return index


@inline
def piece_end(curve: Curve, index: int) -> Vec:
    """Return the time at which a piece ends."""
    return curve.rows[(index + 1) * PIECE + START] if index < curve.last else splat(FOREVER)


@routine
def _gauss(curve: Curve, index: int, low: Vec, high: Vec, pivot: Vec) -> tuple[Vec, Vec]:
    """Integrate in the root of time, in which a start on the bound is smooth."""
    origin = curve.rows[index * PIECE + ORIGIN] if index < curve.last else splat(0.0)
    root = sqrt(maximum(low - origin, 0.0))
    span = (high - low) / maximum(sqrt(maximum(high - origin, 0.0)) + root, 1e-150)
    mass, moment = splat(0.0), splat(0.0)
    for j in range(len(_NODES)):
        u = root + span * _NODES[j]
        t = origin + u * u
        term = exp(log_density(curve, index, t)) * (2 * _WEIGHTS[j]) * u * span
        mass += term
        moment += term * (t - pivot)
    return mass, moment


@routine
def _within(curve: Curve, index: int, low: Vec, high: Vec) -> tuple[Vec, Vec]:
    """Return the mass in part of one piece, and its moment about ``low``."""
    if 0 < index < curve.last:
        return _gauss(curve, index, low, high, low)
    # The outer pieces span many e-folds: work outward in parts until nothing is added.
    piece, mass, moment = curve.rows + index * PIECE, splat(0.0), splat(0.0)
    begin, end = low, high
    for part in range(_PARTS):
        if index > 0:
            end = begin - 2.0 / piece[LINEAR]
            done = base(end) >= base(high)
            end = high if done else end
        else:
            begin = end / (1.0 + 3.0 / (1.0 + 0.75 * base(piece[NEAR]) ** 2 / end))
            done = base(begin) <= base(low) or part == _PARTS - 1
            begin = low if done else begin
        more, turn = _gauss(curve, index, begin, end, low)
        mass, moment = mass + more, moment + turn
        if done or base(more) < 1e-9 * base(mass):
            break
        begin, end = end, begin
    return mass, moment


@routine
def whole_piece(curve: Curve, index: int) -> tuple[Vec, Vec]:
    """Return a piece's mass and its moment about its start, computing them on first use."""
    piece = curve.rows + index * PIECE
    if math.isnan(base(piece[MASS])):
        piece[MASS], piece[MOMENT] = _within(curve, index, piece[START], piece_end(curve, index))
    return piece[MASS], piece[MOMENT]


@routine
def integrate(curve: Curve, low: Vec, high: Vec, guess: int) -> tuple[Vec, Vec]:
    """Return the probability between two times, and its moment about ``low``."""
    mass, moment = splat(0.0), splat(0.0)
    # Times that are equal in lane 0 may differ in the others, so they are still integrated.
    if base(high) <= 0 or base(high) < base(low) or base(low) >= FOREVER:
        return mass, moment
    first = find_piece(curve, base(low), guess)
    last = find_piece(curve, base(high), first)
    for index in range(first, last + 1):
        cut_below = index == first and base(low) > 0
        cut_above = index == last and base(high) < FOREVER
        begin = low if cut_below else curve.rows[index * PIECE + START]
        if cut_below or cut_above:
            end = high if cut_above else piece_end(curve, index)
            more, turn = _within(curve, index, begin, end)
        else:
            more, turn = whole_piece(curve, index)
        mass, moment = mass + more, moment + turn + more * (begin - low)
    return mass, moment


@routine
def rescale(curve: Curve, until: Vec, mass: Vec) -> None:
    """Scale a curve so that it holds ``mass`` by ``until``, if that is a slight correction."""
    ratio = mass / integrate(curve, splat(0.0), until, 0)[0]
    if base(mass) > 1e-4 and abs(base(ratio) - 1) < 1e-2:
        shift = log(ratio)
        for index in range(curve.last + 1):
            piece = curve.rows + index * PIECE
            level = POWERS if 0 < index < curve.last else OFFSET
            piece[level] = piece[level] + shift
            piece[MASS], piece[MOMENT] = piece[MASS] * ratio, piece[MOMENT] * ratio
