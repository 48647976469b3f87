"""The one rule by which every model meets trials.

An observation's probability is a weighted sum of events in decision time plus the lapse, over the
probability of being recorded at all.
"""

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.limits import check_limit
from ddmx.observation.cutoffs import KeptOutcomes, is_cut_off
from ddmx.observation.general_route import GeneralRoute
from ddmx.observation.lapses import sample_lapses
from ddmx.observation.nondecision import sample_nondecision
from ddmx.solvers.contract import OWN, P_OUTLIER, Cells, Cutoffs, Observations, Route, Solver

_MOST_ATTEMPTS = 2000
"""Enough for a million trials of which one in a hundred is kept."""


class ObservationModel:
    """The recorded responses and RTs that follow from a solver's decisions.

    It takes the solver's fused kernels if there are any, and otherwise the general route.
    """

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        self.route = solver if isinstance(solver, Route) else GeneralRoute(solver)

    @np.errstate(invalid="ignore")
    def loglik(
        self,
        values: Floats,
        seen: Observations,
        cells: Cells,
        wanted: Bools,
        cutoffs: Cutoffs | None = None,
    ) -> tuple[Floats, Floats]:
        """Return each cell's log-likelihood, and the ``wanted`` rows of its gradient."""
        if cutoffs is None:
            return self.route.loglik(values, seen, cells, wanted)
        kept, count = KeptOutcomes(cutoffs, self.solver.n_responses), values.shape[1]
        if self.solver.exact:
            loglik, gradient = self.route.loglik(values, seen, cells, wanted)
            extra = self.route.loglik(values[:, kept.cell], kept.observations, kept.cells, wanted)
        else:
            # In one call, a cell and its outcomes are served by the same solve.
            both = self.route.loglik(
                np.hstack([values, values[:, kept.cell]]),
                Observations(*map(np.concatenate, zip(seen, kept.observations, strict=True))),
                Cells(*np.hstack([cells, np.add(kept.cells, len(seen.low))])),
                wanted,
            )
            loglik, gradient = both[0][:count], both[1][:, :count]
            extra = both[0][count:], both[1][:, count:]
        log, slope = kept.total(*extra)
        loglik = np.where(log == -np.inf, -np.inf, loglik - cutoffs.weight * log)
        return loglik, np.ascontiguousarray(gradient - cutoffs.weight * slope)

    def pointwise(
        self, values: Floats, seen: Observations, cells: Cells, cutoffs: Cutoffs | None = None
    ) -> Floats:
        """Return each observation's unweighted log-likelihood, cell after cell."""
        log = self.route.pointwise(values, seen, cells)
        if cutoffs is not None:
            log -= np.repeat(self.log_recorded(values, cutoffs), cells.end - cells.begin)
        return log

    def log_recorded(self, values: Floats, cutoffs: Cutoffs, rough: bool = False) -> Floats:
        """Return the log of each cell's chance that a trial is recorded.

        A ``rough`` one is only needed where that chance is not tiny.
        """
        if (chance := self.route.recorded(values, cutoffs, rough)) is not None:
            return np.log(chance)
        kept = KeptOutcomes(cutoffs, self.solver.n_responses)
        log = self.route.pointwise(values[:, kept.cell], kept.observations, kept.cells)
        return kept.total(log, np.zeros((0, len(log))))[0]

    def sample(
        self, values: Floats, counts: Ints, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Return ``counts[c]`` random RTs and responses per cell, with no lapses or cut-offs."""
        check_limit("bytes in one array", 8 * int(counts.sum()), "Simulate fewer trials at a time.")
        rt, response = self.solver.sample(values[OWN:], counts, rng)
        rt += sample_nondecision(values, counts, rng)
        return rt, response

    def sample_recorded(
        self, values: Floats, counts: Ints, rng: np.random.Generator, cutoffs: Cutoffs
    ) -> tuple[Floats, Floats] | None:
        """Like `sample`, with lapses, repeating a trial until it is kept; None if one never is."""
        cell = np.repeat(np.arange(len(counts)), counts)
        rt, response, lost = np.empty(len(cell)), np.empty(len(cell)), np.arange(len(cell))
        for _ in range(_MOST_ATTEMPTS):
            rt[lost], response[lost] = self.sample(values[:, counts > 0], counts[counts > 0], rng)
            if values[P_OUTLIER].any():
                lapse = lost[rng.random(len(lost)) < values[P_OUTLIER, cell[lost]]]
                window = cutoffs.window[cell[lapse]]
                rt[lapse], response[lapse] = sample_lapses(window, self.solver.n_responses, rng)
            if not np.isfinite([cutoffs.low, cutoffs.high]).any():
                return rt, response
            lost = lost[is_cut_off(rt[lost], cutoffs.take(cell[lost]))]
            if not lost.size:
                return rt, response
            counts = np.bincount(cell[lost], minlength=len(counts))
        return None
