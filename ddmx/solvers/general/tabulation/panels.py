"""Cut a range into panels on which a model's methods are polynomials, with steps on the edges."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.solvers.compiled.decorators import kernel
from ddmx.solvers.compiled.vectors import LANES, largest, load, maximum, splat
from ddmx.solvers.general.memory import SAMPLES
from ddmx.solvers.general.polynomials import SAMPLE_NODES, interpolation

Probe = Callable[[Ints, Floats], Floats]
"""Takes parameter sets (k,) and points (k, n) to scaled, finite features (k, feature, n)."""

SMOOTH, KINK, STEP = range(3)
_TOLERANCE = 1e-7  # for a polynomial's relative misfit; a judgement
_ZOOM = np.linspace(0, 1, 33)  # five of these points span an eighth
_ROUNDS = 60  # of cutting, at most; a judgement


class Panels(NamedTuple):
    """Each set's first ``counts`` panels are resolved; its later edges repeat the last."""

    edges: Floats
    kinds: Ints
    counts: Ints


@cache
def _test_points(checks: int) -> tuple[Floats, Floats]:
    """Return the sample nodes followed by even checks, and the matrix from one to the other."""
    even = np.linspace(0, 1, checks)
    return np.r_[SAMPLE_NODES, even], np.ascontiguousarray(interpolation(SAMPLE_NODES, even).T)


@kernel
def _misfit(features: Floats, matrix: Floats) -> Floats:
    """Return how far each panel's checks lie from the polynomial through its samples."""
    panels, count, points = features.shape
    worst, checks = np.zeros(panels), points - SAMPLES
    for k in range(panels):
        for f in range(count):
            error, size = splat(0.0), splat(0.0)
            for i in range(0, checks, LANES):
                value = load(features, (k * count + f) * points + SAMPLES + i, LANES)
                size = maximum(abs(value), size)
                for j in range(SAMPLES):
                    value -= features[k, f, j] * load(matrix, j * checks + i, LANES)
                error = maximum(abs(value), error)
            worst[k] = max(worst[k], largest(error) / (1 + largest(size)))
    return worst


def _roughest(features: Floats, points: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the ends of the five points with the largest fourth difference, and its size."""
    scale = 1 + np.abs(features).max(axis=2, keepdims=True)
    differences = (np.abs(np.diff(features, 4)) / scale).max(axis=1)
    rows, best = np.arange(len(points)), differences.argmax(axis=1)
    return points[rows, best], points[rows, best + 4], differences[rows, best]


def locate(probe: Probe, sets: Ints, low: Floats, high: Floats) -> tuple[Floats, Ints]:
    """Zoom in on the roughest point between ``low`` and ``high``; return it and its kind.

    At each eightfold zoom, a fourth difference keeps its size across a step, falls eightfold
    across a kink, and falls 4096-fold where the function is smooth.
    """
    low, high, size = low.copy(), high.copy(), np.zeros(len(sets))
    kinds, active = np.full(len(sets), STEP), np.arange(len(sets))
    while active.size:
        points = low[active, None] + (high - low)[active, None] * _ZOOM
        before = size[active]
        low[active], high[active], size[active] = _roughest(probe(sets[active], points), points)
        kinds[active[size[active] < 1e-11]] = KINK
        kinds[active[(size[active] < before / 500) | (size[active] + before < 1e-11)]] = SMOOTH
        wide = (high - low)[active] > 1e-13 * np.maximum(high[active], 1)
        active = active[(kinds[active] == STEP) & wide]
    return (low + high) / 2, kinds


def _cut(probe: Probe, sets: Ints, features: Floats, points: Floats) -> tuple[Floats, Ints]:
    """Choose where to cut unresolved panels, given their even checks."""
    low, width = points[:, 0], points[:, -1] - points[:, 0]
    found, kinds = locate(probe, sets, *_roughest(features, points)[:2])
    share = (found - low) / width
    on_edge = np.minimum(share, 1 - share) * width < 1e-9
    gentle = np.where(kinds == SMOOTH, np.clip(share, 0.37, 0.61), np.clip(share, 0.12, 0.87))
    kinds[on_edge] = SMOOTH
    return np.where(kinds == SMOOTH, low + width * gentle, found), kinds


def _ranks(sets: Ints, lows: Floats) -> Ints:
    """Return each panel's position among those of its set."""
    order, ranks = np.lexsort((lows, sets)), np.empty_like(sets)
    ranks[order] = np.arange(len(sets)) - np.searchsorted(sets[order], sets[order])
    return ranks


def _gather(
    count: int, begin: float, found: list[tuple[Ints, Floats, Floats, Ints]], most: int
) -> Panels:
    """Order each set's resolved panels, up to the first gap between them."""
    sets, lows, highs, kinds = (np.concatenate(part) for part in zip(*found, strict=True))
    order = np.lexsort((lows, sets))
    sets, lows, highs, kinds = sets[order], lows[order], highs[order], kinds[order]
    rank = _ranks(sets, lows)
    counts = np.minimum(np.bincount(sets, minlength=count), most)
    gap = lows != np.where(rank == 0, begin, np.roll(highs, 1))
    np.minimum.at(counts, sets[gap], rank[gap])
    keep = rank < counts[sets]
    edges = np.full((count, max(counts.max(), 1) + 1), begin)
    edge_kinds = np.zeros(edges.shape, dtype=np.int64)
    edges[sets[keep], rank[keep] + 1], edge_kinds[sets[keep], rank[keep]] = highs[keep], kinds[keep]
    return Panels(np.maximum.accumulate(edges, axis=1), edge_kinds, counts)


def uncut(count: int, edges: Floats) -> Panels:
    """Return the same smooth panels for each of ``count`` parameter sets."""
    kinds = np.zeros((count, len(edges)), dtype=np.int64)
    return Panels(edges + kinds, kinds, np.full(count, len(edges) - 1))


def subdivide(probe: Probe, count: int, edges: Floats, checks: int, most: int) -> Panels:
    """Cut the panels between ``edges`` until polynomials match ``checks`` points on each.

    A parameter set gets at most ``most`` panels.
    """
    unit, matrix = _test_points(checks)
    sets, index = np.divmod(np.arange(count * (len(edges) - 1)), len(edges) - 1)
    low, high, kinds = edges[index], edges[index + 1], np.zeros_like(sets)
    found = []
    for attempt in range(_ROUNDS):
        width = high - low
        points = low[:, None] + width[:, None] * unit
        # The checks at the ends stay on their own side of a step.
        margin = 1e-12 * np.maximum(high, 1)
        points[:, SAMPLES] += margin
        points[:, -1] -= margin
        features = probe(sets, points)
        error = _misfit(features, matrix)
        bad = (error * np.minimum(width, 1) ** 0.25 > _TOLERANCE) & (error * width > 1e-11)
        if attempt == 0 and not bad.any():
            return uncut(count, edges)
        found.append((sets[~bad], low[~bad], high[~bad], kinds[~bad]))
        # Only the first panels are kept, so those that already come too late need no cutting.
        every_set = np.concatenate([*(part[0] for part in found), sets[bad]])
        every_low = np.concatenate([*(part[1] for part in found), low[bad]])
        bad[bad] = _ranks(every_set, every_low)[len(every_set) - bad.sum() :] < most
        if not bad.any():
            break
        cut, new = _cut(probe, sets[bad], features[bad, :, SAMPLES:], points[bad, SAMPLES:])
        sets, kinds = np.tile(sets[bad], 2), np.concatenate([kinds[bad], new])
        low, high = np.concatenate([low[bad], cut]), np.concatenate([cut, high[bad]])
    return _gather(count, edges[0], found, most)
