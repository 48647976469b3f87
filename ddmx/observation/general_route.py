"""The likelihood for any solver: a weighted sum of events in decision time, plus the lapse."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.observation.nondecision import nodes
from ddmx.solvers import contract
from ddmx.solvers.contract import OWN, P_OUTLIER, ST0, Cells, Observations
from ddmx.solvers.differences import slope

_AT_ONCE = 8192
"""Events in one call of the solver: enough to hide Python's overhead, and a bound on memory."""


class GeneralRoute(contract.Route):
    """Adds non-decision time and lapses to the decisions of a solver."""

    def __init__(self, solver: contract.Solver) -> None:
        self.solver = solver

    def loglik(
        self, values: Floats, observations: Observations, cells: Cells, wanted: Bools
    ) -> tuple[Floats, Floats]:
        totals = np.zeros((1 + len(values), values.shape[1]))
        for seen, cell in _blocks(values, observations, cells):
            log, gradient = self._each(values[:, cell], seen, wanted)
            present, first = np.unique(cell, return_index=True)
            weighted = seen.weight * np.vstack([log, gradient])
            totals[:, present] += np.add.reduceat(weighted, first, axis=1)
        return totals[0], totals[1:]

    def pointwise(self, values: Floats, observations: Observations, cells: Cells) -> Floats:
        blocks = _blocks(values, observations, cells)
        return np.concatenate([[], *(self._log(seen, values[:, cell]) for seen, cell in blocks)])

    def _log(self, seen: Observations, values: Floats) -> Floats:
        return self._each(values, seen, np.zeros(len(values), dtype=bool))[0]

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def _each(self, values: Floats, seen: Observations, wanted: Bools) -> tuple[Floats, Floats]:
        """Return logs and their gradients, for ``values`` with a column per observation."""
        times, weights = nodes(values, seen.low, seen.high)
        of = np.nonzero(used := weights > 0)[1]
        low, high = seen.low[of] - times[used], seen.high[of] - times[used]
        events = contract.Events(low, high, seen.response[of], of)
        log_event, slopes = self.solver.log_probability(values[OWN:], events, wanted[OWN:])
        terms = np.full(used.shape, -np.inf)
        terms[used] = log_event + np.log(weights[used])
        log_own, rate = np.logaddexp.reduce(terms), values[P_OUTLIER]
        log = np.logaddexp(log_own + np.log1p(-rate), np.log(np.where(rate, rate * seen.lapse, 0)))

        gradient, share = np.zeros(values.shape), (1 - rate[of]) * np.exp(terms[used] - log[of])
        for row in np.flatnonzero(wanted).tolist():
            if row == P_OUTLIER:
                gradient[row] = seen.lapse * np.exp(-log) - np.exp(log_own - log)
            elif row < OWN:
                gradient[row] = slope(partial(self._log, seen), values, row, log, np.inf)
            else:
                parts = np.where(share > 0, share * slopes[row - OWN], 0.0)
                gradient[row] = np.bincount(of, parts, len(log))
        return log, gradient


def _blocks(
    values: Floats, observations: Observations, cells: Cells
) -> Iterator[tuple[Observations, Ints]]:
    """Yield the cells' observations a block at a time, with the cell of each."""
    rows, cell = cells.members, np.repeat(np.arange(values.shape[1]), cells.end - cells.begin)
    size = _AT_ONCE // 32 if values[ST0].any() else _AT_ONCE
    for first in range(0, len(rows), size):
        block = slice(first, first + size)
        yield Observations(*(field[rows[block]] for field in observations)), cell[block]
