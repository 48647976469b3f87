"""The names in a tree of results, and how to find things in one."""

import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.data.levels import as_factor, levels_of
from ddmx.errors import DdmxError, require_known, unknown
from ddmx.inference.formulas.formula import read_formula
from ddmx.names import SAMPLER_COLUMNS

FORMAT_VERSION = 2
DIMS = ("model", "subject", "condition")
_OF_THE_FIT = ("n_shared", "method", "observations", *SAMPLER_COLUMNS)


def escape(name: str, taken: tuple[str, ...] = (*DIMS, ".", "..")) -> str:
    """Percent-encode what a netCDF name cannot hold, and names that the root has taken."""
    pattern = "^." if name in taken else r"[%/\x00-\x1f]"
    return re.sub(pattern, lambda match: f"%{ord(match[0]):02X}", name)


def model_names(fits: xr.DataTree) -> list[str]:
    """Return the names of the models in a result."""
    if not isinstance(fits, xr.DataTree) or "models" not in fits.children:
        children = list(getattr(fits, "children", ()))
        hint = f" Pick one data set, as in fits[{children[0]!r}]." if children else ""
        raise DdmxError(f"Expected the result of ddmx.fit or ddmx.load.{hint}")
    return [str(name) for name in np.atleast_1d(fits["model"].data)]


def model_name(fits: xr.DataTree, name: str | None) -> str:
    """Check a model's name, which may be left out if there is only one."""
    names = model_names(fits)
    if name is None and len(names) > 1:
        raise DdmxError(f"Say which model, with model=…: {', '.join(names)}.")
    if name is not None and name not in names:
        raise unknown("model", name, names)
    return names[0] if name is None else name


def root_of(fits: xr.DataTree, models: Sequence[str] | None = None) -> xr.Dataset:
    """Return the estimates of the named models, or of all, on all their dimensions."""
    model_names(fits)
    root = fits.to_dataset(inherit=False)
    if "subject" not in root.dims:
        wide = root.drop_vars(_OF_THE_FIT, errors="ignore").expand_dims("subject")
        root = root.drop_vars("subject").assign(wide.transpose(..., *DIMS, missing_dims="ignore"))
    if models is None:
        return root
    return root.sel(model=[model_name(fits, name) for name in dict.fromkeys(models)])


def detail(fits: xr.DataTree, name: str | None = None) -> xr.DataTree:
    """Return the node that holds one model's coefficients, settings and draws."""
    return fits.children["models"].children[escape(model_name(fits, name))]


def settings_of(fits: xr.DataTree, name: str | None = None) -> dict[str, Any]:
    """Return the estimator's settings and the resolved options of one model."""
    return json.loads(detail(fits, name).attrs["settings"])


def trials_of(fits: xr.DataTree) -> xr.Dataset:
    """Return the trials that were passed to the fit."""
    model_names(fits)
    trials = fits.children["trials"].to_dataset().drop_vars(["model", "condition"], errors="ignore")
    return trials.rename({name: unquote(str(name)) for name in trials})


def conditions_of(fits: xr.DataTree) -> pd.DataFrame:
    """Return the value of each discrete column in each condition."""
    root = fits.to_dataset(inherit=False)
    names = [n for n in root.coords if n != "condition" and root[n].dims == ("condition",)]
    settings = (settings_of(fits, name) for name in model_names(fits))
    if any("condition" in one["discrete"] for one in settings):
        names.append("condition")
    columns = {root[name].attrs.get("column", name): root[name].values for name in names}
    table = pd.DataFrame(columns, root["condition"].values)
    trials = trials_of(fits)
    declared = {name: levels_of(trials[name]) for name in table if name in trials.variables}
    return table.assign(**{name: as_factor(table[name], order) for name, order in declared.items()})


def covariates_of(fits: xr.DataTree, model: str | None, parameter: str) -> list[str]:
    """Return the columns on which a parameter has a slope, and that its estimates do not list."""
    node = detail(fits, model)
    encoding = json.loads(node.attrs["encoding"])
    formula = encoding["recipes"].get(parameter, {}).get("formula")
    columns = read_formula(formula["text"]).columns if formula else []
    return [name for name in columns if name not in encoding["discrete"]]


def estimates_table(fits: xr.DataTree, model: str | None, parameter: str) -> pd.DataFrame:
    """Return a parameter by subject and by the columns it depends on, NaN where unconverged."""
    name = model_name(fits, model)
    varies = settings_of(fits, name)["varies_with"]
    require_known(f"parameter of {name}", [parameter], varies)
    row, conditions = model_names(fits).index(name), conditions_of(fits)[varies[parameter]]
    first = ~conditions.duplicated().to_numpy() if varies[parameter] else [0]
    root = root_of(fits)
    values = np.where(root["converged"].data[row, :, None], root[parameter].data[row], np.nan)
    subjects = pd.DataFrame({"subject": np.atleast_1d(fits["subject"].data)})
    table = subjects.merge(conditions.iloc[first].reset_index(drop=True), how="cross")
    return table.rename(columns={"value": "value_level"}).assign(value=values[:, first].ravel())
