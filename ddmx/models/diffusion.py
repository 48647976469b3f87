"""The base class of diffusions between two bounds."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.models.base import Model
from ddmx.models.parameter import DISTANCE, SHARE, Variability, positive, share
from ddmx.solvers.contract import DEFAULT, DIFFUSION_ROWS, Solver

_CLEAR_OF_BOUNDS = 0.02
"""The share of the gap that the default range of ``z`` also keeps from each bound."""


class Diffusion(Model):
    """A diffusion ``dx = drift dt + diffusion dW`` that ends at one of two bounds.

    Subclass it, declare parameters as class attributes, and override `drift`. The methods are
    plain NumPy: ``x``, ``t`` and each parameter ``p.name`` are arrays that broadcast against one
    another, and ``t`` is the time since the decision began.
    """

    varies_over_trials = (*Model.varies_over_trials, Variability("z", "sz", SHARE))
    scale_parameter = "noise"
    defining_methods = ("bound", "lower_bound", "upper_bound", "drift", "diffusion")
    _leading = DIFFUSION_ROWS[1:]

    z = share((0.02, 0.98), default=0.5, typical=(0.27, 0.73), doc="start, as a share of a")
    sz = share((0, 1), default=0, typical=(0.03, 0.7), doc="width of the start range, likewise")
    a = positive((0.05, 15), typical=(0.5, 4), dimension=DISTANCE, doc="bound separation")
    noise = positive((0.05, 10), default=1, typical=(0.3, 2), doc="diffusion SD")

    @abstractmethod
    def drift(self, x: Floats, t: Floats, p: Any) -> ArrayLike:
        """Return the drift at state ``x`` and time ``t``."""
        raise NotImplementedError

    def diffusion(self, x: Floats, t: Floats, p: Any) -> ArrayLike:
        """Return the SD of the noise at state ``x`` and time ``t``."""
        return p.noise

    def bound(self, t: Floats, p: Any) -> ArrayLike:
        """Return the distance of both bounds from zero at time ``t``."""
        return p.a / 2

    def upper_bound(self, t: Floats, p: Any) -> ArrayLike:
        """Return the position of the upper bound; override it for bounds that differ."""
        return self.bound(t, p)

    def lower_bound(self, t: Floats, p: Any) -> ArrayLike:
        """Return the position of the lower bound; override it for bounds that differ."""
        return np.negative(self.bound(t, p))

    def solver(self, level: int = DEFAULT) -> Solver:
        """Return the solver for this model. A model with a closed form overrides this."""
        from ddmx.solvers.general.solver import GeneralSolver

        return GeneralSolver(self, level)

    def check_values(self, values: Mapping[str, Floats], estimated: Collection[str] = ()) -> None:
        super().check_values(values)
        if "z" in values and (values["z"] * (1 - values["z"]) <= 0).any():
            raise DdmxError("Parameter z must lie strictly between 0 and 1; it is a fraction of a.")

    def decides_instantly(self, fixed: Mapping[str, float]) -> bool:
        z, sz = fixed.get("z", 0.0), fixed.get("sz", 1.0)
        return sz > 0 and not fixed.get("st0") and min(z, 1 - z) - sz / 2 <= _CLEAR_OF_BOUNDS

    def probe_methods(
        self, call: Callable[..., Floats], shares: Floats, t: Floats
    ) -> dict[str, Floats]:
        found = {method: call(method, t) for method in ("bound", "lower_bound", "upper_bound")}
        x = found["lower_bound"] + shares * (found["upper_bound"] - found["lower_bound"])
        return found | {"x": x, "drift": call("drift", x, t), "diffusion": call("diffusion", x, t)}
