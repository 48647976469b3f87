"""The base class of models that are stated by their density."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ddmx.arrays import Floats, Ints
from ddmx.models.base import Model
from ddmx.solvers.contract import DEFAULT, Solver
from ddmx.solvers.density import DensitySolver


class DensityModel(Model):
    """A decision among ``n_responses`` whose distribution is known in closed form, as in a race.

    Subclass it, declare parameters as class attributes, and write the three methods below in plain
    NumPy. ``t`` is the time since the decision began, and is positive. ``response`` is an index
    from 0. They and each parameter ``p.name`` are arrays that broadcast against one another.
    """

    defining_methods = ("log_density", "log_survival")

    @abstractmethod
    def log_density(self, t: Floats, response: Ints, p: Any) -> ArrayLike:
        """Return the log density of deciding on ``response`` at time ``t``."""
        raise NotImplementedError

    @abstractmethod
    def log_survival(self, t: Floats, p: Any) -> ArrayLike:
        """Return the log probability that there is no decision by time ``t``."""
        raise NotImplementedError

    @abstractmethod
    def sample_decisions(self, p: Any, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Return a random decision time and response for each element of the parameters."""
        raise NotImplementedError

    def solver(self, level: int = DEFAULT) -> Solver:
        return DensitySolver(self)

    def probe_methods(
        self, call: Callable[..., Floats], shares: Floats, t: Floats
    ) -> dict[str, Any]:
        response = (shares * self.n_responses).astype(np.int64)
        density, survival = call("log_density", t, response), call("log_survival", t)
        return {"response": response, "log_density": density, "log_survival": survival}
