"""The checks that only one family of models needs."""

import numpy as np

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.models.density import DensityModel
from ddmx.models.diffusion import Diffusion
from ddmx.models.inspection.probes import SHARES, TIMING, evaluate, usual_values
from ddmx.responses import NO_RESPONSE
from ddmx.solvers.contract import Events

_EARLY = np.array([1e-3, 0.01, 0.03, 0.1, 0.2])[None, :, None]
_SAMPLES = 20_000
"""Enough to find a share that is 0.02 off, at five standard errors."""


def check_density(name: str, model: DensityModel) -> None:
    """Raise unless the density, the survival and the sampler agree at usual values."""
    own = np.array(
        [
            usual_values(p)[[i % 3]]
            for i, (key, p) in enumerate(model.parameters.items())
            if key not in TIMING
        ]
    )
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


def check_diffusion(
    name: str, model: Diffusion, values: dict[str, Floats], whole: dict[str, Floats]
) -> None:
    """Raise unless the general solver can follow a model that gave ``whole`` for ``values``."""
    if model.n_responses != 2:
        raise DdmxError(f"Model {name!r} is a diffusion between two bounds, so n_responses is 2.")
    _check_finite(name, model)
    _check_axes(name, model, values, whole)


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
