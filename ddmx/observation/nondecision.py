"""The time that a response takes besides the decision: uniform within ``t0 ± st0/2``."""

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.solvers.contract import ST0, T0

# Gauss's rule, crowded towards the end at which decisions take no time and densities are steep.
# With 40 nodes it agrees with the Wiener solver's adaptive rule to 1e-6.
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(40)
_DISTANCES, _SHARES = ((1 + _ROOTS) / 2) ** 2, _WEIGHTS * (1 + _ROOTS) / 2


def earliest(values: Floats) -> Floats:
    """Return each cell's shortest non-decision time."""
    return values[T0] - values[ST0] / 2


def nodes(values: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return times and weights by (node, observation), to average over the non-decision time.

    ``values`` has a column for each observation. The range is split where the decision would have
    to end at once, and what lies beyond ``high`` has no weight.
    """
    t0, st0 = values[T0], values[ST0]
    if not st0.any():
        return t0[None], np.ones((1, len(t0)))
    ends = np.clip(([low, high] - t0) / np.maximum(st0, 1e-12), -0.5, 0.5)[:, None]
    widths = np.diff(ends, axis=0, prepend=-0.5)
    times = t0 + st0 * (ends - widths * _DISTANCES[:, None])
    return np.concatenate(times), np.concatenate(widths * _SHARES[:, None])


def sample_nondecision(values: Floats, counts: Ints, rng: np.random.Generator) -> Floats:
    """Return ``counts[c]`` random non-decision times per cell."""
    times = np.repeat(values[T0], counts)
    if values[ST0].any():
        times += np.repeat(values[ST0], counts) * rng.uniform(-0.5, 0.5, times.size)
    return times
