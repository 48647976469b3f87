"""Find the optimum for all subjects, jointly where coefficients are shared, and verify it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.inference.estimators.search import quasi_newton
from ddmx.inference.estimators.search.local import Search
from ddmx.inference.estimators.search.many_starts import best_optimum
from ddmx.inference.estimators.search.quasi_newton import Climb, definite, restrict
from ddmx.parallel import Workers
from ddmx.solvers.contract import FINE, FINEST

SETTLED = 0.02
"""A fit has converged when less than this much log-likelihood is left to gain, which is a fifth of
a standard error. A finer grid may change it by as much."""
_FLAT = 1e-6
"""The least curvature, so that a flat direction gets a huge error and not an infinite one."""


@dataclass
class Optima:
    """A row for each subject that could be fitted. ``curvature`` is measured, not approximated."""

    subjects: Ints
    x: Floats
    value: Floats
    curvature: Floats
    at_limit: Bools
    settled: Bools
    resolved: Bools


def in_chunks(search: Search, workers: Workers, run: Callable[..., Any], *rows: Any) -> Any:
    """Return ``run(*rows)``, an array or a `Climb`, computed for a few subjects at a time.

    A chunk is as large as hides Python's overhead, but leaves costly work for every thread.
    """
    most = 256 if search.cheap else 8 if search.likelihood.solver.exact else 24
    count = len(rows[-1])
    chunks = max(-(-count // most), 1 if search.cheap else min(count, workers.threads))
    split = np.array_split(np.arange(count), chunks)
    parts = workers.map(
        lambda i: run(*(a.take(i) if isinstance(a, Climb) else a[i] for a in rows)), split
    )
    if isinstance(parts[0], Climb):
        return Climb(*(np.concatenate(field) for field in zip(*parts, strict=True)))
    return np.concatenate(parts)


def search_all(search: Search, workers: Workers, x: Floats, subjects: Ints, free: Bools) -> Climb:
    """Return each subject's global optimum."""
    return in_chunks(search, workers, partial(best_optimum, search), x, subjects, free)


def find_optima(search: Search, workers: Workers, subjects: Ints) -> Optima:
    """Maximise the likelihood of some subjects."""
    design = search.design
    own, shared = design.own[subjects], design.shared
    x = np.tile(search.centre(), (len(subjects), 1))
    if not shared.any():
        at = search_all(search, workers, x, subjects, own)
    else:
        at = _with_shared(search, workers, x, subjects)
    at, resolved = _refine(search, at, subjects, own)
    return _verify(search, workers, at, subjects, resolved)


def _with_shared(search: Search, workers: Workers, x: Floats, subjects: Ints) -> Climb:
    """Start shared coefficients from separate fits, then alternate joint and global searches."""
    design = search.design
    own, shared = design.own[subjects], design.shared
    few = np.unique(np.linspace(0, len(subjects) - 1, 16).astype(int))
    alone = search_all(search, workers, x[few], subjects[few], design.estimable[subjects[few]])
    even = _even(search)
    # A width that starts at zero would stay there.
    start = np.median(np.where(even, np.abs(alone.x), alone.x), axis=0)
    x[:, shared] = np.where(even, np.maximum(start, 0.1 * search.width), start)[shared]
    at = search_all(search, workers, x, subjects, own)
    for _ in range(4):
        at = _climb_shared(search, Workers(workers.threads), at, subjects)
        again = search_all(search, workers, at.x, subjects, own)
        better = again.value > at.value + SETTLED
        if not better.any():
            break
        at.put(better, again.take(better))
    return at


def _climb_shared(search: Search, workers: Workers, at: Climb, subjects: Ints) -> Climb:
    """Climb the profile likelihood of the shared coefficients."""
    own, shared = search.design.own[subjects], search.design.shared
    counted = np.isfinite(at.value)
    best = [at]

    def profile(point: Floats, _: Ints) -> tuple[Floats, Floats]:
        start = best[0]._replace(x=best[0].x.copy())
        start.x[:, shared] = point[0]
        ends = in_chunks(search, workers, search.polish, start, subjects, own)
        total = ends.value[counted].sum()
        if total >= best[0].value[counted].sum():
            best[0] = ends
        return total[None], ends.gradient[counted][:, shared].sum(axis=0)[None]

    width = search.width[shared]
    measured = definite(search.curvature(at.x[counted], subjects[counted]), search.width, 1.0)
    guess = definite(_eliminate(search, measured, own[counted], shared)[2], width, 1.0)
    limits = search.box[0, shared], search.box[1, shared]
    quasi_newton.climb(profile, at.x[:1, shared], limits, width, guess, 1e-5, most_steps=60)
    return best[0]


