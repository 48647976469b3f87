"""Models in which a bias moves the bounds instead of the drift (Urai et al. 2018, Figure S6)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import ddmx


class _BiasedBounds(ddmx.Diffusion):
    v = ddmx.Parameter((-20, 20), signed=True, typical=(-3, 5), doc="drift")
    tilt = ddmx.Parameter((-3, 3), typical=(-0.8, 0.8), doc="speed; positive favours upper")

    def drift(self, x: np.ndarray, t: np.ndarray, p: Any) -> ArrayLike:
        return p.v


@ddmx.register("sliding_bounds")
class SlidingBounds(_BiasedBounds):
    """The favoured bound collapses and the other expands, both at the speed ``tilt``."""

    def upper_bound(self, t: np.ndarray, p: Any) -> ArrayLike:
        return p.a / 2 - p.tilt * t

    def lower_bound(self, t: np.ndarray, p: Any) -> ArrayLike:
        return -p.a / 2 - p.tilt * t


@ddmx.register("one_collapsing_bound")
class OneCollapsingBound(_BiasedBounds):
    """The favoured bound collapses at the speed ``tilt``, and the other stays."""

    def upper_bound(self, t: np.ndarray, p: Any) -> ArrayLike:
        return p.a / 2 - np.maximum(p.tilt, 0) * t

    def lower_bound(self, t: np.ndarray, p: Any) -> ArrayLike:
        return -p.a / 2 - np.minimum(p.tilt, 0) * t
