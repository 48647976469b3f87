"""Differences of a parameter between two levels of a column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.compare.estimates import warn_unconverged
from ddmx.data.columns import label, matches
from ddmx.data.conditions import combinations
from ddmx.errors import DdmxError, require_known, unknown
from ddmx.inference.results.tree import conditions_of, detail, model_name, root_of, settings_of


def contrast(
    fits: xr.DataTree, parameter: str, column: str, levels: Sequence[Any] | None = None
) -> xr.DataArray:
    """Return a parameter at the later level of a column minus that at the earlier.

    Levels come in the order that was declared for the column, or else sorted.
    The difference is averaged equally over the levels of any other columns.

    Parameters
    ----------
    fits
        The result of `ddmx.fit`.
    parameter, column
        For example ``"v_bias"`` and ``"prevresp"``.
    levels
        The pair (low, high). Needed if the column has more than two levels.

    Returns
    -------
    xarray.DataArray
        On (model, subject), with the coordinates ``converged`` and ``contrast``, which names its
        direction. It is 0 where the parameter does not depend on the column, and NaN where the
        model lacks it or the subject lacks a level.
    """
    root = root_of(fits)
    require_known("parameter", [parameter], [name for name in root if f"{name}_se" in root])
    levels = _pair(fits, column, levels)
    shift = _difference(root[parameter], "condition", conditions_of(fits), column, levels)
    warn_unconverged(root["converged"], "check the contrast's `converged` coordinate")
    return shift.assign_coords(converged=root["converged"]).rename(parameter)


def group_contrast(
    fits: xr.DataTree,
    parameter: str,
    column: str,
    model: str | None = None,
    levels: Sequence[Any] | None = None,
) -> xr.Dataset:
    """Return the posterior of a `contrast` at the group level of a hierarchical fit.

    Returns
    -------
    xarray.Dataset
        ``draws`` on (chain, draw), in its own units; their ``mean``, ``sd`` and 95% interval
        (``lower``, ``upper``); the shares ``p_above`` and ``p_below`` zero, each a one-sided
        p-value; ``p_two_sided``, twice the smaller; and ``converged``.
    """
    name = model_name(fits, model)
    node, varies = detail(fits, name), settings_of(fits, name)["varies_with"]
    if "posterior" not in node.children:
        raise DdmxError(f"Model {name!r} has no posterior. Fit it with method='hierarchical'.")
    require_known(f"parameter of {name}", [parameter], varies)
    levels = _pair(fits, column, levels)
    if column not in varies[parameter] or f"{parameter}_group" not in node["posterior"]:
        raise DdmxError(f"In model {name!r}, {parameter} is not estimated by {column!r}.")
    dim, table = f"{parameter}_condition", combinations(conditions_of(fits), varies[parameter])[1]
    group = node.children["posterior"].to_dataset(inherit=False)[f"{parameter}_group"]
    draws = _difference(group.sel({dim: list(table.index)}), dim, table, column, levels)
    converged = root_of(fits, [name])["converged"]
    warn_unconverged(converged, "do not rely on its group contrast")
    summary = summarise_draws(draws)
    return xr.Dataset({"draws": draws, **summary, "converged": bool(converged.all())})


def summarise_draws(draws: Any) -> dict[str, Any]:
    """Summarise draws on their first two axes, chain and draw, as `group_contrast` describes."""
    draws, both = np.asarray(draws), (0, 1)
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=both)
    above, below = (draws > 0).mean(both), (draws < 0).mean(both)
    moments = {"mean": draws.mean(both), "sd": draws.std(both, ddof=1)}
    tails = {"p_above": above, "p_below": below, "p_two_sided": 2 * np.minimum(above, below)}
    return {**moments, "lower": lower, "upper": upper, **tails}


def _pair(fits: xr.DataTree, column: str, levels: Sequence[Any] | None) -> list[Any]:
    """Return the two levels to compare, as the fits hold them."""
    table = conditions_of(fits)
    if column not in table:
        error = unknown("discrete column of these fits", column, table.columns)
        raise DdmxError(f"{error} To list a covariate's values, fit with Spec(conditions=…).")
    present = pd.Series(pd.factorize(table[column], sort=True)[1].tolist())
    if len(levels := present.tolist() if levels is None else levels) != 2:
        raise DdmxError(
            f"Choose two of the levels of {column!r}, {present.tolist()}: levels=(low, high)."
        )
    for level in levels:
        if not matches(present, [level]).any():
            raise unknown(f"level of {column}", level, present)
    return [present[matches(present, [level])].iloc[0] for level in levels]


def _difference(
    values: xr.DataArray, dim: str, table: pd.DataFrame, column: str, levels: Sequence[Any]
) -> xr.DataArray:
    """Subtract along ``dim``, whose conditions are the rows of ``table``."""
    rows = [np.flatnonzero(table[column] == level) for level in levels]
    values = values.assign_coords(contrast=f"{column}: {label(levels[1])} - {label(levels[0])}")
    values = values.drop_vars([name for name in values.coords if dim in values[name].dims])
    rest = [tuple(row) for row in table.drop(columns=column).to_numpy()]
    partner = {rest[row]: row for row in rows[0]}
    highs = [row for row in rows[1] if rest[row] in partner]
    if not highs:
        return values.isel({dim: rows[1]}).mean(dim) - values.isel({dim: rows[0]}).mean(dim)
    # Pairing keeps a missing condition from mixing another column's effect into the difference.
    lows = [partner[rest[row]] for row in highs]
    return (values.isel({dim: highs}) - values.isel({dim: lows})).mean(dim)
