"""Links: the maps from a coefficient's scale to a parameter's natural scale."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ddmx.arrays import Floats

IDENTITY, LOG, LOGIT, ABS = range(4)
NAMES = ("identity", "log", "logit", "abs")


class Link(NamedTuple):
    """``eta``, ``low + exp(eta)``, ``low + (high - low) expit(eta)`` or ``|eta|``."""

    kind: int
    low: float = 0.0
    high: float = 0.0

    @classmethod
    def onto(cls, low: float, high: float) -> "Link":
        """Return the link that maps the real line onto a range."""
        if not math.isfinite(low):
            return cls(IDENTITY) if not math.isfinite(high) else cls(LOGIT, high - 1e3, high)
        return cls(LOGIT if math.isfinite(high) else LOG, low, high)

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
        return value

    def value(self, coefficient: Floats) -> Floats:
        """Return the value that a coefficient gives."""
        if self.kind == LOG:
            return self.low + np.exp(coefficient)
        if self.kind == LOGIT:
            return self.low + (self.high - self.low) / (1 + np.exp(-coefficient))
        return np.abs(coefficient) if self.kind == ABS else coefficient
