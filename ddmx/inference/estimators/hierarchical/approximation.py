"""A Gaussian approximation of the hierarchical posterior, from which the sampler's space is built.

It affects only how fast the sampler mixes, never what it converges to.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.errors import DdmxError
from ddmx.inference.estimators.hierarchical.items import ItemMap
from ddmx.inference.estimators.hierarchical.population import Population
from ddmx.inference.estimators.search.all_subjects import in_chunks, search_all
from ddmx.inference.estimators.search.local import ROUGH, Search
from ddmx.inference.estimators.search.quasi_newton import Climb, definite
from ddmx.inference.likelihood import Likelihood
from ddmx.parallel import Workers

_PRIOR_SUBJECTS = 2.0
"""A judgement: correlations are shrunk as if this many more subjects showed none."""


@dataclass
class Approximation:
    """Each subject's log-likelihood as ``pull @ x - x @ curvature @ x / 2``, and what follows.

    ``location`` holds the group means and shared values, with their ``covariance``, and
    ``between`` the covariance of subjects' own coefficients. ``modes`` holds each subject's optimum
    under that group and the ``items``' effects, which ``search`` maximises.
    """

    population: Population
    location: Floats
    between: Floats
    items: list[ItemMap]
    search: Search
    modes: Climb
    pull: Floats
    curvature: Floats
    covariance: Floats

    def conditional(self) -> tuple[Floats, Floats]:
        """Return the mean and covariance of each subject's own coefficients, given the group."""
        own, shared = self.population.own, self.population.shared
        precision, rows = np.linalg.inv(self.between), self.curvature[:, own]
        variance: Any = np.linalg.inv(rows[:, :, own] + precision)
        pull = self.pull[:, own] - rows[:, :, shared] @ self.location[shared]
        return np.einsum("sij,sj->si", variance, pull + precision @ self.location[own]), variance

    def update_group(self) -> None:
        """Move the group level to its marginal optimum, with subjects integrated out."""
        group, own, shared = self.population, self.population.own, self.population.shared
        anchor, reach = self.modes.x[0, shared], 0.5 * self.search.width[shared]
        for _ in range(25):
            variance = self.conditional()[1]
            gain = self.curvature[:, :, own] @ variance
            precision = (self.curvature - gain @ self.curvature[:, own]).sum(axis=0)
            pull = (self.pull - np.einsum("sij,sj->si", gain, self.pull[:, own])).sum(axis=0)
            self.covariance = np.linalg.inv(precision + np.diag(group.sd**-2))
            self.location = self.covariance @ (pull + group.mean * group.sd**-2)
            mean = self.conditional()[0]
            gaps = mean - self.location[own]
            products = gaps.T @ gaps + variance.sum(axis=0) + self.covariance[np.ix_(own, own)]
            squares, count = (
                group.pool(np.diag(products)),
                group.pool(np.full(len(own), len(mean))) - 1,
            )
            root = np.sqrt(count**2 + 4 * squares / group.spread_scale**2)
            spread = np.sqrt(2 * squares / (count + root))
            shrunk = products + _PRIOR_SUBJECTS * np.diag(spread[group.spread_of] ** 2)
            self.between = group.rescaled(shrunk, spread)
        # The quadratic is not to be trusted far from where it was measured.
        self.location[shared] = self.location[shared].clip(anchor - reach, anchor + reach)

    @property
    def precision(self) -> Floats:
        """The group's precision for all coefficients; zero for the shared ones."""
        precision, own = np.zeros_like(self.covariance), self.population.own
        precision[np.ix_(own, own)] = np.linalg.inv(self.between)
        return precision

    @property
    def item_effects(self) -> Floats:
        return np.concatenate([[], *(item.effects for item in self.items)])

    @property
    def stiffness(self) -> Floats:
        """A positive definite guess at each subject's curvature, to start a climb with."""
        return self.curvature + self.precision + np.diag(self.search.width**-2)

    def update_subjects(self, workers: Workers, globally: bool) -> None:
        """Find each subject's optimum under the present group, and expand around it."""
        likelihood, x, stiffness = self.search.likelihood, self.modes.x.copy(), self.stiffness
        if self.items:
            likelihood = likelihood.with_items(self.item_effects)
        search = self.search = Search(likelihood, self.search.seed, (self.location, self.precision))
        x[:, self.population.shared] = self.location[self.population.shared]
        subjects, free = np.arange(len(x)), np.tile(np.diag(self.precision) > 0, (len(x), 1))

        def nearby(rows: Ints) -> Climb:
            return search.climb(x[rows], rows, free[rows], ROUGH / 10, stiffness[rows])

        if globally:
            self.modes = search_all(search, workers, x, subjects, free)
        else:
            self.modes = in_chunks(search, workers, nearby, subjects)
        if (hopeless := ~np.isfinite(self.modes.value)).any():
            raise DdmxError(
                f"No parameter values can produce the trials of subject "
                f"{likelihood.design.subjects[hopeless.argmax()]}. Allow lapses, or free t0."
            )
        self.pull, self.curvature = self.quadratic(self.modes, subjects)

    def quadratic(self, at: Climb, subjects: Ints) -> tuple[Floats, Floats]:
        """Return the pull and curvature of the log-likelihood around some optima."""
        measured = self.search.curvature(at.x, subjects) - self.precision
        curvature = definite(measured, self.search.width, 0)
        slope = at.gradient + (at.x - self.location) @ self.precision
        return slope + np.einsum("sij,sj->si", curvature, at.x), curvature


def approximate(likelihood: Likelihood, seed: int, workers: Workers) -> Approximation:
    """Alternate between the subjects and the group until both settle."""
    search = Search(likelihood, seed)
    group, count = Population.of(search.design), len(search.design.subjects)
    x, blank = np.tile(group.mean, (count, 1)), np.zeros((count, len(group.mean), len(group.mean)))
    fit = Approximation(
        population=group,
        location=group.mean.copy(),
        between=np.diag(1.5 * group.spread_scale[group.spread_of]) ** 2,
        items=[ItemMap.of(search.design, *numbered) for numbered in enumerate(group.item_scale)],
        search=search,
        modes=Climb(x, np.zeros(count), np.zeros_like(x), blank),
        pull=np.zeros_like(x),
        curvature=blank,
        covariance=np.diag(group.sd**2),
    )
    for _ in range(2):
        fit.update_subjects(workers, globally=True)
        for _ in range(12):
            before = fit.location
            fit.update_group()
            for item in fit.items:
                item.update(likelihood, fit.modes.x, fit.item_effects)
            fit.update_subjects(workers, globally=False)
            if (np.abs(fit.location - before) < 0.2 * np.sqrt(np.diag(fit.covariance))).all():
                break
    return fit
