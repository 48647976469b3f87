"""The non-linear drift-diffusion model."""

from typing import Any

from numpy.typing import ArrayLike

from ddmx.arrays import Floats
from ddmx.models.diffusion import Diffusion
from ddmx.models.parameter import Parameter, non_negative
from ddmx.models.registry import register


@register("nlddm")
class NonlinearDDM(Diffusion):
    """Non-linear DDM: drift ``-k (x - repeller a/2)(x² - a²/4)`` between fixed bounds.

    Both bounds attract, and the repeller divides their basins (Hoxha et al. 2022). A negative
    repeller favours the upper bound.
    """

    k = non_negative((0.01, 20), typical=(0.3, 8), dimension=(-2, -2), doc="strength of the drift")
    repeller = Parameter(
        (-1, 1),
        signed=True,
        domain=(-1, 1),
        typical=(-0.95, 0.6),
        doc="unstable point, as a share of a/2",
    )

    def drift(self, x: Floats, t: Floats, p: Any) -> ArrayLike:
        half = p.a / 2
        return p.k * (x - p.repeller * half) * (half * half - x * x)
