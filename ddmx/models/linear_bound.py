"""Constant drift between linearly collapsing bounds."""

from typing import Any

from numpy.typing import ArrayLike

from ddmx.arrays import Floats
from ddmx.models.ddm import ConstantDrift
from ddmx.models.parameter import NON_NEGATIVE, RATE, Parameter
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
