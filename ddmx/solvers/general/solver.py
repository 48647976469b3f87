"""The solver for models without a closed form."""

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.solvers import contract
from ddmx.solvers.contract import COARSE, DEFAULT, SZ, Cells, FusedSolver, Observations, Z
from ddmx.solvers.general import batches
from ddmx.solvers.general.kernels import EACH, SAMPLE, SUM, Job, Solves, run
from ddmx.solvers.general.memory import scratch
from ddmx.solvers.general.rows import WIDTH
from ddmx.solvers.general.tabulation.dynamics import Dynamical, dependence
from ddmx.solvers.general.tabulation.tabulate import tabulate

_NO_ROWS = np.zeros(0, dtype=np.int64)
_SOLVES_AT_ONCE = (256, 8)
"""For constant and for changing dynamics; a judgement that keeps their tables small."""
_MOVING_HORIZONS = (4.0, 32.0, 256.0, 2048.0)  # the first four of `batches.horizons_of`


def _timing(lanes: Floats) -> Floats:
    return np.ascontiguousarray(lanes[:Z].transpose(1, 0, 2))


class GeneralSolver(FusedSolver):
    """First-passage probabilities of any model, by spectral elements.

    Parameters
    ----------
    model
        The dynamics and the declared parameters.
    level
        The accuracy level. Above ``COARSE``, `pointwise` and `sample` confirm each solution
        against a finer one and refine it until the two agree.
    """

    exact = False

    def __init__(self, model: Dynamical, level: int = DEFAULT) -> None:
        self.model, self.level = model, level
        declared = model.parameters.values()
        self._ceilings = np.array([1.0, *(parameter.valid[1] for parameter in declared)])
        widths = np.array([1.0, *(p.bounds[1] - p.bounds[0] for p in declared)])
        self._scales = np.minimum(widths / 32, 1.0)
        self._dependence: tuple[bool, bool] | None = None

    def loglik(
        self, values: Floats, observations: Observations, cells: Cells, wanted: Bools
    ) -> tuple[Floats, Floats]:
        values, gradient = np.array(values, dtype=float, order="C"), np.zeros(values.shape)
        horizons = batches.horizons_of(observations, cells)
        # The rows that need a new solve come first, and z cannot be nudged without sz.
        moves_sz = wanted[SZ] or (wanted[Z] and values[SZ].any())
        order = (*range(Z, len(wanted)), *range(Z))
        every = np.array([r for r in order if wanted[r] or (r == SZ and moves_sz)], dtype=np.int64)
        for begin in range(0, max(len(every), 1), WIDTH - 1):
            rows = every[begin : begin + WIDTH - 1]
            lanes, steps = batches.nudge(values, rows, self._scales, self._ceilings)
            totals = np.full((len(horizons), WIDTH), np.nan)
            job = Job(SUM, observations, cells, cells.begin, horizons, _timing(lanes), totals)
            self._solve(job, lanes[..., : 1 + np.count_nonzero(rows >= Z)], verify=False)
            batches.differences(totals, lanes, steps, rows, gradient)
        return np.where(np.isfinite(values).all(axis=0), totals[:, 0], np.nan), gradient

    def pointwise(self, values: Floats, observations: Observations, cells: Cells) -> Floats:
        horizons = batches.horizons_of(observations, cells)
        return self._each(EACH, values, horizons, observations, cells)[0]

    def sample(self, own: Floats, counts: Ints, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return decision times and responses by inverting the CDF; NaN if some never end."""
        shares, cells = rng.random(int(counts.sum())), Cells.of_sizes(counts)
        uniforms = Observations(shares, shares, shares, shares, shares)
        horizons = np.full(len(counts), batches.ENDLESS)
        values = contract.without_timing(own)
        times, responses = self._each(SAMPLE, values, horizons, uniforms, cells)
        return times, responses

    def _each(
        self, task: int, values: Floats, horizons: Floats, observations: Observations, cells: Cells
    ) -> Floats:
        values, counts = np.array(values, dtype=float, order="C"), cells.end - cells.begin
        lanes, _ = batches.nudge(values, _NO_ROWS, self._scales, self._ceilings)
        out = np.full((2 if task == SAMPLE else 1, counts.sum()), np.nan)
        offsets = np.cumsum(counts) - counts
        job = Job(task, observations, cells, offsets, horizons, _timing(lanes), out)
        self._solve(job, lanes[..., :1], verify=self.level > COARSE)
        return out

    @np.errstate(all="ignore")
    def _solve(self, job: Job, lanes: Floats, verify: bool) -> None:
        """Solve once for each distinct cell. ``lanes`` holds only those whose dynamics differ."""
        if not len(job.horizons):
            return
        order, splits = batches.group(lanes[..., 0], job.horizons)
        self._dependence = self._dependence or dependence(self.model, lanes[..., 0])
        by_state, by_time = self._dependence
        size, scrutiny = _SOLVES_AT_ONCE[by_time], 4 if verify or self.level > DEFAULT else 1
        for first in range(0, len(splits) - 1, size):
            part = splits[first : first + size + 1]
            begins, ends = part[:-1], part[1:]
            # Changing dynamics are tabulated further ahead only where that proves necessary.
            for horizon in _MOVING_HORIZONS:
                columns = np.ascontiguousarray(lanes[:, order[begins]])
                tables = tabulate(self.model, columns, by_state, by_time, horizon, scrutiny)
                short = run(tables, Solves(order, begins, ends, self.level, verify), job, scratch())
                if not (by_time and short.any()):
                    break
                begins, ends = begins[short], ends[short]
