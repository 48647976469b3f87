"""The base class of all models."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ddmx.arrays import Floats
from ddmx.models import distribution
from ddmx.models.parameter import DISTANCE, NON_NEGATIVE, POSITIVE, TIME, Parameter
from ddmx.solvers.contract import COMMON, DEFAULT, Solver

if TYPE_CHECKING:
    import xarray as xr


class Diffusion:
    """A diffusion ``dx = drift dt + diffusion dW`` that ends at one of two bounds.

    Subclass it, declare parameters as class attributes, and override `drift`. The methods are
    plain NumPy: ``x``, ``t`` and each parameter ``p.name`` are arrays that broadcast against one
    another, and ``t`` is the time since the decision began.
    """

    name: ClassVar[str] = ""
    parameters: ClassVar[dict[str, Parameter]]

    t0 = Parameter(
        (0, 5),
        domain=NON_NEGATIVE,
        typical=(0.1, 0.9),
        dimension=TIME,
        doc="mean non-decision time",
    )
    st0 = Parameter(
        (0, 1),
        default=0,
        domain=NON_NEGATIVE,
        typical=(0.02, 0.4),
        dimension=TIME,
        doc="width of its range",
    )
    z = Parameter(
        (0.02, 0.98), default=0.5, domain=(0, 1), typical=(0.27, 0.73), doc="start, as a share of a"
    )
    sz = Parameter(
        (0, 1),
        default=0,
        domain=(0, 1),
        typical=(0.03, 0.7),
        doc="width of the start range, likewise",
    )
    a = Parameter(
        (0.05, 15), domain=POSITIVE, typical=(0.5, 4), dimension=DISTANCE, doc="bound separation"
    )
    noise = Parameter((0.05, 10), default=1, domain=POSITIVE, typical=(0.3, 2), doc="diffusion SD")

    def __init_subclass__(cls) -> None:
        declared = {
            name: value
            for base in reversed(cls.__mro__)
            for name, value in vars(base).items()
            if isinstance(value, Parameter)
        }
        cls.parameters = {name: declared[name] for name in COMMON[1:]} | declared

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
        from ddmx.solvers.general import GeneralSolver

        return GeneralSolver(self, level)

    def logpdf(self, rt: ArrayLike, response: ArrayLike, **parameters: ArrayLike) -> Floats:
        """Return the log density of ``response`` (+1 or -1) at ``rt``. All arguments broadcast."""
        return distribution.log_probability(self, rt, response, parameters, cumulative=False)

    def pdf(self, rt: ArrayLike, response: ArrayLike, **parameters: ArrayLike) -> Floats:
        """Return the density of ``response`` at ``rt``; it integrates to P(response)."""
        return np.exp(self.logpdf(rt, response, **parameters))

    def cdf(self, rt: ArrayLike, response: ArrayLike, **parameters: ArrayLike) -> Floats:
        """Return the probability of ``response`` by time ``rt``, which may be infinite."""
        log = distribution.log_probability(self, rt, response, parameters, cumulative=True)
        return np.exp(np.minimum(log, 0.0))

    def simulate(
        self, n: int, seed: int | np.random.Generator | None = None, **parameters: ArrayLike
    ) -> "xr.Dataset":
        """Draw ``n`` trials. Each parameter is a number or has one value per trial."""
        return distribution.simulate(self, n, seed, parameters)
