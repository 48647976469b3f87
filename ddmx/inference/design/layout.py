"""Compiled maps from coefficients to parameter values in cells, and back for gradients.

A *problem* is one subject with one vector of coefficients. A batch may hold a subject many times.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from ddmx.arrays import Bools, Floats, Ints
from ddmx.inference.formulas.links import ABS, IDENTITY, LOG, SQUARE
from ddmx.solvers.compiled.decorators import inline, kernel, routine
from ddmx.solvers.contract import Cells

# How a model's `share_range` is kept between 0 and 1 when its centre and width are both estimated:
# one yields, by being a share of the room that the other leaves, or a wall holds the width back.
UNCOUPLED, CENTRE_YIELDS, WIDTH_YIELDS, WIDTH_AT_WALL = range(4)
Wall = tuple[float, float, float, float]
NO_WALL: Wall = (-math.inf, math.inf, 0.0, 0.0)


class Layout(NamedTuple):
    """Parameter ``p`` has coefficients ``first[p]:first[p + 1]``; subject ``s`` has cells
    ``start[s]:start[s + 1]``.

    ``matrix`` has a column per cell. ``row[p]`` is the first of the parameter's rows in it, or -1
    if it does not vary over cells. A parameter without coefficients has the value of that row, or
    else ``limits[p, 0]``; for the others ``limits`` belongs to the ``link``.

    ``walls[p]`` keeps a formula within bounds that its link does not. On the link's scale it holds
    the low and the high bound, at which values are cut; a margin inside them; and the stiffness of
    a quadratic penalty beyond that margin, which keeps a fit from relying on the cut. Its last row
    is the wall of the ``coupling``, which ties the two parameters numbered ``coupled``.

    Each row of ``item`` says for every cell which item effect, if not -1, is added on the link's
    scale to the parameter in ``item_target``. A problem may hold those effects after its
    coefficients; otherwise they are the constant ``item_effects``.
    """

    matrix: Floats
    sign: Floats
    start: Ints
    begin: Ints
    end: Ints
    first: Ints
    row: Ints
    link: Ints
    limits: Floats
    walls: Floats
    signed: Bools
    coupling: int
    coupled: tuple[int, int]
    item: Ints
    item_target: Ints
    item_effects: Floats


@inline
def _linked(link: int, low: float, high: float, eta: float) -> tuple[float, float]:
    """Return a link's value and slope."""
    if link == ABS:
        return abs(eta), math.copysign(1.0, eta)
    if link == IDENTITY:
        return eta, 1.0
    if link == SQUARE:
        return low + eta * eta, 2 * eta
    if link == LOG:
        grown = math.exp(min(max(eta, -40.0), 20.0))
        return low + grown, grown
    share = 1 / (1 + math.exp(-min(max(eta, -30.0), 30.0)))
    return low + (high - low) * share, (high - low) * share * (1 - share)


# Reassociation lets the compiler vectorise a sum.
_summing = njit(fastmath={"reassoc", "contract"})


@_summing
def add_up(x: Floats) -> float:
    """Return the sum of a contiguous array."""
    total = 0.0
    for i in range(x.size):
        total += x[i]
    return total


@inline
def _multiply(x: Floats, y: Floats) -> None:
    for i in range(x.size):
        x[i] *= y[i]


@_summing
def _dot(x: Floats, y: Floats) -> float:
    total = 0.0
    for i in range(x.size):
        total += x[i] * y[i]
    return total


@inline
def _gather(effects: Floats, item: Ints, eta: Floats) -> None:
    for i in range(item.size):
        if item[i] >= 0:
            eta[i] += effects[item[i]]


@inline
def _scatter(gradient: Floats, item: Ints, out: Floats) -> None:
    for i in range(item.size):
        if item[i] >= 0:
            out[item[i]] += gradient[i]


@inline
def _is_walled(layout: Layout, p: int) -> bool:
    return layout.walls[p, 1] < math.inf or layout.walls[p, 0] > -math.inf


@routine
def expand_one(
    layout: Layout, coefs: Floats, subject: int, values: Floats, slopes: Floats, at: int
) -> None:
    """Write one problem's values from column ``at``, and their ``slopes`` for `collapse_one`.

    ``slopes`` has two rows for each parameter and one more. The second set keeps a walled formula's
    values before they are cut, and the last row serves the coupling.
    """
    c0, c1 = layout.start[subject], layout.start[subject + 1]
    n, rows = c1 - c0, values.shape[0]
    if n == 0:
        return
    for p in range(rows):
        k0, k1, row, link = layout.first[p], layout.first[p + 1], layout.row[p], layout.link[p]
        low, high, out = layout.limits[p, 0], layout.limits[p, 1], values[p, at : at + n]
        if row < 0:
            value = low
            if k1 > k0:
                value, slopes[p, at] = _linked(link, low, high, coefs[k0])
            for i in range(n):
                out[i] = value
        else:
            for i in range(n):
                out[i] = 0.0
            for k in range(max(k1 - k0, 1)):
                column, coef = layout.matrix[row + k, c0:c1], coefs[k0 + k] if k1 > k0 else 1.0
                for i in range(n):
                    out[i] += coef * column[i]
            for term in range(layout.item_target.size):
                if layout.item_target[term] == p:
                    own = coefs[layout.first[-1] :]
                    _gather(own if own.size else layout.item_effects, layout.item[term, c0:c1], out)
            for i in range(n if _is_walled(layout, p) else 0):
                slopes[rows + p, at + i] = out[i]
                out[i] = min(max(out[i], layout.walls[p, 0]), layout.walls[p, 1])
            eta, value, slope = math.nan, 0.0, 0.0
            for i in range(n if link != IDENTITY else 0):
                if out[i] != eta:
                    eta = out[i]
                    value, slope = _linked(link, low, high, eta)
                out[i], slopes[p, at + i] = value, slope
        if layout.signed[p]:
            sign = layout.sign[c0:c1]
            for i in range(n):
                out[i] *= sign[i]
    c, w = layout.coupled
    for i in range(at, at + n if layout.coupling != UNCOUPLED else at):
        centre, width = values[c, i], values[w, i]
        if layout.coupling == CENTRE_YIELDS:
            values[c, i], slopes[-1, i] = width / 2 + (1 - width) * centre, centre
        elif layout.coupling == WIDTH_YIELDS:
            values[w, i], slopes[-1, i] = width * 2 * min(centre, 1 - centre), width
        else:
            values[w, i], slopes[-1, i] = min(width, 2 * min(centre, 1 - centre)), width


