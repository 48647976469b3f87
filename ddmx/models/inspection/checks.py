"""Find the faults in a model when it is registered, rather than in the middle of a fit."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.models.code.fingerprint import fingerprint, state_of
from ddmx.models.diffusion import Diffusion
from ddmx.models.inspection.probes import ELEMENTWISE, METHODS, evaluate, spread_values
from ddmx.models.parameter import Parameter

RESERVED = frozenset(
    (
        *("model", "coding", "outlier_window", "rt_resolution", "deadline", "sparse_cells"),
        *("rt_range", "conditions", "allow_outcome", "pooled_in"),
        *("p_outlier", "self", "rt", "response", "n", "seed", "x", "t", "name", "parameters"),
        *("models", "trials", "loglik", "n_params", "n_trials", "n_shared", "converged", "status"),
        *("g_squared", "method", "observations", "dic", "p_dic", "rhat", "ess", "divergences"),
        *("subject", "condition", "coef", "coefficient", "group_mean", "group_sd", "chain", "draw"),
        *(name for name, value in vars(Diffusion).items() if inspect.isfunction(value)),
    )
)
"""The options of a ``Spec``, the methods of a model and their arguments, and names in results."""
_SUFFIXES = ("_se", "_lower", "_upper", "_at_limit", "_group", "_condition")
_DERIVED = ("logpdf", "pdf", "cdf", "simulate")
_SHARES = np.array([0.01, 0.17, 0.34, 0.5, 0.68, 0.83, 0.99])[None, None, :]
_EARLY = np.array([1e-3, 0.01, 0.03, 0.1, 0.2])[None, :, None]
_TIMES = np.array([0, 0.0013, 0.017, 0.061, 0.13, 0.27, 0.43, 0.71, 1.3, 2.9, 7.1, 31])[
    None, :, None
]
_PASSED: set[tuple[Any, ...]] = set()


def check_model(name: str, cls: Any) -> None:
    """Raise if ``cls`` is not a usable model."""
    if not (inspect.isclass(cls) and issubclass(cls, Diffusion)):
        raise DdmxError(f"Model {name!r} must be a subclass of ddmx.Diffusion; got {cls!r}.")
    try:
        model, twin = cls(), cls()
    except TypeError as error:
        raise DdmxError(f"Model {name!r} must be constructible without arguments.") from error
    _check(name, model, twin)
    _PASSED.add(_identity(model))


def check_instance(model: Diffusion) -> None:
    """Raise if ``model``, registered or not, would not be solved as it is written.

    The checks run once for each class and content of its attributes.
    """
    if (identity := _identity(model)) not in _PASSED:
        _check(vars(type(model)).get("name") or type(model).__name__, model, model)
        _PASSED.add(identity)


def _identity(model: Diffusion) -> tuple[Any, ...]:
    cls = type(model)
    return cls, *(getattr(cls, method) for method in METHODS), _state(model)


def _state(model: Diffusion) -> str:
    return fingerprint(state) if (state := state_of(model)) else ""


def _check(name: str, model: Diffusion, twin: Diffusion) -> None:
    _check_parameters(name, type(model))
    _check_overrides(name, model)
    _check_finite(name, model)
    state, values = _state(model), _trial_values(model)
    whole = evaluate(model, name, values, _SHARES, _TIMES)
    if method := _first_difference(whole, evaluate(twin, name, values, _SHARES, _TIMES)):
        raise DdmxError(
            f"{method}() of model {name!r} gives another result each time for the same arguments. "
            "It must not draw random numbers or keep state: the solver adds the noise itself, "
            "and diffusion() sets its size."
        )
    _check_elementwise(name, model, values, whole)
    _check_axes(name, model, values, whole)
    if _state(model) != state:
        raise DdmxError(
            f"Model {name!r} changes its own attributes when its methods are called, and several "
            "threads call them at once. Use local variables, or functools.cached_property for "
            "what is computed once."
        )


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


def _check_overrides(name: str, model: Diffusion) -> None:
    """Refuse a method that fits would never call."""
    layers = [model, *type(model).__mro__]

    def depth(method: str) -> int:
        return next(i for i, layer in enumerate(layers) if method in vars(layer))

    if vars(layers[depth("drift")])["drift"] is Diffusion.drift:
        raise DdmxError(f"Model {name!r} has no drift. Define drift(self, x, t, p).")
    for method in _DERIVED:
        if layers[depth(method)] is not Diffusion:
            raise DdmxError(
                f"Model {name!r} overrides {method}(), which fits and predictions do not call. "
                "Remove it, and state the model in drift(), diffusion() and bound()."
            )
    author = layers[depth("solver")]
    newer = [method for method in METHODS if depth(method) < depth("solver")]
    if newer and not author.__module__.startswith("ddmx."):
        raise DdmxError(
            f"Model {name!r} overrides {newer[0]}() but inherits the solver of {author!r}, which "
            "was written for other dynamics. Add `solver = ddmx.Diffusion.solver` to the class."
        )


def _typical(parameter: Parameter) -> Floats:
    """Return three usual values."""
    if parameter.default is not None:
        return np.full(3, float(parameter.default))
    low, high = parameter.typical or parameter.bounds
    return low + (high - low) * np.array([0.43, 0.52, 0.61])


def _trial_values(model: Diffusion) -> dict[str, Floats]:
    """Return sets that switch every term on, then the defaults, then all as near zero as may be."""
    spread = spread_values(model)
    return {
        key: np.r_[spread[key], _typical(parameter)[0], np.clip(0, *parameter.bounds)]
        for key, parameter in model.parameters.items()
    }


def _check_finite(name: str, model: Diffusion) -> None:
    values = {key: _typical(parameter) for key, parameter in model.parameters.items()}
    found = evaluate(model, name, values, _SHARES, _EARLY)
    shape = (3, _EARLY.size, _SHARES.size)
    found = {key: np.broadcast_to(array, shape) for key, array in found.items()}
    lower, upper = found["lower_bound"], found["upper_bound"]
    if not (np.isfinite(upper) & np.isfinite(lower) & (upper > lower))[:, 0].all():
        raise DdmxError(
            f"The bounds of model {name!r} must start finite and apart; at typical parameters "
            f"they are {lower[0, 0, 0]:g} and {upper[0, 0, 0]:g}."
        )
    for method, least in (("drift", -np.inf), ("diffusion", 0.0)):
        result = found[method]
        bad = ~(np.isfinite(result) & (result > least)) & (upper > lower)
        if bad.any():
            k, i, j = np.argwhere(bad)[0]
            setting = ", ".join(f"{key}={value[k]:g}" for key, value in values.items())
            raise DdmxError(
                f"{method}() of model {name!r} gives {result[k, i, j]:g} at "
                f"x={found['x'][k, i, j]:g}, t={_EARLY.flat[i]:g}, {setting}. It must be finite"
                f"{' and positive' if least == 0 else ''} (never NaN) between the bounds."
            )


def _first_difference(one: dict[str, Floats], other: dict[str, Floats]) -> str | None:
    """Return the first method whose results differ by more than rounding."""
    for method in METHODS:
        a, b = one[method], other[method]
        if not ((a == b).all() or np.allclose(a, b, rtol=1e-7, atol=1e-10, equal_nan=True)):
            return method
    return None


def _parts(sets: int) -> Iterator[tuple[slice, slice, slice]]:
    """Yield pieces of the grid of sets, times and states: all in reverse, each plane, a point."""
    every, backward = slice(None), slice(None, None, -1)
    yield backward, backward, backward
    yield from ((slice(k, k + 1), every, every) for k in range(sets))
    yield from ((every, slice(i, i + 1), every) for i in range(_TIMES.size))
    yield from ((every, every, slice(j, j + 1)) for j in range(_SHARES.size))
    yield slice(1, 2), slice(5, 6), slice(2, 3)


def _check_elementwise(
    name: str, model: Diffusion, values: dict[str, Floats], whole: dict[str, Floats]
) -> None:
    """The solver asks for points in any number and order, with time on either axis."""
    shape = (len(values["a"]), _TIMES.size, _SHARES.size)
    whole = {method: np.broadcast_to(whole[method], shape) for method in METHODS}
    turned = evaluate(model, name, values, _SHARES.mT, _TIMES.mT)
    method = _first_difference({key: array.mT for key, array in whole.items()}, turned)
    for k, i, j in _parts(shape[0]):
        chosen = {key: value[k] for key, value in values.items()}
        part = evaluate(model, name, chosen, _SHARES[..., j], _TIMES[:, i])
        expected = {key: array[k, i, j] for key, array in whole.items()}
        if method := method or _first_difference(expected, part):
            raise DdmxError(
                f"{method}() of model {name!r} gives a point another value when it is computed "
                f"beside other points, times or parameter values. {ELEMENTWISE}"
            )


def _check_axes(
    name: str, model: Diffusion, values: dict[str, Floats], whole: dict[str, Floats]
) -> None:
    """The solver learns what the dynamics depend on from their shapes, for one set at time 0."""

    def varies(found: dict[str, Floats], axis: int) -> list[str]:
        return [method for method in METHODS if found[method].shape[axis] > 1]

    for k in range(len(values["a"])):
        chosen = {key: value[k : k + 1] for key, value in values.items()}
        first = evaluate(model, name, chosen, _SHARES[..., :2], np.zeros((1, 2, 1)))
        for axis, argument in ((1, "t"), (2, "x")):
            if (methods := varies(whole, axis)) and not varies(first, axis):
                raise DdmxError(
                    f"{methods[0]}() of model {name!r} uses {argument} for some values of its "
                    "arguments and leaves it out for others, so the solver would miss it. Remove "
                    "the `if`, and use one formula or np.where."
                )
