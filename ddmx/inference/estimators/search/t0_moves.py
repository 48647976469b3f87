"""Move ``t0`` between the local optima that the fastest trials create."""

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.inference.estimators.search.local import ROUGH, Search, peaks, top
from ddmx.inference.estimators.search.quasi_newton import Climb, movable, restrict

# Judgements that trade effort against missed optima; tests/experiments/test_hoxha2022.py checks
# that they reach the best known fits.
_SPIKES, _PLACES = 36, 12  # values of t0 to try, with spikes and without
_GAP = 0.005  # seconds between those that lie between spikes
_SHIFTS = np.array([0, -0.045, -0.03, -0.015, 0.015, 0.03])  # seconds along the ridge
_RIDGE = 6.0  # the log-likelihood below the best at which a start is dropped
_BEAM, _TRIED = 24, 3  # combinations of spikes that are kept, and climbed from


def moved(search: Search, x: Floats, subjects: Ints, k: int, count: int) -> Floats:
    """Return ``count`` copies of each row of ``x``, with ``t0`` coefficient ``k`` moved."""
    link = search.design.terms["t0"].link
    pairs = zip(subjects, link.value(x[:, k]), strict=True)
    places = np.ravel([_places(search, search.times(s, k), now, count) for s, now in pairs])
    copies = np.repeat(x, count, axis=0)
    copies[:, k] = np.clip(link.coefficient(places), *search.box[:, k])
    return copies


