"""Arrange a call's cells into solves, and the wanted derivatives into lanes."""

import math

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.responses import NO_RESPONSE
from ddmx.solvers.compiled.decorators import kernel
from ddmx.solvers.contract import SZ, Cells, Observations, Z
from ddmx.solvers.general.rows import WIDTH

FIRST_HORIZON, HORIZON_GROWTH = 4.0, 8.0  # a judgement; few horizons let cells share solves
ENDLESS = 1e7
"""Seconds that stand in for an infinite horizon."""
_NUDGE = 2.0**-23  # about 1e-7 of a parameter's size; a judgement


@kernel
def horizons_of(observations: Observations, cells: Cells) -> Floats:
    """Return a round time by which each cell's observations are over."""
    horizons = np.full(len(cells.begin), FIRST_HORIZON)
    for c in range(len(horizons)):
        if c > 0 and cells.begin[c] == cells.begin[c - 1] and cells.end[c] == cells.end[c - 1]:
            horizons[c] = horizons[c - 1]
            continue
        for i in range(cells.begin[c], cells.end[c]):
            unanswered = observations.response[i] == NO_RESPONSE
            latest = observations.low[i] if unanswered else observations.high[i]
            while horizons[c] < min(latest, ENDLESS):
                horizons[c] *= HORIZON_GROWTH
    return horizons


def group(values: Floats, horizons: Floats) -> tuple[Ints, Ints]:
    """Return an order of the cells, and where in it each distinct solve begins and ends."""
    keys = np.vstack([values[Z:], horizons])
    order = np.lexsort(keys)
    keys = keys[:, order]
    new = np.ones(len(order) + 1, dtype=bool)
    new[1:-1] = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
    return order, np.flatnonzero(new)


@kernel
def nudge(values: Floats, rows: Ints, scales: Floats, ceilings: Floats) -> tuple[Floats, Floats]:
    """Return ``values`` on (parameter, cell, lane), with ``rows[i]`` nudged in lane ``i + 1``.

    Also return the nudges, on (cell, i). A start range only ever shrinks, so that it stays
    within the bounds: a nudge of ``z`` takes twice as much off ``sz``.
    """
    parameters, cells = values.shape
    lanes, steps = np.empty((parameters, cells, WIDTH)), np.empty((cells, len(rows)))
    for c in range(cells):
        for row in range(parameters):
            for lane in range(WIDTH):
                lanes[row, c, lane] = values[row, c]
        for i, row in enumerate(rows):
            value = values[row, c]
            size = min(values[Z, c], 1 - values[Z, c]) if row in (Z, SZ) else abs(value)
            step = _NUDGE * 2.0 ** np.floor(np.log2(max(size, scales[row])))
            if value + step > ceilings[row] or (row == SZ and value > step):
                step = -step
            lanes[row, c, i + 1] = value + step
            steps[c, i] = lanes[row, c, i + 1] - value
            if row == Z and values[SZ, c] > 2 * step:
                lanes[SZ, c, i + 1] -= 2 * step
    return lanes, steps


@kernel
def differences(totals: Floats, lanes: Floats, steps: Floats, rows: Ints, gradient: Floats) -> None:
    """Fill the ``rows`` of ``gradient`` from the log-likelihoods in the lanes of `nudge`."""
    for c in range(len(totals)):
        if totals[c, 0] == -math.inf:
            continue
        for i in range(len(rows) - 1, -1, -1):
            change = totals[c, i + 1] - totals[c, 0]
            if rows[i] == Z:
                change -= gradient[SZ, c] * (lanes[SZ, c, i + 1] - lanes[SZ, c, 0])
            gradient[rows[i], c] = change / steps[c, i]
