"""The map from the sampler's space, where the posterior is nearly standard normal, to coefficients.

A subject's coefficients are ``m + inv(L).T @ e``, where ``m`` and ``L @ L.T`` are the mean and
precision that they would have, given the group, if the likelihood were Gaussian. That is centred
where the data are strong and non-centred where they are weak, so there is no funnel to choose
against. The Jacobian of every step is included, so the posterior is exact.

A subject with several modes has such a map for each, all fed by the same ``e``, and the density
is summed over them (the Warp-U transformation of Wang, Jones and Meng). The modes then coincide
in the sampler's space, and which one a draw lies in is drawn afterwards.

The sampler's vector holds the locations (group means and shared values), the numbers of the
subjects' covariance (see `covariance`), and then ``e`` subject by subject.
"""

import math
from typing import NamedTuple

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.inference.estimators.hierarchical.approximation import Approximation
from ddmx.inference.estimators.hierarchical.covariance import (
    Chart,
    Precision,
    precision_at,
    pull_back,
)
from ddmx.inference.estimators.hierarchical.modes import Modes
from ddmx.solvers.compiled.decorators import inline, kernel

_MEAN, _SD, _CENTRE = range(3)


class Transport(NamedTuple):
    """``order`` lists the own coefficients and then the shared ones; all else is in that order."""

    order: Ints
    widened_by: Ints  # the spread on which each location's uncertainty depends, or -1
    locations: Floats  # rows _MEAN, _SD of the prior, and _CENTRE
    root: Floats
    chart: Chart
    centre: Floats  # the chart's numbers are centre + steps @ x
    steps: Floats
    pull: Floats
    curvature: Floats
    subject: Ints  # of each mode
    axis: int
    mixture: Floats

    @classmethod
    def of(cls, fit: Approximation, modes: Modes) -> "Transport":
        population, own = fit.population, fit.population.own
        order, variance = np.r_[own, population.shared], fit.conditional()[1]
        precision = np.linalg.inv(fit.between)
        information = 1 / np.diagonal(variance, 0, 1, 2) - 1 / np.diag(fit.between)
        typical = population.pool(information.mean(axis=0).clip(0)) / np.bincount(
            population.spread_of
        )
        # Where the data say little, the map must stay linear over the whole prior: on a logarithmic
        # scale its tail would be too steep for the sampler's steps.
        chart = Chart.of(population, (typical + (3 * population.spread_scale) ** -2) ** -0.5)
        centre = chart.locate(population, fit.between)
        widened_by, hosts = np.full(len(order), -1), fit.search.design.hosts()
        widened_by[own] = population.spread_of
        widened_by[hosts >= 0] = widened_by[hosts[hosts >= 0]]
        return cls(
            order=order,
            widened_by=widened_by[order],
            locations=np.array([population.mean[order], population.sd[order], fit.location[order]]),
            root=np.linalg.cholesky(fit.covariance[np.ix_(order, order)]),
            chart=chart,
            centre=centre,
            steps=_steps(chart, centre, precision - precision @ variance @ precision),
            pull=np.ascontiguousarray(modes.pull[:, own]),
            curvature=np.ascontiguousarray(modes.curvature[:, own][:, :, order]),
            subject=modes.subject,
            axis=modes.axis,
            mixture=modes.mixture,
        )

    @property
    def size(self) -> int:
        return self.order.size + self.centre.size + (self.subject[-1] + 1) * self.pull.shape[1]

    @property
    def log_constant(self) -> float:
        """What the kernels leave out of the log prior and the log Jacobian."""
        normals = (self.size - self.centre.size) * np.log(2 * np.pi) / 2
        scales = np.r_[np.diag(self.root) / self.locations[_SD], np.diag(self.steps)]
        return float(np.log(scales).sum() - normals + self.chart.log_constant)


