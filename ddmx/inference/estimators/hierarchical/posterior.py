"""The hierarchical posterior in the sampler's space, and draws from it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.inference.design.design import joined
from ddmx.inference.design.layout import Layout
from ddmx.inference.estimators.hierarchical import nuts
from ddmx.inference.estimators.hierarchical.approximation import Approximation
from ddmx.inference.estimators.hierarchical.diagnostics import Diagnostics, rhat_and_ess
from ddmx.inference.estimators.hierarchical.modes import Modes
from ddmx.inference.estimators.hierarchical.transport import (
    Transport,
    backward,
    forward,
    forward_all,
)
from ddmx.inference.likelihood import Likelihood, planned_loglik
from ddmx.parallel import Workers
from ddmx.solvers.compiled.decorators import kernel


@dataclass(frozen=True)
class Posterior:
    """Draws by (chain, draw). ``x`` is the sampler's vector, and ``covariance`` that of the
    subjects' own coordinates."""

    x: Floats
    coefs: Floats
    location: Floats
    covariance: Floats
    item_effects: Floats
    item_spread: Floats
    loglik: Floats
    statistics: dict[str, np.ndarray]
    diagnostics: Diagnostics


@kernel
def _planned_density(t: Transport, layout: Layout, plan: Any, x: Floats) -> tuple[float, Floats]:
    at = forward(t, x)
    loglik, slope = planned_loglik(layout, plan, at.coefs, t.subject)
    return backward(t, x, at, loglik, slope, np.zeros(t.order.size))[:2]


