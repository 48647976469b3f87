"""What a recovery study reports on: each free parameter's levels, shifts and slopes."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from scipy.special import ndtri

from ddmx.arrays import Floats
from ddmx.data.conditions import combinations, positions
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.results.tree import conditions_of, covariates_of, detail
from ddmx.inference.spec import Free

_TAILS = (0.025, 0.975)


def truth_and_estimates(source: FittedModel, coefs: Floats, refit: xr.DataTree) -> xr.Dataset:
    """Return ``true``, ``estimate``, ``lower`` and ``upper`` on (subject, quantity).

    What all subjects share is given for the first of them only, so that it counts once.
    """
    found = [*_levels(source, coefs, refit), *_slopes(source, coefs, refit)]
    table = np.stack([values for *_, values in found], axis=-1)
    table[:, ~source.estimated] = np.nan
    for column, (_, parameter, _) in enumerate(found):
        if getattr(source.spec.roles[parameter], "shared", False):
            table[:, np.cumsum(~np.isnan(table[0, :, column])) > 1, column] = np.nan
    names, dims = ("true", "estimate", "lower", "upper"), ("subject", "quantity")
    coords = {
        "subject": refit["subject"].values,
        "quantity": np.array([label for label, *_ in found]),
        "parameter": ("quantity", np.array([parameter for _, parameter, _ in found])),
    }
    return xr.Dataset({n: (dims, values) for n, values in zip(names, table, strict=True)}, coords)


def _levels(
    source: FittedModel, coefs: Floats, refit: xr.DataTree
) -> Iterator[tuple[str, str, Floats]]:
    """Yield each parameter at each of its levels, and the shift if there are two levels."""
    root = refit.to_dataset(inherit=False).isel(model=0)
    place = positions(source.conditions, conditions_of(refit))
    for name, true in source.values(coefs).items():
        if not isinstance(source.spec.roles[name], Free):
            continue
        columns = source.settings["varies_with"][name]
        level_of, table = combinations(source.conditions, columns)
        fitted = [
            np.where(place < 0, np.nan, root[name + suffix].values[:, place])
            for suffix in ("", "_lower", "_upper")
        ]
        values = np.array([true, *fitted])[:, :, np.unique(level_of, return_index=True)[1]]
        for level, label in enumerate(table.index):
            yield f"{name}[{label}]" if columns else name, name, values[:, :, level]
        if len(columns) == 1 and len(table) == 2 and not source.is_between(columns[0]):
            shift = values[:, :, 1] - values[:, :, 0]
            shift[2:] = np.nan
            if source.sampled:
                draws = detail(refit)["posterior"][name].to_numpy()
                shift[2:] = np.quantile(draws[..., 1] - draws[..., 0], _TAILS, axis=(0, 1))
            yield f"{name} shift with {columns[0]}", name, shift


def _slopes(
    source: FittedModel, coefs: Floats, refit: xr.DataTree
) -> Iterator[tuple[str, str, Floats]]:
    """Yield, on the link scale, the effects in each formula that has a continuous covariate."""
    node = detail(refit)
    estimate, se = node["coef"].to_numpy(), node["coef_se"].to_numpy()
    if source.sampled:
        limits = np.quantile(node["posterior"]["coef"], _TAILS, axis=(0, 1))
    else:
        limits = estimate + np.multiply.outer(ndtri(_TAILS), se)
    true = np.where(node.dataset.get("estimated", True), coefs[:, : se.shape[1]], np.nan)
    values = np.array([true, estimate, *limits])
    for k, (label, name) in enumerate(node.dataset["parameter"].to_series().items()):
        if label != name and covariates_of(refit, None, name):
            yield str(label), name, values[:, :, k]
