"""The one likelihood of every estimator: coefficients in, log-likelihood and gradient out."""

from copy import copy
from typing import Any

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.inference.design.design import Design
from ddmx.inference.design.layout import (
    WIDTH_AT_WALL,
    Layout,
    add_up,
    collapse,
    collapse_one,
    expand,
    expand_one,
)
from ddmx.observation.model import ObservationModel
from ddmx.solvers.compiled.decorators import inline, kernel
from ddmx.solvers.contract import DEFAULT, Cells, Cutoffs, Observations, Solver, score_cells

_SMALL_CELL = 6
"""Below this many trials a cell, vector lanes are better filled by a cell for every trial."""
_MOST_CELLS_AT_ONCE = 200_000
"""This keeps a batch's values and slopes near 50 MB."""

inline(score_cells)


@kernel
def planned_loglik(
    layout: Layout, plan: Any, coefs: Floats, subjects: Ints
) -> tuple[Floats, Floats]:
    """Do the work of `Likelihood.__call__` in one compiled call, by the ``plan`` of a `Route`."""
    most, rows = 0, layout.row.size
    for subject in subjects:
        most = max(most, layout.start[subject + 1] - layout.start[subject])
    values, slopes = np.empty((rows, most)), np.empty((2 * rows + 1, most))
    loglik, gradient, work = np.empty(most), np.empty((rows, most)), np.empty((2, rows + 1, most))
    totals, out = np.empty(subjects.size), np.empty(coefs.shape)
    for problem, subject in enumerate(subjects):
        c0, c1 = layout.start[subject], layout.start[subject + 1]
        cells = Cells(layout.begin[c0:c1], layout.end[c0:c1])
        expand_one(layout, coefs[problem], subject, values, slopes, 0)
        score_cells(plan, values, cells, c0, (loglik, gradient), work)
        penalty = collapse_one(layout, subject, (values, slopes), gradient, 0, out[problem])
        totals[problem] = add_up(loglik[: c1 - c0]) - penalty
    return totals, out