def _places(search: Search, times: Floats, now: float, count: int) -> Floats:
    if not search.has_spikes:
        return np.linspace(0.8 * min(times[0], now), times[len(times) // 12], count)
    # Before the first spike, and in wide gaps, there can be smooth optima too.
    spikes = search.spikes(times)
    grid = np.arange(spikes[0] - 12 * _GAP, spikes[-1], _GAP) + _GAP / 7
    grid = grid[np.searchsorted(spikes, grid - _GAP / 2) == np.searchsorted(spikes, grid + _GAP)]
    places = np.union1d(spikes, grid)
    first = max(int(np.searchsorted(places, now)) - 2 * count // 3, 0)
    return places[np.minimum(first + np.arange(count), len(places) - 1)]


def _climb_if_promising(
    search: Search, x: Floats, at: Climb, subjects: Ints, free: Bools, margin: float
) -> Climb:
    """Climb from several points a subject, while they may come within ``margin`` of ``at``."""
    owner = np.repeat(np.arange(len(subjects)), len(x) // len(subjects))

    def hopeless(state: Climb, gain: Floats) -> Bools:
        return state.value + 3 * gain < at.value[owner] - margin

    return search.climb(x, subjects[owner], free[owner], ROUGH, at.curvature[owner], hopeless)


def _keep_better(at: Climb, rows: Ints, ends: Climb) -> Bools:
    """Put the best of each subject's ends into ``at``; return where that was a clear gain."""
    best = ends.take(top(ends.value.reshape(len(rows), -1), 1))
    gain = best.value - np.maximum(at.value[rows], -1e300)
    at.put(rows[gain > 0], best.take(gain > 0))
    return gain > 5 * ROUGH


def hop_over_valleys(search: Search, at: Climb, subjects: Ints, free: Bools) -> Climb:
    """Profile the likelihood along each ``t0``, and climb from the peaks."""
    for k in np.flatnonzero(search.is_t0).tolist():
        rows = np.flatnonzero(free[:, k])
        if not rows.size:
            continue
        held = free[rows] & (np.arange(free.shape[1]) != k)
        lapsing = np.where(free[rows], search.with_a_lapse(at.x[rows], subjects[rows]), at.x[rows])
        points = moved(search, lapsing, subjects[rows], k, _PLACES)
        ends = _climb_if_promising(search, points, at.take(rows), subjects[rows], held, 5.0)
        profile = ends.value.reshape(len(rows), -1)
        starts = ends.x[top(profile + 1e6 * peaks(profile), 3 if search.cheap else 2)]
        ends = _climb_if_promising(search, starts, at.take(rows), subjects[rows], free[rows], 5.0)
        _keep_better(at, rows, ends)
    return at


def hop_over_spikes(search: Search, at: Climb, subjects: Ints, free: Bools) -> Climb:
    """Keep moving every ``t0`` among the spikes while that gains anything.

    ``at`` is the optimum of the blurred likelihood. That often lies on a long ridge, where an
    earlier ``t0`` trades against slower decisions, so hopping starts from several points along it.
    """
    owner = np.repeat(np.arange(len(subjects)), len(_SHIFTS))
    link, x = search.design.terms["t0"].link, at.x[owner]
    shifted = link.value(x[:, search.is_t0]) + np.tile(_SHIFTS, len(subjects))[:, None]
    x[:, search.is_t0] = link.coefficient(shifted)
    x = search.with_a_lapse(x, subjects[owner])
    x = np.where(free[owner], x.clip(*search.box), at.x[owner])
    ridge = _climb_if_promising(search.blurred(), x, at, subjects, free & ~search.is_t0, _RIDGE)
    rows = np.flatnonzero(ridge.value >= at.value[owner] - _RIDGE)
    subjects, free = subjects[owner], free[owner]
    # Where the starts may keep clear of the bounds, the blur's bias in t0 can be climbed away.
    moving = free & (not search.always_spikes)
    at = ridge._replace(value=np.full(len(owner), -np.inf))
    ends = search.climb(ridge.x[rows], subjects[rows], moving[rows], ROUGH, ridge.curvature[rows])
    at.put(rows, ends)
    for _ in range(8):
        if not rows.size:
            break
        here = at.take(rows)
        starts = _promising_spikes(search, here, subjects[rows], free[rows])
        ends = _climb_if_promising(search, starts, here, subjects[rows], free[rows], 0.5)
        rows = rows[_keep_better(at, rows, ends)]
        best = at.value.reshape(-1, len(_SHIFTS)).max(axis=1)
        rows = rows[at.value[rows] > best[owner[rows]] - 2]
        rows = rows[np.unique(np.c_[owner, at.value.round(1)][rows], axis=0, return_index=True)[1]]
    return at.take(top(at.value.reshape(-1, len(_SHIFTS)), 1))


@np.errstate(invalid="ignore")
def _promising_spikes(search: Search, at: Climb, subjects: Ints, free: Bools) -> Floats:
    """Return the combinations of spikes that should be best once the rest has been refitted.

    Each ``t0`` serves its own trials, so the changes that moving them makes to the likelihood and
    to its gradient add up. A beam search ranks the sums by the gain of a Newton step.
    """
    count, size = at.x.shape
    active = free & ~search.is_t0 & movable(at.x, at.gradient, *search.box)
    inverse = np.linalg.inv(restrict(at.curvature, active)) * active[:, None] * active[:, :, None]
    base = np.c_[at.value, at.gradient, at.x][:, None]
    beam, owner = base, np.repeat(np.arange(count), _SPIKES)
    for k in np.flatnonzero(search.is_t0).tolist():
        points = moved(search, at.x, subjects, k, _SPIKES)
        points = np.where(free[owner], points, at.x[owner])
        options = np.c_[(*search.evaluate(points, subjects[owner]), points)]
        options = options.reshape(count, _SPIKES, -1)
        options[:, 1:, 0][np.diff(options[..., 1 + size + k]) == 0] = -np.inf
        sums = (beam[:, :, None] + (options - base)[:, None]).reshape(count, -1, 1 + 2 * size)
        sums[..., 1 + size + k] = np.tile(options[..., 1 + size + k], beam.shape[1])
        slope = sums[..., 1 : 1 + size]
        step = np.clip(slope @ inverse, *(search.box[:, None, None] - at.x[:, None]))
        gain = ((slope - step @ at.curvature / 2) * step).sum(axis=2)
        promise = sums[..., 0] + np.maximum(gain, 0)
        beam = sums.reshape(-1, 1 + 2 * size)[top(promise, _BEAM)].reshape(count, _BEAM, -1)
    starts = beam[:, :_TRIED, 1 + size :]
    return np.where(np.isfinite(starts) & search.is_t0, starts, at.x[:, None]).reshape(-1, size)
