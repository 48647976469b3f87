"""The map from the sampler's space, where the posterior is nearly standard normal, to coefficients.

A subject's coefficients are ``m + inv(L).T @ e``, where ``m`` and ``L @ L.T`` are the mean and
precision that they would have, given the group, if the likelihood were Gaussian. That is centred
where the data are strong and non-centred where they are weak, so there is no funnel to choose
against. A spread is ``c |sinh u|``: logarithmic above the measurement error ``c``, and with no
long tail towards zero. The Jacobian of every step is included, so the posterior is exact.

A subject with several modes has such a map for each, all fed by the same ``e``, and the density
is summed over them (the Warp-U transformation of Wang, Jones and Meng). The modes then coincide
in the sampler's space, and which one a draw lies in is drawn afterwards.

The sampler's vector holds the locations (group means and shared values), the spreads, and then
``e`` subject by subject.
"""

import math
from typing import NamedTuple

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.inference.estimators.hierarchical.approximation import Approximation
from ddmx.inference.estimators.hierarchical.modes import Modes
from ddmx.solvers.compiled.decorators import inline, kernel

_MEAN, _SD, _CENTRE = range(3)
_SCALE, _ERROR, _U, _U_STEP = range(4)


class Transport(NamedTuple):
    """``order`` lists the own coefficients and then the shared ones; all else is in that order."""

    order: Ints
    spread_of: Ints
    widened_by: Ints  # the spread on which each location's uncertainty depends, or -1
    locations: Floats  # rows _MEAN, _SD of the prior, and _CENTRE
    root: Floats
    spreads: Floats  # rows _SCALE of the prior, _ERROR, and centre _U and step _U_STEP
    pull: Floats
    curvature: Floats
    subject: Ints  # of each mode
    axis: int
    mixture: Floats

    @property
    def size(self) -> int:
        return (
            self.order.size + self.spreads.shape[1] + (self.subject[-1] + 1) * self.spread_of.size
        )


class Point(NamedTuple):
    """A point in the model's space, with a row per mode, and what its gradient needs.

    ``log_own`` and ``log_group`` are the log prior and Jacobian of each mode and of the group.
    """

    coefs: Floats
    location: Floats
    u: Floats
    spread: Floats
    mean: Floats
    inverse: Floats
    d_membership: Floats
    log_own: Floats
    log_group: float


def build_transport(fit: Approximation, modes: Modes) -> Transport:
    """Return the transport for an approximation and its modes."""
    group, own = fit.group, fit.group.own
    order = np.r_[own, group.shared]
    variance = np.diagonal(fit.conditional()[1], axis1=1, axis2=2)
    information = (1 / variance - fit.spread[group.spread_of] ** -2).mean(axis=0)
    sharing = group.pool(np.ones(len(own)))
    # Where the data say little, the map must stay linear over the whole prior: on a logarithmic
    # scale its tail would be too steep for the sampler's steps.
    error = (group.pool(information.clip(0)) / sharing + (3 * group.spread_scale) ** -2) ** -0.5
    u = np.arcsinh(fit.spread / error)
    step = np.minimum((2 * len(variance) * sharing) ** -0.5 / np.tanh(u), 0.5)
    step = np.minimum(step, 0.6 * group.spread_scale / error)
    widened_by, hosts = np.full(len(order), -1), fit.search.design.hosts()
    widened_by[own] = group.spread_of
    widened_by[hosts >= 0] = widened_by[hosts[hosts >= 0]]
    return Transport(
        order=order,
        spread_of=group.spread_of.astype(np.int64),
        widened_by=widened_by[order],
        locations=np.array([group.mean[order], group.sd[order], fit.location[order]]),
        root=np.linalg.cholesky(fit.covariance[np.ix_(order, order)]),
        spreads=np.array([group.spread_scale, error, u, step]),
        pull=np.ascontiguousarray(modes.pull[:, own]),
        curvature=np.ascontiguousarray(modes.curvature[:, own][:, :, order]),
        subject=modes.subject,
        axis=modes.axis,
        mixture=modes.mixture,
    )


@inline
def _widening(t: Transport, u: Floats, j: int) -> float:
    """Return how much less certain a location is at these spreads than at the centre."""
    q = t.widened_by[j]
    return math.cosh(u[q]) / math.cosh(t.spreads[_U, q]) if q >= 0 else 1.0


