"""Find the faults in a model when it is registered, rather than in the middle of a fit."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ddmx.arrays import Floats
from ddmx.errors import DdmxError, unknown
from ddmx.models.base import Diffusion
from ddmx.models.parameter import Parameter

RESERVED = frozenset(
    (
        *("model", "coding", "outlier_window", "rt_resolution", "deadline", "sparse_cells"),
        *("p_outlier", "self", "rt", "response", "n", "seed", "x", "t", "name", "parameters"),
        *("models", "trials", "loglik", "n_params", "n_trials", "n_shared", "converged", "status"),
        *("g_squared", "method", "observations", "dic", "p_dic", "rhat", "ess", "divergences"),
        *("subject", "condition", "coef", "coefficient", "group_mean", "group_sd", "chain", "draw"),
        *(name for name, value in vars(Diffusion).items() if inspect.isfunction(value)),
    )
)
"""The options of a ``Spec``, the methods of a model and their arguments, and names in results."""
_SUFFIXES = ("_se", "_lower", "_upper", "_at_limit", "_group", "_condition")
_STATES = np.linspace(0.01, 0.99, 7)[None, None, :]
_TIMES = np.array([1e-3, 0.01, 0.03, 0.1, 0.2])[None, :, None]


def check_model(name: str, cls: Any) -> None:
    """Raise if ``cls`` is not a usable model."""
    if not (inspect.isclass(cls) and issubclass(cls, Diffusion)):
        raise DdmxError(f"Model {name!r} must be a subclass of ddmx.Diffusion; got {cls!r}.")
    _check_parameters(name, cls)
    if cls.drift is Diffusion.drift:
        raise DdmxError(f"Model {name!r} has no drift. Define drift(self, x, t, p).")
    try:
        model = cls()
    except TypeError as error:
        raise DdmxError(f"Model {name!r} must be constructible without arguments.") from error
    with np.errstate(all="ignore"):
        _check_dynamics(name, model)


def _check_parameters(name: str, cls: type[Diffusion]) -> None:
    derived = {other + suffix for other in cls.parameters for suffix in _SUFFIXES}
    for key, parameter in cls.parameters.items():
        if key in RESERVED or key in derived or key.startswith("_"):
            raise DdmxError(
                f"Model {name!r} cannot have a parameter called {key!r}: ddmx uses that name for "
                "an option, a method or a result. Rename the parameter."
            )
        if not isinstance(getattr(cls, key), Parameter):
            raise DdmxError(
                f"Model {name!r} overwrites the parameter {key}. To give it another default, "
                f"write {key} = ddmx.Parameter(bounds=…, default=…)."
            )
        if parameter.default is not None:
            parameter.check(f"{key} of model {name!r}", np.asarray(parameter.default, dtype=float))


def _typical(parameter: Parameter) -> Floats:
    """Return three usual values, along the axis that the solver uses for parameter sets."""
    if parameter.default is not None:
        return np.full((3, 1, 1), float(parameter.default))
    low, high = parameter.typical or parameter.bounds
    return low + (high - low) * np.array([0.43, 0.52, 0.61])[:, None, None]


def _call(name: str, method: Callable[..., Any], shape: tuple[int, ...], *arguments: Any) -> Floats:
    """Call one of a model's methods, and return its result in ``shape``."""
    *arrays, p = arguments
    where = f"{method.__name__}() of model {name!r}"
    try:
        result = method(*(np.broadcast_to(array, array.shape) for array in arrays), p)
    except Exception as error:
        if isinstance(error, AttributeError) and error.obj is p:
            missing = unknown("parameter", error.name, vars(p))
            raise DdmxError(f"{where} uses an undeclared parameter. {missing}") from error
        raise DdmxError(
            f"{where} failed: {error!r}. Its arguments are read-only arrays that broadcast: write "
            "np.where for if, np.maximum for max, np.exp for math.exp, and p.name for a parameter."
        ) from error
    array = np.asarray(result)
    if array.dtype.kind not in "biuf":
        raise DdmxError(f"{where} must return real numbers; got {type(result).__name__}.")
    fits = array.ndim == 3 and all(n in (1, m) for n, m in zip(array.shape, shape, strict=True))
    if array.size != 1 and not fits:
        raise DdmxError(
            f"{where} returned shape {array.shape} for arguments that broadcast to {shape}. "
            "Combine the arguments element by element."
        )
    return np.broadcast_to(array.reshape(array.shape if fits else ()), shape).astype(float)


def _check_dynamics(name: str, model: Diffusion) -> None:
    values = {key: _typical(parameter) for key, parameter in model.parameters.items()}
    p = SimpleNamespace(**{key: np.broadcast_to(v, v.shape) for key, v in values.items()})
    line = (3, _TIMES.size, 1)
    _call(name, model.bound, line, _TIMES, p)
    lower, upper = (_call(name, f, line, _TIMES, p) for f in (model.lower_bound, model.upper_bound))
    if not (np.isfinite(upper - lower) & (upper > lower))[:, 0].all():
        raise DdmxError(
            f"The bounds of model {name!r} must start finite and apart; at typical parameters "
            f"they are {lower[0, 0, 0]:g} and {upper[0, 0, 0]:g}."
        )
    x = lower + _STATES * (upper - lower)
    still = (lower == lower[:, :1]).all() and (upper == upper[:, :1]).all()
    for method, least in ((model.drift, -np.inf), (model.diffusion, 0.0)):
        result = _call(name, method, x.shape, x[:, :1] if still else x, _TIMES, p)
        bad = ~(np.isfinite(result) & (result > least)) & (upper > lower)
        if bad.any():
            k, i, j = np.argwhere(bad)[0]
            setting = ", ".join(f"{key}={value[k, 0, 0]:g}" for key, value in values.items())
            raise DdmxError(
                f"{method.__name__}() of model {name!r} gives {result[k, i, j]:g} at "
                f"x={x[k, i, j]:g}, t={_TIMES.flat[i]:g}, {setting}. It must be finite"
                f"{' and positive' if least == 0 else ''} (never NaN) between the bounds."
            )
