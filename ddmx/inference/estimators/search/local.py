"""Local optimisation of a likelihood, for many subjects and starts at once."""

from collections.abc import Callable
from copy import copy
from functools import cached_property

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.search.quasi_newton import Climb, Objective, climb, measure_curvature
from ddmx.inference.formulas.links import SQUARE
from ddmx.inference.likelihood import Likelihood
from ddmx.models.parameter import REAL

ROUGH, TIGHT = 1e-2, 1e-7
"""The log-likelihood left to gain when a climb stops: for ranking optima, and for reporting one."""
_BLUR = 0.04
"""A range of non-decision times, in seconds, that spans many of the gaps between fast RTs."""


class Search:
    """Maximises a likelihood, plus a normal log prior if ``penalty`` gives mean and precision.

    Attributes
    ----------
    has_spikes
        Whether decisions can take no time, so that the likelihood peaks wherever ``t0`` meets an
        RT. ``always_spikes`` says that they do so at all values of the free parameters.
    hops
        Whether ``t0`` has an optimum on either side of each of the fastest trials.
    cheap
        Whether the likelihood needs neither a solve nor an integral over trial-to-trial ranges.
    """

    def __init__(
        self, likelihood: Likelihood, seed: int, penalty: tuple[Floats, Floats] | None = None
    ) -> None:
        assert isinstance(likelihood.design, Space)
        self.likelihood, self.design, self.seed = likelihood, likelihood.design, seed
        self.penalty = penalty
        design, terms = self.design, self.design.terms.values()
        self.box = design.join((term.box() for term in terms), 2)
        self.width = design.join(np.full(len(term.names), np.ptp(term.usual)) for term in terms)
        self.is_t0 = np.zeros(len(design.names), dtype=bool)
        if t0 := design.terms.get("t0"):
            self.is_t0[design.span("t0")][: t0.baseline] = True
            # Its typical range is far wider than any step that a fit should take.
            self.width[design.span("t0")] /= 4
        trialwise, fixed, model = likelihood.order is not None, design.spec.fixed, design.spec.model
        self.has_spikes = trialwise and model.decides_instantly(fixed) and not design.sampled
        self.always_spikes = (shares := model.share_range()) and fixed.get(shares.width) == 1
        self.hops = bool(t0) and trialwise and (self.has_spikes or fixed.get("p_outlier") != 0)
        widths = [one.width for one in model.varies_over_trials if one.within != REAL]
        self.cheap = likelihood.solver.exact and all(fixed.get(name) == 0 for name in widths)

    def using(self, likelihood: Likelihood) -> "Search":
        """Return this search on a variant of its likelihood."""
        other = copy(self)
        other.likelihood = likelihood
        return other

    def evaluate(self, x: Floats, subjects: Ints, gradient: bool = True) -> tuple[Floats, Floats]:
        value, slope = self.likelihood(x, subjects, gradient)
        if self.penalty is not None:
            pull = (x - self.penalty[0]) @ self.penalty[1]
            value, slope = value - 0.5 * ((x - self.penalty[0]) * pull).sum(axis=1), slope - pull
        return value, slope

    def objective(self, subjects: Ints) -> Objective:
        return lambda x, rows: self.evaluate(x, subjects[rows])

    def climb(
        self,
        x: Floats,
        subjects: Ints,
        free: Bools,
        tolerance: float,
        curvature: Floats | None = None,
        hopeless: Callable[[Climb, Floats], Bools] | None = None,
    ) -> Climb:
        """Climb from each row of ``x``, moving only its ``free`` coefficients.

        The slope just before a spike is infinite, and a cliff follows it, so a ``t0`` on one
        stays within that trial's recording interval.
        """
        if curvature is None:
            trials = self.design.n_trials[subjects, None, None]
            curvature = np.diag(self.width**-2) * (trials + 10.0)
        limits = np.where(free, self.box[0], x), np.where(free, self.box[1], x)
        if self.has_spikes and (held := free & self.on_spike(x)).any():
            link, room = self.design.terms["t0"].link, 0.95 * self.design.scored.rules.resolution
            limits[0][held] = x[held]
            latest = link.coefficient(link.value(x[held]) + room)
            limits[1][held] = np.minimum(limits[1][held], latest)
        objective = self.objective(subjects)
        return climb(objective, x, limits, self.width, curvature, tolerance, hopeless)

    def curvature(self, x: Floats, subjects: Ints) -> Floats:
        """Measure the negative Hessian. Among spikes, the step in ``t0`` spans several."""
        steps = self.width * (1e-4 if self.likelihood.solver.exact else 2e-3)
        search = self.blurred() if self.has_spikes else self
        return measure_curvature(search.objective(subjects), x, tuple(self.box), steps)

    def polish(self, at: Climb, subjects: Ints, free: Bools, tolerance: float = TIGHT) -> Climb:
        """Climb to the top."""
        if not self.likelihood.solver.exact:
            tolerance = max(tolerance, 1e-4)
        at = self.climb(at.x, subjects, free, tolerance, at.curvature)
        if self.has_spikes and not self.always_spikes:
            # Unless the starts reach a bound there is no spike, and t0 may be better earlier.
            before = at.x - 1e-8 * (self.on_spike(at.x) & free)
            earlier = self.climb(before, subjects, free, tolerance, at.curvature)
            at.put(earlier.value > at.value, earlier.take(earlier.value > at.value))
        return at

    def spikes(self, times: Floats) -> Floats:
        """Return each ``t0`` at which a recording interval starts at zero decision time."""
        return np.unique(times) - self.design.scored.rules.resolution / 2 + 1e-12

    def on_spike(self, x: Floats) -> Bools:
        """Mark the ``t0`` coefficients that sit exactly on a spike."""
        marks = np.zeros(x.shape, dtype=bool)
        if self.is_t0.any():
            t0 = self.design.terms["t0"].link.value(x[:, self.is_t0])
            marks[:, self.is_t0] = np.isin(t0.round(10), self._all_spikes)
        return marks

    @cached_property
    def _all_spikes(self) -> Floats:
        return self.spikes(self.design.scored.time).round(10)

    def blurred(self) -> "Search":
        """Return the search with some spread in ``t0``, which smooths the spikes away."""
        if "st0" in self.design.terms:
            return self
        return self.using(self.likelihood.with_fixed("st0", _BLUR))

    def with_a_lapse(self, x: Floats, subjects: Ints) -> Floats:
        """Return ``x`` with at least one lapse a subject, as a share of zero would stay there."""
        term, x = self.design.terms.get("p_outlier"), x.copy()
        if term and term.link.kind == SQUARE and not term.role.shared:
            span = self.design.span("p_outlier")
            least = np.minimum(self.design.n_trials[subjects, None] ** -0.5, self.box[1, span])
            x[:, span] = np.maximum(np.abs(x[:, span]), least)
        return x

    def centre(self) -> Floats:
        """Return typical coefficients."""
        return self.spread(np.full((1, len(self.design.terms)), 0.5))[0]

    def spread(self, shares: Floats, wide: bool = False) -> Floats:
        """Place each baseline at a share of its typical or ``wide`` range, with no effects."""
        x = np.zeros((len(shares), len(self.width)))
        for share, (name, term) in zip(shares.T, self.design.terms.items(), strict=True):
            low, high = term.wide if wide else term.usual
            x[:, self.design.span(name)][:, : term.baseline] = (low + share * (high - low))[:, None]
        return x

    def times(self, subject: int, coefficient: int | None = None) -> Floats:
        """Return a subject's sorted RTs: all, or those that a ``t0`` coefficient serves."""
        scored, term = self.design.scored, self.design.terms["t0"]
        rows = slice(*np.searchsorted(scored.subject, [subject, subject + 1]))
        if coefficient is None or term.matrix is None:
            return np.sort(scored.time[rows])
        served = term.matrix[rows, coefficient - self.design.span("t0").start] != 0
        return np.sort(scored.time[rows][served] if served.any() else scored.time[rows])


def top(value: Floats, count: int) -> Ints:
    """Return the flat positions of the ``count`` largest values in each row, NaN last."""
    order = np.argsort(-value, axis=1, kind="stable")[:, :count]
    return (order + value.shape[1] * np.arange(len(value))[:, None]).ravel()


def peaks(value: Floats) -> Bools:
    """Mark each row's local maxima."""
    padded = np.pad(value, ((0, 0), (1, 1)), constant_values=-np.inf)
    return (value >= padded[:, :-2]) & (value >= padded[:, 2:])
