"""The subjects' covariance as a function of unconstrained numbers, with its prior and gradient.

The numbers ``theta`` are, in turn:

- For each spread ``u``, with the spread ``c |sinh u|``. That is logarithmic above the measurement
  error ``c``, and has no long tail towards zero.
- For each linked pair, the inverse tanh of a partial correlation of the Wishart matrix, whose
  inverse is rescaled to the spreads. These are independent under the prior (Lewandowski, Kurowicka
  and Joe 2009).
- The log of that matrix's root diagonal, where several linked coordinates share a spread.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from ddmx.arrays import Floats, Ints
from ddmx.inference.estimators.hierarchical.population import Population
from ddmx.solvers.compiled.decorators import inline, kernel


def spread_information(error: Floats | float, scale: Floats | float) -> Floats:
    """Return about the inverse of the prior variance of a spread's ``u``, and at least 4.

    A half-normal's SD is 0.6 of its scale.
    """
    return np.maximum(4, (error / (0.6 * scale)) ** 2)


class Chart(NamedTuple):
    """The meaning of ``theta``. ``power`` is each number's shape parameter under the prior."""

    spread_of: Ints
    scale: Floats
    error: Floats
    pairs: Ints
    stretched: Ints
    power: Floats

    @classmethod
    def of(cls, population: Population, error: Floats) -> "Chart":
        linked, spread_of, degrees = population.linked, population.spread_of, population.degrees
        pairs, before = np.argwhere(np.tril(linked, -1)), np.tril(linked, -1).sum(axis=1)
        several = (np.bincount(spread_of)[spread_of] > 1) & (linked.sum(axis=1) > 1)
        power = np.r_[0 * error, (degrees - 1 - before)[pairs[:, 1]], degrees[several]]
        rest = np.ascontiguousarray(pairs), np.flatnonzero(several), power
        return cls(spread_of, population.spread_scale, error, *rest)

    def split(self, theta: Floats) -> list[Floats]:
        return np.split(theta, np.cumsum([len(self.scale), len(self.pairs)]))

    @property
    def log_constant(self) -> float:
        """What makes `Precision.log_prior` the log of a density, where each ``u`` is positive."""
        _, pair, diagonal = self.split(self.power)
        spreads = np.log(self.error / self.scale * np.sqrt(2 / np.pi))
        chi = (diagonal / 2 - 1) * np.log(2) + gammaln(diagonal / 2)
        return float(spreads.sum() - betaln(0.5, pair / 2).sum() - chi.sum())

    @property
    def prior_information(self) -> Floats:
        """About the inverse of each number's prior variance."""
        _, pair, diagonal = self.split(self.power)
        return np.r_[spread_information(self.error, self.scale), pair - 0.8, 2 * diagonal]

    def locate(self, population: Population, covariance: Floats) -> Floats:
        """Return the ``theta`` of a covariance."""
        wishart = np.linalg.inv(population.rescaled(covariance, np.ones(len(self.scale))))
        root, diagonal = np.linalg.cholesky(wishart), np.diag(wishart)
        left = np.sqrt(np.cumsum(root[:, ::-1] ** 2, axis=1))[:, ::-1]
        partial = root[*self.pairs.T] / left[*self.pairs.T]
        diagonal = diagonal * population.degrees / population.spreads(wishart)[self.spread_of] ** 2
        u = np.arcsinh(population.spreads(covariance) / self.error)
        return np.r_[u, np.arctanh(partial), np.log(diagonal[self.stretched]) / 2]


class Precision(NamedTuple):
    """The precision ``matrix``, half its log determinant, and what `pull_back` needs.

    ``root`` is the Wishart matrix's Cholesky factor, ``inverse`` its inverse, and ``factor`` the
    rescaling of each coordinate.
    """

    matrix: Floats
    log_root: float
    log_prior: float
    root: Floats
    inverse: Floats
    factor: Floats


@inline
def _multiply(left: Floats, right: Floats, out: Floats) -> None:
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = 0.0
            for k in range(len(out)):
                out[i, j] += left[i, k] * right[k, j]


@inline
def _pooled(chart: Chart, matrix: Floats, q: int) -> tuple[float, int]:
    """Return the sum of the diagonal over the coordinates of one spread, and their number."""
    total, count = 0.0, 0
    for i in range(len(matrix)):
        if chart.spread_of[i] == q:
            total, count = total + matrix[i, i], count + 1
    return total, count


