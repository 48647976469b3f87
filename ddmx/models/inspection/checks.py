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
from ddmx.models.inspection import probes
from ddmx.models.inspection.probes import SHARES, TIMES, TIMING, evaluate, usual_values
from ddmx.models.parameter import Parameter
from ddmx.names import RESERVED, SUFFIXES
from ddmx.responses import NO_RESPONSE
from ddmx.solvers.contract import Events

_DERIVED = ("logpdf", "pdf", "cdf", "simulate")
_PASSED: set[tuple[Any, ...]] = set()
_EARLY = np.array([1e-3, 0.01, 0.03, 0.1, 0.2])[None, :, None]
_SAMPLES = 20_000
"""Enough to find a share that is 0.02 off, at five standard errors."""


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
        _check_finite(name, model)
        _check_axes(name, model, values, whole)
    elif isinstance(model, DensityModel):
        _check_density(name, model)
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
    if issubclass(cls, Diffusion) and cls.n_responses != 2:
        raise DdmxError(f"Model {name!r} is a diffusion between two bounds, so n_responses is 2.")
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
    spread = probes.spread_values(model)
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
                f"beside other points, times or parameter values. {probes.ELEMENTWISE}"
            )


def _check_density(name: str, model: DensityModel) -> None:
    """Raise unless the density, the survival and the sampler agree at usual values."""
    numbered = enumerate(model.parameters.items())
    own = np.array([usual_values(p)[[i % 3]] for i, (key, p) in numbered if key not in TIMING])
    solver, each = model.solver(), np.arange(model.n_responses)
    times, responses = solver.sample(own, np.array([_SAMPLES]), np.random.default_rng(0))
    if not (times.shape == responses.shape == (_SAMPLES,) and (times >= 0).all()):
        raise DdmxError(
            f"sample_decisions() of model {name!r} must return a time, zero or more, and a "
            "response for each element of the parameters."
        )
    for t in np.quantile(times[np.isfinite(times)], [0.25, 0.5, 0.9]):
        low, high = np.r_[0 * each, t], np.r_[0 * each + t, np.inf]
        events = Events(low, high, np.r_[each, NO_RESPONSE].astype(float), np.zeros(len(low), int))
        chances = np.exp(solver.log_probability(own, events, np.zeros(len(own), dtype=bool))[0])
        if not abs(chances.sum() - 1) < 1e-4:
            raise DdmxError(
                f"At usual values of model {name!r}, log_density() gives the chance of a decision "
                f"by t={t:.3g} as {chances[:-1].sum():.4g}, but log_survival() as "
                f"{1 - chances[-1]:.4g}. Correct one, or smooth a density that has steps or spikes."
            )
        shares = ((responses == each[:, None]) & (times <= t)).mean(axis=1)
        if (gap := np.abs(shares - chances[:-1])).max() > 5 * 0.5 / np.sqrt(_SAMPLES):
            k = gap.argmax()
            raise DdmxError(
                f"At usual values of model {name!r}, sample_decisions() gives response {k} by "
                f"t={t:.3g} in {shares[k]:.0%} of trials, but log_density() in {chances[k]:.0%}. "
                "Correct one of them."
            )


def _check_finite(name: str, model: Diffusion) -> None:
    values = {key: usual_values(parameter) for key, parameter in model.parameters.items()}
    found = evaluate(model, name, values, SHARES, _EARLY)
    shape = (3, _EARLY.size, SHARES.size)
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


def _check_axes(
    name: str, model: Diffusion, values: dict[str, Floats], whole: dict[str, Floats]
) -> None:
    """The solver learns what the dynamics depend on from their shapes, for one set at time 0."""

    def varies(found: dict[str, Floats], axis: int) -> list[str]:
        return [method for method in model.defining_methods if found[method].shape[axis] > 1]

    for k in range(len(values["a"])):
        chosen = {key: value[k : k + 1] for key, value in values.items()}
        first = evaluate(model, name, chosen, SHARES[..., :2], np.zeros((1, 2, 1)))
        for axis, argument in ((1, "t"), (2, "x")):
            if (methods := varies(whole, axis)) and not varies(first, axis):
                raise DdmxError(
                    f"{methods[0]}() of model {name!r} uses {argument} for some values of its "
                    "arguments and leaves it out for others, so the solver would miss it. Remove "
                    "the `if`, and use one formula or np.where."
                )
