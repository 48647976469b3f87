"""The global search for each subject's best coefficients.

Spread-out candidates are screened and the best are climbed. The optima that remain differ in
``t0``, which can sit on either side of each of the fastest trials, so those places are then
tried in turn.
"""

from collections.abc import Callable
from copy import copy

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.inference.likelihood import Likelihood
from ddmx.inference.observed import starts_at_bound
from ddmx.inference.optimize import Climb, Objective, climb, measure_curvature
from ddmx.solvers.contract import COARSE

ROUGH, TIGHT = 1e-2, 1e-7
_CANDIDATES = 24
_SPIKES, _PLACES = 24, 12
_BLUR = 0.04


class Search:
    """Maximises a likelihood, plus a normal log prior if ``penalty`` gives mean and precision."""

    def __init__(
        self, likelihood: Likelihood, seed: int, penalty: tuple[Floats, Floats] | None = None
    ) -> None:
        self.likelihood, self.design, self.seed = likelihood, likelihood.design, seed
        self.penalty = penalty
        design, terms = self.design, self.design.terms.values()
        self.box = design.join((term.box() for term in terms), 2)
        self.width = design.join(np.ptp(term.usual) / term.scale for term in terms)
        self.is_t0 = np.zeros(len(design.names), dtype=bool)
        if t0 := design.terms.get("t0"):
            self.is_t0[design.span("t0")][: t0.baseline] = True
            # Its typical range is far wider than any step that a fit should take.
            self.width[design.span("t0")] /= 4
        trialwise = likelihood.order is not None
        self.spiky = trialwise and starts_at_bound(design.spec) and not design.sampled
        self.hops = trialwise and (self.spiky or design.spec.roles["p_outlier"] != 0)
        self.cheap = (
            likelihood.solver.exact and design.spec.roles["sz"] == design.spec.roles["st0"] == 0
        )

    def using(self, likelihood: Likelihood) -> "Search":
        """Return this search on a variant of its likelihood."""
        other = copy(self)
        other.likelihood = likelihood
        return other

    def evaluate(self, x: Floats, subjects: Ints, gradient: bool = True) -> tuple[Floats, Floats]:
        value, slope = self.likelihood(x, subjects, gradient)
        if self.penalty is not None:
            pull = (x - self.penalty[0]) * self.penalty[1]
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
        """Climb from each row of ``x``, moving only its ``free`` coefficients."""
        if curvature is None:
            trials = self.design.n_trials[subjects, None, None]
            curvature = np.diag(self.width**-2) * (trials + 10.0)
        limits = np.where(free, self.box[0], x), np.where(free, self.box[1], x)
        objective = self.objective(subjects)
        return climb(objective, x, limits, self.width, curvature, tolerance, hopeless)

    def curvature(self, x: Floats, subjects: Ints) -> Floats:
        """Measure the negative Hessian. Among spikes, the step in ``t0`` spans several."""
        steps = self.width * (1e-4 if self.cheap else 2e-3)
        search = self._blurred() if self.spiky else self
        return measure_curvature(search.objective(subjects), x, tuple(self.box), steps)

    def polish(self, at: Climb, subjects: Ints, free: Bools, tolerance: float = TIGHT) -> Climb:
        """Climb to the top. A ``t0`` on a spike would stall the others, so they move first."""
        if not self.likelihood.solver.exact:
            tolerance = max(tolerance, 1e-4)
        if self.spiky:
            at = self.climb(at.x, subjects, free & ~self.is_t0, tolerance, at.curvature)
            if self.design.spec.roles["sz"] == 1 and self.design.spec.roles["st0"] == 0:
                return at
        return self.climb(at.x, subjects, free, tolerance, at.curvature)

    def best(self, x: Floats, subjects: Ints, free: Bools) -> Climb:
        """Return each subject's global optimum. ``x`` supplies the coefficients that stay put."""
        if not free.any():
            return self.climb(x, subjects, free, ROUGH)
        coarse = self.using(self.likelihood.at(COARSE))
        smooth = coarse._blurred() if self.spiky else coarse
        at = smooth._from_candidates(x, subjects, free)
        if self.spiky:
            at = at._replace(value=np.full(len(subjects), -np.inf))
        if self.hops and self.is_t0.any():
            at = coarse._hop(at, subjects, free)
        return self.polish(at, subjects, free)

    def _blurred(self) -> "Search":
        """Return the search with some spread in ``t0``, which smooths the spikes away."""
        if "st0" in self.design.terms:
            return self
        return self.using(self.likelihood.with_fixed("st0", _BLUR))

    def centre(self) -> Floats:
        """Return typical coefficients."""
        return self._spread(np.full((1, len(self.design.terms)), 0.5))[0]

    def _spread(self, shares: Floats) -> Floats:
        """Place each term's baseline at a share of its typical range, with no effects."""
        x = np.zeros((len(shares), len(self.width)))
        for share, (name, term) in zip(shares.T, self.design.terms.items(), strict=True):
            low, high = term.usual
            x[:, self.design.span(name)][:, : term.baseline] = (low + share * (high - low))[:, None]
        return x

    def _from_candidates(self, x: Floats, subjects: Ints, free: Bools) -> Climb:
        rng, terms = np.random.default_rng(self.seed), self.design.terms
        strata = rng.permuted(np.tile(np.arange(_CANDIDATES), (len(terms), 1)), axis=1).T
        shares = (strata + rng.random(strata.shape)) / _CANDIDATES
        shares[0] = 0.5
        candidates = np.tile(self._spread(shares), (len(subjects), 1, 1))
        if self.is_t0.any():
            lapses = self.design.spec.roles["p_outlier"] != 0
            edge = np.array([np.quantile(self.times(s), 0.1 * lapses) for s in subjects])
            t0 = np.outer(edge, 0.5 + 0.45 * shares[:, list(terms).index("t0")])
            candidates[:, :, self.is_t0] = terms["t0"].link.coefficient(t0)[..., None]
        candidates = np.where(free[:, None], np.clip(candidates, *self.box), x[:, None])
        owner = np.repeat(np.arange(len(subjects)), _CANDIDATES)
        flat = candidates.reshape(len(owner), len(self.width))
        value = self.evaluate(flat, subjects[owner], gradient=False)[0]
        rows = _top(value.reshape(len(subjects), -1), 6 if self.cheap else 3)
        owner = owner[rows]
        ends = self.climb(
            flat[rows], subjects[owner], free[owner], ROUGH, hopeless=self._beaten(len(subjects))
        )
        return ends.take(_top(ends.value.reshape(len(subjects), -1), 1))

    def _beaten(self, groups: int) -> Callable[[Climb, Floats], Bools]:
        """Return a test for starts that have come close to a better one of the same subject."""

        def beaten(at: Climb, gain: Floats) -> Bools:
            leader = np.repeat(_top(at.value.reshape(groups, -1), 1), len(gain) // groups)
            close = (np.abs(at.x - at.x[leader]) < 0.08 * self.width).all(axis=1)
            return close & (leader != np.arange(len(gain)))

        return beaten

    def times(self, subject: int, coefficient: int | None = None) -> Floats:
        """Return a subject's RTs, of all trials or of those that a ``t0`` coefficient serves."""
        observed, term = self.design.observed, self.design.terms["t0"]
        rows = slice(*np.searchsorted(observed.subject, [subject, subject + 1]))
        if coefficient is None or term.matrix is None:
            return observed.time[rows]
        served = term.matrix[rows, coefficient - self.design.span("t0").start] != 0
        return observed.time[rows][served] if served.any() else observed.time[rows]

    def places(self, subject: int, coefficient: int, now: float, count: int) -> Floats:
        """Return values of ``t0`` worth trying, in ascending order."""
        times = np.sort(self.times(subject, coefficient))
        if self.spiky:
            # The spikes lie where a trial's recording interval begins at zero decision time.
            spikes = np.unique(times) - self.design.observed.resolution / 2 - 1e-12
            first = max(np.searchsorted(spikes, now) - count // 2, 0)
            return spikes[np.minimum(first + np.arange(count), len(spikes) - 1)]
        edge = times[len(times) // 12]
        return np.linspace(0.8 * min(times[0], now), edge, count)

    def _hop(self, at: Climb, subjects: Ints, free: Bools) -> Climb:
        """Move each ``t0`` to other places, refit the rest, and keep what is better."""
        coefficients = np.flatnonzero(self.is_t0)
        idle = np.zeros(len(subjects), dtype=int)
        if self.spiky:
            # Leave the blurred optimum with every t0 at once, before judging any one of them.
            for k in coefficients:
                trials, value = self._scan(at.x, subjects, k)
                at.x[:, k] = np.where(free[:, k], trials[_top(value, 1), k], at.x[:, k])
            at = self.polish(at, subjects, free, ROUGH)
        for k in np.tile(coefficients, 5 if self.spiky else 1):
            rows = np.flatnonzero(free[:, k] & (idle < len(coefficients)))
            idle += 1
            if rows.size:
                found = self._try_places(at.take(rows), subjects[rows], free[rows], k)
                idle[rows[found.value > at.value[rows] + 5 * ROUGH]] = 0
                better = found.value > at.value[rows]
                at.put(rows[better], found.take(better))
        return at

    def _scan(self, x: Floats, subjects: Ints, k: int) -> tuple[Floats, Floats]:
        """Return copies of ``x`` with coefficient ``k`` in other places, and values by subject."""
        link = self.design.terms["t0"].link
        now = link.value(x[:, k])
        count = _SPIKES if self.spiky else _PLACES
        places = np.array([self.places(s, k, t, count) for s, t in zip(subjects, now, strict=True)])
        trials = np.repeat(x, places.shape[1], axis=0)
        trials[:, k] = np.clip(link.coefficient(places.ravel()), *self.box[:, k])
        value = self.evaluate(trials, np.repeat(subjects, places.shape[1]), gradient=False)[0]
        return trials, value.reshape(places.shape)

    def _try_places(self, at: Climb, subjects: Ints, free: Bools, k: int) -> Climb:
        trials, value = self._scan(at.x, subjects, k)
        if not self.cheap:
            value[np.abs(trials[:, k].reshape(value.shape) - at.x[:, k, None]) < 1e-9] = -np.inf
        rows = _top(
            value if self.spiky or self.cheap else _peaks_first(value),
            len(value[0]) if self.cheap else 3,
        )
        owner = rows // value.shape[1]
        bar = at.value[owner] - 0.5

        def hopeless(state: Climb, gain: Floats) -> Bools:
            return state.value + 3 * gain < bar - (5 if self.cheap else 0)

        held = free[owner] & ~(self.is_t0 if self.spiky else np.arange(len(self.width)) == k)
        ends = self.climb(trials[rows], subjects[owner], held, ROUGH, at.curvature[owner], hopeless)
        if self.cheap:
            order = np.argsort(rows)
            profile = ends.value[order].reshape(value.shape)
            chosen = order[_top(_peaks_first(profile), 3)]
            owner = owner[chosen]
            ends = self.polish(ends.take(chosen), subjects[owner], free[owner], ROUGH / 10)
        best = ends.take(_top(ends.value.reshape(len(subjects), -1), 1))
        rows = np.flatnonzero(best.value > at.value - 1) if not self.cheap else np.arange(0)
        if rows.size:
            best.put(rows, self.polish(best.take(rows), subjects[rows], free[rows], ROUGH))
        return best


def _top(value: Floats, count: int) -> Ints:
    """Return the flat positions of the ``count`` largest values in each row, NaN last."""
    order = np.argsort(-value, axis=1, kind="stable")[:, :count]
    return (order + value.shape[1] * np.arange(len(value))[:, None]).ravel()


def peaks(value: Floats) -> Bools:
    """Mark each row's local maxima."""
    padded = np.pad(value, ((0, 0), (1, 1)), constant_values=-np.inf)
    return (value >= padded[:, :-2]) & (value >= padded[:, 2:])


def _peaks_first(value: Floats) -> Floats:
    return value + 1e6 * peaks(value)
