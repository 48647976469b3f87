"""The map from the sampler's space, where the posterior is nearly standard normal, to coefficients.

A subject's coefficients are ``m + inv(L).T @ e``, where ``m`` and ``L @ L.T`` are the mean and
precision that they would have, given the group, if the likelihood were Gaussian. That is centred
where the data are strong and non-centred where they are weak, so there is no funnel to choose
against. A spread is ``c |sinh u|``: logarithmic above the measurement error ``c``, and with no
long tail towards zero. The Jacobian of every step is included, so the posterior is exact.

The sampler's vector holds the locations (group means and shared values), the spreads, and then
``e`` subject by subject.
"""

import math
from typing import NamedTuple

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.inference.hierarchical.approximation import Approximation
from ddmx.solvers.simd import inline, kernel

_MEAN, _SD, _CENTRE = range(3)
_SCALE, _ERROR, _U, _U_STEP = range(4)


class Transport(NamedTuple):
    """``order`` lists the own coefficients and then the shared ones; all else is in that order."""

    order: Ints
    spread_of: Ints
    locations: Floats  # rows _MEAN, _SD of the prior, and _CENTRE
    root: Floats
    spreads: Floats  # rows _SCALE of the prior, _ERROR, and centre _U and step _U_STEP
    pull: Floats
    curvature: Floats
    warped: int
    knots: Floats
    spline: Floats

    @property
    def size(self) -> int:
        return self.order.size + self.spreads.shape[1] + self.pull.size


class Point(NamedTuple):
    """A point in the model's space, and what its gradient needs."""

    coefs: Floats
    location: Floats
    u: Floats
    spread: Floats
    mean: Floats
    inverse: Floats
    bend: Floats
    log_prior: float


def build_transport(fit: Approximation, warp: tuple[int, Floats, Floats]) -> Transport:
    """Return the transport for an approximation and a warp."""
    group, own = fit.group, fit.group.own
    order = np.r_[own, group.shared]
    variance = np.diagonal(fit.conditional()[1], axis1=1, axis2=2)
    information = (1 / variance - fit.spread[group.spread_of] ** -2).mean(axis=0)
    sharing = group.pool(np.ones(len(own)))
    error = (group.pool(information.clip(0)) / sharing + group.spread_scale**-2) ** -0.5
    u = np.arcsinh(fit.spread / error)
    step = np.minimum((2 * len(variance) * sharing) ** -0.5 / np.tanh(u), 0.5)
    return Transport(
        order=order,
        spread_of=group.spread_of.astype(np.int64),
        locations=np.array([group.mean[order], group.sd[order], fit.location[order]]),
        root=np.linalg.cholesky(fit.covariance[np.ix_(order, order)]),
        spreads=np.array([group.spread_scale, error, u, step]),
        pull=np.ascontiguousarray(fit.pull[:, own]),
        curvature=np.ascontiguousarray(fit.curvature[:, own][:, :, order]),
        warped=warp[0],
        knots=warp[1],
        spline=warp[2],
    )


@inline
def _widening(t: Transport, u: Floats, j: int) -> float:
    """Return how much less certain a group mean is at these spreads than at the centre."""
    if j >= t.spread_of.size:
        return 1.0
    return math.cosh(u[t.spread_of[j]]) / math.cosh(t.spreads[_U, t.spread_of[j]])


