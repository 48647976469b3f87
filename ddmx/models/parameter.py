"""The declarations of a model's parameters, and of their variability over trials."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from math import inf, isfinite

import numpy as np

from ddmx.arrays import Floats
from ddmx.errors import DdmxError

REAL = (-inf, inf)
SHARE = (0.0, 1.0)
NON_NEGATIVE = (0.0, inf)
POSITIVE = (np.finfo(float).tiny.item(), inf)
TIME, RATE, DISTANCE, DRIFT = (1, 0), (-1, 0), (0.5, 1), (-0.5, 1)


@dataclass(frozen=True)
class Parameter:
    """A parameter of a model.

    Parameters
    ----------
    bounds
        The finite range that maximum likelihood searches.
    default
        The value when none is given. Without one the parameter is free in a ``Spec``.
    signed
        Whether stimulus coding multiplies the parameter by the sign of the stimulus.
    domain
        The values for which the model is defined. It sets the link of a formula: log for a positive
        parameter, logit for a finite range. Without it the link is the identity, and ``bounds``
        are the domain.
    typical
        The range of usual values, if narrower than ``bounds``. Searches start in it, and the
        default prior of a hierarchical fit puts about 95% of the group mean in it.
    dimension
        The powers of time and of ``noise`` with which it scales: (-0.5, 1) for a drift, (-1, 0) for
        a rate. Its ranges then follow a slow task, or a ``noise`` that is fixed at other than 1.
    doc
        A few words on what the parameter means.
    """

    bounds: tuple[float, float]
    _: KW_ONLY
    default: float | None = None
    signed: bool = False
    domain: tuple[float, float] | None = None
    typical: tuple[float, float] | None = None
    dimension: tuple[float, float] = (0, 0)
    doc: str = ""

    def __post_init__(self) -> None:
        low, high = self.bounds
        if not (isfinite(low) and isfinite(high) and low < high):
            raise DdmxError(f"bounds must be two finite numbers, low then high; got {self.bounds}.")
        if low < self.valid[0] or high > self.valid[1]:
            raise DdmxError(f"bounds {self.bounds} must lie within the domain {self.domain}.")

    @property
    def valid(self) -> tuple[float, float]:
        """The closed range of possible values."""
        return self.domain or self.bounds

    def check(self, name: str, values: Floats) -> None:
        """Raise if any of ``values`` is impossible."""
        low, high = self.valid
        if values.size == 1 and low <= (value := values.item()) <= high and isfinite(value):
            return
        bad = ~(np.isfinite(values) & (values >= low) & (values <= high))
        if bad.any():
            wording = {REAL: "finite", NON_NEGATIVE: "zero or more", POSITIVE: "positive"}
            need = wording.get((low, high), f"between {low:g} and {high:g}")
            raise DdmxError(f"Parameter {name} must be {need}; got {name}={values[bad].flat[0]:g}.")


real = partial(Parameter, domain=REAL)
non_negative = partial(Parameter, domain=NON_NEGATIVE)
positive = partial(Parameter, domain=POSITIVE)
share = partial(Parameter, domain=SHARE)


@dataclass(frozen=True)
class Variability:
    """Parameter ``centre`` varies over trials, by as much as parameter ``width`` says.

    The range ``centre ± width/2`` must stay ``within`` two limits. The likelihood is even in a
    width, so that a search can reach zero.
    """

    centre: str
    width: str
    within: tuple[float, float] = REAL

    def room(self, name: str, fixed: Mapping[str, float]) -> tuple[float, float]:
        """Return the range that the ``fixed`` parameters leave to parameter ``name``."""
        low, high = self.within
        if name == self.centre:
            return low + fixed.get(self.width, 0) / 2, high - fixed.get(self.width, 0) / 2
        if name == self.width and self.centre in fixed:
            return -inf, 2 * min(fixed[self.centre] - low, high - fixed[self.centre])
        return REAL

    def check(self, values: Mapping[str, Floats]) -> None:
        """Raise if ``values`` has both parameters, and their range passes a limit."""
        if self.centre in values and self.width in values and values[self.width].any():
            (low, high), centre = self.within, values[self.centre]
            if (values[self.width] / 2 > np.minimum(centre - low, high - centre) + 1e-12).any():
                raise DdmxError(
                    f"The range {self.centre} ± {self.width}/2 must lie between {low:g} and "
                    f"{high:g}. Use a smaller {self.width}."
                )
