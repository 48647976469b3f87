"""The drift-diffusion model."""

from typing import Any

from numpy.typing import ArrayLike

from ddmx.arrays import Floats
from ddmx.models.diffusion import Diffusion
from ddmx.models.parameter import DRIFT, NON_NEGATIVE, REAL, Parameter
from ddmx.models.registry import register
from ddmx.solvers.contract import DEFAULT, Solver


class ConstantDrift(Diffusion):
    """The base of models whose input is a constant drift ``v + v_bias``."""

    v = Parameter(
        (-20, 20), signed=True, domain=REAL, typical=(-3, 5), dimension=DRIFT, doc="drift"
    )
    v_bias = Parameter(
        (-20, 20),
        default=0,
        domain=REAL,
        typical=(-2, 2),
        dimension=DRIFT,
        doc="constant added to the drift",
    )

    def drift(self, x: Floats, t: Floats, p: Any) -> ArrayLike:
        return p.v + p.v_bias


@register("ddm")
class DDM(ConstantDrift):
    """Drift-diffusion model: ``dx = (v + v_bias) dt + noise dW`` between fixed bounds.

    The drift varies over trials with SD ``sv`` (Ratcliff 1978).
    """

    sv = Parameter(
        (0, 10),
        default=0,
        domain=NON_NEGATIVE,
        typical=(0.1, 2.5),
        dimension=DRIFT,
        doc="SD of drift over trials",
    )

    def solver(self, level: int = DEFAULT) -> Solver:
        """Return the closed form, or the general solver if a subclass changes what it assumes."""
        from ddmx.models.variants import WithoutDriftVariability, departure
        from ddmx.solvers.wiener import WienerSolver

        if change := departure(self, DDM):
            return WithoutDriftVariability(self, super().solver(level), change)
        return WienerSolver()
