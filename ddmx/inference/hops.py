"""Move ``t0`` between the local optima that the fastest trials create."""

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.inference.optimize import Climb, movable, restrict
from ddmx.inference.search import ROUGH, Search, peaks, top

_SPIKES, _PLACES = 36, 12
_GAP = 0.005
_BEAM, _TRIED = 24, 4


def moved(search: Search, x: Floats, subjects: Ints, k: int, count: int) -> Floats:
    """Return ``count`` copies of each row of ``x``, with ``t0`` coefficient ``k`` moved."""
    link = search.design.terms["t0"].link
    pairs = zip(subjects, link.value(x[:, k]), strict=True)
    places = np.ravel([_places(search, search.times(s, k), now, count) for s, now in pairs])
    copies = np.repeat(x, count, axis=0)
    copies[:, k] = np.clip(link.coefficient(places), *search.box[:, k])
    return copies


def _places(search: Search, times: Floats, now: float, count: int) -> Floats:
    if not search.spiky:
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
        points = moved(search, at.x[rows], subjects[rows], k, _PLACES)
        ends = _climb_if_promising(search, points, at.take(rows), subjects[rows], held, 5.0)
        profile = ends.value.reshape(len(rows), -1)
        starts = ends.x[top(profile + 1e6 * peaks(profile), 3 if search.cheap else 2)]
        ends = _climb_if_promising(search, starts, at.take(rows), subjects[rows], free[rows], 5.0)
        _keep_better(at, rows, ends)
    return at


def hop_over_spikes(search: Search, at: Climb, subjects: Ints, free: Bools) -> Climb:
    """Keep moving every ``t0`` among the spikes while that gains anything.

    ``at`` is the optimum of the blurred likelihood.
    """
    fixed_at_bounds = search.design.spec.roles["sz"] == 1
    at = search.climb(at.x, subjects, free & (not fixed_at_bounds), ROUGH, at.curvature)
    rows = np.arange(len(subjects))
    for _ in range(8):
        here = at.take(rows)
        starts = _promising_spikes(search, here, subjects[rows], free[rows])
        ends = _climb_if_promising(search, starts, here, subjects[rows], free[rows], 0.5)
        rows = rows[_keep_better(at, rows, ends)]
        if not rows.size:
            break
    return at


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
    beam = base
    for k in np.flatnonzero(search.is_t0).tolist():
        points = moved(search, at.x, subjects, k, _SPIKES)
        points = np.where(
            np.repeat(free, _SPIKES, axis=0), points, np.repeat(at.x, _SPIKES, axis=0)
        )
        options = np.c_[(*search.evaluate(points, np.repeat(subjects, _SPIKES)), points)]
        options = options.reshape(count, _SPIKES, -1)
        options[:, 1:, 0][np.diff(options[..., 1 + size + k]) == 0] = -np.inf
        sums = (beam[:, :, None] + (options - base)[:, None]).reshape(count, -1, 1 + 2 * size)
        sums[..., 1 + size + k] = np.tile(options[..., 1 + size + k], beam.shape[1])
        slope = sums[..., 1 : 1 + size]
        promise = sums[..., 0] + (slope @ inverse * slope).sum(axis=2) / 2
        beam = sums.reshape(-1, 1 + 2 * size)[top(promise, _BEAM)].reshape(count, _BEAM, -1)
    starts = beam[:, :_TRIED, 1 + size :]
    return np.where(np.isfinite(starts) & search.is_t0, starts, at.x[:, None]).reshape(-1, size)
