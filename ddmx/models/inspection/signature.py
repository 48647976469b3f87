"""A record of how a model behaves, by which a stored fit recognises the model that made it.

It holds the probes together with the answers, so it depends on no version of Python or of ddmx.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.models.base import Model
from ddmx.models.inspection.probes import TIMING, evaluate, spread_values

# Most lie where decisions are made, 5% apart. Each parameter set takes every eighth.
_TIMES = np.r_[
    np.geomspace(1.03e-3, 0.031, 16, endpoint=False),
    np.geomspace(0.031, 4.1, 96, endpoint=False),
    np.geomspace(4.1, 59, 16),
].reshape(8, -1, order="F")
_SHARES = (0.003 + 0.994 * (0.754878 * np.arange(_TIMES.size) % 1)).reshape(_TIMES.shape)


def signature(model: Model) -> dict[str, Any]:
    """Return a model's parameters and samples of its dynamics, as plain values for JSON."""
    spread = spread_values(model)
    probes = {
        "values": {key: _plain(value, 5) for key, value in spread.items() if key not in TIMING},
        "shares": _plain(_SHARES, 4),
        "times": _plain(_TIMES, 4),
    }
    found = _answers(model, probes)
    return {
        "parameters": list(model.parameters),
        "signed": [key for key, parameter in model.parameters.items() if parameter.signed],
        **probes,
        # A diffusion's `bound` acts only through the lower and the upper one.
        **{key: _plain(found[key], 9) for key in model.defining_methods if key != "bound"},
    }


def require_same(model: Model, stored: Mapping[str, Any]) -> None:
    """Raise unless ``model`` behaves as the one whose `signature` is ``stored``.

    Ranges, defaults and wording may differ. So may a further parameter, if the dynamics are the
    stored ones at its default.
    """
    if change := _parameter_change(model, stored) or _dynamics_change(model, stored):
        raise DdmxError(
            f"Model {_name(model)!r} is not the model that was fitted: {change}. Restore the "
            "definition that the fit used, or fit again. A subclass, or an instance with other "
            "attributes, must be registered under a name of its own before it is fitted."
        )


def _name(model: Model) -> str:
    return model.name or type(model).__name__


def _plain(array: Floats, digits: int) -> list[Any]:
    """Return nested lists of rounded numbers, with None for what is not finite."""
    flat = [float(f"{v:.{digits}g}") if abs(v) < np.inf else None for v in array.ravel().tolist()]
    return list(np.array(flat, dtype=object).reshape(array.shape).tolist())


def _answers(model: Model, probes: Mapping[str, Any]) -> dict[str, Floats]:
    shares, times = (np.array(probes[key], dtype=float)[..., None] for key in ("shares", "times"))
    values = {
        key: np.array(probes["values"].get(key, [parameter.default] * len(times)), dtype=float)
        for key, parameter in model.parameters.items()
    }
    found = evaluate(model, _name(model), values, shares, times)
    return {key: array[..., 0] for key, array in found.items()}


def _parameter_change(model: Model, stored: Mapping[str, Any]) -> str | None:
    then, now = list(stored["parameters"]), model.parameters
    if missing := [key for key in then if key not in now]:
        return f"it lacks the parameter {missing[0]}"
    if (order := [key for key in now if key in then]) != then:
        return f"its parameters are in the order {', '.join(order)}, not {', '.join(then)}"
    for key, parameter in now.items():
        if key not in then and parameter.default is None:
            return f"it has a new parameter {key} without a default"
        if key in then and bool(parameter.signed) != (key in stored["signed"]):
            return f"its parameter {key} is {'now' if parameter.signed else 'no longer'} signed"
    return None


def _dynamics_change(model: Model, stored: Mapping[str, Any]) -> str | None:
    try:
        found = _answers(model, stored)
    except DdmxError as error:
        return str(error).rstrip(".")
    for method in filter(stored.__contains__, model.defining_methods):
        then = np.array(stored[method], dtype=float)
        now = np.where(np.isfinite(found[method]), found[method], np.nan)
        same = (abs(now - then) <= 1e-9 + 1e-6 * abs(then)) | (np.isnan(now) & np.isnan(then))
        if not same.all():
            argument = next(key for key in found if key not in model.defining_methods)
            x, t = found[argument], stored["times"]
            same, now, then, x, t = np.broadcast_arrays(same, now, then, x, t)
            k, i = np.argwhere(~same)[0]
            setting = ", ".join(f"{key}={value[k]:g}" for key, value in stored["values"].items())
            return (
                f"{method}() gives {now[k, i]:.7g} where it gave {then[k, i]:.7g} "
                f"(at {argument}={x[k, i]:.4g}, t={t[k, i]:g}, {setting})"
            )
    return None
