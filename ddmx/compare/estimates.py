"""Take checked values out of a tree of fits."""

import warnings
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd
import xarray as xr

from ddmx.compare.statistics.samples import POOLED_IN
from ddmx.errors import DdmxError, FitWarning
from ddmx.inference.estimators.base import Estimator
from ddmx.inference.estimators.registry import get_estimator
from ddmx.inference.results.gathering import combine
from ddmx.inference.results.tree import estimates_table, model_name, root_of

Fits = xr.DataTree | Iterable[xr.DataTree]


def comparable(fits: Fits, models: Sequence[str] | None = None) -> xr.Dataset:
    """Return the estimates of models whose likelihoods can be compared, or refuse."""
    root = root_of(combine(fits) if isinstance(fits, list | tuple) else fits, models)  # type: ignore[arg-type]
    names = root["model"].values.tolist()
    faults = {
        "method": "were fitted by different methods",
        "observations": "were fitted to different trials, or count them differently",
    }
    for key, fault in faults.items():
        differs = (root[key] != root[key][0]).to_numpy()
        if differs.any():
            raise DdmxError(
                f"The models {names[0]!r} and {names[differs.argmax()]!r} {fault}, so they cannot "
                "be compared. Fit them in one call to ddmx.fit, with the same options."
            )
    return root.drop_vars(POOLED_IN, errors="ignore")


def estimator_of(root: xr.Dataset) -> Estimator:
    """Return the one estimator of `comparable` models."""
    return get_estimator(str(root["method"].values[0]))


def warn_unconverged(converged: xr.DataArray, consequence: str) -> None:
    """Warn if any fit, by (model, subject), did not converge."""
    failed = ~converged.all("subject")
    if failed.any():
        names = ", ".join(map(str, converged["model"].values[failed.to_numpy()]))
        warnings.warn(f"Not every fit of {names} converged: {consequence}.", FitWarning, 3)


def parameter_table(
    fits: xr.DataTree, columns: Mapping[str, Sequence[str]], average: bool = False
) -> pd.DataFrame:
    """Set parameters of several models side by side, for `correlation_matrix` and `pca`.

    Parameters
    ----------
    fits
        The result of `ddmx.fit`.
    columns
        A (model, parameter) pair for each column's name.
    average
        Give one row per subject, the mean over conditions. Otherwise a parameter that does not
        vary is repeated in each condition's row, and those rows are not independent.

    Returns
    -------
    pandas.DataFrame
        Indexed by subject and condition columns, with NaN where a fit did not converge. Its
        ``attrs`` say which columns come from a hierarchical fit, and so cannot be correlated.
    """
    root = root_of(fits)
    table = pd.DataFrame({"subject": root["subject"].values})
    values = {}
    for position, (name, (model, parameter)) in enumerate(columns.items()):
        one = estimates_table(fits, model, parameter).rename(columns={"value": position})
        table, values[position] = table.merge(one), name
    table = table.set_index([key for key in table if key not in values]).rename(columns=values)
    if average:
        table = table.groupby("subject", sort=False).mean()
    if POOLED_IN in root.coords:
        fit_of = root[POOLED_IN].to_series()
        pooled = [name for name, (model, _) in columns.items() if fit_of[model_name(fits, model)]]
        table.attrs[POOLED_IN] = {name: table[name].dropna().unique().tolist() for name in pooled}
    return table
