"""Links: the maps from a coefficient's scale to a parameter's natural scale."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ddmx.arrays import Floats

IDENTITY, LOG, LOGIT, ABS, SQUARE = range(5)
NAMES = ("identity", "log", "logit", "abs", "square")
CHOICES = NAMES[:3]
"""The links that a spec may ask for. The others serve the search, near a limit of zero."""


class Link(NamedTuple):
    """``eta``, ``low + exp(eta)``, ``low + (high - low) expit(eta)``, ``|eta|`` or
    ``low + eta²``."""

    kind: int
    low: float = 0.0
    high: float = 0.0

    @classmethod
    def onto(cls, low: float, high: float) -> "Link":
        """Return the link that maps the real line onto a range, or else the identity."""
        if not math.isfinite(low):
            return cls(IDENTITY)
        return cls(LOGIT, low, high) if math.isfinite(high) else cls(LOG, low)

    @property
    def reach(self) -> tuple[float, float]:
        """The least and the greatest value that it can give."""
        low = -math.inf if self.kind == IDENTITY else self.low
        return low, self.high if self.kind == LOGIT else math.inf

    @property
    def even(self) -> bool:
        """Whether a coefficient's sign makes no difference."""
        return self.kind in (ABS, SQUARE)

    @property
    def name(self) -> str:
        return NAMES[self.kind]

    def coefficient(self, value: ArrayLike) -> Floats:
        """Return the coefficient that gives ``value``, staying just inside an open range."""
        value = np.asarray(value, dtype=float)
        if self.kind == LOG:
            return np.log(np.maximum(value - self.low, 1e-12))
        if self.kind == LOGIT:
            share = np.clip((value - self.low) / (self.high - self.low), 1e-9, 1 - 1e-9)
            return np.log(share / (1 - share))
        return np.sqrt(np.maximum(value - self.low, 0)) if self.kind == SQUARE else value

    def value(self, coefficient: Floats) -> Floats:
        """Return the value that a coefficient gives."""
        if self.kind == LOG:
            return self.low + np.exp(coefficient)
        if self.kind == LOGIT:
            return self.low + (self.high - self.low) / (1 + np.exp(-coefficient))
        if self.kind == SQUARE:
            return self.low + coefficient**2
        return np.abs(coefficient) if self.kind == ABS else coefficient
