"""The probability that a trial is recorded at all, where some RTs were cut off.

Every trial's likelihood is divided by it. It is a sum of events, so any solver can supply it.
"""

import numpy as np
from numpy.typing import ArrayLike

from ddmx.arrays import Bools, Floats
from ddmx.solvers.contract import ST0, SZ, Cells, Cutoffs, Observations, Solver
from ddmx.solvers.wiener import WienerSolver
from ddmx.solvers.wiener.cutoffs import SMALLEST, recorded


def lapse_between(low: ArrayLike, high: ArrayLike, window: ArrayLike) -> Floats:
    """Return the chance that a lapse, with either response, falls between two times."""
    return (np.clip(high, 0, window) - np.clip(low, 0, window)) / window


class _Events:
    """Up to three events for each cell, which together are all that could be recorded."""

    def __init__(self, cutoffs: Cutoffs) -> None:
        closed, late = np.isfinite(cutoffs.high), np.isfinite(cutoffs.late)
        self.used = np.array([np.ones_like(closed), closed, late])
        self.cell = np.nonzero(self.used)[1]
        low = np.array([cutoffs.low, cutoffs.low, cutoffs.late])[self.used]
        high = np.array([cutoffs.high, cutoffs.high, np.full(len(late), np.inf)])[self.used]
        response = np.array([1.0 * closed, -1.0 * closed, 0.0 * late])[self.used]
        lapse = lapse_between(low, high, cutoffs.window[self.cell]) / (1 + np.abs(response))
        self.observations = Observations(low, high, response, np.ones(len(low)), lapse)
        self.cells = Cells(np.arange(len(low)), np.arange(1, len(low) + 1))

    @np.errstate(invalid="ignore")
    def total(self, log: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        """Return the log of each cell's sum over its events, and its gradient."""
        logs = np.full(self.used.shape, -np.inf)
        logs[self.used] = log
        total = np.logaddexp.reduce(logs, axis=0)
        parts = gradient * np.exp(log - total[self.cell])
        return total, np.array([np.bincount(self.cell, row) for row in parts])


def log_recorded(solver: Solver, values: Floats, cutoffs: Cutoffs, rough: bool = False) -> Floats:
    """Return the log of each cell's chance that a trial is recorded.

    A ``rough`` one is only needed where that chance is not tiny.
    """
    if isinstance(solver, WienerSolver) and not (values[SZ].any() or values[ST0].any()):
        chance = recorded(np.ascontiguousarray(values), cutoffs)
        if rough or (chance > SMALLEST).all():
            return np.log(np.maximum(chance, 1e-300))
    events = _Events(cutoffs)
    log = solver.pointwise(values[:, events.cell], events.observations, events.cells)
    return events.total(log, np.zeros((0, len(log))))[0]


@np.errstate(invalid="ignore")
def loglik_if_recorded(
    solver: Solver,
    values: Floats,
    seen: Observations,
    cells: Cells,
    cutoffs: Cutoffs,
    wanted: Bools,
) -> tuple[Floats, Floats]:
    """Do the work of `Solver.loglik`, given that each observation was recorded."""
    events, count = _Events(cutoffs), values.shape[1]
    if solver.exact:
        loglik, gradient = solver.loglik(values, seen, cells, wanted)
        extra = solver.loglik(values[:, events.cell], events.observations, events.cells, wanted)
    else:
        # In one call, a cell and its events are served by the same solve.
        both = solver.loglik(
            np.hstack([values, values[:, events.cell]]),
            Observations(*map(np.concatenate, zip(seen, events.observations, strict=True))),
            Cells(*np.hstack([cells, np.add(events.cells, len(seen.low))])),
            wanted,
        )
        loglik, gradient = both[0][:count], both[1][:, :count]
        extra = both[0][count:], both[1][:, count:]
    log, slope = events.total(*extra)
    loglik = np.where(log == -np.inf, -np.inf, loglik - cutoffs.weight * log)
    return loglik, np.ascontiguousarray(gradient - cutoffs.weight * slope)
