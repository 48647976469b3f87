"""The DDM's solver, and the fused kernels that it offers."""

from typing import NamedTuple

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.responses import NO_RESPONSE
from ddmx.solvers import contract
from ddmx.solvers.compiled.decorators import inline
from ddmx.solvers.contract import ST0, SZ, T0, Cells, Cutoffs, FusedSolver, Observations
from ddmx.solvers.wiener.cutoffs import SMALLEST, add_log_recorded, recorded
from ddmx.solvers.wiener.likelihood import by_cell, by_trial
from ddmx.solvers.wiener.sampling import sample

Out = tuple[Floats, Floats]
"""The log-likelihoods and their gradient, for a kernel to fill."""


class Series(NamedTuple):
    """The plan for trials that need no integral. A field that is None is not compiled in.

    ``tails`` weighs the chance of missing the deadline, and that of being recorded.
    """

    seen: Observations
    singletons: bool | None
    tails: tuple[Cutoffs, Cutoffs] | None


class WienerSolver(FusedSolver):
    """Solves the DDM, whose last parameters are ``v``, ``v_bias`` and ``sv`` in that order."""

    def loglik(
        self, values: Floats, observations: Observations, cells: Cells, wanted: Bools
    ) -> tuple[Floats, Floats]:
        out, gradient = np.empty(values.shape[1]), np.empty(values.shape)
        _run(values, observations, cells, out, gradient)
        return out, gradient

    def pointwise(self, values: Floats, observations: Observations, cells: Cells) -> Floats:
        sizes = cells.end - cells.begin
        out = np.empty(sizes.sum())
        if not _needs_integral(values, observations) or (len(sizes) > 1 and not cells.singletons):
            _run(values, observations, cells, out, None)
            return out
        # An integral costs every lane what the hardest one needs, so like trials go together.
        rows = cells.members
        order = np.argsort(observations.high[rows] - values[T0])
        seen = Observations(*(field[rows[order]] for field in observations))
        values = values[:, order] if cells.singletons else values
        _run(values, seen, Cells.of_sizes(sizes), out, None)
        out[order] = out.copy()
        return out

    def sample(self, own: Floats, counts: Ints, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return sample(np.ascontiguousarray(contract.without_timing(own)), counts, rng)

    def recorded(self, values: Floats, cutoffs: Cutoffs, rough: bool) -> Floats | None:
        if values[SZ].any() or values[ST0].any():
            return None
        chance = recorded(np.ascontiguousarray(values), cutoffs)
        return np.maximum(chance, 1e-300) if rough or (chance > SMALLEST).all() else None

    def plan(
        self, observations: Observations, cells: Cells, cutoffs: Cutoffs, zero: Bools
    ) -> Series | None:
        unanswered, tails = observations.response == NO_RESPONSE, None
        densities = observations.low == observations.high
        if not (zero[SZ] and zero[ST0] and (unanswered | densities).all()):
            return None
        if unanswered.any() or np.isfinite([cutoffs.low, cutoffs.high]).any():
            never, missed = np.full(len(cells.begin), np.inf), unanswered[cells.begin]
            deadline = np.where(missed, observations.low[cells.begin], never)
            late = Cutoffs(cutoffs.weight * missed, deadline, never, never, cutoffs.window)
            tails = late, cutoffs._replace(weight=-cutoffs.weight)
        return Series(observations, cells.singletons or None, tails)


def _needs_integral(values: Floats, observations: Observations) -> bool:
    return observations.low is not observations.high or bool(values[ST0].any() or values[SZ].any())


def _run(
    values: Floats, seen: Observations, cells: Cells, out: Floats, gradient: Floats | None
) -> None:
    loop = by_trial if cells.singletons else by_cell
    integrate = _needs_integral(values, seen) or None
    loop(np.ascontiguousarray(values), seen, cells, integrate, out, gradient)


@contract.score_cells.register
def _score(plan: Series, values: Floats, cells: Cells, first: int, out: Out, work: Floats) -> None:
    loglik, gradient = out
    _densities(values, plan.seen, cells, plan.singletons, out)
    _tails(values, plan.tails, first, work, (loglik[: cells.begin.size], gradient))


# These two are separate because numba leaves code out only on an argument that is None.
@inline
def _densities(
    values: Floats, seen: Observations, cells: Cells, singletons: bool | None, out: Out
) -> None:
    loglik, gradient = out
    if singletons is None:
        by_cell(values, seen, cells, None, loglik, gradient)
    else:
        by_trial(values, seen, cells, None, loglik, gradient)


@inline
def _tails(
    values: Floats, tails: tuple[Cutoffs, Cutoffs] | None, first: int, work: Floats, out: Out
) -> None:
    if tails is not None:
        loglik, gradient = out
        missed, _ = tails
        for cell in range(loglik.size):
            if missed.weight[first + cell]:
                loglik[cell] = gradient[:, cell] = 0.0
        for tail in tails:
            add_log_recorded(values, tail, first, work, loglik, gradient)
