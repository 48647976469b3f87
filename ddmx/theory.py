"""A model's dynamics: potential, fixed points, trajectories, and the nl-DDM's mean drift.

Parameters are given as to ``model.pdf``, except that ``t0`` is not needed. Every model
must be a `Diffusion`.
"""

import math
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ddmx.arrays import Floats
from ddmx.errors import DdmxError, require_known
from ddmx.limits import check_limit
from ddmx.models import Diffusion, get_model
from ddmx.models.base import resolve
from ddmx.models.nlddm import NonlinearDDM


def diffusion_at(
    model: str | Diffusion, parameters: Mapping[str, ArrayLike]
) -> tuple[Diffusion, Any]:
    """Return a diffusion model and its checked parameters, as its methods take them."""
    found = get_model(model) if isinstance(model, str) else model
    if not isinstance(found, Diffusion):
        raise DdmxError(
            f"Model {getattr(found, 'name', found)!r} has no single state that drifts between two "
            "bounds. Give an instance of ddmx.Diffusion or the name of one, such as 'ddm'."
        )
    values = resolve(found, {"t0": np.divide(parameters.get("st0", 0), 2), **parameters})
    for name, value in values.items():
        if value.ndim:
            raise DdmxError(f"Parameter {name} must be one number here; got shape {value.shape}.")
    return found, SimpleNamespace(**values)


def bounds(model: Diffusion, p: Any, t: ArrayLike) -> tuple[Floats, Floats]:
    """Return the lower and the upper bound, in the shape of ``t``."""
    time = np.asarray(t, dtype=float)
    lower, upper, _ = np.broadcast_arrays(model.lower_bound(time, p), model.upper_bound(time, p), t)
    return lower.reshape(time.shape).astype(float), upper.reshape(time.shape).astype(float)


def _drift(model: Diffusion, p: Any, t: float) -> Callable[[Any], Floats]:
    return lambda x: np.add(model.drift(np.asarray(x), np.asarray(t), p), np.zeros_like(x))


def potential(
    model: str | Diffusion, x: ArrayLike | None = None, t: float = 0.0, **parameters: ArrayLike
) -> xr.DataArray:
    """Return the potential ``V``, with ``drift = -dV/dx`` and ``V(0) = 0``, at time ``t``.

    ``x`` defaults to 201 states from bound to bound. For the nl-DDM this is Equation 3 of Hoxha
    et al. (2022).
    """
    from scipy.integrate import quad_vec

    model, p = diffusion_at(model, parameters)
    states = np.linspace(*bounds(model, p, t), 201) if x is None else np.ravel(x).astype(float)
    drift = _drift(model, p, t)
    values, _ = quad_vec(lambda share: -states * drift(share * states), 0, 1, epsabs=1e-12)
    return xr.DataArray(values, {"x": states}, name="potential")


def fixed_points(model: str | Diffusion, t: float = 0.0, **parameters: ArrayLike) -> xr.Dataset:
    """Return the states ``x`` of zero drift, bounds included, and whether each is ``stable``.

    A point is stable if the drift leads to it from each side that lies between the bounds. Points
    closer together than 1/4000 of the gap, and inner ones that the drift only touches, can be
    missed.
    """
    from scipy.optimize import brentq

    model, p = diffusion_at(model, parameters)
    grid, drift = np.linspace(*bounds(model, p, t), 4001), _drift(model, p, t)
    values = drift(grid)
    # A drift within rounding of zero counts as zero.
    signs = np.where(np.abs(values) > 1e-13 * np.abs(values).max(), np.sign(values), 0)
    if ((signs[1:] == 0) & (signs[:-1] == 0)).sum() > 4:
        raise DdmxError("The drift vanishes over a whole range, so no fixed point is isolated.")
    beside = np.r_[1, signs, -1]
    points = [(grid[i], beside[i] > 0 > beside[i + 2]) for i in np.flatnonzero(signs == 0)]
    for i in np.flatnonzero(signs[1:] * signs[:-1] < 0):
        points.append((brentq(drift, grid[i], grid[i + 1], xtol=1e-14), signs[i] > 0))
    table = np.array(sorted(points), dtype=float).reshape(-1, 2)
    return xr.Dataset({"x": ("point", table[:, 0]), "stable": ("point", table[:, 1] > 0)})


def _nlddm(a: Any, k: Any, repeller: Any) -> tuple[Callable[[Any], Any], list[Any]]:
    """Return the drift, and the lower bound, the minimum, the repeller, the maximum, the upper."""
    model = NonlinearDDM()
    given = {"a": a, "k": k, "repeller": repeller}
    for name, value in given.items():
        numbers = np.asarray(value, dtype=float)
        model.parameters[name].check(name, numbers[~np.isnan(numbers)])
        given[name] = numbers if isinstance(value, list | tuple) else value
    p = SimpleNamespace(**given)
    root = np.sqrt(p.repeller**2 + 3)
    shares = (-1, (p.repeller - root) / 3, p.repeller, (p.repeller + root) / 3, 1)
    return lambda x: model.drift(x, np.zeros(()), p), [share * p.a / 2 for share in shares]


