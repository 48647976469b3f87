"""Bend each subject's space along ``t0`` so that its posterior becomes Gaussian.

With lapses, ``t0`` can lie on either side of a subject's fastest trials, and NUTS rarely crosses
the valleys between. The profile of the posterior along ``t0`` gives a map from a normal score to
``t0`` and to the matching optimum of the other coefficients. In that score the valleys are gone.
"""

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.special import ndtri

from ddmx.arrays import Floats
from ddmx.inference.hierarchical.approximation import Approximation
from ddmx.inference.optima import in_chunks
from ddmx.inference.optimize import Climb
from ddmx.inference.parallel import Workers

KNOTS = 40
_DEPTH = 14.0
_LAST_SCORE = 4.0


def fit_warp(fit: Approximation, workers: Workers) -> tuple[int, Floats, Floats]:
    """Return which own coefficient is warped, or -1, and each subject's knots and spline.

    The spline has, at each knot, the shift of every own coefficient and that shift's slope.
    """
    search, own = fit.search, fit.group.own
    count = len(fit.modes.x)
    knots, spline = np.zeros((count, KNOTS)), np.zeros((count, KNOTS, 2, len(own)))
    if not search.is_t0[own].any():
        return -1, knots, spline
    j = int(search.is_t0[own].argmax())
    mean, variance = fit.conditional()
    sd = np.sqrt(variance[:, j, j])
    grid = _grid(fit, workers, own[j], mean[:, j], sd)
    profile = _profile(fit, workers, own[j], grid)
    for s in range(count):
        x, value, gradient = (field[s] for field in profile[:3])
        score, t0, stretch = _scores(grid[s], value, gradient[:, own[j]])
        path = CubicHermiteSpline(grid[s], x[:, own], np.gradient(x[:, own], grid[s], axis=0))
        line = variance[s, j] / sd[s]
        knots[s] = mean[s, j] + sd[s] * score
        spline[s, :, 0] = path(t0) - mean[s] - np.outer(score, line)
        spline[s, :, 1] = (path(t0, 1) * stretch[:, None] - line) / sd[s]
    return j, knots, spline


def _profile(fit: Approximation, workers: Workers, k: int, grid: Floats) -> Climb:
    """Return the optimum of the other coefficients at each point of each subject's grid."""
    search, points = fit.search, grid.shape[1]
    free = ~search.design.shared & (np.arange(len(search.width)) != k)
    stiffness = fit.curvature + np.diag(search.penalty[1] + search.width**-2)  # type: ignore[index]

    def run(subjects: np.ndarray) -> Climb:
        rows = np.repeat(subjects, points)
        x = fit.modes.x[rows]
        x[:, k] = grid[subjects].ravel()
        return search.climb(x, rows, np.tile(free, (len(x), 1)), 1e-3, stiffness[rows])

    ends = in_chunks(search, workers, len(grid), run)
    return Climb(*(field.reshape(*grid.shape, *field.shape[1:]) for field in ends))


def _grid(fit: Approximation, workers: Workers, k: int, mean: Floats, sd: Floats) -> Floats:
    """Return even grids that cover all of each subject's ``t0`` that has any posterior mass."""
    search, link = fit.search, fit.search.design.terms["t0"].link
    grid = mean[:, None] + sd[:, None] * np.array([-9, -6, -4, -2, 0, 2, 4, 6.0])
    if search.hops:
        places = [search.places(s, k, now) for s, now in enumerate(link.value(mean))]
        grid = np.sort(np.hstack([grid, link.coefficient(places)]))
    value = _profile(fit, workers, k, grid).value
    likely = value > value.max(axis=1, keepdims=True) - _DEPTH
    first, last = likely.argmax(axis=1), grid.shape[1] - 1 - likely[:, ::-1].argmax(axis=1)
    rows = np.arange(len(grid))
    low, high = grid[rows, (first - 1).clip(0)], grid[rows, (last + 1).clip(max=grid.shape[1] - 1)]
    return np.linspace(low, high, 48 if search.cheap else 24, axis=1)


def _scores(grid: Floats, value: Floats, slope: Floats) -> tuple[Floats, Floats, Floats]:
    """Return knots: normal scores, the ``t0`` with the same CDF, and the slope between them."""
    deep = ~(value > value.max() - 2 * _DEPTH)
    value, steepest = np.where(deep, -2 * _DEPTH, value - value.max()), _DEPTH / np.diff(grid)[0]
    log_density = CubicHermiteSpline(
        grid, value, np.where(deep, 0, slope).clip(-steepest, steepest)
    )
    edges = np.linspace(grid[0], grid[-1], 2001)
    # The floor leaves even the deepest valley some room on the scale of scores.
    mass = np.exp(log_density((edges[1:] + edges[:-1]) / 2)) + np.exp(-_DEPTH)
    total = mass.sum()
    score = ndtri((np.r_[0, np.cumsum(mass)] / total).clip(1e-15, 1 - 1e-15))
    t0 = np.linspace(*np.interp([-_LAST_SCORE, _LAST_SCORE], score, edges), KNOTS)
    score = np.interp(t0, edges, score)
    density = (np.exp(log_density(t0)) + np.exp(-_DEPTH)) / (total * (edges[1] - edges[0]))
    stretch = np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi) / density
    # A cubic with end slopes below three times its secant is strictly increasing.
    secant = np.diff(t0) / np.diff(score)
    return (
        score,
        t0,
        np.minimum(stretch, 2.5 * np.minimum(np.r_[secant, np.inf], np.r_[np.inf, secant])),
    )
