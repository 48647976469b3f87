"""Call a model's NumPy methods for many parameter sets at once."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ddmx.arrays import Floats


class Dynamical(Protocol):
    """What the solver needs of a model. Each parameter has ``bounds`` and a ``valid`` range."""

    @property
    def parameters(self) -> Mapping[str, Any]: ...
    def drift(self, x: Floats, t: Floats, p: Any) -> ArrayLike: ...
    def diffusion(self, x: Floats, t: Floats, p: Any) -> ArrayLike: ...
    def upper_bound(self, t: Floats, p: Any) -> ArrayLike: ...
    def lower_bound(self, t: Floats, p: Any) -> ArrayLike: ...


class Dynamics(NamedTuple):
    """Arrays of three axes, the first over parameter sets. Any axis may have length 1."""

    drift: Floats
    noise: Floats
    lower: Floats
    gap: Floats


def _as_cube(value: ArrayLike) -> Floats:
    return np.array(value, dtype=float, ndmin=3, copy=None)


def evaluate(model: Dynamical, columns: Floats, y: Floats, t: Floats) -> Dynamics:
    """Return the dynamics at time ``t``, a share ``y`` of the way from the lower bound.

    ``columns`` has the rows of a solver's ``values``.
    """
    p = SimpleNamespace(**dict(zip(model.parameters, columns[1:, :, None, None], strict=True)))
    lower = _as_cube(model.lower_bound(t, p))
    gap = _as_cube(model.upper_bound(t, p)) - lower
    x = lower + y * gap
    return Dynamics(_as_cube(model.drift(x, t, p)), _as_cube(model.diffusion(x, t, p)), lower, gap)


def dependence(model: Dynamical, columns: Floats) -> tuple[bool, bool]:
    """Return whether the dynamics depend on the state and on time, judged by their shapes."""
    dynamics = evaluate(model, columns[:, :1], np.array([[[0.3, 0.6]]]), np.zeros((1, 2, 1)))
    _, times, states = np.broadcast_shapes(*(part.shape for part in dynamics))
    return states > 1, times > 1
