"""The marginal likelihood, by bridge sampling (Meng and Wong 1996) in the sampler's space.

Given the group, subjects are independent. So each one's ratio of posterior to proposal is averaged
over a few points of their own, which leaves the estimate exact and much less noisy.
"""

import numpy as np
import xarray as xr
from scipy.special import expit, logsumexp

from ddmx.arrays import Floats
from ddmx.inference.estimators.hierarchical.diagnostics import rhat_and_ess
from ddmx.inference.estimators.hierarchical.population import Population
from ddmx.inference.estimators.hierarchical.posterior import Posterior, Target
from ddmx.inference.likelihood import Likelihood
from ddmx.parallel import Workers

PRIOR_SCALES = (0.5, 1.0, 2.0)
_POINTS, _PER_SUBJECT = 600, 3
"""On Urai et al.'s motion data, these give an error of 0.04 at about a tenth of the fit's cost."""


class _Normal:
    """A normal distribution like some draws. Correlations are shrunk where the draws are few."""

    def __init__(self, draws: Floats) -> None:
        self.mean, size = draws.mean(axis=0), draws.shape[1]
        covariance = (draws - self.mean).T @ (draws - self.mean) / len(draws)
        kept = np.maximum(np.eye(size), 1 - 10 * size / len(draws)).clip(0)
        self.root = np.linalg.cholesky(covariance * kept + 1e-12 * np.eye(size))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return self.mean + rng.normal(size=(count, len(self.mean))) @ self.root.T

    def log_density(self, x: Floats) -> Floats:
        scores = np.linalg.solve(self.root, (x - self.mean).T)
        return (
            -0.5 * (scores**2).sum(axis=0) - np.log(np.diag(self.root) * np.sqrt(2 * np.pi)).sum()
        )


def marginal_likelihood(
    target: Target, posterior: Posterior, seed: int, workers: Workers
) -> xr.Dataset:
    """Return the log marginal likelihood and its Monte Carlo error, for each of `PRIOR_SCALES`.

    Those under other priors than the fit's own come from reweighting its draws.
    """
    rng, population = np.random.default_rng([seed, 1]), target.population
    log, variance = _bridge(*_log_ratios(target, posterior.x, rng, workers))
    location = np.concatenate(posterior.location)
    spread = population.spreads(np.concatenate(posterior.covariance))
    rows = []
    for scale in PRIOR_SCALES:
        other = population.with_effects_scaled(scale)
        weights = other.log_prior(location, spread) - population.log_prior(location, spread)
        change, noise = _log_mean(weights.reshape(posterior.x.shape[:2]))
        mass, doubt = _within_walls(target.likelihood, other, rng)
        rows.append((log + change - mass, np.sqrt(variance + noise + doubt)))
    columns = zip(("log_marginal", "log_marginal_se"), np.transpose(rows), strict=True)
    coords = {"prior_scale": list(PRIOR_SCALES)}
    return xr.Dataset({name: ("prior_scale", values) for name, values in columns}, coords)


def _log_ratios(
    target: Target, draws: Floats, rng: np.random.Generator, workers: Workers
) -> tuple[Floats, Floats]:
    """Return the log ratio of posterior to proposal at draws from each, the first by chain.

    The first half of each chain shapes the proposal, and the second half is used.
    """
    chains, half = len(draws), draws.shape[1] // 2
    used = np.unique(np.linspace(half, draws.shape[1] - 1, -(-_POINTS // chains)).astype(int))
    early, late = (
        target.folded(np.concatenate(part)) for part in (draws[:, :half], draws[:, used])
    )
    group, *subjects = ((columns, _Normal(early[:, columns])) for columns in target.blocks)
    x = np.tile(np.vstack([late, late]), (_PER_SUBJECT, 1, 1))
    x[:, len(late) :, group[0]] = group[1].sample(len(late), rng)
    proposal = np.empty((*x.shape[:2], len(subjects)))
    flat = x.reshape(-1, x.shape[2])
    for s, (columns, normal) in enumerate(subjects):
        flat[len(late) :, columns] = normal.sample(len(flat) - len(late), rng)
        proposal[..., s] = normal.log_density(flat[:, columns]).reshape(x.shape[:2])
    parts = workers.map(target.log_terms, np.array_split(flat, -(-len(flat) // 50)))
    of_group, of_subjects = (np.concatenate(part) for part in zip(*parts, strict=True))
    each = logsumexp(of_subjects.reshape(proposal.shape) - proposal, axis=0) - np.log(_PER_SUBJECT)
    ratio = of_group[: x.shape[1]] - group[1].log_density(x[0][:, group[0]]) + each.sum(axis=1)
    return ratio[: len(late)].reshape(chains, -1), ratio[len(late) :]


def _bridge(of_posterior: Floats, of_proposal: Floats) -> tuple[float, float]:
    """Return the log of the normalising constant, and its variance (Frühwirth-Schnatter 2004)."""
    from scipy.optimize import brentq

    def balance(log: float) -> float:
        return expit(of_proposal - log).mean() - expit(log - of_posterior).mean()

    finite = np.r_[of_posterior.ravel(), of_proposal]
    finite = finite[np.isfinite(finite)]
    if not np.isfinite(of_proposal).any() or not np.isfinite(of_posterior).any():
        return np.nan, np.nan
    log = brentq(balance, finite.min() - 30, finite.max() + 30)
    sides = -np.logaddexp(0, log - of_proposal)[None], -np.logaddexp(0, of_posterior - log)
    return log, sum(_log_mean(side)[1] for side in sides)


def _log_mean(logs: Floats) -> tuple[float, float]:
    """Return the log of a mean over (chain, draw), and that log's variance."""
    log = float(logsumexp(logs) - np.log(logs.size))
    values = np.exp(logs - log)
    if values.var() < 1e-12:
        return log, 0.0
    return log, values.var() / np.fmin(rhat_and_ess(values)[1], logs.size)


def _within_walls(
    likelihood: Likelihood, population: Population, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the log of the prior's mass that bounds on formulas leave, and its variance."""
    if not likelihood.has_walls:
        return 0.0, 0.0
    subjects = np.arange(len(likelihood.design.subjects))
    members = (population.sample(len(subjects), rng).coefs for _ in range(_POINTS))
    return _log_mean(np.array([[-likelihood.penalty(one, subjects).sum() for one in members]]))
