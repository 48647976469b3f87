"""The drift-diffusion model."""

from collections.abc import Collection, Mapping
from typing import Any

from numpy.typing import ArrayLike

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.models.diffusion import Diffusion
from ddmx.models.parameter import DRIFT, Variability, non_negative, real
from ddmx.models.registry import register
from ddmx.solvers.contract import DEFAULT, Solver


class ConstantDrift(Diffusion):
    """The base of models whose input is a constant drift ``v + v_bias``."""

    v = real((-20, 20), signed=True, typical=(-3, 5), dimension=DRIFT, doc="drift")
    v_bias = real(
        (-20, 20), default=0, typical=(-2, 2), dimension=DRIFT, doc="constant added to the drift"
    )

    def drift(self, x: Floats, t: Floats, p: Any) -> ArrayLike:
        return p.v + p.v_bias


@register("ddm")
class DDM(ConstantDrift):
    """Drift-diffusion model: ``dx = (v + v_bias) dt + noise dW`` between fixed bounds.

    The drift varies over trials with SD ``sv`` (Ratcliff 1978).
    """

    varies_over_trials = (*Diffusion.varies_over_trials, Variability("v", "sv"))

    sv = non_negative(
        (0, 10), default=0, typical=(0.1, 2.5), dimension=DRIFT, doc="SD of drift over trials"
    )

    def solver(self, level: int = DEFAULT) -> Solver:
        """Return the closed form, or the general solver if a subclass changes what it assumes."""
        from ddmx.solvers.wiener.solver import WienerSolver

        return super().solver(level) if self._departure() else WienerSolver()

    def check_values(self, values: Mapping[str, Floats], estimated: Collection[str] = ()) -> None:
        super().check_values(values)
        varies = "sv" in estimated or ("sv" in values and values["sv"].any())
        if varies and (change := self._departure()):
            setting = "a free sv" if "sv" in estimated else f"sv={values['sv'].max():g}"
            raise DdmxError(
                f"{type(self).__name__} {change}, so it cannot have {setting}: only the closed "
                "form of the unchanged DDM integrates over drift variability. Set sv=0."
            )

    def _departure(self) -> str | None:
        """Say how this model differs from the DDM in what the closed form takes for granted."""
        for method in self.defining_methods:
            if method in vars(self) or getattr(type(self), method) is not getattr(DDM, method):
                return f"overrides {method}()"
        return None if list(self.parameters) == list(DDM.parameters) else "adds parameters"
