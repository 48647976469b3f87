"""The built-in models that change one thing in a diffusion: its bounds or its drift."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ddmx.arrays import Floats
from ddmx.models.ddm import ConstantDrift
from ddmx.models.diffusion import Diffusion
from ddmx.models.parameter import RATE, non_negative, positive, real
from ddmx.models.registry import register


@register("linear_bound")
class LinearBound(ConstantDrift):
    """Drift ``v + v_bias`` between bounds at ``±a/2 (1 - rate t)``, which meet at ``1 / rate``."""

    rate = non_negative(
        (0, 10), typical=(0.05, 1), dimension=RATE, doc="share of the gap lost per second"
    )

    def bound(self, t: Floats, p: Any) -> ArrayLike:
        return p.a / 2 * (1 - p.rate * t)


@register("exponential_bound")
class ExponentialBound(ConstantDrift):
    """Drift ``v + v_bias`` between bounds at ``±a/2 exp(-rate t)``."""

    rate = non_negative(
        (0, 10), typical=(0.05, 2.5), dimension=RATE, doc="decay of the gap, per second"
    )

    def bound(self, t: Floats, p: Any) -> ArrayLike:
        return p.a / 2 * np.exp(-p.rate * t)


@register("ou")
class OrnsteinUhlenbeck(ConstantDrift):
    """Ornstein-Uhlenbeck model: drift ``v + v_bias - leak x`` between fixed bounds.

    A positive leak forgets early evidence; a negative one amplifies it.
    """

    leak = real((-20, 20), typical=(-4, 6), dimension=RATE, doc="pull towards zero, per second")

    def drift(self, x: Floats, t: Floats, p: Any) -> ArrayLike:
        return p.v + p.v_bias - p.leak * x


@register("double_well")
class DoubleWell(Diffusion):
    """Double-well model: drift ``mu + 2 alpha x - 4 x³`` between fixed bounds.

    Without input the wells lie at ``±sqrt(alpha / 2)``. Bounds far beyond them are all but never
    reached, so ``a`` is searched over a narrower range than in other models.
    """

    a = positive((0.05, 5), typical=(0.5, 2.2), doc="bound separation")
    mu = real((-20, 20), signed=True, typical=(-3, 5), doc="input")
    alpha = real((-10, 20), typical=(0, 5), doc="height of the central hill")

    def drift(self, x: Floats, t: Floats, p: Any) -> ArrayLike:
        return p.mu + x * (2 * p.alpha - 4 * x * x)
