"""The closed-form solver for constant drift between fixed bounds."""

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.solvers.contract import ST0, SZ, T0, Cells, Observations
from ddmx.solvers.wiener.likelihood import by_cell, by_trial
from ddmx.solvers.wiener.sampling import sample


def needs_integral(values: Floats, observations: Observations) -> bool:
    """Return whether anything beyond the plain density is asked for."""
    return observations.low is not observations.high or bool(values[ST0].any() or values[SZ].any())


class WienerSolver:
    """Solves the DDM, whose own parameters are ``v``, ``v_bias`` and ``sv`` in that order."""

    exact = True

    def loglik(
        self, values: Floats, observations: Observations, cells: Cells, wanted: Bools
    ) -> tuple[Floats, Floats]:
        out, gradient = np.empty(values.shape[1]), np.empty(values.shape)
        self._run(values, observations, cells, out, gradient)
        return out, gradient

    def pointwise(self, values: Floats, observations: Observations, cells: Cells) -> Floats:
        out = np.empty((cells.end - cells.begin).sum())
        if not needs_integral(values, observations) or (
            len(cells.begin) > 1 and not cells.singletons
        ):
            self._run(values, observations, cells, out, None)
            return out
        # An integral costs every lane what the hardest one needs, so like trials go together.
        rows = cells.begin if cells.singletons else np.arange(cells.begin.sum(), cells.end.sum())
        order = np.argsort(observations.high[rows] - values[T0])
        sorted_out, seen = (
            np.empty_like(out),
            Observations(*(field[rows[order]] for field in observations)),
        )
        if cells.singletons:
            values, cells = values[:, order], Cells(np.arange(len(out)), np.arange(1, len(out) + 1))
        else:
            cells = Cells(cells.begin - cells.begin, cells.end - cells.begin)
        self._run(values, seen, cells, sorted_out, None)
        out[order] = sorted_out
        return out

    def sample(
        self, values: Floats, counts: Ints, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        return sample(np.ascontiguousarray(values), counts, rng)

    @staticmethod
    def _run(
        values: Floats, seen: Observations, cells: Cells, out: Floats, gradient: Floats | None
    ) -> None:
        loop = by_trial if cells.singletons else by_cell
        integrate = needs_integral(values, seen) or None
        loop(np.ascontiguousarray(values), seen, cells, integrate, out, gradient)
