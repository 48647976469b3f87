"""Draw from the hierarchical posterior."""

from dataclasses import dataclass

import numpy as np

from ddmx.arrays import Floats
from ddmx.inference.hierarchical import nuts
from ddmx.inference.hierarchical.approximation import Group
from ddmx.inference.hierarchical.diagnostics import Diagnostics, rhat_and_ess
from ddmx.inference.hierarchical.transport import Transport, backward, forward, forward_all
from ddmx.inference.layout import Layout, add_up
from ddmx.inference.likelihood import Likelihood, wiener_loglik
from ddmx.inference.parallel import Workers
from ddmx.solvers.contract import Observations
from ddmx.solvers.simd import kernel


@dataclass(frozen=True)
class Posterior:
    """Draws by (chain, draw). ``spread`` has a column for each of the subjects' own coefficients."""

    coefs: Floats
    location: Floats
    spread: Floats
    loglik: Floats
    statistics: dict[str, np.ndarray]
    diagnostics: Diagnostics


@kernel
def _wiener_posterior(
    transport: Transport,
    layout: Layout,
    seen: Observations,
    integrate: bool | None,
    singletons: bool | None,
    x: Floats,
) -> tuple[float, Floats]:
    at = forward(transport, x)
    subjects = np.arange(len(at.coefs))
    loglik, slope = wiener_loglik(layout, seen, integrate, singletons, at.coefs, subjects)
    return at.log_prior + add_up(loglik), backward(transport, x, at, slope)


def log_posterior(likelihood: Likelihood, transport: Transport) -> nuts.LogDensity:
    """Return the log density in the sampler's space, less the likelihood's constant offset."""
    if arguments := likelihood.wiener:
        # One compiled call holds no GIL, so that chains run side by side.
        return lambda x: _wiener_posterior(transport, *arguments, x)
    subjects, offset = np.arange(len(likelihood.offset)), likelihood.offset.sum()

    def log_density(x: Floats) -> tuple[float, Floats]:
        at = forward(transport, x)
        if not np.isfinite(at.log_prior):
            return -np.inf, np.zeros_like(x)
        loglik, slope = likelihood(at.coefs, subjects)
        return at.log_prior + loglik.sum() - offset, backward(transport, x, at, slope)

    return log_density


def draw(
    likelihood: Likelihood,
    group: Group,
    transport: Transport,
    settings: nuts.Settings,
    seed: int,
    workers: Workers,
) -> Posterior:
    """Run the chains, and map their draws back to the model's space."""
    log_density = log_posterior(likelihood, transport)
    log_density(np.zeros(transport.size))  # compile here, and let a plug-in's error surface whole
    x, statistics = nuts.sample(log_density, transport.size, settings, seed, workers)
    flat = forward_all(transport, x.reshape(-1, transport.size))
    coefs, location, spread, log_prior = (a.reshape(*x.shape[:2], *a.shape[1:]) for a in flat)
    spread = spread[..., group.spread_of]
    diagnostics = Diagnostics(
        *(rhat_and_ess(draws) for draws in (location, spread, coefs[..., group.own])),
        divergences=int(statistics["diverging"].sum()),
        draws=log_prior.size,
    )
    loglik = statistics["lp"] - log_prior + likelihood.offset.sum()
    return Posterior(coefs, location, spread, loglik, statistics, diagnostics)
