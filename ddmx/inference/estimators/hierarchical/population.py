"""The population from which subjects and items are drawn, and its priors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.inference.design.space import Space
from ddmx.limits import check_limit


class Members(NamedTuple):
    """A population and its members: ``coefs`` by subject, followed by the item effects."""

    location: Floats
    covariance: Floats
    item_spread: Floats
    coefs: Floats


@dataclass(frozen=True)
class Population:
    """Coordinates are either subjects' ``own`` or ``shared``.

    Each has a normal prior on its group mean or shared value. Own coordinate ``j`` has the
    between-subject SD numbered ``spread_of[j]``, whose half-normal prior has a ``spread_scale``;
    where several have one number, it is their root mean square. Each item term's SD has an
    ``item_scale``.

    Own coordinates that are ``linked`` correlate. Their covariance is that of an inverse Wishart
    distribution, rescaled to those SDs (Barnard, McCulloch and Meng 2000). Each correlation then
    has a density proportional to (1 - r²)^(``shape`` - 1), however many others there are, and
    rotating a factor's contrasts, as renaming its levels does, changes nothing.
    """

    own: Ints
    shared: Ints
    mean: Floats
    sd: Floats
    is_effect: Bools
    spread_of: Ints
    spread_scale: Floats
    linked: Bools
    shape: float
    item_of: Ints
    item_scale: Floats

    @classmethod
    def of(cls, space: Space) -> "Population":
        terms = space.terms.values()
        mean, sd, scale = space.join((term.prior_table() for term in terms), 3)
        is_effect = space.join(np.arange(len(term.names)) >= term.baseline for term in terms)
        leader = np.arange(len(space.names))
        for name, term in space.terms.items():
            leader[space.span(name)] = space.span(name).start + term.basis.spread
            if term.prior.pool_spread:
                leader[space.span(name)][: term.baseline] = space.span(name).start
        own, shared = np.flatnonzero(~space.shared), np.flatnonzero(space.shared)
        leaders, spread_of = np.unique(leader[own], return_inverse=True)
        linked = np.equal.outer(space.correlated[own], space.correlated[own])
        check_limit("correlations", int(np.tril(linked, -1).sum()), "Use population='independent'.")
        sizes = np.array([len(one.levels) for one in space.items], dtype=np.int64)
        item_scale = np.array([space.terms[one.parameter].prior.item_spread for one in space.items])
        spreads = spread_of.astype(np.int64), scale[leaders], linked, space.spec.correlation_shape
        items = np.repeat(np.arange(len(sizes)), sizes), item_scale
        return cls(own, shared, mean, sd, is_effect, *spreads, *items)

    @property
    def degrees(self) -> Floats:
        """The degrees of freedom of the Wishart distribution behind each own coordinate."""
        return self.linked.sum(axis=1) - 1 + 2.0 * self.shape

    def pool(self, values: np.ndarray) -> Floats:
        """Sum values over the coordinates that share a spread."""
        return np.bincount(self.spread_of, values, len(self.spread_scale)).astype(float)

    def spreads(self, covariance: np.ndarray) -> Floats:
        """Return the spreads of covariances, which run along the last two axes."""
        members = np.eye(len(self.spread_scale))[self.spread_of]
        return np.sqrt(np.diagonal(covariance, 0, -2, -1) @ members / members.sum(axis=0))

    def rescaled(self, matrix: Floats, spread: Floats) -> Floats:
        """Return the covariance that has these spreads, and is otherwise like ``matrix``."""
        alone = self.linked.sum(axis=1) == 1
        matrix = np.where(alone, np.eye(len(alone)), matrix * self.linked)
        factor = (spread / self.spreads(matrix))[self.spread_of]
        return matrix * np.outer(factor, factor)

    def with_effects_scaled(self, factor: float) -> "Population":
        """Return the population whose priors on effects are wider by ``factor``."""
        scales = self.spread_scale * np.where(self.pool(1.0 * self.is_effect[self.own]), factor, 1)
        return replace(self, sd=self.sd * np.where(self.is_effect, factor, 1), spread_scale=scales)

    def log_prior(self, location: Floats, spread: Floats) -> Floats:
        """Return the log prior density of draws of the locations and the spreads."""
        scores = np.c_[(location - self.mean) / self.sd, spread / self.spread_scale]
        scales = np.r_[self.sd, self.spread_scale / 2] * np.sqrt(2 * np.pi)
        return -0.5 * (scores**2).sum(axis=1) - np.log(scales).sum()

    def sample(self, subjects: int, rng: np.random.Generator) -> Members:
        """Draw a population from its priors, and subjects and items from it."""
        size, location = len(self.own), rng.normal(self.mean, self.sd)
        below = np.tril(self.linked, -1)  # Bartlett's decomposition of a Wishart matrix
        root = np.diag(np.sqrt(rng.chisquare(self.degrees - below.sum(axis=1))))
        root += below * rng.normal(size=(size, size))
        spread = np.abs(rng.normal(0, self.spread_scale))
        covariance = self.rescaled(np.linalg.inv(root @ root.T), spread)
        item_spread = np.abs(rng.normal(0, self.item_scale))
        coefs = np.tile(np.r_[location, rng.normal(0, item_spread[self.item_of])], (subjects, 1))
        coefs[:, self.own] += rng.normal(size=(subjects, size)) @ np.linalg.cholesky(covariance).T
        return Members(location, covariance, item_spread, coefs)
