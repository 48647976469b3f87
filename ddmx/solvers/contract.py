"""What every solver takes and returns.

A *cell* is a run of observations that share one set of parameter values. ``values`` has a row per
parameter and a column per cell. Its first rows are ``COMMON``; the model's own parameters follow
in the order of their declaration, with any stimulus sign already applied.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ddmx.arrays import Bools, Floats, Ints

COMMON = ("p_outlier", "t0", "st0", "z", "sz", "a", "noise")
P_OUTLIER, T0, ST0, Z, SZ, A, NOISE = range(len(COMMON))

COARSE, DEFAULT, FINE, FINEST = range(4)
"""Accuracy levels: for searching, for results, and two for checking and refining results."""


class Observations(NamedTuple):
    """Events whose probability is wanted, as contiguous float arrays of one length.

    An observation says that the RT lay between ``low`` and ``high`` and that the process ended
    at the upper bound (``response`` +1), the lower (-1) or either (0, only with an infinite
    ``high``, where it includes never ending). If ``low == high`` the density stands in for the
    probability. ``low`` may be ``-inf`` and ``high`` ``inf``. The log-likelihood is::

        weight * log((1 - p_outlier) * probability + p_outlier * lapse)

    Densities always have weight 1. A cell holds densities or intervals, never both. Passing
    one array as both ``low`` and ``high`` tells a solver that all observations are densities.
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

    @property
    def singletons(self) -> bool:
        """Whether there are several cells, each with exactly one observation."""
        several = self.begin.size > 1 and self.end[0] - self.begin[0] == 1
        return bool(several and (self.end - self.begin == 1).all())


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


class Solver(Protocol):
    """First-passage probabilities of one model. Safe to call from several threads.

    A cell's result does not depend on the other cells of the call. It is NaN where the solver
    cannot reach its accuracy.
    """

    exact: bool
    """Whether the accuracy level makes no difference, so that results need no check."""

    def loglik(
        self, values: Floats, observations: Observations, cells: Cells, wanted: Bools
    ) -> tuple[Floats, Floats]:
        """Return each cell's log-likelihood and its gradient, shaped like ``values``.

        Only the rows of the gradient marked in ``wanted`` need be filled.
        """

    def pointwise(self, values: Floats, observations: Observations, cells: Cells) -> Floats:
        """Return each observation's unweighted log-likelihood, cell after cell."""

    def sample(
        self, values: Floats, counts: Ints, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Draw ``counts[c]`` decision times and responses per cell, cell after cell.

        Non-decision time and lapses are left to the caller.
        """
