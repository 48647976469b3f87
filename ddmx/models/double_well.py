"""The double-well model."""

from typing import Any

from numpy.typing import ArrayLike

from ddmx.arrays import Floats
from ddmx.models.diffusion import Diffusion
from ddmx.models.parameter import POSITIVE, REAL, Parameter
from ddmx.models.registry import register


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