@inline
def _inverse_root(
    curvature: Floats, s: int, precision: Floats, lower: Floats, out: Floats
) -> float:
    """Put the inverse Cholesky factor of a mode's precision in ``out[s]``.

    Returns the log of its determinant times the normalising constant of the group's density.
    """
    determinant = 1.0
    for i in range(precision.size):
        for j in range(i + 1):
            rest = curvature[s, i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            if j < i:
                lower[i, j] = rest * out[s, j, j]
        pivot = out[s, i, i] = 1 / math.sqrt(rest + precision[i])
        determinant *= pivot * pivot * precision[i]
        for j in range(i):
            rest = 0.0
            for k in range(j, i):
                rest -= lower[i, k] * out[s, k, j]
            out[s, i, j] = rest * pivot
    return 0.5 * math.log(determinant)


@inline
def _membership(t: Transport, mode: int, at: float) -> tuple[float, float]:
    """Return the log of the share that a mode has in a value of ``t0``, and its slope."""
    first = last = mode
    while first > 0 and t.subject[first - 1] == t.subject[mode]:
        first -= 1
    while last + 1 < t.subject.size and t.subject[last + 1] == t.subject[mode]:
        last += 1
    if first == last:
        return 0.0, 0.0
    total, mean_slope, own, own_slope = -math.inf, 0.0, 0.0, 0.0
    for m in range(first, last + 1):
        score = (at - t.mixture[1, m]) / t.mixture[2, m]
        height, slope = t.mixture[0, m] - 0.5 * score * score, -score / t.mixture[2, m]
        total = np.logaddexp(total, height)
        mean_slope += math.exp(height - total) * (slope - mean_slope)
        if m == mode:
            own, own_slope = height, slope
    return own - total, own_slope - mean_slope


@kernel
def forward(t: Transport, x: Floats) -> Point:
    """Return the point that ``x`` stands for."""
    (modes, own), size, spreads = t.pull.shape, t.order.size, t.spreads.shape[1]
    u, spread, location, log_group = np.empty(spreads), np.empty(spreads), np.empty(size), 0.0
    for q in range(spreads):
        u[q] = t.spreads[_U, q] + t.spreads[_U_STEP, q] * x[size + q]
        spread[q] = t.spreads[_ERROR, q] * abs(math.sinh(u[q]))
        log_group += math.log(math.cosh(u[q])) - 0.5 * (spread[q] / t.spreads[_SCALE, q]) ** 2
    precision, scaled = np.empty(own), np.empty(size)
    for j in range(size):
        widening = _widening(t, u, j)
        scaled[j], location[j] = x[j] * widening, t.locations[_CENTRE, j]
        for k in range(j + 1):
            location[j] += t.root[j, k] * scaled[k]
        score = (location[j] - t.locations[_MEAN, j]) / t.locations[_SD, j]
        log_group += math.log(widening) - 0.5 * score * score
    for j in range(own):
        precision[j] = 1 / spread[t.spread_of[j]] ** 2

    coefs, mean = np.empty((modes, size)), np.zeros((modes, own))
    inverse, d_membership, log_own = np.empty((modes, own, own)), np.zeros(modes), np.empty(modes)
    lower, pull, beta = np.empty((own, own)), np.empty(own), np.empty(own)
    for s in range(modes):
        log_own[s] = _inverse_root(t.curvature, s, precision, lower, inverse)
        for i in range(own):
            pull[i], beta[i], white = t.pull[s, i] + precision[i] * location[i], 0.0, 0.0
            for k in range(own, size):
                pull[i] -= t.curvature[s, i, k] * location[k]
            for k in range(i + 1):
                white += inverse[s, i, k] * pull[k]
            e = x[size + spreads + t.subject[s] * own + i]
            for k in range(i + 1):
                mean[s, k] += inverse[s, i, k] * white
                beta[k] += inverse[s, i, k] * (white + e)
        if own:
            membership, d_membership[s] = _membership(t, s, beta[t.axis])
            log_own[s] += membership
        for j in range(size):
            coefs[s, t.order[j]] = beta[j] if j < own else location[j]
        for j in range(own):
            log_own[s] -= 0.5 * precision[j] * (beta[j] - location[j]) ** 2
    return Point(coefs, location, u, spread, mean, inverse, d_membership, log_own, log_group)


@kernel
def weigh_modes(subject: Ints, log_density: Floats) -> tuple[float, Floats]:
    """Return the log of the product over subjects of the sum over modes, and each mode's share."""
    total, share, first = 0.0, np.ones(subject.size), 0
    for end in range(1, subject.size + 1):
        if end == subject.size or subject[end] != subject[first]:
            log_sum = log_density[first]
            for m in range(first + 1, end):
                log_sum = np.logaddexp(log_sum, log_density[m])
            for m in range(first, end if end - first > 1 else first):
                share[m] = math.exp(log_density[m] - log_sum)
            total, first = total + log_sum, end
    return total, share


@kernel
def backward(
    t: Transport, x: Floats, at: Point, loglik: Floats, d_coefs: Floats
) -> tuple[float, Floats]:
    """Return the log posterior and its gradient in ``x``, given each mode's log-likelihood."""
    (modes, own), size, spreads = t.pull.shape, t.order.size, t.spreads.shape[1]
    out, d_location, d_precision = np.zeros(x.size), np.zeros(size), np.zeros(own)
    precision, g, white, inverse = np.empty(own), np.empty(own), np.empty(own), at.inverse
    subjects, log_density = t.subject[-1] + 1, np.empty(modes)
    for j in range(own):
        precision[j] = 1 / at.spread[t.spread_of[j]] ** 2
    for s in range(modes):
        log_density[s] = loglik[s] + at.log_own[s]
    total, shares = weigh_modes(t.subject, log_density)
    for s in range(modes):
        share, e = shares[s], size + spreads + t.subject[s] * own
        if share == 0:
            continue
        for j in range(own):
            gap = at.coefs[s, t.order[j]] - at.location[j]
            g[j] = d_coefs[s, t.order[j]] - precision[j] * gap + (j == t.axis) * at.d_membership[s]
            d_location[j] += share * precision[j] * gap
            d_precision[j] -= share * 0.5 * gap * gap
            slope = 0.0
            for k in range(j + 1):
                slope += inverse[s, j, k] * g[k]
            white[j] = share * slope
            out[e + j] += white[j]
        for j in range(own):
            solved = through_root = 0.0
            for i in range(j, own):
                part = inverse[s, i, j] * white[i]
                through_root += inverse[s, i, j] * (
                    x[e + i] * (solved + part / 2) + share * inverse[s, i, j] / 2
                )
                solved += part
            d_location[j] += precision[j] * solved
            d_precision[j] += solved * (at.location[j] - at.mean[s, j]) - through_root
            for k in range(own, size):
                d_location[k] -= t.curvature[s, j, k] * solved
        for k in range(own, size):
            d_location[k] += share * d_coefs[s, t.order[k]]

    for j in range(size):
        d_location[j] -= (at.location[j] - t.locations[_MEAN, j]) / t.locations[_SD, j] ** 2
        for k in range(j + 1):
            out[k] += t.root[j, k] * d_location[j]
    for j in range(size):
        q = t.widened_by[j]
        if q >= 0:
            out[j] *= _widening(t, at.u, j)
            out[size + q] += (1 + out[j] * x[j]) * math.tanh(at.u[q])
    for j in range(own):
        q = t.spread_of[j]
        out[size + q] -= (2 * precision[j] * d_precision[j] + subjects) / math.tanh(at.u[q])
    for q in range(spreads):
        tanh = math.tanh(at.u[q])
        out[size + q] += tanh - (at.spread[q] / t.spreads[_SCALE, q]) ** 2 / tanh
        out[size + q] *= t.spreads[_U_STEP, q]
    return at.log_group + total, out


@kernel
def forward_all(t: Transport, draws: Floats) -> tuple[Floats, ...]:
    """Return the coefficients, locations, spreads, ``log_own`` and ``log_group`` of many draws."""
    count, size = len(draws), t.order.size
    coefs, location = np.empty((count, len(t.pull), size)), np.empty((count, size))
    spread, log_group = np.empty((count, t.spreads.shape[1])), np.empty(count)
    log_own = np.empty((count, len(t.pull)))
    for d in range(count):
        at = forward(t, draws[d])
        log_group[d] = at.log_group
        for s in range(len(t.pull)):
            log_own[d, s] = at.log_own[s]
        for j in range(size):
            location[d, t.order[j]] = at.location[j]
            for s in range(len(t.pull)):
                coefs[d, s, j] = at.coefs[s, j]
        for q in range(at.spread.size):
            spread[d, q] = at.spread[q]
    return coefs, location, spread, log_own, log_group
