"""From posterior draws to estimates and to the groups that ArviZ reads."""

from typing import Any

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.data.conditions import as_array, combinations
from ddmx.inference.design.condition_values import ConditionValues
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.hierarchical.posterior import Posterior
from ddmx.inference.estimators.reported import coefficient_table

_SAMPLE = ("chain", "draw")
_NEAR = 0.01
"""A judgement: a posterior mean this near a bound, in typical ranges, is pressed against it."""
_MOST_CANCELLATION = 100
"""Single precision serves draws whose terms are at most this many times larger than their sum,
which leaves five of its seven digits."""


def summarise(space: Space, posterior: Posterior) -> tuple[dict[str, np.ndarray], xr.DataTree]:
    """Return each parameter's estimates by subject and condition, and the model's detail."""
    design, coefs = space.design, space.coefficients(posterior.coefs)
    to_group = space.across([term.basis.to_group for term in space.terms.values()])
    location, by_condition = posterior.location @ to_group.T, ConditionValues(design)
    levels = {name: by_condition.levels(design.depends_on(name)) for name in design.spec.roles}
    draws = _subject_draws(by_condition, coefs, {n: levels[n][1] for n in design.terms})
    held = by_condition(coefs[0, 0], np.arange(len(design.subjects)))
    shape, touching = location.shape, space.at_wall(posterior.coefs.mean(axis=(0, 1)))
    typical = ConditionValues(design, group=True)
    group = typical(location.reshape(-1, shape[2]), np.zeros(shape[0] * shape[1], int))

    estimates: dict[str, np.ndarray] = {}
    variables: dict[str, Any] = {}
    coords = {name: np.arange(size) for name, size in zip(_SAMPLE, shape, strict=False)}
    for p, name in enumerate(design.spec.roles):
        level, example = levels[name]
        summary = [held[p], *np.full((3, *held[p].shape), np.nan)]
        if name in draws:
            flat = draws[name].reshape(-1, *draws[name].shape[2:])
            moments = flat.mean(axis=0, dtype=float), flat.std(axis=0, ddof=1, dtype=float)
            summary = [s[:, level] for s in (*moments, *np.quantile(flat, (0.025, 0.975), axis=0))]
            dims, pick = (), 0
            if columns := design.depends_on(name):
                dims, pick = (f"{name}_condition",), slice(None)  # type: ignore[assignment]
                table = combinations(design.conditions, columns)[1]
                coords[dims[0]] = as_array(table.index)  # type: ignore[misc]
            typical_draws = group[p][:, example].reshape(*shape[:2], -1)
            variables[name] = (*_SAMPLE, "subject", *dims), draws[name][..., pick]
            variables[f"{name}_group"] = (*_SAMPLE, *dims), typical_draws[..., pick]
        present = by_condition.present(name, pooled=True)
        pressed = np.zeros_like(present)
        for suffix, values in zip(("", "_se", "_lower", "_upper"), summary, strict=True):
            estimates[name + suffix] = np.where(present, values, np.nan).astype(float)
        if name in space.terms:
            (low, high), term = design.encoding.recipes[name].limits, space.terms[name]
            bounded = term.role.bounds or not design.spec.declared[name].domain
            room = np.minimum(summary[0] - low, high - summary[0]) if bounded else np.inf
            pressed |= room < _NEAR * np.ptp(term.typical)
            pressed[touching.get(name, [])] = True
        estimates[f"{name}_at_limit"] = pressed & present

    table = _coefficients(space, posterior, coefs)
    own = ~table["shared"].to_numpy()
    of_own = to_group[own][:, ~space.shared]
    covariance = of_own @ posterior.covariance @ of_own.T
    variables |= {
        "coef": ((*_SAMPLE, "subject", "coefficient"), coefs.astype(_precision(space))),
        "group_mean": ((*_SAMPLE, "coefficient"), location),
        "group_sd": ((*_SAMPLE, "varying"), np.sqrt(np.diagonal(covariance, 0, 2, 3))),
        "group_cov": ((*_SAMPLE, "varying", "varying_other"), covariance),
    }
    coords["varying_other"] = table["varying"].to_numpy()
    if space.items:
        terms = [f"{one.parameter}|{one.column}" for one in space.items]
        labels = [
            f"{term}[{level}]"
            for term, one in zip(terms, space.items, strict=True)
            for level in one.levels
        ]
        table.coords.update({"item": labels, "item_term": terms})
        table["item_solution"] = "item", posterior.item_effects.mean(axis=(0, 1))
        variables["item_effect"] = (*_SAMPLE, "item"), posterior.item_effects.astype(np.float32)
        variables["item_sd"] = (*_SAMPLE, "item_term"), posterior.item_spread
    if (sloped := _have_a_slope_between_subjects(space)).any():
        to_between = space.across([term.basis.to_between for term in space.terms.values()])
        between = posterior.location @ to_between[sloped].T
        variables["coef_between"] = (*_SAMPLE, "covariate_term"), between
        coords["covariate_term"] = np.array(design.names)[sloped]
    statistics = posterior.statistics | {"loglik": posterior.loglik}
    sample = {name: coords[name] for name in _SAMPLE}
    groups = {
        "posterior": xr.Dataset(variables, coords),
        "sample_stats": xr.Dataset({k: (_SAMPLE, v) for k, v in statistics.items()}, sample),
    }
    return estimates, xr.DataTree(table, {name: xr.DataTree(data) for name, data in groups.items()})


