"""Solve subclasses of the DDM to which its closed form does not apply."""

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.errors import DdmxError
from ddmx.models.diffusion import Diffusion
from ddmx.models.inspection.probes import METHODS
from ddmx.solvers.contract import Cells, Observations, Solver


def departure(model: Diffusion, original: type[Diffusion]) -> str | None:
    """Say how ``model`` differs from ``original`` in what a closed form takes for granted."""
    for method in METHODS:
        if method in vars(model) or getattr(type(model), method) is not getattr(original, method):
            return f"overrides {method}()"
    return None if list(model.parameters) == list(original.parameters) else "adds parameters"


class WithoutDriftVariability:
    """A solver that cannot integrate over ``sv``, and so refuses any value of it but 0."""

    def __init__(self, model: Diffusion, solver: Solver, change: str) -> None:
        self._solver, self.exact = solver, solver.exact
        self._row = 1 + list(model.parameters).index("sv")
        self._culprit = f"{type(model).__name__} {change}"

    def loglik(
        self, values: Floats, observations: Observations, cells: Cells, wanted: Bools
    ) -> tuple[Floats, Floats]:
        if wanted[self._row]:
            raise self._refusal("a free sv")
        return self._solver.loglik(self._checked(values), observations, cells, wanted)

    def pointwise(self, values: Floats, observations: Observations, cells: Cells) -> Floats:
        return self._solver.pointwise(self._checked(values), observations, cells)

    def sample(
        self, values: Floats, counts: Ints, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        return self._solver.sample(self._checked(values), counts, rng)

    def _checked(self, values: Floats) -> Floats:
        if (varying := values[self._row] > 0).any():
            raise self._refusal(f"sv={values[self._row, varying][0]:g}")
        return values

    def _refusal(self, setting: str) -> DdmxError:
        return DdmxError(
            f"{self._culprit}, so it cannot have {setting}: only the closed form of the unchanged "
            "DDM integrates over drift variability. Set sv=0."
        )