def _eliminate(
    search: Search, curvature: Floats, own: Bools, shared: Bools
) -> tuple[Floats, Floats, Floats]:
    """Return the inverse curvature in each subject's own coefficients, how their optimum follows
    the shared ones, and the curvature of the profile likelihood in those."""
    inverse: Any = np.linalg.inv(definite(restrict(curvature, own), search.width, _FLAT))
    inverse *= own[:, :, None] & own[:, None, :]
    follow = -inverse @ curvature[:, :, shared]
    profile = curvature[:, shared][:, :, shared] + curvature[:, shared] @ follow
    return inverse, follow, profile.sum(axis=0)


def _even(search: Search) -> Bools:
    terms = search.design.terms.values()
    return search.design.join(np.full(len(term.names), term.link.even) for term in terms)


def _refine(search: Search, at: Climb, subjects: Ints, own: Bools) -> tuple[Climb, Bools]:
    """Check each optimum on a finer grid, and climb again on that grid where it matters."""
    resolved = np.ones(len(subjects), dtype=bool)
    rows = np.flatnonzero(np.isfinite(at.value) & (not search.likelihood.solver.exact))
    for level in (FINE, FINEST):
        if not rows.size:
            break
        finer = search.using(search.likelihood.at(level))
        value = finer.evaluate(at.x[rows], subjects[rows], gradient=False)[0]
        rows = rows[~(np.abs(value - at.value[rows]) < SETTLED)]
        if level == FINE and rows.size:
            at.put(rows, finer.polish(at.take(rows), subjects[rows], own[rows]))
    resolved[rows] = False
    return at, resolved


def _verify(search: Search, workers: Workers, at: Climb, subjects: Ints, resolved: Bools) -> Optima:
    """Measure the curvature, and with it how much is left to gain; climb again if any is."""
    own, shared, even = search.design.own[subjects], search.design.shared, _even(search)
    curvature, left = np.zeros_like(at.curvature), np.full(len(subjects), np.inf)
    rows = np.flatnonzero(np.isfinite(at.value))
    smooth = ~(search.is_t0 & search.has_spikes)
    for attempt in range(4):
        if not rows.size:
            break
        if attempt:
            start = at.take(rows)._replace(curvature=definite(curvature[rows], search.width, 1.0))
            free = own[rows] & (smooth | (attempt == 2))
            at.put(rows, search.polish(start, subjects[rows], free))
        quiet = Workers(workers.threads)
        curvature[rows] = in_chunks(search, quiet, search.curvature, at.x[rows], subjects[rows])
        movable = quasi_newton.movable(at.x, at.gradient, *search.box)
        x, free = at.x[rows], (own & smooth & movable)[rows]
        stiff = definite(restrict(curvature[rows], free), search.width, 1.0)
        low, high = (np.where(free, limit, x) for limit in search.box)
        here = at.take(rows)._replace(curvature=stiff)
        left[rows] = quasi_newton.newton_step(here, low, high, search.width)[1]
        rows = rows[left[rows] > (SETTLED / 1000 if search.cheap else SETTLED / 2)]

    x = np.where(even, np.abs(at.x), at.x)
    flipped = np.where(x == at.x, 1.0, -1.0)
    curvature *= flipped[:, :, None] * flipped[:, None, :]
    x[even & (x < 5e-3 * search.width)] = 0.0
    edge = 1e-6 * search.width
    at_limit = (x <= search.box[0] + edge) | (x >= search.box[1] - edge) | (even & (x == 0))
    settled = left < SETTLED
    if (moving := shared & smooth & ~at_limit.any(axis=0)).any():
        profile = _eliminate(search, curvature, own & ~at_limit, moving)[2]
        slope = (at.gradient * flipped)[:, moving].sum(axis=0)
        gain = slope @ np.linalg.solve(definite(profile, search.width[moving], 1.0), slope) / 2
        settled &= gain < SETTLED
    return Optima(subjects, x, at.value, curvature, at_limit, settled, resolved)


def covariance(search: Search, optima: Optima) -> Floats:
    """Return the covariance of each subject's coefficients, zero for those that are held."""
    own = search.design.own[optima.subjects] & ~optima.at_limit
    shared = search.design.shared & ~optima.at_limit.any(axis=0)
    inverse, follow, profile = _eliminate(search, optima.curvature, own, shared)
    follow[:, shared] = np.eye(shared.sum())
    joint = np.linalg.inv(definite(profile, search.width[shared], _FLAT))
    return inverse + follow @ joint @ follow.mT
