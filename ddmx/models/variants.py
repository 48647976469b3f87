"""The built-in models that change one thing in a diffusion: its bounds or its drift."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ddmx.arrays import Floats
from ddmx.models.ddm import ConstantDrift
from ddmx.models.diffusion import Diffusion
from ddmx.models.parameter import NON_NEGATIVE, POSITIVE, RATE, REAL, Parameter
from ddmx.models.registry import register


@register("linear_bound")
class LinearBound(ConstantDrift):
    """Drift ``v + v_bias`` between bounds at ``±a/2 (1 - rate t)``, which meet at ``1 / rate``."""

    rate = Parameter(
        (0, 10),
        domain=NON_NEGATIVE,
        typical=(0.05, 1),
        dimension=RATE,
        doc="share of the gap lost per second",
    )

    def bound(self, t: Floats, p: Any) -> ArrayLike:
        return p.a / 2 * (1 - p.rate * t)


@register("exponential_bound")
class ExponentialBound(ConstantDrift):
    """Drift ``v + v_bias`` between bounds at ``±a/2 exp(-rate t)``."""

    rate = Parameter(
        (0, 10),
        domain=NON_NEGATIVE,
        typical=(0.05, 2.5),
        dimension=RATE,
        doc="decay of the gap, per second",
    )

    def bound(self, t: Floats, p: Any) -> ArrayLike:
        return p.a / 2 * np.exp(-p.rate * t)


@register("ou")
class OrnsteinUhlenbeck(ConstantDrift):
    """Ornstein-Uhlenbeck model: drift ``v + v_bias - leak x`` between fixed bounds.

    A positive leak forgets early evidence; a negative one amplifies it.
    """

    leak = Parameter(
        (-20, 20), domain=REAL, typical=(-4, 6), dimension=RATE, doc="pull towards zero, per second"
    )

    def drift(self, x: Floats, t: Floats, p: Any) -> ArrayLike:
        return p.v + p.v_bias - p.leak * x


@register("double_well")
class DoubleWell(Diffusion):
    """Double-well model: drift ``mu + 2 alpha x - 4 x³`` between fixed bounds.

    Without input the wells lie at ``±sqrt(alpha / 2)``. Bounds far beyond them are all but never
    reached, so ``a`` is searched over a narrower range than in other models.
    """

    a = Parameter((0.05, 5), domain=POSITIVE, typical=(0.5, 2.2), doc="bound separation")
    mu = Parameter((-20, 20), signed=True, domain=REAL, typical=(-3, 5), doc="input")
    alpha = Parameter((-10, 20), domain=REAL, typical=(0, 5), doc="height of the central hill")

    def drift(self, x: Floats, t: Floats, p: Any) -> ArrayLike:
        return p.mu + x * (2 * p.alpha - 4 * x * x)
