"""Find the faults in a model when it is registered, rather than in the middle of a fit."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.models.base import Model
from ddmx.models.code.fingerprint import fingerprint, state_of
from ddmx.models.density import DensityModel
from ddmx.models.diffusion import Diffusion
from ddmx.models.inspection.families import check_density, check_diffusion
from ddmx.models.inspection.probes import (
    ELEMENTWISE,
    SHARES,
    TIMES,
    evaluate,
    spread_values,
    usual_values,
)
from ddmx.models.parameter import Parameter
from ddmx.names import RESERVED, SUFFIXES

_DERIVED = ("logpdf", "pdf", "cdf", "simulate")
_PASSED: set[tuple[Any, ...]] = set()


def check_model(name: str, cls: Any) -> None:
    """Raise if ``cls`` is not a usable model."""
    if not (inspect.isclass(cls) and issubclass(cls, Model)):
        raise DdmxError(
            f"Model {name!r} must be a subclass of ddmx.Diffusion or ddmx.DensityModel; "
            f"got {cls!r}."
        )
    try:
        model, twin = cls(), cls()
    except TypeError as error:
        raise DdmxError(f"Model {name!r} must be constructible without arguments.") from error
    _check(name, model, twin)
    _PASSED.add(_identity(model))


def check_instance(model: Model) -> None:
    """Raise if ``model``, registered or not, would not be solved as it is written.

    The checks run once for each class and content of its attributes.
    """
    if (identity := _identity(model)) not in _PASSED:
        _check(vars(type(model)).get("name") or type(model).__name__, model, model)
        _PASSED.add(identity)


def _identity(model: Model) -> tuple[Any, ...]:
    cls = type(model)
    return cls, *(getattr(cls, method) for method in cls.defining_methods), _state(model)


def _state(model: Model) -> str:
    return fingerprint(state) if (state := state_of(model)) else ""


def _check(name: str, model: Model, twin: Model) -> None:
    _check_parameters(name, type(model))
    _check_overrides(name, model)
    state, values = _state(model), _trial_values(model)
    whole = evaluate(model, name, values, SHARES, TIMES)
    if method := _first_difference(model, whole, evaluate(twin, name, values, SHARES, TIMES)):
        raise DdmxError(
            f"{method}() of model {name!r} gives another result each time for the same arguments. "
            "It must not draw random numbers or keep state: the solver adds a diffusion's noise "
            "itself, and diffusion() sets its size."
        )
    _check_elementwise(name, model, values, whole)
    if isinstance(model, Diffusion):
        check_diffusion(name, model, values, whole)
    elif isinstance(model, DensityModel):
        check_density(name, model)
    if _state(model) != state:
        raise DdmxError(
            f"Model {name!r} changes its own attributes when its methods are called, and several "
            "threads call them at once. Use local variables, or functools.cached_property for "
            "what is computed once."
        )


def _check_parameters(name: str, cls: type[Model]) -> None:
    derived = {other + suffix for other in ("p_outlier", *cls.parameters) for suffix in SUFFIXES}
    bases = [vars(base) for base in cls.__mro__ if _is_built_in(base)]
    taken = {key for base in bases for key in base if not isinstance(base[key], Parameter)}
    if not (isinstance(cls.n_responses, int) and cls.n_responses >= 2):
        raise DdmxError(f"Model {name!r} needs n_responses of 2 or more; got {cls.n_responses!r}.")
    for key, parameter in cls.parameters.items():
        if key in RESERVED or key in derived | taken or key.startswith("_"):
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


def _check_overrides(name: str, model: Model) -> None:
    """Refuse a method that fits would never call."""
    layers = [model, *type(model).__mro__]

    def depth(method: str) -> int:
        return next(i for i, layer in enumerate(layers) if method in vars(layer))

    for method, function in inspect.getmembers(type(model), inspect.isfunction):
        if getattr(function, "__isabstractmethod__", False) and method not in vars(model):
            arguments = ", ".join(inspect.signature(function).parameters)
            raise DdmxError(f"Model {name!r} has no {method}. Define {method}({arguments}).")
    for method in _DERIVED:
        if layers[depth(method)] is not Model:
            raise DdmxError(
                f"Model {name!r} overrides {method}(), which fits and predictions do not call. "
                f"Remove it, and state the model in {', '.join(model.defining_methods)}."
            )
    author = layers[depth("solver")]
    newer = [method for method in model.defining_methods if depth(method) < depth("solver")]
    if newer and not _is_built_in(author):
        raise DdmxError(
            f"Model {name!r} overrides {newer[0]}() but inherits the solver of {author!r}, which "
            "was written for other dynamics. Add `solver = ddmx.Diffusion.solver` to the class."
        )


def _is_built_in(layer: Any) -> bool:
    return layer.__module__.startswith("ddmx.")


def _trial_values(model: Model) -> dict[str, Floats]:
    """Return sets that switch every term on, then the defaults, then all as near zero as may be."""
    spread = spread_values(model)
    return {
        key: np.r_[spread[key], usual_values(parameter)[0], np.clip(0, *parameter.bounds)]
        for key, parameter in model.parameters.items()
    }


def _first_difference(model: Model, one: dict[str, Floats], other: dict[str, Floats]) -> str | None:
    """Return the first method whose results differ by more than rounding."""
    for method in model.defining_methods:
        a, b = one[method], other[method]
        if not ((a == b).all() or np.allclose(a, b, rtol=1e-7, atol=1e-10, equal_nan=True)):
            return method
    return None


def _parts(sets: int) -> Iterator[tuple[slice, slice, slice]]:
    """Yield pieces of the grid of sets, times and states: all in reverse, each plane, a point."""
    every, backward = slice(None), slice(None, None, -1)
    yield backward, backward, backward
    yield from ((slice(k, k + 1), every, every) for k in range(sets))
    yield from ((every, slice(i, i + 1), every) for i in range(TIMES.size))
    yield from ((every, every, slice(j, j + 1)) for j in range(SHARES.size))
    yield slice(1, 2), slice(5, 6), slice(2, 3)


def _check_elementwise(
    name: str, model: Model, values: dict[str, Floats], whole: dict[str, Floats]
) -> None:
    """The solver asks for points in any number and order, with time on either axis."""
    shape = (len(values["t0"]), TIMES.size, SHARES.size)
    whole = {method: np.broadcast_to(whole[method], shape) for method in model.defining_methods}
    turned = evaluate(model, name, values, SHARES.mT, TIMES.mT)
    method = _first_difference(model, {key: array.mT for key, array in whole.items()}, turned)
    for k, i, j in _parts(shape[0]):
        chosen = {key: value[k] for key, value in values.items()}
        part = evaluate(model, name, chosen, SHARES[..., j], TIMES[:, i])
        expected = {key: array[k, i, j] for key, array in whole.items()}
        if method := method or _first_difference(model, expected, part):
            raise DdmxError(
                f"{method}() of model {name!r} gives a point another value when it is computed "
                f"beside other points, times or parameter values. {ELEMENTWISE}"
            )