@inline
def _inverse_root(
    curvature: Floats, s: int, precision: Floats, lower: Floats, out: Floats
) -> float:
    """Put in ``out[s]`` the inverse Cholesky factor of a subject's precision; return its log det."""
    determinant = 1.0
    for i in range(precision.size):
        for j in range(i + 1):
            rest = curvature[s, i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            if j < i:
                lower[i, j] = rest * out[s, j, j]
        pivot = out[s, i, i] = 1 / math.sqrt(rest + precision[i])
        # Scaling by the spread keeps this product in range.
        determinant *= pivot * pivot * precision[i]
        for j in range(i):
            rest = 0.0
            for k in range(j, i):
                rest -= lower[i, k] * out[s, k, j]
            out[s, i, j] = rest * pivot
    return 0.5 * math.log(determinant)


@inline
def _bend(t: Transport, s: int, beta: Floats, bend: Floats) -> float:
    """Warp a subject's coefficients, and return the log Jacobian.

    ``bend[s]`` gets the slope of each shift, and lastly the slope of the log Jacobian.
    """
    at, last, i = beta[t.warped], t.knots.shape[1] - 1, 0
    for knot in range(1, last):
        i += t.knots[s, knot] <= at
    h = t.knots[s, i + 1] - t.knots[s, i]
    r = min(max((at - t.knots[s, i]) / h, 0.0), 1.0)
    beyond, curve = at - t.knots[s, i] - r * h, 0.0
    for j in range(beta.size):
        y, first, second = t.spline[s, i, 0, j], t.spline[s, i, 1, j], t.spline[s, i + 1, 1, j]
        secant = (t.spline[s, i + 1, 0, j] - y) / h
        square, cube = 3 * secant - 2 * first - second, first + second - 2 * secant
        bend[s, j] = first + r * (2 * square + 3 * cube * r)
        beta[j] += y + h * r * (first + r * (square + r * cube)) + beyond * bend[s, j]
        if j == t.warped and 0 < r < 1:
            curve = (2 * square + 6 * cube * r) / h
    bend[s, -1] = curve / (1 + bend[s, t.warped])
    return math.log1p(bend[s, t.warped])


@kernel
def forward(t: Transport, x: Floats) -> Point:
    """Return the coefficients at ``x``, and the log of the prior times the Jacobian."""
    (subjects, own), size, spreads = t.pull.shape, t.order.size, t.spreads.shape[1]
    u, spread, location, log_prior = np.empty(spreads), np.empty(spreads), np.empty(size), 0.0
    for q in range(spreads):
        u[q] = t.spreads[_U, q] + t.spreads[_U_STEP, q] * x[size + q]
        spread[q] = t.spreads[_ERROR, q] * abs(math.sinh(u[q]))
        log_prior += math.log(math.cosh(u[q])) - 0.5 * (spread[q] / t.spreads[_SCALE, q]) ** 2
    precision, scaled = np.empty(own), np.empty(size)
    for j in range(size):
        widening = _widening(t, u, j)
        scaled[j], location[j] = x[j] * widening, t.locations[_CENTRE, j]
        for k in range(j + 1):
            location[j] += t.root[j, k] * scaled[k]
        score = (location[j] - t.locations[_MEAN, j]) / t.locations[_SD, j]
        log_prior += math.log(widening) - 0.5 * score * score
    for j in range(own):
        precision[j] = 1 / spread[t.spread_of[j]] ** 2

    coefs, mean = np.empty((subjects, size)), np.zeros((subjects, own))
    inverse, bend = np.empty((subjects, own, own)), np.zeros((subjects, own + 1))
    lower, pull, beta = np.empty((own, own)), np.empty(own), np.empty(own)
    for s in range(subjects):
        log_prior += _inverse_root(t.curvature, s, precision, lower, inverse)
        for i in range(own):
            pull[i], beta[i], white = t.pull[s, i] + precision[i] * location[i], 0.0, 0.0
            for k in range(own, size):
                pull[i] -= t.curvature[s, i, k] * location[k]
            for k in range(i + 1):
                white += inverse[s, i, k] * pull[k]
            e = x[size + spreads + s * own + i]
            for k in range(i + 1):
                mean[s, k] += inverse[s, i, k] * white
                beta[k] += inverse[s, i, k] * (white + e)
        if t.warped >= 0:
            log_prior += _bend(t, s, beta, bend)
        for j in range(size):
            coefs[s, t.order[j]] = beta[j] if j < own else location[j]
        for j in range(own):
            log_prior -= 0.5 * precision[j] * (beta[j] - location[j]) ** 2
    return Point(coefs, location, u, spread, mean, inverse, bend, log_prior)


@kernel
def backward(t: Transport, x: Floats, at: Point, d_coefs: Floats) -> Floats:
    """Return the gradient in ``x`` of the log posterior, given that of the log-likelihood."""
    (subjects, own), size, spreads = t.pull.shape, t.order.size, t.spreads.shape[1]
    out, d_location, d_precision = np.zeros(x.size), np.zeros(size), np.zeros(own)
    precision, g, inverse = np.empty(own), np.empty(own), at.inverse
    for j in range(own):
        precision[j] = 1 / at.spread[t.spread_of[j]] ** 2
    for s in range(subjects):
        along, e = at.bend[s, own], size + spreads + s * own
        for j in range(own):
            gap = at.coefs[s, t.order[j]] - at.location[j]
            g[j] = d_coefs[s, t.order[j]] - precision[j] * gap
            d_location[j] += precision[j] * gap
            d_precision[j] -= 0.5 * gap * gap
            along += g[j] * at.bend[s, j]
        if t.warped >= 0:
            g[t.warped] += along
        for i in range(own):
            for k in range(i + 1):
                out[e + i] += inverse[s, i, k] * g[k]
        for j in range(own):
            solved = through_root = 0.0
            for i in range(j, own):
                part = inverse[s, i, j] * out[e + i]
                through_root += inverse[s, i, j] * (
                    x[e + i] * (solved + part / 2) + inverse[s, i, j] / 2
                )
                solved += part
            d_location[j] += precision[j] * solved
            d_precision[j] += solved * (at.location[j] - at.mean[s, j]) - through_root
            for k in range(own, size):
                d_location[k] -= t.curvature[s, j, k] * solved
        for k in range(own, size):
            d_location[k] += d_coefs[s, t.order[k]]

    for j in range(size):
        d_location[j] -= (at.location[j] - t.locations[_MEAN, j]) / t.locations[_SD, j] ** 2
        for k in range(j + 1):
            out[k] += t.root[j, k] * d_location[j]
    for j in range(own):
        q = t.spread_of[j]
        out[j] *= _widening(t, at.u, j)
        tanh = math.tanh(at.u[q])
        out[size + q] += (1 + out[j] * x[j]) * tanh - (
            2 * precision[j] * d_precision[j] + subjects
        ) / tanh
    for q in range(spreads):
        tanh = math.tanh(at.u[q])
        out[size + q] += tanh - (at.spread[q] / t.spreads[_SCALE, q]) ** 2 / tanh
        out[size + q] *= t.spreads[_U_STEP, q]
    return out


@kernel
def forward_all(t: Transport, draws: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the coefficients, locations, spreads and log prior of many draws."""
    count, size = len(draws), t.order.size
    coefs, location = np.empty((count, len(t.pull), size)), np.empty((count, size))
    spread, log_prior = np.empty((count, t.spreads.shape[1])), np.empty(count)
    for d in range(count):
        at = forward(t, draws[d])
        log_prior[d] = at.log_prior
        for j in range(size):
            location[d, t.order[j]] = at.location[j]
            for s in range(len(t.pull)):
                coefs[d, s, j] = at.coefs[s, j]
        for q in range(at.spread.size):
            spread[d, q] = at.spread[q]
    return coefs, location, spread, log_prior