@inline
def _push_back(walls: Floats, eta: Floats, gradient: Floats) -> float:
    """Add the walls' part to a gradient in ``eta``, and return their penalty."""
    penalty = 0.0
    for i in range(eta.size):
        excess = eta[i] - min(max(eta[i], walls[0] + walls[2]), walls[1] - walls[2])
        kept = gradient[i] if walls[0] <= eta[i] <= walls[1] else 0.0
        gradient[i] = kept - walls[3] * excess
        penalty += 0.5 * walls[3] * excess * excess
    return penalty


@routine
def collapse_one(
    layout: Layout,
    subject: int,
    state: tuple[Floats, Floats],
    gradient: Floats,
    at: int,
    out: Floats,
) -> float:
    """Turn a gradient by cell, which is overwritten, into ``out`` by coefficient.

    Returns the walls' penalty, which the gradient includes.
    """
    values, slopes = state
    c0, c1 = layout.start[subject], layout.start[subject + 1]
    n, rows, penalty = c1 - c0, values.shape[0], 0.0
    for k in range(out.size):
        out[k] = 0.0
    if n == 0:
        return penalty
    c, w = layout.coupled
    for i in range(at, at + n if layout.coupling != UNCOUPLED else at):
        centre, raw = values[c, i], slopes[-1, i]
        if layout.coupling == CENTRE_YIELDS:
            gradient[w, i] += gradient[c, i] * (0.5 - raw)
            gradient[c, i] *= 1 - values[w, i]
        elif layout.coupling == WIDTH_YIELDS:
            gradient[c, i] += gradient[w, i] * math.copysign(2 * raw, 0.5 - centre)
            gradient[w, i] *= 2 * min(centre, 1 - centre)
        else:
            excess = max(raw - 2 * min(centre, 1 - centre) + layout.walls[-1, 2], 0.0)
            push, cut = layout.walls[-1, 3] * excess, gradient[w, i] * (raw > values[w, i])
            gradient[c, i] += (cut + push) * math.copysign(2.0, 0.5 - centre)
            gradient[w, i] -= cut + push
            penalty += 0.5 * push * excess
    for p in range(rows):
        k0, k1, row = layout.first[p], layout.first[p + 1], layout.row[p]
        if k1 == k0:
            continue
        own = gradient[p, at : at + n]
        if layout.signed[p]:
            _multiply(own, layout.sign[c0:c1])
        if row < 0:
            out[k0] = slopes[p, at] * add_up(own)
            continue
        if layout.link[p] != IDENTITY:
            _multiply(own, slopes[p, at : at + n])
        if _is_walled(layout, p):
            penalty += _push_back(layout.walls[p], slopes[rows + p, at : at + n], own)
        for k in range(k1 - k0):
            out[k0 + k] = _dot(own, layout.matrix[row + k, c0:c1])
        for term in range(layout.item_target.size if out.size > layout.first[-1] else 0):
            if layout.item_target[term] == p:
                _scatter(own, layout.item[term, c0:c1], out[layout.first[-1] :])
    return penalty


@kernel
def expand(layout: Layout, coefs: Floats, subjects: Ints) -> tuple[Floats, Floats, Cells]:
    """Return values, slopes and cells for a batch of problems, side by side."""
    size = 0
    for subject in subjects:
        size += layout.start[subject + 1] - layout.start[subject]
    values, slopes = np.empty((layout.row.size, size)), np.empty((2 * layout.row.size + 1, size))
    cells, at = Cells(np.empty(size, np.int64), np.empty(size, np.int64)), 0
    for problem, subject in enumerate(subjects):
        expand_one(layout, coefs[problem], subject, values, slopes, at)
        for cell in range(layout.start[subject], layout.start[subject + 1]):
            cells.begin[at], cells.end[at] = layout.begin[cell], layout.end[cell]
            at += 1
    return values, slopes, cells


@kernel
def collapse(
    layout: Layout,
    coefs: Floats,
    subjects: Ints,
    state: tuple[Floats, Floats],
    loglik: Floats,
    gradient: Floats,
) -> tuple[Floats, Floats]:
    """Return the log-likelihood and its gradient for each problem of `expand`."""
    totals, out, at = np.empty(subjects.size), np.empty(coefs.shape), 0
    for problem, subject in enumerate(subjects):
        size = layout.start[subject + 1] - layout.start[subject]
        totals[problem] = add_up(loglik[at : at + size])
        totals[problem] -= collapse_one(layout, subject, state, gradient, at, out[problem])
        at += size
    return totals, out
