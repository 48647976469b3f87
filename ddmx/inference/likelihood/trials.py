"""The one likelihood of every estimator: coefficients in, log-likelihood and gradient out."""

from copy import copy

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.inference.design.design import Design
from ddmx.inference.design.layout import Layout, add_up, collapse, collapse_one, expand, expand_one
from ddmx.observation.cutoffs import log_recorded, loglik_if_recorded
from ddmx.solvers.compiled.decorators import kernel
from ddmx.solvers.contract import DEFAULT, Cells, Cutoffs, Observations
from ddmx.solvers.wiener import WienerSolver
from ddmx.solvers.wiener.cutoffs import add_log_recorded
from ddmx.solvers.wiener.likelihood import by_cell, by_trial

# Below this many trials a cell, a closed form is faster with a cell for every trial.
_SMALL_CELL = 6
_MOST_CELLS_AT_ONCE = 200_000

WienerArguments = tuple[Layout, Observations, bool | None, tuple[Cutoffs, Cutoffs] | None]


@kernel
def wiener_loglik(
    layout: Layout,
    seen: Observations,
    singletons: bool | None,
    tails: tuple[Cutoffs, Cutoffs] | None,
    coefs: Floats,
    subjects: Ints,
) -> tuple[Floats, Floats]:
    """Do the work of `Likelihood.__call__` in one compiled call, a problem at a time.

    ``tails`` weighs the chance of missing the deadline, and that of being recorded. The result is
    NaN where either is too small for their series.
    """
    most, rows = 0, layout.row.size
    for subject in subjects:
        most = max(most, layout.start[subject + 1] - layout.start[subject])
    values, slopes = np.empty((rows, most)), np.empty((2 * rows + 1, most))
    loglik, gradient = np.empty(most), np.empty((rows, most))
    totals, out = np.empty(subjects.size), np.empty(coefs.shape)
    if tails is not None:
        work = np.empty((2, rows + 1, most))
    for problem, subject in enumerate(subjects):
        c0, c1 = layout.start[subject], layout.start[subject + 1]
        cells = Cells(layout.begin[c0:c1], layout.end[c0:c1])
        expand_one(layout, coefs[problem], subject, values, slopes, 0)
        if singletons is None:
            by_cell(values, seen, cells, None, loglik, gradient)
        else:
            by_trial(values, seen, cells, None, loglik, gradient)
        if tails is not None:
            for cell in range(c1 - c0):
                if tails[0].weight[c0 + cell]:
                    loglik[cell] = gradient[:, cell] = 0.0
            for tail in tails:
                add_log_recorded(values, tail, c0, work, loglik[: c1 - c0], gradient)
        totals[problem] = add_up(loglik[: c1 - c0])
        totals[problem] -= collapse_one(
            layout, subject, (values, slopes), gradient, 0, out[problem]
        )
    return totals, out