class Likelihood:
    """Evaluates batches of problems: rows of coefficients, each for one subject.

    The design's item effects may follow in the same rows, and then have a gradient too. Otherwise
    they are zero, or those of `with_items`.

    Cell ``c`` has the parameters of the design's trial ``example[c]``, and its observations end at
    ``end[c]``. ``offset`` is added to each subject's log-likelihood. ``order`` lists the design's
    trials in the order of the observations, if these are trials. ``plan`` is the argument of
    `planned_loglik`, if the solver has a compiled way through these observations.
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
        cells = Cells(np.r_[0, end[:-1]], end)
        self.layout = layout = design.layout(example)._replace(begin=cells.begin, end=end)
        self.offset, self.order, self.truncated = offset, order, design.scored.truncated
        counts = np.add.reduceat(observations.weight, cells.begin)
        self.cutoffs = design.scored.cutoffs(example, counts)
        self.level, self.model = DEFAULT, ObservationModel(design.spec.model.solver(DEFAULT))
        self.wanted = np.diff(layout.first) > 0
        zero = np.array([role == 0 for role in design.spec.roles.values()])
        self.plan = self.model.route.plan(observations, cells, self.cutoffs, zero)

    @classmethod
    def of_trials(cls, design: Design) -> "Likelihood":
        """Return the likelihood of the design's single trials."""
        scored = design.scored
        deadline = np.where(~scored.answered | scored.truncated, scored.deadline, 0)
        cell, example = design.group([~scored.answered, deadline])
        # Sorting by time lets neighbouring lanes take the same branch of a kernel.
        if design.spec.model.solver().exact and len(cell) < _SMALL_CELL * len(example):
            example = order = np.lexsort((scored.time, ~scored.answered, scored.subject))
            end = np.arange(1, len(order) + 1)
        else:
            order, end = np.lexsort((scored.time, cell)), np.cumsum(np.bincount(cell))
        offset = scored.total(scored.per_second)
        return cls(design, example, end, scored.observations(order), offset, order)

    @property
    def solver(self) -> Solver:
        return self.model.solver

    def at(self, level: int) -> "Likelihood":
        """Return this likelihood at another accuracy level of the solver."""
        other = copy(self)
        other.level, other.model = level, ObservationModel(self.design.spec.model.solver(level))
        return other

    def with_fixed(self, parameter: str, value: float) -> "Likelihood":
        """Return this likelihood with another value for a fixed parameter."""
        other, limits = copy(self), self.layout.limits.copy()
        limits[list(self.design.spec.roles).index(parameter), 0] = value
        other.layout, other.plan = self.layout._replace(limits=limits), None
        return other

    def with_items(self, effects: Floats) -> "Likelihood":
        """Return this likelihood with constant item effects."""
        other, effects = copy(self), np.array(effects, dtype=float).reshape(self.design.n_items)
        other.layout = self.layout._replace(item_effects=effects)
        return other

    @property
    def has_walls(self) -> bool:
        """Whether some values of the coefficients are penalised."""
        at_wall = self.layout.coupling == WIDTH_AT_WALL
        return bool(self.layout.walls[: None if at_wall else -1, 3].any())

    def penalty(self, coefs: Floats, subjects: Ints) -> Floats:
        """Return the walls' penalty for each problem."""
        state = expand(self.layout, coefs, subjects)[:2]
        return -collapse(self.layout, coefs, subjects, state, 0 * state[0][0], 0 * state[0])[0]

    def without_penalty(self) -> "Likelihood":
        """Return this likelihood with walls that cut values, but do not push back."""
        other, walls = copy(self), self.layout.walls.copy()
        walls[:, 2:] = 0.0
        other.layout = self.layout._replace(walls=walls)
        return other

    def restricted(self, begin: int, end: int) -> "Likelihood":
        """Return the likelihood of a range of observations, as that of a lone subject."""
        part, layout = copy(self), self.layout
        first = np.searchsorted(layout.end, begin, "right")
        cells = slice(first, np.searchsorted(layout.begin, end))
        part.cutoffs, part.plan = self.cutoffs.take(cells), None
        part.layout = layout._replace(
            matrix=np.ascontiguousarray(layout.matrix[:, cells]),
            sign=layout.sign[cells],
            item=np.ascontiguousarray(layout.item[:, cells]),
            start=np.array([0, cells.stop - cells.start], dtype=np.int64),
            begin=layout.begin[cells].clip(begin, end),
            end=layout.end[cells].clip(begin, end),
        )
        return part

    def cells_of(self, subjects: Ints) -> Ints:
        """Return the cells of some subjects, one subject after another."""
        return Cells(self.layout.start[subjects], self.layout.start[subjects + 1]).members

    def _cutoffs_of(self, subjects: Ints) -> Cutoffs | None:
        return self.cutoffs.take(self.cells_of(subjects)) if self.truncated else None

    def __call__(
        self, coefs: Floats, subjects: Ints, gradient: bool = True
    ) -> tuple[Floats, Floats]:
        """Return each problem's log-likelihood, NaN if unresolved, and its gradient."""
        coefs = np.ascontiguousarray(coefs)
        if self.plan is None:
            return self.unplanned(coefs, subjects, gradient)
        loglik, slope = planned_loglik(self.layout, self.plan, coefs, subjects)
        if (lost := np.isnan(loglik)).any():
            loglik[lost], slope[lost] = self.unplanned(coefs[lost], subjects[lost], gradient)
        return loglik, slope

    def unplanned(self, coefs: Floats, subjects: Ints, gradient: bool) -> tuple[Floats, Floats]:
        """Evaluate problems in the way that serves every solver and kind of observation."""
        cells = (self.layout.start[subjects + 1] - self.layout.start[subjects]).sum()
        if cells > _MOST_CELLS_AT_ONCE and len(subjects) > 1:
            halves = np.array_split(np.arange(len(subjects)), 2)
            parts = [self.unplanned(coefs[half], subjects[half], gradient) for half in halves]
            return np.r_[parts[0][0], parts[1][0]], np.r_[parts[0][1], parts[1][1]]
        values, slopes, batch = expand(self.layout, coefs, subjects)
        wanted, cutoffs = self.wanted & gradient, self._cutoffs_of(subjects)
        by_cells = self.model.loglik(values, self.observations, batch, wanted, cutoffs)
        loglik, slope = collapse(self.layout, coefs, subjects, (values, slopes), *by_cells)
        return loglik + self.offset[subjects], slope

    def pointwise(self, coefs: Floats, subjects: Ints) -> Floats:
        """Return the log probability of each observation, problem after problem."""
        values, _, cells = expand(self.layout, np.ascontiguousarray(coefs), subjects)
        return self.model.pointwise(values, self.observations, cells, self._cutoffs_of(subjects))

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