class Target:
    """The normalised log posterior. Its vector is the `Transport`'s, then each item term's."""

    def __init__(self, likelihood: Likelihood, fit: Approximation, modes: Modes) -> None:
        self.likelihood, self.population, self.items = likelihood, fit.population, fit.items
        self.transport = Transport.of(fit, modes)
        self.edges = np.cumsum([self.transport.size, *(item.size for item in self.items)])
        self.size, self.constant = int(self.edges[-1]), self.transport.log_constant

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        """Return the log density, less ``constant``, and its gradient."""
        t, likelihood = self.transport, self.likelihood
        if likelihood.plan is not None and not self.items:
            # One compiled call holds no GIL, so that chains run side by side.
            result = _planned_density(t, likelihood.layout, likelihood.plan, x)
            if not math.isnan(result[0]):
                return result
        at, own, (points, effects, shift) = (
            forward(t, x),
            np.split(x, self.edges)[1:],
            self._items(x),
        )
        coefs = joined(at.coefs - shift, effects)
        if not np.isfinite(coefs).all():
            return -np.inf, np.zeros_like(x)
        loglik, slope = likelihood(coefs, t.subject)
        # The shift also moves the locations, against their prior.
        pull = shift * self.population.sd**-2
        gap = at.location[np.argsort(t.order)] - self.population.mean
        total, gradient, shares = backward(t, x, at, loglik, slope, pull[t.order])
        total += float(pull @ (gap - shift / 2)) + sum(point.log for point in points)
        d_shift, d_effects = np.split(shares[shares > 0] @ slope[shares > 0], [len(shift)])
        d_shift = gap * self.population.sd**-2 - pull - d_shift
        pairs = zip(self.items, own, points, strict=False)
        rest = (item.backward(part, p, d_effects[item.span], d_shift) for item, part, p in pairs)
        return total, np.concatenate([gradient, *rest])

    def _items(self, x: Floats) -> tuple[list[Any], Floats, Floats]:
        """Return each item term's point, all their effects, and the shift of the coordinates."""
        points = [
            m.forward(x[at : at + m.size]) for m, at in zip(self.items, self.edges, strict=False)
        ]
        shift = sum((point.shift for point in points), np.zeros(len(self.population.mean)))
        return points, np.concatenate([[], *(point.effects for point in points)]), shift

    def unpack(self, x: Floats) -> dict[str, Floats]:
        """Return what many vectors stand for. ``coefs`` and ``log_own`` are by mode."""
        names = "coefs", "location", "precision", "log_own", "log_group"
        found = dict(zip(names, forward_all(self.transport, np.ascontiguousarray(x)), strict=True))
        found["effects"] = np.empty((len(x), len(self.population.item_of)))
        found["item_spread"] = np.empty((len(x), len(self.items)))
        for d in range(len(x) if self.items else 0):
            points, found["effects"][d], shift = self._items(x[d])
            found["item_spread"][d] = [point.spread for point in points]
            gap = found["location"][d] - self.population.mean - shift / 2
            found["log_group"][d] += gap @ (shift * self.population.sd**-2) + sum(
                p.log for p in points
            )
            found["coefs"][d] -= shift
            found["location"][d] -= shift
        return found

    def loglik(self, coefs: Floats, effects: Floats, subjects: Ints) -> Floats:
        """Return the log-likelihood by (draw, mode), given the subject of each mode."""
        points = np.concatenate(joined(coefs, effects[:, None]))
        found = self.likelihood(points, np.tile(subjects, len(coefs)), False)[0]
        return found.reshape(len(coefs), -1)

    @np.errstate(all="ignore")
    def log_terms(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the group's and each subject's part of the log density, for many vectors.

        The density is zero unless a vector is `folded`.
        """
        found, subject = self.unpack(x), self.transport.subject
        log = found["log_own"] + self.loglik(
            np.nan_to_num(found["coefs"]), found["effects"], subject
        )
        first = np.unique(subject, return_index=True)[1]
        each = np.logaddexp.reduceat(np.where(np.isnan(log), -np.inf, log), first, axis=1)
        inside = (np.abs(self.folded(x) - x) < 1e-9).all(axis=1) & ~np.isnan(found["log_group"])
        return np.where(inside, found["log_group"] + self.constant, -np.inf), each

    def folded(self, x: Floats) -> Floats:
        """Return vectors for the same points in which each spread's ``u`` is positive."""
        t, x = self.transport, x.copy()
        columns, spreads = slice(t.order.size, t.order.size + t.centre.size), t.chart.scale.size
        theta = t.centre + x[:, columns] @ t.steps.T
        theta[:, :spreads] = np.abs(theta[:, :spreads])
        x[:, columns] = np.linalg.solve(t.steps, (theta - t.centre).T).T
        for item, at in zip(self.items, self.edges, strict=False):
            x[:, at] = (np.abs(item.centre + item.step * x[:, at]) - item.centre) / item.step
        return x

    @property
    def blocks(self) -> list[Ints]:
        """The positions in the vector of the group with the items, and then of each subject."""
        t = self.transport
        first = t.order.size + t.centre.size
        subjects = np.arange(first, t.size).reshape(t.subject[-1] + 1, t.chart.spread_of.size)
        return [np.r_[:first, t.size : self.size], *subjects]


def sample_posterior(
    target: Target, settings: nuts.Settings, seed: int, workers: Workers
) -> Posterior:
    """Run the chains, and map their draws back to the model's space."""
    target(np.zeros(target.size))  # compile here, and let a plug-in's error surface whole
    x, statistics = nuts.sample(target, target.size, settings, seed, workers)
    found, population = target.unpack(np.concatenate(x)), target.population
    coefs, unexplained = _choose_modes(target, found, seed)
    loglik = statistics["lp"].ravel() - found["log_group"] - unexplained
    covariance = np.linalg.inv(found["precision"]) * population.linked
    flat = coefs, found["location"], covariance, found["effects"], found["item_spread"], loglik
    draws = [one.reshape(*x.shape[:2], *one.shape[1:]) for one in flat]
    coefs, location, covariance, effects, item_spread, _ = draws
    sd, (rows, columns) = np.sqrt(np.diagonal(covariance, 0, 2, 3)), target.transport.chart.pairs.T
    correlation = covariance[..., rows, columns] / (sd[..., rows] * sd[..., columns])
    diagnostics = Diagnostics(
        location=rhat_and_ess(location),
        spread=rhat_and_ess(sd),
        subject=rhat_and_ess(coefs[..., population.own]),
        others=rhat_and_ess(np.dstack([correlation, item_spread])),
        item=rhat_and_ess(effects),
        divergences=int(statistics["diverging"].sum()),
        draws=loglik.size,
    )
    return Posterior(
        x, coefs, location, covariance, effects, item_spread, draws[-1], statistics, diagnostics
    )


def _choose_modes(target: Target, found: dict[str, Floats], seed: int) -> tuple[Floats, Floats]:
    """Draw each subject's mode for each draw.

    Returns the coefficients, and what the subjects add to the log posterior besides their
    log-likelihoods there.
    """
    coefs, log_own, subject = found["coefs"], found["log_own"], target.transport.subject
    rng, draws = np.random.default_rng(seed), np.arange(len(coefs))
    first, count = np.unique(subject, return_index=True, return_counts=True)[1:]
    chosen, extra = coefs[:, first], log_own[:, first[count == 1]].sum(axis=1)
    for s in np.flatnonzero(count > 1):
        modes = slice(first[s], first[s] + count[s])
        loglik = target.loglik(coefs[:, modes], found["effects"], subject[modes])
        log_density = loglik + log_own[:, modes]
        pick = (log_density + rng.gumbel(size=loglik.shape)).argmax(axis=1)
        chosen[:, s] = coefs[draws, first[s] + pick]
        extra += np.logaddexp.reduce(log_density, axis=1) - loglik[draws, pick]
    return chosen, extra
