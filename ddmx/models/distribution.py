"""Check and broadcast a caller's arguments, and hand them to a model's solver."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ddmx.arrays import Floats, Ints
from ddmx.errors import DdmxError, UnresolvedError, unknown
from ddmx.limits import check_limit
from ddmx.solvers.contract import ST0, T0, Cells, Observations

if TYPE_CHECKING:
    import xarray as xr

    from ddmx.models.diffusion import Diffusion

_ROUNDING = 1e-12


def check_values(model: "Diffusion", values: Mapping[str, Floats]) -> None:
    """Raise if any of the given parameters is impossible, alone or with another."""
    for name, value in values.items():
        if name in model.parameters:
            model.parameters[name].check(name, value)
    z, sz = values.get("z", np.array(0.5)), values.get("sz", np.array(0.0))
    room = np.minimum(z, 1 - z)
    if (room <= 0).any():
        raise DdmxError("Parameter z must lie strictly between 0 and 1; it is a fraction of a.")
    if (sz / 2 > room + _ROUNDING).any():
        raise DdmxError("The start range z ± sz/2 leaves the bounds; keep sz ≤ 2 min(z, 1 - z).")
    if "t0" in values and np.any(values.get("st0", 0.0) / 2 > values["t0"] + _ROUNDING):
        raise DdmxError("The range t0 ± st0/2 includes negative times; keep st0 ≤ 2 t0.")


def resolve(model: "Diffusion", given: Mapping[str, ArrayLike]) -> dict[str, Floats]:
    """Return every parameter of ``model`` as a checked array, with defaults filled in."""
    for name in given:
        if name not in model.parameters:
            raise unknown(f"{model.name} parameter", name, model.parameters)
    values = {}
    for name, parameter in model.parameters.items():
        value = given.get(name, parameter.default)
        if value is None:
            raise DdmxError(f"Model {model.name!r} needs a value for {name}; pass {name}=….")
        try:
            values[name] = np.asarray(value, dtype=float)
        except (TypeError, ValueError):
            raise DdmxError(f"Parameter {name} must be a number; got {value!r}.") from None
    check_values(model, values)
    return values


def _as_cells(values: dict[str, Floats], shape: tuple[int, ...]) -> tuple[Floats, Ints]:
    """Lay parameters out as one cell if all are scalars, and otherwise as a cell per element."""
    size = math.prod(shape)
    if all(value.size == 1 for value in values.values()):
        return np.array([[0.0], *([value.item()] for value in values.values())]), np.array([size])
    rows = np.zeros((len(values) + 1, *shape))
    for row, (name, value) in enumerate(values.items(), start=1):
        try:
            rows[row] = value
        except ValueError:
            raise DdmxError(f"Parameter {name} has shape {value.shape}, not {shape}.") from None
    return rows.reshape(len(rows), size), np.ones(size, dtype=np.int64)


def _flat(array: Floats, shape: tuple[int, ...]) -> Floats:
    full = array if array.shape == shape else np.broadcast_to(array, shape)
    return np.require(full, requirements=["C", "W"]).ravel()


def log_probability(
    model: "Diffusion",
    rt: ArrayLike,
    response: ArrayLike,
    parameters: Mapping[str, ArrayLike],
    cumulative: bool,
) -> Floats:
    """Return the log density or the log CDF. A missing RT or response gives NaN."""
    given = resolve(model, parameters)
    time, side = np.asarray(rt, dtype=float), np.asarray(response, dtype=float)
    shape = np.broadcast(time, side, *given.values()).shape
    time, side = _flat(time, shape), _flat(side, shape)
    missing = ~((side == 1) | (side == -1)) | np.isnan(time)
    if any_missing := missing.any():
        if (wrong := side[missing & ~np.isnan(side) & ~np.isnan(time)]).size:
            raise DdmxError(f"response must be +1 (upper bound) or -1 (lower); got {wrong[0]:g}.")
        time, side = np.where(missing, 0.0, time), np.where(missing, 1.0, side)
    values, counts = _as_cells(given, shape)
    ends = np.cumsum(counts)
    # Weights are unused here, and with p_outlier = 0 any finite lapse term will do.
    low = np.full_like(time, -np.inf) if cumulative else time
    observations = Observations(low, time, side, weight=side, lapse=side)
    result = model.solver().pointwise(values, observations, Cells(ends - counts, ends))
    require_resolved(model, result)
    if any_missing:
        result[missing] = np.nan
    return result.reshape(shape)[()]


def require_resolved(model: "Diffusion", result: Floats) -> None:
    """Raise if the solver gave up on any element of ``result``."""
    if np.isnan(result).any():
        raise UnresolvedError(
            f"The solver cannot resolve model {model.name!r} at these parameters: the drift is too "
            "strong for the noise, or the dynamics change too abruptly. Use milder values."
        )


def draw(
    model: "Diffusion", values: Floats, counts: Ints, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draw ``counts[c]`` RTs and responses per cell, without lapses."""
    check_limit("bytes in one array", 8 * int(counts.sum()), "Simulate fewer trials at a time.")
    rt, response = model.solver().sample(values, counts, rng)
    require_resolved(model, rt)
    rt += np.repeat(values[T0], counts)
    if values[ST0].any():
        rt += np.repeat(values[ST0], counts) * rng.uniform(-0.5, 0.5, rt.size)
    return rt, response


def simulate(
    model: "Diffusion",
    n: int,
    seed: int | np.random.Generator | None,
    parameters: Mapping[str, ArrayLike],
) -> "xr.Dataset":
    """Return ``n`` simulated trials as a Dataset on ``trial``."""
    import xarray as xr

    if not isinstance(n, int | np.integer) or n < 0:
        raise DdmxError(f"n must be a whole number of trials; got {n!r}.")
    values, counts = _as_cells(resolve(model, parameters), (n,))
    rt, response = draw(model, values, counts, np.random.default_rng(seed))
    return xr.Dataset({"rt": ("trial", rt), "response": ("trial", response)})
