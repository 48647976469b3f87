"""The global search for each subject's best coefficients.

Spread-out candidates are screened and the best of each family are climbed. The optima that remain
differ in ``t0``, which can sit on either side of each of the fastest trials, so those places are
then tried too.
"""

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.inference.estimators.search.local import ROUGH, Search, top
from ddmx.inference.estimators.search.quasi_newton import Climb
from ddmx.inference.estimators.search.t0_moves import hop_over_spikes, hop_over_valleys
from ddmx.solvers.contract import COARSE

# Judgements: starts in each family, and the values of t0 for each, as shares of a fast RT.
_CANDIDATES = 16
_T0_SHARES = np.array([0.55, 0.72, 0.86, 0.97])


def best_optimum(search: Search, x: Floats, subjects: Ints, free: Bools) -> Climb:
    """Return each subject's global optimum. ``x`` supplies the coefficients that stay put."""
    if not free.any():
        return search.climb(x, subjects, free, ROUGH)
    coarse = search.using(search.likelihood.at(COARSE))
    smooth = coarse.blurred() if search.has_spikes else coarse
    starts = [_screen(smooth, family, x, subjects, free) for family in _families(search)]
    ends = _climb_all(smooth, np.concatenate(starts, axis=1), subjects, free)
    value = ends.value.reshape(len(subjects), -1)
    at = ends.take(top(value, 1))
    if search.hops and search.has_spikes:
        at = hop_over_spikes(coarse, at, subjects, free)
    elif search.hops:
        at = hop_over_valleys(coarse, at, subjects, free)
    return search.polish(at, subjects, free)


def _families(search: Search) -> list[Floats]:
    """Return Latin hypercubes of candidates: typical ones, any within the bounds, and for a free
    range of shares ones that nearly span all there is, which is a regime of its own."""
    rng, terms = np.random.default_rng(search.seed), search.design.terms

    def hypercube(wide: bool) -> Floats:
        strata = rng.permuted(np.tile(np.arange(_CANDIDATES), (len(terms), 1)), axis=1).T
        return search.spread((strata + rng.random(strata.shape)) / _CANDIDATES, wide)

    families = [hypercube(wide=False), hypercube(wide=True)]
    families[0][0] = search.centre()
    if (shares := search.design.spec.model.share_range()) and (term := terms.get(shares.width)):
        families.append(np.r_[hypercube(wide=False), hypercube(wide=True)])
        widest = term.link.coefficient(term.bounds[1] - 0.02 * np.ptp(term.bounds))
        families[-1][:, search.design.span(shares.width)][:, : term.baseline] = widest
    return families


def _screen(search: Search, family: Floats, x: Floats, subjects: Ints, free: Bools) -> Floats:
    """Return each subject's best few candidates, each with the ``t0`` that suits it."""
    shares = _T0_SHARES if search.is_t0.any() else _T0_SHARES[:1]
    points = np.tile(family[:, None], (len(subjects), 1, len(shares), 1))
    if search.is_t0.any():
        lapses = search.design.spec.roles["p_outlier"] != 0
        edge = [times[len(times) // 10 * lapses] for times in map(search.times, subjects)]
        t0 = search.design.terms["t0"].link.coefficient(np.outer(edge, shares))
        points[..., search.is_t0] = t0[:, None, :, None]
    points = np.where(free[:, None, None], np.clip(points, *search.box), x[:, None, None])
    points = points.reshape(-1, x.shape[1])
    owner = np.repeat(subjects, len(family) * len(shares))
    value = search.evaluate(points, owner, gradient=False)[0]
    rows = top(value.reshape(-1, len(shares)), 1)
    rows = rows[top(value[rows].reshape(len(subjects), -1), 2)]
    return points[rows].reshape(len(subjects), -1, x.shape[1])


def _climb_all(search: Search, starts: Floats, subjects: Ints, free: Bools) -> Climb:
    """Climb from every start, but abandon those that come close to a better one."""
    count, each, size = starts.shape

    def beaten(at: Climb, gain: Floats) -> Bools:
        x, value = at.x.reshape(count, each, size) / search.width, at.value.reshape(count, each)
        close = np.abs(x[:, :, None] - x[:, None]).max(axis=3) < 0.08
        return (close & (value[:, None] > value[:, :, None])).any(axis=2).ravel()

    owner = np.repeat(np.arange(count), each)
    return search.climb(starts.reshape(-1, size), subjects[owner], free[owner], ROUGH, None, beaten)
