"""Nodes, weights and matrices of the polynomials that the solver uses, all on [0, 1]."""

import numpy as np
from numpy.polynomial import legendre

from ddmx.arrays import Floats
from ddmx.solvers.compiled.decorators import routine
from ddmx.solvers.compiled.vectors import Vec, splat
from ddmx.solvers.general.memory import DEGREE, SAMPLES
from ddmx.solvers.general.rows import Rows


def gauss(n: int) -> tuple[Floats, Floats]:
    """Return the nodes and weights of Gauss-Legendre quadrature."""
    nodes, weights = legendre.leggauss(n)
    return (nodes + 1) / 2, weights / 2


def interpolation(nodes: Floats, points: Floats, derivative: int = 0) -> Floats:
    """Return the matrix that takes values at ``nodes`` to a derivative at ``points``."""
    series = np.linalg.inv(legendre.legvander(2 * nodes - 1, len(nodes) - 1))
    return np.ascontiguousarray(
        legendre.legval(2 * points - 1, legendre.legder(series, derivative, scl=2)).T
    )


def _scales(nodes: Floats) -> Floats:
    return np.asarray(1 / (nodes[:, None] - nodes + np.eye(len(nodes))).prod(axis=1))


SAMPLE_NODES = (1 - np.cos(np.pi * (np.arange(SAMPLES) + 0.5) / SAMPLES)) / 2
SAMPLE_SCALES = _scales(SAMPLE_NODES)

_TOP = legendre.Legendre.basis(DEGREE)
LOBATTO = (np.r_[-1, _TOP.deriv().roots(), 1] + 1) / 2
LOBATTO_SCALES = _scales(LOBATTO)
LOBATTO_WEIGHTS = 1 / (DEGREE * (DEGREE + 1) * _TOP(2 * LOBATTO - 1) ** 2)
DERIVATIVE = interpolation(LOBATTO, LOBATTO, derivative=1)
STIFFNESS = DERIVATIVE.T @ (LOBATTO_WEIGHTS[:, None] * DERIVATIVE)


@routine
def lagrange(nodes: Floats, scales: Floats, x: Vec, out: Rows) -> None:
    """Write the Lagrange polynomials of ``nodes`` at ``x``."""
    product = splat(1.0)
    for j in range(len(nodes)):
        out[j] = product * scales[j]
        product = product * (x - nodes[j])
    product = splat(1.0)
    for j in range(len(nodes) - 1, -1, -1):
        out[j] = out[j] * product
        product = product * (x - nodes[j])
