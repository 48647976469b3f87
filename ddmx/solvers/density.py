"""The solver for a model that states its own density in NumPy."""

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from ddmx.arrays import Bools, Floats, Ints
from ddmx.responses import NO_RESPONSE
from ddmx.solvers.contract import OWN, Cells, Events, Solver
from ddmx.solvers.differences import slope

# Panels 15% apart where decisions are made, which resolves a peak whose SD is 4% of its time.
_EDGES = np.unique(
    np.r_[0, np.geomspace(1e-9, 0.02, 25), np.geomspace(0.02, 60, 58), np.geomspace(60, 1e9, 25)]
)
_NODES, _WEIGHTS = legendre.leggauss(8)
_HIGHEST_TERMS = np.linalg.inv(legendre.legvander(_NODES, 7))[-2:]
_UNRESOLVED = 3e-2
"""Up to this probability in a panel's highest terms, lognormal peaks were integrated to 1e-6."""


class Density(Protocol):
    """What the solver needs of a model. Each parameter has a ``valid`` range."""

    @property
    def n_responses(self) -> int: ...
    @property
    def parameters(self) -> Mapping[str, Any]: ...
    def log_density(self, t: Floats, response: Ints, p: Any) -> ArrayLike: ...
    def log_survival(self, t: Floats, p: Any) -> ArrayLike: ...
    def sample_decisions(self, p: Any, rng: np.random.Generator) -> tuple[Floats, Ints]: ...


class DensitySolver(Solver):
    """Calls a model's methods, integrates them over intervals, and differentiates them."""

    def __init__(self, model: Density) -> None:
        self.model, self.n_responses = model, model.n_responses
        self._own = dict(list(model.parameters.items())[OWN - 1 :])

    def log_probability(self, own: Floats, events: Events, wanted: Bools) -> tuple[Floats, Floats]:
        columns, log = own[:, events.cell], partial(self._log, events)
        at, gradient = log(columns), np.zeros(columns.shape)
        for row, parameter in enumerate(self._own.values()):
            if wanted[row]:
                gradient[row] = slope(log, columns, row, at, parameter.valid[1])
        return at, gradient

    def sample(self, own: Floats, counts: Ints, rng: np.random.Generator) -> tuple[Floats, Floats]:
        times, responses = self.model.sample_decisions(self._p(np.repeat(own, counts, axis=1)), rng)
        return np.array(times, dtype=float), np.array(responses, dtype=float)

    def _p(self, columns: Floats) -> SimpleNamespace:
        return SimpleNamespace(**dict(zip(self._own, columns, strict=True)))

    @np.errstate(all="ignore")
    def _log(self, events: Events, columns: Floats) -> Floats:
        low, high, response = events.low, events.high, events.response.astype(np.int64)
        unanswered, started = response == NO_RESPONSE, (low > 0) & (low < np.inf)
        log = np.where(unanswered & (low <= 0), 0.0, -np.inf)
        if (at := unanswered & started).any():
            log[at] = self.model.log_survival(low[at], self._p(columns[:, at]))
        if (at := ~unanswered & started & (low == high)).any():
            log[at] = self.model.log_density(low[at], response[at], self._p(columns[:, at]))
        if (at := ~unanswered & (np.maximum(low, 0) < np.minimum(high, _EDGES[-1]))).any():
            log[at] = self._integral(low[at], high[at], response[at], columns[:, at])
        return log

    def _integral(self, low: Floats, high: Floats, response: Ints, columns: Floats) -> Floats:
        """Return the log of the density's integral, by Gauss's rule on the panels that it spans."""
        first = np.searchsorted(_EDGES[1:], low, "right")
        sizes = np.searchsorted(_EDGES[:-1], high) - first
        panel, event = Cells(first, first + sizes).members, np.repeat(np.arange(len(low)), sizes)
        begin = np.maximum(_EDGES[panel], low[event])
        half = (np.minimum(_EDGES[panel + 1], high[event]) - begin) / 2
        t = begin + half * (1 + _NODES[:, None])
        log = self.model.log_density(t, response[event], self._p(columns[:, event])) + np.log(half)
        starts = np.cumsum(sizes) - sizes
        peak = np.maximum(np.maximum.reduceat(log.max(axis=0), starts), -1e300)
        scaled = np.exp(log - peak[event])
        doubt = np.maximum.reduceat(np.abs(_HIGHEST_TERMS @ scaled).max(axis=0), starts)
        total = peak + np.log(np.add.reduceat(_WEIGHTS @ scaled, starts))
        return np.where(doubt * np.exp(peak) > _UNRESOLVED, np.nan, total)
