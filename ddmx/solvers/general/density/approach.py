"""The way from the starts to each bound, which governs the density at short times."""

import math
from typing import NamedTuple

from ddmx.solvers.compiled.decorators import routine
from ddmx.solvers.compiled.exp_log import expm1, log
from ddmx.solvers.compiled.vectors import Vec, maximum, splat, sqrt
from ddmx.solvers.general.levels import EARLIEST
from ddmx.solvers.general.polynomials import gauss
from ddmx.solvers.general.rows import Rows, base
from ddmx.solvers.general.tabulation.field import Field, coefficients_at, freeze

_NODES, _WEIGHTS = gauss(4)


class Approach(NamedTuple):
    """Distances are in units of the noise, so that their squares are times."""

    near: Vec
    """From the nearest start to the bound."""
    width: Vec
    """Of the range of starts."""
    pull: Vec
    """The mean drift towards the bound on the way."""
    onset: float
    """The earliest time at which the density is computed rather than extrapolated."""
    brief: float
    """The shortest time that mesh and steps must resolve."""


@routine
def _travel(field: Field, work: Rows, start: Vec, end: Vec) -> tuple[Vec, Vec, float]:
    """Return the distance, the mean drift and the top speed between two states."""
    distance, mean, speed = splat(0.0), splat(0.0), 0.0
    for j in range(len(_NODES)):
        peclet, inertia = coefficients_at(field, work, start + (end - start) * _NODES[j])
        distance += sqrt(0.5 * inertia) * abs(end - start) * _WEIGHTS[j]
        drift = peclet / sqrt(2.0 * inertia)
        mean, speed = mean + drift * _WEIGHTS[j], max(speed, abs(base(drift)))
    return distance, mean, speed


@routine
def _noise(field: Field, work: Rows, y: Vec) -> Vec:
    return sqrt(2.0 / coefficients_at(field, work, y)[1])


@routine
def _first_arrivals(distance: float, speed: float) -> float:
    """Return a time before arrivals begin, and shorter than their spread."""
    return min(distance**2 / 32, math.sqrt(distance / (speed**3 + 1e-300)))


@routine
def approach(field: Field, work: Rows, side: int, level: int) -> Approach:
    """Describe the way to the lower bound (``side`` 0) or the upper (1) at time zero."""
    freeze(field, work, 0, splat(0.0))
    bound, nearest = splat(side), field.start[side]
    near, drift, speed = _travel(field, work, nearest, bound)
    across, _, speed_within = _travel(field, work, field.start[1 - side], nearest)
    far = _first_arrivals(base(near + across), max(speed, speed_within))
    noise = _noise(field, work, nearest)
    width = (field.start[1] - field.start[0]) / noise
    # Noise that grows inward both pulls outward and crowds the starts further in.
    growth = (_noise(field, work, nearest + (0.5 - bound) * 2e-3) - noise) * 1e3
    pull = drift * (2 * side - 1) + 1.5 * growth
    floor = EARLIEST[level] * min(1.0, 100 * far, 30 / (speed**2 + 1e-300))
    arrivals = _first_arrivals(base(near), speed)
    # The more of a range has arrived by the floor, the more the density there matters.
    care = min(max(0.006 * base(width) / math.sqrt(floor), 0.3), 1.0)
    return Approach(near, width, pull, max(arrivals, floor), max(arrivals, care * floor))


@routine
def free_passage(near: Vec, width: Vec, t: Vec) -> Vec:
    """Return the log density of reaching a lone bound at ``t`` without drift."""
    middle = near + 0.5 * width
    spread = maximum(width * middle / t, 1e-30)
    share = -expm1(-spread) / spread * middle / (t * sqrt(2 * math.pi * t))
    return log(share) - 0.5 * near * near / t
