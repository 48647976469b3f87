"""Gradients of NumPy code, by central differences."""

from collections.abc import Callable

import numpy as np

from ddmx.arrays import Floats, Ints

_STEP = 1e-6
"""Near the cube root of the machine epsilon, where rounding and truncation errors balance."""


def slope(
    function: Callable[[Floats], Floats],
    values: Floats,
    row: int,
    cell: Ints,
    scale: float,
    limits: tuple[float, float],
) -> Floats:
    """Return the derivative in one row of ``values`` of results that each depend on one ``cell``.

    The step follows the value, or ``scale`` if that is larger, and stays within ``limits``.
    """
    up, down, step = values.copy(), values.copy(), _STEP * np.maximum(np.abs(values[row]), scale)
    up[row], down[row] = np.clip([values[row] + step, values[row] - step], *limits)
    with np.errstate(invalid="ignore"):
        change = (function(up) - function(down)) / (up[row] - down[row])[cell]
    return np.where(np.isfinite(change), change, 0.0)
