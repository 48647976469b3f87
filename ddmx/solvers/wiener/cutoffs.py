"""Deadlines and RT cut-offs by the survival series, for a DDM without ``sz`` and ``st0``."""

import math

import numpy as np

from ddmx.arrays import Floats
from ddmx.solvers.compiled.decorators import inline, kernel, routine
from ddmx.solvers.contract import P_OUTLIER, Cutoffs
from ddmx.solvers.wiener.survival import survivals

SMALLEST = 1e-7
"""The series errs by up to 1e-12, a share of 1e-5 here, so smaller chances go to quadrature."""


@inline
def _lapses_after(time: float, window: float) -> float:
    return 1 - min(max(time, 0.0), window) / window


@routine
def _recorded(values: Floats, cutoffs: Cutoffs, first: int, count: int, work: Floats) -> None:
    """Put the chance of being recorded in ``work[0, -1]``, and its gradient in the rows above.

    The cells are the first ``count`` of ``values``, and ``first`` onwards in ``cutoffs``.
    """
    rows, total, part = values.shape[0], work[0], work[1]
    total[:, :count] = 0.0
    for times, sign in ((cutoffs.low, 1.0), (cutoffs.high, -1.0), (cutoffs.late, 1.0)):
        own, finite = times[first : first + count], False
        for c in range(count):
            finite |= math.isfinite(own[c])
            lapses = _lapses_after(own[c], cutoffs.window[first + c])
            total[P_OUTLIER, c] += sign * lapses
            part[rows, c] = own[c] < 0
        if finite:
            survivals(values, own, count, part[rows], part[:rows])
        for row in range(0 if finite else rows, rows + 1):
            for c in range(count):
                total[row, c] += sign * part[row, c]
    for c in range(count):
        lapses, p = total[P_OUTLIER, c], values[P_OUTLIER, c]
        for row in range(rows):
            total[row, c] *= 1 - p
        total[P_OUTLIER, c] = lapses - total[rows, c]
        total[rows, c] += p * total[P_OUTLIER, c]


@routine
def add_log_recorded(
    values: Floats, cutoffs: Cutoffs, first: int, work: Floats, loglik: Floats, gradient: Floats
) -> None:
    """Add ``cutoffs.weight`` times the log chance of being recorded to each cell of ``loglik``."""
    count, rows = len(loglik), values.shape[0]
    _recorded(values, cutoffs, first, count, work)
    for c in range(count):
        weight, chance = cutoffs.weight[first + c], work[0, rows, c]
        if weight != 0:
            loglik[c] += weight * math.log(chance) if chance > SMALLEST else math.nan
            for row in range(rows):
                gradient[row, c] += weight / chance * work[0, row, c]


@kernel
def recorded(values: Floats, cutoffs: Cutoffs) -> Floats:
    """Return each cell's chance of being recorded."""
    work = np.empty((2, values.shape[0] + 1, values.shape[1]))
    _recorded(values, cutoffs, 0, values.shape[1], work)
    return work[0, -1]
