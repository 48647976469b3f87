"""From posterior draws to estimates and to the groups that ArviZ reads."""

from typing import Any

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.inference.design.conditions import as_array, combinations
from ddmx.inference.design.design import Design
from ddmx.inference.design.natural import Natural
from ddmx.inference.hierarchical.posterior import Posterior
from ddmx.inference.results import coefficient_table

_SAMPLE = ("chain", "draw")


def summarise(design: Design, posterior: Posterior) -> tuple[dict[str, np.ndarray], xr.DataTree]:
    """Return each parameter's estimates by subject and condition, and the model's detail."""
    natural = Natural(design)
    levels = {name: natural.levels(design.depends_on(name)) for name in design.spec.roles}
    draws = _subject_draws(natural, posterior.coefs, {n: levels[n][1] for n in design.terms})
    held = natural(posterior.coefs[0, 0], np.arange(len(design.subjects)))
    shape = posterior.location.shape
    typical = Natural(design, group=True)
    group = typical(posterior.location.reshape(-1, shape[2]), np.zeros(shape[0] * shape[1], int))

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
        for suffix, values in zip(("", "_se", "_lower", "_upper"), summary, strict=True):
            estimates[name + suffix] = np.where(natural.present[name], values, np.nan).astype(float)
        estimates[f"{name}_at_limit"] = np.zeros(natural.shape, dtype=bool)

    table = _coefficients(design, posterior)
    variables |= {
        "coef": ((*_SAMPLE, "subject", "coefficient"), posterior.coefs.astype(np.float32)),
        "group_mean": ((*_SAMPLE, "coefficient"), posterior.location),
        "group_sd": ((*_SAMPLE, "varying"), posterior.spread),
    }
    statistics = posterior.statistics | {"loglik": posterior.loglik}
    sample = {name: coords[name] for name in _SAMPLE}
    groups = {
        "posterior": xr.Dataset(variables, coords),
        "sample_stats": xr.Dataset({k: (_SAMPLE, v) for k, v in statistics.items()}, sample),
    }
    return estimates, xr.DataTree(table, {name: xr.DataTree(data) for name, data in groups.items()})


def _subject_draws(
    natural: Natural, coefs: Floats, examples: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return each free parameter by (chain, draw, subject, level), in single precision."""
    chains, count, subjects, size = coefs.shape
    rows = {name: list(natural.design.spec.roles).index(name) for name in examples}
    draws = {
        n: np.empty((chains, count, subjects, len(e)), np.float32) for n, e in examples.items()
    }
    for s in range(subjects):
        values = natural(coefs[:, :, s].reshape(-1, size), np.full(chains * count, s))
        for name, example in examples.items():
            draws[name][:, :, s] = values[rows[name]][:, example].reshape(chains, count, -1)
    return draws


def _coefficients(design: Design, posterior: Posterior) -> xr.Dataset:
    coefs, checks, own = posterior.coefs, posterior.diagnostics, ~design.shared
    table = coefficient_table(design, coefs.mean(axis=(0, 1)), coefs.std(axis=(0, 1), ddof=1))
    table.coords["varying"] = np.array(design.names, dtype=str)[own]
    for row, name in enumerate(("rhat", "ess")):
        by_subject = np.tile(checks.location[row], (coefs.shape[2], 1))
        by_subject[:, own] = checks.subject[row]
        table[f"coef_{name}"] = ("subject", "coefficient"), by_subject
        table[f"group_mean_{name}"] = "coefficient", checks.location[row]
        table[f"group_sd_{name}"] = "varying", checks.spread[row]
    return table
