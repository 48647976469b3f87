"""Item effects in the sampler's space.

A term's effects are ``shrinkage * measured + sd * e``, with the shrinkage and SD that they would
have, given their spread, if the likelihood were Gaussian. Some patterns over items, such as their
mean or the difference between two kinds, can be absorbed by fixed effects. Those keep the scale
of the prior, and every subject's coefficients are shifted so as to cancel them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ddmx.arrays import Floats
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.hierarchical.covariance import spread_information
from ddmx.inference.likelihood import Likelihood


class ItemPoint(NamedTuple):
    """The effects of one term, the ``shift`` of the coordinates, and the log prior and Jacobian."""

    spread: float
    effects: Floats
    shift: Floats
    log: float


@dataclass
class ItemMap:
    """One item term. Its part of the sampler's vector is the spread's number, and then ``e``.

    ``patterns`` has orthonormal columns, each of which is worth a column of ``shifts``. Each
    item's effect was ``measured`` with about this ``error``.
    """

    span: slice
    scale: float
    patterns: Floats
    shifts: Floats
    measured: Floats
    error: float
    spread: float

    @classmethod
    def of(cls, space: Space, number: int, scale: float) -> "ItemMap":
        item = space.items[number]
        matrix, count = space.terms[item.parameter].matrix, len(item.levels)
        matrix = np.ones((len(item.index), 1)) if matrix is None else matrix
        sums = np.column_stack([np.bincount(item.index, column, count) for column in matrix.T])
        root = np.sqrt(np.maximum(np.bincount(item.index, minlength=count), 1))[:, None]
        inverse = np.linalg.pinv(np.linalg.qr(matrix, mode="r"))
        directions, overlap, _ = np.linalg.svd(sums / root @ inverse, full_matrices=False)
        patterns = np.linalg.qr(directions[:, overlap**2 > 0.5] / root)[0]
        shifts = np.zeros((len(space.names), patterns.shape[1]))
        shifts[space.span(item.parameter)] = inverse @ inverse.T @ sums.T @ patterns
        return cls(item.span, scale, patterns, shifts, np.zeros(count), scale, scale)

    @property
    def size(self) -> int:
        return 1 + len(self.measured)

    @property
    def centre(self) -> float:
        """The number ``u`` for which the present spread is ``error * sinh(u)``."""
        return float(np.arcsinh(self.spread / self.error))

    @property
    def step(self) -> float:
        """About the posterior SD of ``u``."""
        information = 2 * self._free * np.tanh(self.centre) ** 2
        return float(information + spread_information(self.error, self.scale)) ** -0.5

    @property
    def effects(self) -> Floats:
        """The likeliest effects at the present spread."""
        return np.tanh(self.centre) ** 2 * self.measured

    @property
    def _free(self) -> int:
        return self.patterns.shape[0] - self.patterns.shape[1]

    def update(self, likelihood: Likelihood, coefs: Floats, effects: Floats) -> None:
        """Measure the effects again by a Newton step from all ``effects``, and find the spread."""
        subjects, columns = (
            np.arange(len(coefs)),
            np.arange(len(effects))[self.span] + coefs.shape[1],
        )
        x, step = np.hstack([coefs, np.tile(effects, (len(coefs), 1))]), 0.01 * self.scale
        slope = likelihood(x, subjects)[1][:, columns].sum(axis=0)
        x[:, columns] += step
        bend = np.nan_to_num(slope - likelihood(x, subjects)[1][:, columns].sum(axis=0)) / step
        # As for a subject's spread, the map must stay linear where the data say little.
        typical = max(bend.mean(), 0) + (3 * self.scale) ** -2
        moved = effects[self.span] + np.nan_to_num(slope) / np.maximum(bend, typical)
        moved = moved.clip(-4 * self.scale - 3 * typical**-0.5, 4 * self.scale + 3 * typical**-0.5)
        moved -= self.patterns @ (self.patterns.T @ moved)
        self.measured, self.error = moved, typical**-0.5
        variance = moved @ moved / max(self._free, 1) - self.error**2
        self.spread = min(np.sqrt(max(variance, self.error**2 / self.size**0.5)), 3 * self.scale)

    def forward(self, x: Floats) -> ItemPoint:
        """Return the point for this term's part of the sampler's vector."""
        u, along = self.centre + self.step * x[0], self.patterns.T @ x[1:]
        spread, share = self.error * abs(np.sinh(u)), np.tanh(u) ** 2
        sd = spread / np.cosh(u)
        effects = share * self.measured + sd * x[1:] + (spread - sd) * (self.patterns @ along)
        log = (1 - self._free) * np.log(np.cosh(u)) - 0.5 * (spread / self.scale) ** 2
        log += np.log(2 * self.step * self.error / self.scale) - self.size * np.log(2 * np.pi) / 2
        return ItemPoint(
            spread, effects, spread * self.shifts @ along, log - 0.5 * effects @ effects / spread**2
        )

    def backward(self, x: Floats, at: ItemPoint, d_effects: Floats, d_shift: Floats) -> Floats:
        """Return the gradient in ``x``, given the rest of the posterior's in effects and shift."""
        u, along = self.centre + self.step * x[0], self.patterns.T @ x[1:]
        spread, tanh, slope = at.spread, np.tanh(u), d_effects - at.effects / at.spread**2
        sd, across = spread / np.cosh(u), self.patterns.T @ slope
        d_along = spread * (across + d_shift @ self.shifts)
        by_log_spread = (
            d_along @ along + at.effects @ at.effects / spread**2 - (spread / self.scale) ** 2
        )
        by_log_sd = sd * (slope @ x[1:] - across @ along)
        d_u = (by_log_spread + by_log_sd) / tanh + (1 - self._free - by_log_sd) * tanh
        d_u += 2 * tanh * (1 - tanh**2) * (slope @ self.measured)
        return np.r_[self.step * d_u, sd * slope + self.patterns @ (d_along - sd * across)]