def _steps(chart: Chart, centre: Floats, precisions: Floats) -> np.ndarray:
    """Return a root of the chart's posterior covariance, from Fisher's information.

    ``precisions`` are those of each subject's measured coefficients, errors included.
    """

    def covariance(theta: Floats) -> np.ndarray:
        return np.linalg.inv(precision_at(chart, theta).matrix)

    slopes = [covariance(centre + step) - covariance(centre) for step in 1e-5 * np.eye(len(centre))]
    shape = len(centre), *precisions.shape[1:]
    products = precisions.mean(axis=0) @ np.reshape(slopes, shape) / 1e-5
    information = len(precisions) / 2 * np.einsum("aij,bji->ab", products, products, optimize=True)
    return np.linalg.cholesky(np.linalg.inv(information + np.diag(chart.prior_information)))


class Point(NamedTuple):
    """A point in the model's space, with a row per mode, and what its gradient needs.

    ``log_own`` and ``log_group`` are the log prior and Jacobian of each mode and of the group.
    """

    coefs: Floats
    location: Floats
    theta: Floats
    precision: Precision
    mean: Floats
    inverse: Floats
    d_membership: Floats
    log_own: Floats
    log_group: float


@inline
def _widening(t: Transport, u: Floats, j: int) -> float:
    """Return how much less certain a location is at these spreads than at the centre."""
    q = t.widened_by[j]
    return math.cosh(u[q]) / math.cosh(t.centre[q]) if q >= 0 else 1.0