def peak_drift(x: Any, a: Any, k: Any, repeller: Any) -> Any:
    """Return the strongest drift along the noiseless nl-DDM path that starts at ``x``.

    On the repeller it is the mean of the two peaks, since noise sends the path either way. The
    arguments broadcast, and may be DataArrays.
    """
    drift, (_, trough, centre, crest, _) = _nlddm(a, k, repeller)
    upward = (1 + np.sign(np.subtract(x, centre))) / 2
    return upward * drift(np.maximum(x, crest)) + (1 - upward) * drift(np.minimum(x, trough))


def mean_drift(
    a: Any, k: Any, repeller: Any, definition: Literal["uniform", "equation4"] = "uniform"
) -> Any:
    """Return the nl-DDM's counterpart of the DDM's drift (Hoxha et al. 2022).

    Parameters
    ----------
    a, k, repeller
        Numbers, arrays or DataArrays, such as those of a fit. NaN gives NaN.
    definition
        ``"uniform"`` is the mean of `peak_drift` over starts between the bounds, as the paper's
        text defines it. ``"equation4"`` is its Equation 4 as printed, which adds up the means of
        four stretches without weighting them by length.
    """
    require_known("definition", [definition], ("uniform", "equation4"))
    drift, (lower, trough, centre, crest, upper) = _nlddm(a, k, repeller)

    def mean(low: Any, high: Any) -> Any:
        # Simpson's rule is exact for a cubic, and stays defined on a stretch of no length.
        return (drift(low) + 4 * drift((low + high) / 2) + drift(high)) / 6

    means = (mean(lower, trough), drift(trough), drift(crest), mean(crest, upper))
    if definition == "equation4":
        return sum(means)
    lengths = (trough - lower, centre - trough, crest - centre, upper - crest)
    return sum(m * length for m, length in zip(means, lengths, strict=True)) / (upper - lower)


def _starts(model: Diffusion, p: Any, starts: int | ArrayLike, rng: np.random.Generator) -> Floats:
    lower, upper = bounds(model, p, 0.0)
    if isinstance(starts, int | np.integer):
        if starts < 1:
            raise DdmxError(f"starts must be a positive count or a list of states; got {starts}.")
        check_limit("trials", int(starts), "Ask for fewer trajectories.")
        return lower + (upper - lower) * (p.z + p.sz * rng.uniform(-0.5, 0.5, starts))
    states = np.ravel(starts).astype(float)
    if not ((states >= lower) & (states <= upper)).all():
        raise DdmxError(f"starts must lie between the bounds, {lower:g} and {upper:g}.")
    return states


def trajectories(
    model: str | Diffusion,
    starts: int | ArrayLike = 10,
    *,
    noisy: bool = True,
    duration: float = 2.0,
    dt: float = 1e-3,
    seed: int | np.random.Generator | None = None,
    **parameters: ArrayLike,
) -> xr.Dataset:
    """Return paths of the state, for figures. For unbiased RTs use ``model.simulate``.

    Parameters
    ----------
    model
        A model or its name.
    starts
        The number of paths to start from ``z`` and ``sz``, or a list of starting states.
    noisy
        Whether to add the model's noise. The DDM's ``sv`` is not applied.
    duration, dt
        The time covered and the step, in seconds. The drift is integrated by Heun's method.
    seed
        For the starts and the noise.

    Returns
    -------
    xarray.Dataset
        ``x`` on (path, time), NaN once a path has ended; ``lower`` and ``upper`` on time; and per
        path ``response`` and ``decision_time``, NaN if it reaches no bound.
    """
    if not 0 < dt <= duration < math.inf:
        raise DdmxError(f"Trajectories need 0 < dt ≤ duration; got {dt=} and {duration=}.")
    (model, p), rng = diffusion_at(model, parameters), np.random.default_rng(seed)
    x, steps = _starts(model, p, starts, rng), round(duration / dt)
    check_limit("bytes in one array", 8 * x.size * (steps + 1), "Use fewer paths or a longer dt.")
    return integrate(model, p, x, np.linspace(0, steps * dt, steps + 1), rng if noisy else None)


def integrate(
    model: Diffusion, p: Any, x: Floats, times: Floats, rng: np.random.Generator | None
) -> xr.Dataset:
    """Return `trajectories` from the states ``x`` at even times; noiseless without ``rng``."""
    lower, upper = bounds(model, p, times)
    paths, ends = np.full((x.size, times.size), np.nan), np.full((2, x.size), np.nan)
    live, dt = np.arange(x.size), times[1]
    for i, t in enumerate(times):
        paths[live, i] = x.clip(lower[i], upper[i])
        if (over := (x <= lower[i]) | (x >= upper[i])).any():
            ends[0, live[over]] = np.where(2 * x[over] > lower[i] + upper[i], 1, -1)
            ends[1, live[over]] = t
            x, live = x[~over], live[~over]
        if not live.size:
            break
        noise = rng.normal(0, math.sqrt(dt), x.size) if rng else 0.0
        kick, slope = np.multiply(model.diffusion(x, t, p), noise), np.asarray(model.drift(x, t, p))
        guess = (x + slope * dt + kick).clip(lower[i], upper[i])
        x = x + (slope + np.asarray(model.drift(guess, t + dt, p))) * (dt / 2) + kick
    variables = {
        "x": (("path", "time"), paths),
        "lower": ("time", lower),
        "upper": ("time", upper),
        "response": ("path", ends[0]),
        "decision_time": ("path", ends[1]),
    }
    return xr.Dataset(variables, {"time": times})
