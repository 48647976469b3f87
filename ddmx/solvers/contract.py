"""What every solver takes and returns.

A *cell* is a set of trials that share all parameter values. ``values`` has a row per parameter and
a column per cell, with any stimulus sign already applied. The rows that every model has come
first; from row ``OWN`` on follow those of the decision, in the order of their declaration.
Responses are indices from 0, held as floats so that kernels load them like any other column.
"""

from abc import ABC, abstractmethod
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from ddmx.arrays import Bools, Floats, Ints

P_OUTLIER, T0, ST0, OWN = range(4)
DIFFUSION_ROWS = ("p_outlier", "t0", "st0", "z", "sz", "a", "noise")
Z, SZ, A, NOISE = range(OWN, len(DIFFUSION_ROWS))

COARSE, DEFAULT, FINE, FINEST = range(4)
"""Accuracy levels: for searching, for results, and two for checking and refining results."""


class Events(NamedTuple):
    """That a decision in some ``cell`` took between ``low`` and ``high`` and gave ``response``.

    ``low`` may be ``-inf`` and ``high`` ``inf``. Where they are equal, the density stands in for
    the probability. `NO_RESPONSE` means that there was none by ``low``; ``high`` is then infinite.
    """

    low: Floats
    high: Floats
    response: Floats
    cell: Ints


class Solver(ABC):
    """The decisions of one model, without non-decision time or lapses.

    It sees only the rows of ``values`` from ``OWN`` on, and is safe to call from several threads.
    A cell's result does not depend on the other cells of the call. It is NaN where the solver
    cannot reach its accuracy.
    """

    n_responses = 2
    exact = True
    """Whether the accuracy level makes no difference, so that results need no check."""

    @abstractmethod
    def log_probability(self, own: Floats, events: Events, wanted: Bools) -> tuple[Floats, Floats]:
        """Return each event's log probability, and its gradient by (row of ``own``, event).

        Only the rows of the gradient marked in ``wanted`` need be filled.
        """

    @abstractmethod
    def sample(self, own: Floats, counts: Ints, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return ``counts[c]`` random decision times and responses per cell, cell after cell."""


class Observations(NamedTuple):
    """`Events` in response time, as contiguous arrays of one length. Each has the log-likelihood::

        weight * log((1 - p_outlier) * probability + p_outlier * lapse)

    Densities always have weight 1. A cell holds densities or intervals, never both. Passing
    one array as both ``low`` and ``high`` says that all observations are densities.
    """

    low: Floats
    high: Floats
    response: Floats
    weight: Floats
    lapse: Floats


class Cells(NamedTuple):
    """Cell ``c`` holds observations ``begin[c]:end[c]``. Cells may overlap or repeat."""

    begin: Ints
    end: Ints

    @classmethod
    def of_sizes(cls, sizes: Ints) -> "Cells":
        """Return cells that follow one another."""
        end = np.cumsum(sizes)
        return cls(end - sizes, end)

    @property
    def singletons(self) -> bool:
        """Whether there are several cells, each with exactly one observation."""
        several = self.begin.size > 1 and self.end[0] - self.begin[0] == 1
        return bool(several and (self.end - self.begin == 1).all())

    @property
    def members(self) -> Ints:
        """The positions that the cells hold, cell after cell."""
        sizes = self.end - self.begin
        return np.arange(sizes.sum()) + np.repeat(self.end - np.cumsum(sizes), sizes)


class Cutoffs(NamedTuple):
    """For each cell of ``weight`` trials, which outcomes were kept.

    They are RTs between ``low`` and ``high``, and trials still unanswered at ``late``. An infinite
    ``high`` includes never answering. Lapses are uniform up to ``window``.
    """

    weight: Floats
    low: Floats
    high: Floats
    late: Floats
    window: Floats

    def take(self, cells: np.ndarray | slice) -> "Cutoffs":
        return Cutoffs(*(np.ascontiguousarray(field[cells]) for field in self))


class Route(ABC):
    """A way to the likelihood of `Observations`, given all rows of ``values``."""

    @abstractmethod
    def loglik(
        self, values: Floats, observations: Observations, cells: Cells, wanted: Bools
    ) -> tuple[Floats, Floats]:
        """Return each cell's log-likelihood and the ``wanted`` rows of its gradient."""

    @abstractmethod
    def pointwise(self, values: Floats, observations: Observations, cells: Cells) -> Floats:
        """Return each observation's unweighted log-likelihood, cell after cell."""

    def recorded(self, values: Floats, cutoffs: Cutoffs, rough: bool) -> Floats | None:
        """Return each cell's chance that a trial is kept, if there is a shortcut to it.

        A ``rough`` one need only be right where it is not tiny.
        """
        return None

    def plan(
        self, observations: Observations, cells: Cells, cutoffs: Cutoffs, zero: Bools
    ) -> tuple[Any, ...] | None:
        """Return the named tuple with which `score_cells` serves these trials, if it can.

        ``zero`` marks the rows of ``values`` that are always 0.
        """
        return None


class FusedSolver(Solver, Route):
    """A solver whose kernels also do the work of the general route, in one pass.

    It must give what that route gives, which tests/observation/test_routes.py checks.
    """

    def log_probability(self, own: Floats, events: Events, wanted: Bools) -> tuple[Floats, Floats]:
        ones = np.ones(len(events.cell))
        log, gradient = self.loglik(
            without_timing(own[:, events.cell]),
            Observations(events.low, events.high, events.response, ones, ones),
            Cells.of_sizes(ones.astype(np.int64)),
            np.r_[np.zeros(OWN, dtype=bool), wanted],
        )
        return log, gradient[OWN:]


def without_timing(own: Floats) -> Floats:
    """Return all rows of ``values``, with no lapses and no non-decision time."""
    return np.vstack([np.zeros((OWN, own.shape[1])), own])


@singledispatch
def score_cells(
    plan: Any, values: Floats, cells: Cells, first: int, out: tuple[Floats, Floats], work: Floats
) -> None:
    """Inside compiled code, write what `Route.loglik` returns to ``out``, cut-offs included.

    A route registers a version for the class of its ``plan``. ``cells`` are those of the plan from
    number ``first`` on. ``work`` is two scratch arrays, each a row longer than ``values``. NaN
    hands a cell back to `Route.loglik`.
    """
    raise NotImplementedError
