"""Find every mode that a subject's ``t0`` has.

With lapses, ``t0`` can lie on either side of each of a subject's fastest trials, and NUTS rarely
crosses the valleys between. The transport therefore lays the modes on top of one another.
"""

from typing import NamedTuple

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.inference.estimators.hierarchical.approximation import Approximation
from ddmx.inference.estimators.search.all_subjects import in_chunks
from ddmx.inference.estimators.search.local import ROUGH, peaks
from ddmx.inference.estimators.search.quasi_newton import Climb
from ddmx.inference.estimators.search.t0_moves import moved
from ddmx.parallel import Workers


def _least_log_mass(fit: Approximation) -> float:
    """Return how small a mode may be. The fewer the subjects, the more the group follows each."""
    return -7.0 - 20 / len(fit.modes.x)


class Modes(NamedTuple):
    """Modes, subject by subject, each with its own quadratic log-likelihood.

    ``mixture`` has rows of log height, centre and SD: normal curves along own coefficient
    ``axis``, which say to which mode a point belongs.
    """

    subject: Ints
    pull: Floats
    curvature: Floats
    axis: int
    mixture: Floats


def find_modes(fit: Approximation, workers: Workers) -> Modes:
    """Return each subject's best optimum, and any others along ``t0`` that hold some mass."""
    search, own = fit.search, fit.population.own
    subject = np.arange(len(fit.modes.x))
    if not (search.hops and search.is_t0[own].any()):
        return Modes(subject, fit.pull, fit.curvature, 0, np.ones((3, len(subject))))
    axis = int(search.is_t0[own].argmax())
    others, found = _other_optima(fit, workers, own[axis])
    subject = np.r_[subject, others]
    at = Climb(*(np.concatenate(pair) for pair in zip(fit.modes, found, strict=True)))
    pull, curvature = fit.quadratic(found, others)
    pull, curvature = np.r_[fit.pull, pull], np.r_[fit.curvature, curvature]

    precision = (curvature + fit.precision)[:, own][:, :, own]
    centre, sd = at.x[:, own[axis]], np.sqrt(np.linalg.inv(precision)[:, axis, axis])
    mass = at.value - np.linalg.slogdet(precision)[1] / 2
    keep = []
    for rows in np.split(np.lexsort((-at.value, subject)), np.cumsum(np.bincount(subject))[:-1]):
        mass[rows] -= mass[rows[0]]
        distinct = [rows[0]]
        for row in rows[1:][mass[rows[1:]] > _least_log_mass(fit)]:
            if (np.abs(centre[distinct] - centre[row]) > np.minimum(sd[distinct], sd[row])).all():
                distinct.append(row)
        keep += distinct
    mixture = np.array([mass - np.log(sd), centre, sd])
    return Modes(subject[keep], pull[keep], curvature[keep], axis, mixture[:, keep].copy())


def _other_optima(fit: Approximation, workers: Workers, k: int) -> tuple[Ints, Climb]:
    """Climb from the peaks of each subject's profile along coefficient ``k``."""
    search, count = fit.search, len(fit.modes.x)
    points = 48 if search.cheap else 16
    subject = np.repeat(np.arange(count), points)
    x = moved(search, fit.modes.x, np.arange(count), k, points)
    free = np.tile(np.diag(fit.precision) > 0, (len(x), 1))
    held, stiffness = free & (np.arange(x.shape[1]) != k), fit.stiffness

    def profile(subjects: Ints) -> Climb:
        rows = np.flatnonzero(np.isin(subject, subjects))
        return search.climb(x[rows], subject[rows], held[rows], ROUGH, stiffness[subject[rows]])

    ends = in_chunks(search, workers, profile, np.arange(count))
    promising = ends.value > fit.modes.value[subject] + 2 * _least_log_mass(fit)
    rows = np.flatnonzero(peaks(ends.value.reshape(count, points)).ravel() & promising)
    start = ends.take(rows)
    return subject[rows], search.climb(start.x, subject[rows], free[rows], 1e-3, start.curvature)
