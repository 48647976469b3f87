"""Call a model's methods on trial values, as its solver would."""

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from ddmx.arrays import Floats
from ddmx.errors import DdmxError, unknown
from ddmx.models.base import Model
from ddmx.models.parameter import Parameter

SHARES = np.array([0.01, 0.17, 0.34, 0.5, 0.68, 0.83, 0.99], ndmin=3)
TIMES = np.array([0, 0.0013, 0.017, 0.061, 0.13, 0.27, 0.43, 0.71, 1.3, 2.9, 7.1, 31], ndmin=3).mT
"""Where the checks probe, at uneven steps so that no periodic model looks constant."""
TIMING = ("t0", "st0")
"""Trials that differ only in these share one solution, so no method may depend on them."""
ELEMENTWISE = (
    "Combine the arguments element by element, without max, sum, cumsum, gradient or indexing "
    "over an array; write a peak, an integral or a derivative as a formula."
)


def usual_values(parameter: Parameter) -> Floats:
    """Return three usual values."""
    if parameter.default is not None:
        return np.full(3, float(parameter.default))
    low, high = parameter.typical or parameter.bounds
    return low + (high - low) * np.array([0.43, 0.52, 0.61])


def spread_values(model: Model) -> dict[str, Floats]:
    """Return eight values of each parameter: four over its typical range, four over its bounds.

    No two parameters run through their ranges in the same way, and none sits at its default.
    """
    values = {}
    for index, (name, parameter) in enumerate(model.parameters.items()):
        quarters = np.roll([0, 1, 2, 3] if index % 8 < 4 else [0, 2, 1, 3], index)
        shares = (quarters + 0.1 + 0.8 * (0.618034 * (index + 1) % 1)) / 4
        low, high = parameter.typical or parameter.bounds
        usual = low + (high - low) * shares
        low, high = parameter.bounds
        values[name] = np.r_[usual, high - (high - low) * np.roll(shares, index // 2)]
    return values


def evaluate(
    model: Model, name: str, values: Mapping[str, Floats], shares: Floats, t: Floats
) -> dict[str, Floats]:
    """Return each method's result, and the arguments that ``shares`` stand for.

    All arrays have three axes, the first over the parameter sets in ``values``. A result keeps
    length 1 on an axis that the method did not use.
    """
    p = {key: _read_only(values[key][:, None, None]) for key in values if key not in TIMING}
    with np.errstate(all="ignore"):
        return model.probe_methods(partial(_call, model, name, p), shares, t)


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view


def _call(
    model: Model, name: str, values: dict[str, Floats], method: str, *arrays: Floats
) -> Floats:
    where, p = f"{method}() of model {name!r}", SimpleNamespace(**values)
    try:
        result = getattr(model, method)(*map(_read_only, arrays), p)
        array = np.asarray(result)
    except Exception as error:
        raise DdmxError(f"{where} {_explain(error, p)}") from error
    if changed := [key for key, value in vars(p).items() if value is not values.get(key)]:
        raise DdmxError(
            f"{where} assigns to p.{changed[0]}, which all methods share. Use a local variable."
        )
    if array.dtype.kind not in "biuf":
        raise DdmxError(f"{where} must return real numbers; got {type(result).__name__}.")
    if array.size == 1 and array.ndim <= 3:
        return array.reshape(1, 1, 1).astype(float)
    shape = np.broadcast(*values.values(), *arrays).shape
    if array.ndim != 3 or any(n not in (1, m) for n, m in zip(array.shape, shape, strict=True)):
        raise DdmxError(
            f"{where} returned shape {array.shape} for arguments that broadcast to {shape}. "
            + ELEMENTWISE
        )
    return array.astype(float)


def _explain(error: Exception, p: Any) -> str:
    if not (isinstance(error, AttributeError) and error.obj is p):
        return (
            f"failed: {error!r}. Its arguments are read-only arrays of any size that broadcast: "
            "write np.where for if, np.maximum for max, np.exp for math.exp, and p.name for a "
            f"parameter. {ELEMENTWISE}"
        )
    if error.name in TIMING:
        return (
            f"reads p.{error.name}, but the non-decision time only shifts the finished decision, "
            "and t counts from the decision's start. Declare a parameter of your own for a delay."
        )
    return f"uses an undeclared parameter. {unknown('parameter', error.name, vars(p))}"
