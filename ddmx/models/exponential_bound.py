"""Constant drift between exponentially collapsing bounds."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ddmx.arrays import Floats
from ddmx.models.ddm import ConstantDrift
from ddmx.models.parameter import NON_NEGATIVE, RATE, Parameter
from ddmx.models.registry import register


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