@inline
def _inverse_root(
    curvature: Floats, s: int, precision: Floats, lower: Floats, out: Floats
) -> float:
    """Put the inverse Cholesky factor of a mode's precision in ``out[s]``.

    Returns the log of its determinant, times the root of the product of the group's precisions,
    which keeps it in range.
    """
    determinant = 1.0
    for i in range(len(precision)):
        for j in range(i + 1):
            rest = curvature[s, i, j] + precision[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            if j < i:
                lower[i, j] = rest * out[s, j, j]
        pivot = out[s, i, i] = 1 / math.sqrt(rest)
        determinant *= pivot * pivot * precision[i, i]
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
    (modes, own), size, numbers = t.pull.shape, t.order.size, t.centre.size
    theta, location, scaled = np.empty(numbers), np.empty(size), np.empty(size)
    for q in range(numbers):
        theta[q] = t.centre[q]
        for k in range(q + 1):
            theta[q] += t.steps[q, k] * x[size + k]
    between = precision_at(t.chart, theta)
    precision, log_group, log_root = between.matrix, between.log_prior, between.log_root
    for j in range(size):
        widening = _widening(t, theta, j)
        scaled[j], location[j] = x[j] * widening, t.locations[_CENTRE, j]
        for k in range(j + 1):
            location[j] += t.root[j, k] * scaled[k]
        score = (location[j] - t.locations[_MEAN, j]) / t.locations[_SD, j]
        log_group += math.log(widening) - 0.5 * score * score
    anchor = np.zeros(own)
    for j in range(own):
        log_root -= 0.5 * math.log(precision[j, j])
        for k in range(own):
            anchor[j] += precision[j, k] * location[k]

    coefs, mean = np.empty((modes, size)), np.zeros((modes, own))
    inverse, d_membership, log_own = np.empty((modes, own, own)), np.zeros(modes), np.empty(modes)
    lower, pull, beta = np.empty((own, own)), np.empty(own), np.empty(own)
    for s in range(modes):
        log_own[s] = log_root + _inverse_root(t.curvature, s, precision, lower, inverse)
        for i in range(own):
            pull[i], beta[i], white = t.pull[s, i] + anchor[i], 0.0, 0.0
            for k in range(own, size):
                pull[i] -= t.curvature[s, i, k] * location[k]
            for k in range(i + 1):
                white += inverse[s, i, k] * pull[k]
            e = x[size + numbers + t.subject[s] * own + i]
            for k in range(i + 1):
                mean[s, k] += inverse[s, i, k] * white
                beta[k] += inverse[s, i, k] * (white + e)
        if own:
            membership, d_membership[s] = _membership(t, s, beta[t.axis])
            log_own[s] += membership
        for j in range(size):
            coefs[s, t.order[j]] = beta[j] if j < own else location[j]
        for j in range(own):
            beta[j] -= location[j]
            for k in range(j + 1):
                log_own[s] -= precision[j, k] * beta[j] * beta[k] * (1.0 if k < j else 0.5)
    return Point(coefs, location, theta, between, mean, inverse, d_membership, log_own, log_group)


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
    t: Transport, x: Floats, at: Point, loglik: Floats, d_coefs: Floats, d_location: Floats
) -> tuple[float, Floats, Floats]:
    """Return the log posterior, its gradient in ``x`` and each mode's share, given each mode's
    log-likelihood. ``d_location`` is any further gradient in the locations, and is overwritten."""
    (modes, own), size, numbers = t.pull.shape, t.order.size, t.centre.size
    subjects, precision, inverse = t.subject[-1] + 1, at.precision.matrix, at.inverse
    out, d_precision, d_anchor = (
        np.zeros(size + numbers + subjects * own),
        np.zeros((own, own)),
        np.zeros(own),
    )
    gap, g, white, log_density = np.empty(own), np.empty(own), np.empty(own), np.empty(modes)
    for s in range(modes):
        log_density[s] = loglik[s] + at.log_own[s]
    total, shares = weigh_modes(t.subject, log_density)
    for s in range(modes):
        share, e = shares[s], size + numbers + t.subject[s] * own
        if share == 0:
            continue
        for j in range(own):
            gap[j] = at.coefs[s, t.order[j]] - at.location[j]
            d_anchor[j] += share * gap[j]
        for j in range(own):
            g[j], white[j] = d_coefs[s, t.order[j]] + (j == t.axis) * at.d_membership[s], 0.0
            for k in range(own):
                g[j] -= precision[j, k] * gap[k]
            for k in range(j + 1):
                white[j] += share * inverse[s, j, k] * g[k]
            out[e + j] += white[j]
        for j in range(own):
            solved = 0.0
            for i in range(j, own):
                part = inverse[s, i, j] * white[i]
                through_root = x[e + i] * (solved + part / 2) + share * inverse[s, i, j] / 2
                for k in range(i + 1):
                    d_precision[j, k] -= inverse[s, i, k] * through_root
                solved += part
            d_anchor[j] += solved
            for k in range(own):
                d_precision[j, k] += (
                    solved * (at.location[k] - at.mean[s, k]) - share * gap[j] * gap[k] / 2
                )
            for k in range(own, size):
                d_location[k] -= t.curvature[s, j, k] * solved
        for k in range(own, size):
            d_location[k] += share * d_coefs[s, t.order[k]]

    for j in range(own):
        for k in range(own):
            d_location[j] += precision[j, k] * d_anchor[k]
        for k in range(j):
            d_precision[j, k] = d_precision[k, j] = (d_precision[j, k] + d_precision[k, j]) / 2
    d_theta = pull_back(t.chart, at.theta, at.precision, d_precision, subjects)
    for j in range(size):
        d_location[j] -= (at.location[j] - t.locations[_MEAN, j]) / t.locations[_SD, j] ** 2
        for k in range(j + 1):
            out[k] += t.root[j, k] * d_location[j]
    for j in range(size):
        q = t.widened_by[j]
        if q >= 0:
            out[j] *= _widening(t, at.theta, j)
            d_theta[q] += (1 + out[j] * x[j]) * math.tanh(at.theta[q])
    for q in range(numbers):
        for k in range(q + 1):
            out[size + k] += t.steps[q, k] * d_theta[q]
    return at.log_group + total, out, shares


@kernel
def forward_all(t: Transport, draws: Floats) -> tuple[Floats, ...]:
    """Return many draws' coefficients, locations, precisions, ``log_own`` and ``log_group``."""
    count, size, (modes, own) = len(draws), t.order.size, t.pull.shape
    coefs, location = np.empty((count, modes, size)), np.empty((count, size))
    precision, log_own, log_group = (
        np.empty((count, own, own)),
        np.empty((count, modes)),
        np.empty(count),
    )
    for d in range(count):
        at = forward(t, draws[d])
        log_group[d] = at.log_group
        for s in range(modes):
            log_own[d, s] = at.log_own[s]
        for j in range(size):
            location[d, t.order[j]] = at.location[j]
            for s in range(modes):
                coefs[d, s, j] = at.coefs[s, j]
        for j in range(own):
            for k in range(own):
                precision[d, j, k] = at.precision.matrix[j, k]
    return coefs, location, precision, log_own, log_group