@kernel
def precision_at(chart: Chart, theta: Floats) -> Precision:
    """Return the subjects' precision. Its prior includes the Jacobian of ``theta``."""
    size, spreads, pairs = chart.spread_of.size, chart.scale.size, len(chart.pairs)
    root, solved, log_prior = np.zeros((size, size)), np.zeros((size, size)), 0.0
    for i in range(size):
        root[i, i] = 1.0
    for n, i in enumerate(chart.stretched):
        root[i, i] = math.exp(theta[spreads + pairs + n])
        log_prior += chart.power[spreads + pairs + n] * math.log(root[i, i]) - root[i, i] ** 2 / 2
    for n in range(pairs):
        i, j, y = chart.pairs[n, 0], chart.pairs[n, 1], theta[spreads + n]
        root[i, j], root[i, i] = root[i, i] * math.tanh(y), root[i, i] / math.cosh(y)
        log_prior -= chart.power[spreads + n] * math.log(math.cosh(y))
    for i in range(size):
        solved[i, i] = 1 / root[i, i]
        for j in range(i):
            for k in range(j, i):
                solved[i, j] -= root[i, k] * solved[k, j] / root[i, i]
    matrix, inverse, factor = np.empty((size, size)), np.empty((size, size)), np.empty(size)
    _multiply(root, root.T, matrix)
    _multiply(solved.T, solved, inverse)
    log_root = 0.0
    for q in range(spreads):
        spread = chart.error[q] * abs(math.sinh(theta[q]))
        log_prior += math.log(math.cosh(theta[q])) - 0.5 * (spread / chart.scale[q]) ** 2
        total, count = _pooled(chart, inverse, q)
        for i in range(size):
            if chart.spread_of[i] == q:
                factor[i] = math.sqrt(total / count) / spread
                log_root += math.log(factor[i] * root[i, i])
    for i in range(size):
        for j in range(size):
            matrix[i, j] *= factor[i] * factor[j]
    return Precision(matrix, log_root, log_prior, root, inverse, factor)


@kernel
def pull_back(chart: Chart, theta: Floats, at: Precision, slope: Floats, subjects: int) -> Floats:
    """Return the gradient in ``theta`` of ``log_prior``, of ``log_root`` for each subject, and of
    a function that has the symmetric ``slope`` in the precision."""
    size, spreads, pairs = chart.spread_of.size, chart.scale.size, len(chart.pairs)
    out, by_factor, root = np.zeros(theta.size), np.zeros(spreads), at.root
    d_wishart, d_root = np.empty((size, size)), np.empty((size, size))
    for i in range(size):
        by_factor[chart.spread_of[i]] += subjects
        for j in range(size):
            by_factor[chart.spread_of[i]] += 2 * slope[i, j] * at.matrix[i, j]
            d_wishart[i, j] = 2 * slope[i, j] * at.factor[i] * at.factor[j]
    for q in range(spreads):
        score, tanh = chart.error[q] * math.sinh(theta[q]) / chart.scale[q], math.tanh(theta[q])
        out[q] = tanh - (score * score + by_factor[q]) / tanh
        by_factor[q] /= _pooled(chart, at.inverse, q)[0]
    for i in range(size):
        for j in range(size):
            for k in range(size):
                d_wishart[i, j] -= (
                    at.inverse[i, k] * by_factor[chart.spread_of[k]] * at.inverse[k, j]
                )
    _multiply(d_wishart, root, d_root)
    # Each number scales the rest of its row of the root, so the rows are walked from their ends.
    later, length = np.empty(size), np.empty(size)
    for i in range(size):
        later[i], length[i] = d_root[i, i] * root[i, i] + subjects, root[i, i]
    for n in range(pairs - 1, -1, -1):
        i, j, y = chart.pairs[n, 0], chart.pairs[n, 1], theta[spreads + n]
        out[spreads + n] = d_root[i, j] * length[i] / math.cosh(y)
        out[spreads + n] -= (later[i] + chart.power[spreads + n]) * math.tanh(y)
        later[i], length[i] = later[i] + d_root[i, j] * root[i, j], length[i] * math.cosh(y)
    for n, i in enumerate(chart.stretched):
        out[spreads + pairs + n] = later[i] + chart.power[spreads + pairs + n] - length[i] ** 2
    return out
