"""Improve the Gaussian approximation with draws from the posterior.

Where a likelihood has long, curved ridges, the posterior's mass lies away from its peak. Regressing
the gradient on the draws gives the curvature that holds on average where the mass is.
"""

from dataclasses import replace

import numpy as np

from ddmx.inference.estimators.hierarchical.approximation import Approximation
from ddmx.inference.estimators.hierarchical.modes import Modes
from ddmx.inference.estimators.hierarchical.posterior import Posterior
from ddmx.inference.likelihood import Likelihood
from ddmx.parallel import Workers

_DRAWS = 200
"""A judgement of the fewest draws that give a usable regression, if also 10 a coefficient."""


def recentre(
    fit: Approximation, modes: Modes, posterior: Posterior, likelihood: Likelihood, workers: Workers
) -> tuple[Approximation, Modes]:
    """Return the approximation and the modes, recentred on a posterior."""
    size = len(fit.location)
    location = posterior.location.reshape(-1, size)
    count = min(len(location), max(_DRAWS, 10 * size))
    coefs = posterior.coefs.reshape(len(location), -1, size)[:: len(location) // count]
    if fit.items or len(np.unique(location, axis=0)) < 4 * size:
        return fit, modes
    pull, curvature = modes.pull.copy(), modes.curvature.copy()

    def regress(subject: int) -> None:
        x, row = coefs[:, subject], np.searchsorted(modes.subject, subject)
        slope = likelihood(x, np.full(len(x), subject))[1]
        root = np.linalg.cholesky(np.cov(x.T, bias=True).reshape(size, size))
        inverse = np.linalg.inv(root)
        white = inverse @ (x.mean(axis=0) - x).T @ slope @ root / len(x)
        if np.isfinite(white).all():
            values, vectors = np.linalg.eigh((white + white.T) / 2)
            curvature[row] = inverse.T @ (vectors * values.clip(0)) @ vectors.T @ inverse
            pull[row] = slope.mean(axis=0) + curvature[row] @ x.mean(axis=0)

    workers.map(regress, np.flatnonzero(np.bincount(modes.subject) == 1).tolist())
    first = np.unique(modes.subject, return_index=True)[1]
    better = replace(
        fit,
        location=location.mean(axis=0),
        covariance=np.cov(location.T).reshape(size, size),
        between=posterior.covariance.mean(axis=(0, 1)),
        pull=pull[first],
        curvature=curvature[first],
    )
    return better, modes._replace(pull=pull, curvature=curvature)
