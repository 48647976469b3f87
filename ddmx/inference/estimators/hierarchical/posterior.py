"""Draw from the hierarchical posterior."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.inference.design.layout import Layout
from ddmx.inference.estimators.hierarchical import nuts, transport
from ddmx.inference.estimators.hierarchical.approximation import Group
from ddmx.inference.estimators.hierarchical.diagnostics import Diagnostics, rhat_and_ess
from ddmx.inference.likelihood import Likelihood, planned_loglik
from ddmx.parallel import Workers
from ddmx.solvers.compiled.decorators import kernel


@dataclass(frozen=True)
class Posterior:
    """Draws by (chain, draw). ``spread`` has a column for each of a subject's own coefficients."""

    coefs: Floats
    location: Floats
    spread: Floats
    loglik: Floats
    statistics: dict[str, np.ndarray]
    diagnostics: Diagnostics


@kernel
def _planned_density(
    mapping: transport.Transport, layout: Layout, plan: Any, x: Floats
) -> tuple[float, Floats]:
    at = transport.forward(mapping, x)
    loglik, slope = planned_loglik(layout, plan, at.coefs, mapping.subject)
    return transport.backward(mapping, x, at, loglik, slope)


def log_posterior(likelihood: Likelihood, mapping: transport.Transport) -> nuts.LogDensity:
    """Return the log density in the sampler's space, less the likelihood's constant offset."""
    offset = likelihood.offset[mapping.subject]

    def log_density(x: Floats) -> tuple[float, Floats]:
        at = transport.forward(mapping, x)
        if not np.isfinite(at.coefs).all():
            return -np.inf, np.zeros_like(x)
        loglik, slope = likelihood(at.coefs, mapping.subject)
        return transport.backward(mapping, x, at, loglik - offset, slope)

    if likelihood.plan is None:
        return log_density

    def compiled(x: Floats) -> tuple[float, Floats]:
        # One compiled call holds no GIL, so that chains run side by side.
        result = _planned_density(mapping, likelihood.layout, likelihood.plan, x)
        return log_density(x) if math.isnan(result[0]) else result

    return compiled


def sample_posterior(
    likelihood: Likelihood,
    group: Group,
    mapping: transport.Transport,
    settings: nuts.Settings,
    seed: int,
    workers: Workers,
) -> Posterior:
    """Run the chains, and map their draws back to the model's space."""
    log_density = log_posterior(likelihood, mapping)
    log_density(np.zeros(mapping.size))  # compile here, and let a plug-in's error surface whole
    x, statistics = nuts.sample(log_density, mapping.size, settings, seed, workers)
    coefs, location, spread, log_own, log_group = transport.forward_all(
        mapping, x.reshape(-1, x.shape[2])
    )
    coefs, unexplained = _choose_modes(likelihood, mapping.subject, coefs, log_own, seed)
    loglik = statistics["lp"].ravel() - log_group - unexplained + likelihood.offset.sum()
    coefs, location, spread, loglik = (
        draws.reshape(*x.shape[:2], *draws.shape[1:]) for draws in (coefs, location, spread, loglik)
    )
    spread = spread[..., group.spread_of]
    diagnostics = Diagnostics(
        location=rhat_and_ess(location),
        spread=rhat_and_ess(spread),
        subject=rhat_and_ess(coefs[..., group.own]),
        divergences=int(statistics["diverging"].sum()),
        draws=loglik.size,
    )
    return Posterior(coefs, location, spread, loglik, statistics, diagnostics)


def _choose_modes(
    likelihood: Likelihood, subject: Ints, coefs: Floats, log_own: Floats, seed: int
) -> tuple[Floats, Floats]:
    """Draw each subject's mode for each draw.

    Returns the coefficients, and what the subjects add to the log posterior besides their
    log-likelihoods there.
    """
    rng, draws = np.random.default_rng(seed), np.arange(len(coefs))
    first, count = np.unique(subject, return_index=True, return_counts=True)[1:]
    chosen, extra = coefs[:, first], log_own[:, first[count == 1]].sum(axis=1)
    for s in np.flatnonzero(count > 1):
        modes = slice(first[s], first[s] + count[s])
        points = coefs[:, modes].reshape(-1, coefs.shape[2])
        loglik = likelihood(points, np.full(len(points), s), False)[0].reshape(-1, count[s])
        log_density = loglik + log_own[:, modes]
        pick = (log_density + rng.gumbel(size=loglik.shape)).argmax(axis=1)
        chosen[:, s] = coefs[draws, first[s] + pick]
        extra += np.logaddexp.reduce(log_density, axis=1) - loglik[draws, pick]
    return chosen, extra
