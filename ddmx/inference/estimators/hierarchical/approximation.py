"""A Gaussian approximation of the hierarchical posterior, from which the sampler's space is built.

It affects only how fast the sampler mixes, never what it converges to.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.errors import DdmxError
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.search.all_subjects import in_chunks, search_all
from ddmx.inference.estimators.search.local import ROUGH, Search
from ddmx.inference.estimators.search.quasi_newton import Climb, definite
from ddmx.inference.likelihood import Likelihood
from ddmx.parallel import Workers


@dataclass(frozen=True)
class Group:
    """The group level. Coefficients are either subjects' ``own`` or ``shared``.

    Each has a normal prior on its group mean or shared value. Own coefficient ``j`` has the
    between-subject SD numbered ``spread_of[j]``, whose half-normal prior has a ``spread_scale``.
    """

    own: Ints
    shared: Ints
    mean: Floats
    sd: Floats
    spread_of: Ints
    spread_scale: Floats

    @classmethod
    def of(cls, design: Space) -> "Group":
        mean, sd, scale = design.join((term.prior_table() for term in design.terms.values()), 3)
        leader = np.arange(len(design.names))
        for name, term in design.terms.items():
            leader[design.span(name)] = design.span(name).start + term.basis.spread
            if term.prior.pool_spread:
                leader[design.span(name)][: term.baseline] = design.span(name).start
        own = np.flatnonzero(~design.shared)
        leaders, spread_of = np.unique(leader[own], return_inverse=True)
        return cls(own, np.flatnonzero(design.shared), mean, sd, spread_of, scale[leaders])

    def pool(self, values: Floats) -> Floats:
        """Sum values over the coefficients that share a spread."""
        return np.bincount(self.spread_of, values, len(self.spread_scale)).astype(float)


@dataclass
class Approximation:
    """Each subject's log-likelihood as ``pull @ x - x @ curvature @ x / 2``, and what follows.

    ``location`` holds the group means and shared values, with their ``covariance``. ``modes``
    holds each subject's optimum under that group, which ``search`` maximises.
    """

    group: Group
    location: Floats
    spread: Floats
    search: Search
    modes: Climb
    pull: Floats
    curvature: Floats
    covariance: Floats

    def conditional(self) -> tuple[Floats, Floats]:
        """Return the mean and covariance of each subject's own coefficients, given the group."""
        own, shared = self.group.own, self.group.shared
        precision, rows = self.spread[self.group.spread_of] ** -2, self.curvature[:, own]
        variance: Any = np.linalg.inv(rows[:, :, own] + np.diag(precision))
        pull = self.pull[:, own] - rows[:, :, shared] @ self.location[shared]
        return np.einsum("sij,sj->si", variance, pull + precision * self.location[own]), variance

    def update_group(self) -> None:
        """Move the group level to its marginal optimum, with subjects integrated out."""
        group, own, shared = self.group, self.group.own, self.group.shared
        anchor, reach = self.modes.x[0, shared], 0.5 * self.search.width[shared]
        for _ in range(25):
            variance = self.conditional()[1]
            gain = self.curvature[:, :, own] @ variance
            precision = (self.curvature - gain @ self.curvature[:, own]).sum(axis=0)
            pull = (self.pull - np.einsum("sij,sj->si", gain, self.pull[:, own])).sum(axis=0)
            self.covariance = np.linalg.inv(precision + np.diag(group.sd**-2))
            self.location = self.covariance @ (pull + group.mean * group.sd**-2)
            mean = self.conditional()[0]
            squares = (mean - self.location[own]) ** 2 + np.diagonal(variance, axis1=1, axis2=2)
            squares = group.pool(squares.sum(axis=0) + np.diag(self.covariance)[own])
            count = group.pool(np.full(len(own), len(mean))) - 1.0
            root = np.sqrt(count**2 + 4 * squares / group.spread_scale**2)
            self.spread = np.sqrt(2 * squares / (count + root))
        # The quadratic is not to be trusted far from where it was measured.
        self.location[shared] = self.location[shared].clip(anchor - reach, anchor + reach)

    @property
    def precision(self) -> Floats:
        """The group's precision for each coefficient; zero for the shared ones."""
        precision = np.zeros(len(self.location))
        precision[self.group.own] = self.spread[self.group.spread_of] ** -2
        return precision

    @property
    def stiffness(self) -> Floats:
        """A positive definite guess at each subject's curvature, to start a climb with."""
        return self.curvature + np.diag(self.precision + self.search.width**-2)

    def update_subjects(self, workers: Workers, globally: bool) -> None:
        """Find each subject's optimum under the present group, and expand around it."""
        likelihood, x, stiffness = self.search.likelihood, self.modes.x.copy(), self.stiffness
        search = self.search = Search(likelihood, self.search.seed, (self.location, self.precision))
        x[:, self.group.shared] = self.location[self.group.shared]
        subjects, free = np.arange(len(x)), np.tile(self.precision > 0, (len(x), 1))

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
        measured = self.search.curvature(at.x, subjects) - np.diag(self.precision)
        curvature = definite(measured, self.search.width, 0)
        slope = at.gradient + (at.x - self.location) * self.precision
        return slope + np.einsum("sij,sj->si", curvature, at.x), curvature


def approximate(likelihood: Likelihood, seed: int, workers: Workers) -> Approximation:
    """Alternate between the subjects and the group until both settle."""
    search = Search(likelihood, seed)
    group, count = Group.of(search.design), len(search.design.subjects)
    x, blank = np.tile(group.mean, (count, 1)), np.zeros((count, len(group.mean), len(group.mean)))
    fit = Approximation(
        group=group,
        location=group.mean.copy(),
        spread=1.5 * group.spread_scale,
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
            fit.update_subjects(workers, globally=False)
            if (np.abs(fit.location - before) < 0.2 * np.sqrt(np.diag(fit.covariance))).all():
                break
    return fit