class Likelihood:
    """Evaluates batches of problems: rows of coefficients, each for one subject.

    Cell ``c`` has the parameters of the design's trial ``example[c]``, and its observations end at
    ``end[c]``. ``offset`` is added to each subject's log-likelihood. ``order`` lists the design's
    trials in the order of the observations, if these are trials.
    """

    def __init__(
        self,
        design: Design,
        example: Ints,
        end: Ints,
        observations: Observations,
        offset: Floats,
        order: Ints | None = None,
    ) -> None:
        self.design, self.example, self.observations = design, example, observations
        self.layout = layout = design.layout(example, np.r_[0, end[:-1]], end)
        self.offset, self.order, self.truncated = offset, order, design.scored.truncated
        self.cutoffs = design.scored.cutoffs(
            example, np.add.reduceat(observations.weight, layout.begin)
        )
        self.level, self.solver = DEFAULT, design.spec.model.solver(DEFAULT)
        self.wanted = np.diff(layout.first) > 0
        self._singletons = Cells(layout.begin, layout.end).singletons or None
        jittered = any(design.spec.roles[name] != 0 for name in ("sz", "st0"))
        self._plain = order is not None and not (jittered or design.scored.rules.resolution)
        self._tails = None
        if self._plain and (self.truncated or not observations.response.all()):
            never = np.full(len(example), np.inf)
            missed = np.where(design.scored.side[example] == 0, design.scored.time[example], never)
            count = self.cutoffs.weight
            self._tails = (
                Cutoffs(count * (missed < never), missed, never, never, self.cutoffs.window),
                self.cutoffs._replace(weight=-count),
            )

    @classmethod
    def of_trials(cls, design: Design) -> "Likelihood":
        """Return the likelihood of the design's single trials."""
        scored = design.scored
        deadline = np.where((scored.side == 0) | scored.truncated, scored.deadline, 0)
        cell, example = design.group([scored.side == 0, deadline])
        # Sorting by time lets neighbouring lanes take the same branch of a kernel.
        if design.spec.model.solver().exact and len(cell) < _SMALL_CELL * len(example):
            example = order = np.lexsort((scored.time, scored.side == 0, scored.subject))
            end = np.arange(1, len(order) + 1)
        else:
            order, end = np.lexsort((scored.time, cell)), np.cumsum(np.bincount(cell))
        offset = scored.total(scored.per_second)
        return cls(design, example, end, scored.events(order), offset, order)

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

    def without_penalty(self) -> "Likelihood":
        """Return this likelihood with walls that cut values, but do not push back."""
        other, walls = copy(self), self.layout.walls.copy()
        walls[:, 2:] = 0.0
        other.layout = self.layout._replace(walls=walls)
        return other

    def restricted(self, begin: int, end: int) -> "Likelihood":
        """Return the likelihood of a range of observations, as that of a lone subject."""
        part, layout = copy(self), self.layout
        cells = slice(
            np.searchsorted(layout.end, begin, "right"), np.searchsorted(layout.begin, end)
        )
        part.cutoffs = self.cutoffs.take(cells)
        part.layout = layout._replace(
            matrix=np.ascontiguousarray(layout.matrix[:, cells]),
            sign=layout.sign[cells],
            start=np.array([0, cells.stop - cells.start], dtype=np.int64),
            begin=layout.begin[cells].clip(begin, end),
            end=layout.end[cells].clip(begin, end),
        )
        return part

    def cells_of(self, subjects: Ints) -> Ints:
        """Return the cells of some subjects, one subject after another."""
        first, count = self.layout.start[subjects], np.diff(self.layout.start)[subjects]
        return np.arange(count.sum()) + np.repeat(first + count - np.cumsum(count), count)

    @property
    def wiener(self) -> WienerArguments | None:
        """The leading arguments of `wiener_loglik`, if series are all it takes."""
        plain = self._plain and isinstance(self.solver, WienerSolver)
        return (self.layout, self.observations, self._singletons, self._tails) if plain else None

    def __call__(
        self, coefs: Floats, subjects: Ints, gradient: bool = True
    ) -> tuple[Floats, Floats]:
        """Return each problem's log-likelihood, NaN if unresolved, and its gradient."""
        coefs = np.ascontiguousarray(coefs)
        if arguments := self.wiener:
            loglik, slope = wiener_loglik(*arguments, coefs, subjects)
            if self._tails and (lost := np.isnan(loglik)).any():
                loglik[lost], slope[lost] = self.in_general(coefs[lost], subjects[lost], gradient)
            return loglik, slope
        return self.in_general(coefs, subjects, gradient)

    def in_general(self, coefs: Floats, subjects: Ints, gradient: bool) -> tuple[Floats, Floats]:
        """Evaluate problems by the route that serves every solver and kind of observation."""
        cells = (self.layout.start[subjects + 1] - self.layout.start[subjects]).sum()
        if cells > _MOST_CELLS_AT_ONCE and len(subjects) > 1:
            halves = np.array_split(np.arange(len(subjects)), 2)
            parts = [self.in_general(coefs[half], subjects[half], gradient) for half in halves]
            return np.r_[parts[0][0], parts[1][0]], np.r_[parts[0][1], parts[1][1]]
        values, slopes, batch = expand(self.layout, coefs, subjects)
        seen, wanted = self.observations, self.wanted & gradient
        if self.truncated:
            cutoffs = self.cutoffs.take(self.cells_of(subjects))
            by_cells = loglik_if_recorded(self.solver, values, seen, batch, cutoffs, wanted)
        else:
            by_cells = self.solver.loglik(values, seen, batch, wanted)
        loglik, slope = collapse(self.layout, subjects, (values, slopes), *by_cells)
        return loglik + self.offset[subjects], slope

    def pointwise(self, coefs: Floats, subjects: Ints) -> Floats:
        """Return the log probability of each observation, problem after problem."""
        values, _, cells = expand(self.layout, np.ascontiguousarray(coefs), subjects)
        log = self.solver.pointwise(values, self.observations, cells)
        if self.truncated:
            recorded = log_recorded(self.solver, values, self.cutoffs.take(self.cells_of(subjects)))
            log -= np.repeat(recorded, cells.end - cells.begin)
        return log

    def observations_of(self, subject: int) -> slice:
        """Return where a subject's observations lie among all."""
        c0, c1 = self.layout.start[subject : subject + 2]
        return slice(self.layout.begin[c0], self.layout.end[c1 - 1]) if c1 > c0 else slice(0, 0)

    def by_trial(self, coefs: Floats) -> Floats:
        """Return the log-likelihood of each row of the frame, given coefficients by subject."""
        assert self.order is not None
        out = np.full(len(self.order), np.nan)
        usable = self.design.usable & np.isfinite(coefs).all(axis=1)
        rows = self.order[usable[self.design.scored.subject[self.order]]]
        out[rows] = self.pointwise(coefs[usable], np.flatnonzero(usable))
        return out + self.design.scored.per_second
