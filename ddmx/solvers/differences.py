"""Gradients of NumPy code, by forward differences."""

from collections.abc import Callable

import numpy as np

from ddmx.arrays import Floats

_STEP = 2e-8
"""Near the root of the machine epsilon, where rounding and truncation errors balance."""


def slope(
    function: Callable[[Floats], Floats], values: Floats, row: int, at: Floats, ceiling: float
) -> Floats:
    """Return the derivative in one row of ``values``, of a function with a result per column.

    Its results are ``at`` for ``values`` as they are. The step stays below ``ceiling``.
    """
    moved, step = values.copy(), _STEP * np.maximum(np.abs(values[row]), 0.01)
    moved[row] += np.where(values[row] + step > ceiling, -step, step)
    with np.errstate(invalid="ignore"):
        change = (function(moved) - at) / (moved[row] - values[row])
    return np.where(np.isfinite(change), change, 0.0)
