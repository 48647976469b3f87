"""The leaky accumulator."""

from typing import Any

from numpy.typing import ArrayLike

from ddmx.arrays import Floats
from ddmx.models.ddm import ConstantDrift
from ddmx.models.parameter import RATE, REAL, Parameter
from ddmx.models.registry import register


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
