"""The one likelihood of every estimator: coefficients in, log-likelihood and gradient out."""

from copy import copy

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.inference.design.design import Design
from ddmx.inference.design.layout import Layout, add_up, collapse, collapse_one, expand, expand_one
from ddmx.solvers.compiling import kernel
from ddmx.solvers.contract import DEFAULT, Cells, Observations
from ddmx.solvers.wiener import WienerSolver
from ddmx.solvers.wiener.likelihood import by_cell, by_trial

# Below this many trials a cell, a closed form is faster with a cell for every trial.
_SMALL_CELL = 6
_MOST_CELLS_AT_ONCE = 200_000

WienerArguments = tuple[Layout, Observations, bool | None]


@kernel
def wiener_loglik(
    layout: Layout,
    seen: Observations,
    singletons: bool | None,
    coefs: Floats,
    subjects: Ints,
) -> tuple[Floats, Floats]:
    """Do the work of `Likelihood.__call__` in one compiled call, a problem at a time."""
    most, rows = 0, layout.row.size
    for subject in subjects:
        most = max(most, layout.start[subject + 1] - layout.start[subject])
    values, slopes = np.empty((rows, most)), np.empty((rows + 1, most))
    loglik, gradient = np.empty(most), np.empty((rows, most))
    totals, out = np.empty(subjects.size), np.empty(coefs.shape)
    for problem, subject in enumerate(subjects):
        c0, c1 = layout.start[subject], layout.start[subject + 1]
        cells = Cells(layout.begin[c0:c1], layout.end[c0:c1])
        expand_one(layout, coefs[problem], subject, values, slopes, 0)
        if singletons is None:
            by_cell(values, seen, cells, None, loglik, gradient)
        else:
            by_trial(values, seen, cells, None, loglik, gradient)
        totals[problem] = add_up(loglik[: c1 - c0])
        collapse_one(layout, subject, (values, slopes), gradient, 0, out[problem])
    return totals, out


class Likelihood:
    """Evaluates batches of problems: rows of coefficients, each for one subject.

    ``offset`` is added to each subject's log-likelihood. ``order`` lists the rows of the design's
    frame in the order of the observations, if these are trials.
    """

    def __init__(
        self,
        design: Design,
        layout: Layout,
        observations: Observations,
        offset: Floats,
        order: Ints | None = None,
    ) -> None:
        self.design, self.layout, self.observations = design, layout, observations
        self.offset, self.order = offset, order
        self.level, self.solver = DEFAULT, design.spec.model.solver(DEFAULT)
        self.wanted = np.diff(layout.first) > 0
        self._singletons = Cells(layout.begin, layout.end).singletons or None
        self._jittered = any(design.spec.roles[name] != 0 for name in ("sz", "st0"))

    @classmethod
    def of_trials(cls, design: Design) -> "Likelihood":
        """Return the likelihood of the design's single trials."""
        observed = design.observed
        cell, example = design.group([observed.side == 0])
        # Sorting by time lets neighbouring lanes take the same branch of a kernel.
        if design.spec.model.solver().exact and len(cell) < _SMALL_CELL * len(example):
            example = order = np.lexsort((observed.time, observed.side == 0, observed.subject))
            end = np.arange(1, len(order) + 1)
        else:
            order, end = np.lexsort((observed.time, cell)), np.cumsum(np.bincount(cell))
        layout = design.layout(example, np.r_[0, end[:-1]], end)
        offset = np.bincount(observed.subject, observed.per_second, len(design.subjects))
        return cls(design, layout, observed.events(order), offset.astype(float), order)

    def at(self, level: int) -> "Likelihood":
        """Return this likelihood at another accuracy level of the solver."""
        other = copy(self)
        other.level, other.solver = level, self.design.spec.model.solver(level)
        return other

    def with_fixed(self, parameter: str, value: float) -> "Likelihood":
        """Return this likelihood with another value for a fixed parameter."""
        other, limits = copy(self), self.layout.limits.copy()
        limits[list(self.design.spec.roles).index(parameter), 0] = value
        other.layout = self.layout._replace(limits=limits)
        return other

    @property
    def wiener(self) -> WienerArguments | None:
        """The leading arguments of `wiener_loglik`, if the plain density is all it takes."""
        seen = self.observations
        plain = isinstance(self.solver, WienerSolver) and seen.low is seen.high
        return (self.layout, seen, self._singletons) if plain and not self._jittered else None

    def __call__(
        self, coefs: Floats, subjects: Ints, gradient: bool = True
    ) -> tuple[Floats, Floats]:
        """Return each problem's log-likelihood, NaN if unresolved, and its gradient."""
        coefs = np.ascontiguousarray(coefs)
        if arguments := self.wiener:
            loglik, slope = wiener_loglik(*arguments, coefs, subjects)
            return loglik + self.offset[subjects], slope
        cells = (self.layout.start[subjects + 1] - self.layout.start[subjects]).sum()
        if cells > _MOST_CELLS_AT_ONCE and len(subjects) > 1:
            halves = np.array_split(np.arange(len(subjects)), 2)
            parts = [self(coefs[half], subjects[half], gradient) for half in halves]
            return np.r_[parts[0][0], parts[1][0]], np.r_[parts[0][1], parts[1][1]]
        values, slopes, batch = expand(self.layout, coefs, subjects)
        by_cells = self.solver.loglik(values, self.observations, batch, self.wanted & gradient)
        loglik, slope = collapse(self.layout, subjects, (values, slopes), *by_cells)
        return loglik + self.offset[subjects], slope

    def pointwise(self, coefs: Floats, subjects: Ints) -> Floats:
        """Return the log probability of each observation, problem after problem."""
        values, _, cells = expand(self.layout, np.ascontiguousarray(coefs), subjects)
        return self.solver.pointwise(values, self.observations, cells)

    def observations_of(self, subject: int) -> slice:
        """Return where a subject's observations lie among all."""
        c0, c1 = self.layout.start[subject : subject + 2]
        return slice(self.layout.begin[c0], self.layout.end[c1 - 1]) if c1 > c0 else slice(0, 0)

    def by_trial(self, coefs: Floats) -> Floats:
        """Return the log-likelihood of each row of the frame, given coefficients by subject."""
        assert self.order is not None
        out = np.full(len(self.order), np.nan)
        usable = self.design.usable & np.isfinite(coefs).all(axis=1)
        rows = self.order[usable[self.design.observed.subject[self.order]]]
        out[rows] = self.pointwise(coefs[usable], np.flatnonzero(usable))
        return out + self.design.observed.per_second