def _subject_draws(
    by_condition: ConditionValues, coefs: Floats, examples: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return each free parameter by (chain, draw, subject, level), in single precision."""
    chains, count, subjects, size = coefs.shape
    rows = {name: list(by_condition.design.spec.roles).index(name) for name in examples}
    draws = {
        n: np.empty((chains, count, subjects, len(e)), np.float32) for n, e in examples.items()
    }
    for s in range(subjects):
        values = by_condition(coefs[:, :, s].reshape(-1, size), np.full(chains * count, s))
        for name, example in examples.items():
            draws[name][:, :, s] = values[rows[name]][:, example].reshape(chains, count, -1)
    return draws


def _precision(space: Space) -> type:
    """Return the type that holds the coefficients, which cancel if a covariate is far from zero."""
    for name, term in space.design.terms.items():
        if term.matrix is not None:
            terms = np.abs(term.matrix).max(axis=0) @ np.abs(space.terms[name].basis.to_group)
            if terms.max() > _MOST_CANCELLATION:
                return np.float64
    return np.float32


def _have_a_slope_between_subjects(space: Space) -> np.ndarray:
    """Mark the coefficients that multiply a covariate whose subjects' means have an effect."""
    marks = []
    for term in space.terms.values():
        between, overall = np.abs([term.basis.to_between, term.basis.to_group]).sum(axis=2)
        marks.append((between > 1e-7 * overall) & ~term.makes_up[:, term.basis.is_mean].any(axis=1))
    return space.join(marks)


def _coefficients(space: Space, posterior: Posterior, coefs: Floats) -> xr.Dataset:
    """A coefficient's R-hat and ESS are the worst among the sampled quantities that make it up."""
    checks, own = posterior.diagnostics, ~space.shared
    table = coefficient_table(space, coefs.mean(axis=(0, 1)), coefs.std(axis=(0, 1), ddof=1))
    varying = ~table["shared"].to_numpy()
    table.coords["varying"] = np.array(space.design.names, dtype=str)[varying]

    def worst(values: Floats, made_of: np.ndarray, pick: Any) -> Floats:
        return np.array([pick(values[..., parts], axis=-1) for parts in made_of]).T

    for row, (name, pick) in enumerate({"rhat": np.max, "ess": np.min}.items()):
        by_subject = np.tile(checks.location[row], (coefs.shape[2], 1))
        by_subject[:, own] = checks.subject[row]
        made_of = space.makes_up
        table[f"coef_{name}"] = ("subject", "coefficient"), worst(by_subject, made_of, pick)
        table[f"group_mean_{name}"] = "coefficient", worst(checks.location[row], made_of, pick)
        spreads = worst(checks.spread[row], made_of[varying][:, own], pick)
        table[f"group_sd_{name}"] = "varying", spreads
    return table
