"""The tree of results: building it, merging it and finding things in it."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Floats
from ddmx.data import to_frame
from ddmx.data.conditions import as_array, combinations, condition_labels, positions
from ddmx.data.levels import as_factor, levels_of
from ddmx.errors import DdmxError, unknown
from ddmx.inference.formulas.formula import read_formula
from ddmx.inference.spec import Spec

if TYPE_CHECKING:
    from ddmx.inference.design.space import Space
    from ddmx.inference.estimators.cautions import Cautions

FORMAT_VERSION = 2
_DIMS = ("model", "subject", "condition")
_SAMPLER_COLUMNS = dict.fromkeys(("dic", "p_dic", "rhat", "ess", "divergences"), np.nan)
_OF_THE_FIT = ("n_shared", "method", "observations", *_SAMPLER_COLUMNS)
SUFFIXES = ("", "_se", "_lower", "_upper", "_at_limit")
RESERVED = (
    *("model", "models", "trials", "loglik", "n_params", "n_trials", "n_shared", "converged"),
    *("status", "g_squared", "method", "observations", "pooled_in", *_SAMPLER_COLUMNS),
)
"""Names in the root of a result, which no parameter may take."""


@dataclass
class Estimates:
    """One model's results: arrays on (subject, condition), on (subject,) or on neither."""

    conditions: pd.DataFrame
    variables: dict[str, Any]
    detail: xr.DataTree
    warnings: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        design: "Space",
        estimates: Mapping[str, np.ndarray],
        by_subject: Mapping[str, np.ndarray],
        scalars: Mapping[str, Any],
        failures: list[str],
        cautions: "Cautions",
        detail: xr.DataTree,
    ) -> "Estimates":
        """Add what every estimator reports to its own results."""
        n_shared = int(design.shared.sum())
        remarks = zip(failures, cautions.by_subject, strict=True)
        status = ["; ".join(filter(None, [failure, *others])) for failure, others in remarks]
        common = {
            "n_params": design.own.sum(axis=1) + n_shared / len(design.subjects),
            "n_trials": design.n_trials,
            "converged": np.array([not failure for failure in failures]),
            "status": np.array([text or "ok" for text in status]),
            "n_shared": n_shared,
        }
        variables = {**estimates, **by_subject, **common, **_SAMPLER_COLUMNS, **scalars}
        return cls(design.conditions, variables, detail, cautions.warnings)


def coefficient_table(space: "Space", solution: Floats, se: Floats) -> xr.Dataset:
    """Return the coefficients with their parameters, links and whether they are shared.

    ``solution`` is complete even where the trials leave a coefficient open, and is what the stored
    encoding is applied to.
    """
    design = space.design
    owners = [name for name, term in design.terms.items() for _ in term.names]
    coords = {
        "subject": as_array(design.subjects),
        "coefficient": np.array(design.names, dtype=str),
        "parameter": ("coefficient", np.array(owners, dtype=str)),
        "link": ("coefficient", np.array([design.terms[n].link.name for n in owners], dtype=str)),
        "shared": ("coefficient", ~(space.makes_up & ~space.shared).any(axis=1)),
    }
    arrays = {"coef": solution, "coef_se": se, "solution": solution}
    variables = {name: (("subject", "coefficient"), array) for name, array in arrays.items()}
    return xr.Dataset({**variables, "outlier_window": ("subject", design.windows)}, coords)


def gather(trials: xr.Dataset, fitted: Mapping[str, Estimates], provenance: str) -> xr.DataTree:
    """Return the tree of several models' results, on all the conditions that any of them has."""
    columns = list(dict.fromkeys(c for one in fitted.values() for c in one.conditions.columns))
    tables = [one.conditions for one in fitted.values()]
    if all(table.equals(tables[0]) for table in tables):
        conditions = tables[0]
    else:
        frame = to_frame(trials, columns)
        known = np.all([positions(frame, table) >= 0 for table in tables], axis=0)
        conditions = combinations(frame[known], columns)[1]
    picks = [positions(conditions, table) for table in tables]
    variables = {}
    for name in dict.fromkeys(name for one in fitted.values() for name in one.variables):
        parts: list[Any] = [one.variables.get(name) for one in fitted.values()]
        parts = [p[:, i] if np.ndim(p) == 2 else p for p, i in zip(parts, picks, strict=True)]
        like = np.asarray(next(part for part in parts if part is not None))
        blank = np.zeros_like(like) if like.dtype.kind in "bU" else np.full(like.shape, np.nan)
        stacked = np.array([blank if part is None else part for part in parts])
        variables[name] = _DIMS[: stacked.ndim], stacked
    coords: dict[str, Any] = {
        "model": np.array(list(fitted), dtype=str),
        "subject": trials["subject"].variable,
        "condition": as_array(conditions.index),
    }
    coords |= condition_labels(conditions[columns], [*RESERVED, *variables, *coords])
    attrs = {"format_version": FORMAT_VERSION, "provenance": provenance}
    kept = trials.rename({name: _escape(str(name), ("model", "condition")) for name in trials})
    models = xr.DataTree(children={_escape(name): one.detail for name, one in fitted.items()})
    children = {"trials": xr.DataTree(kept), "models": models}
    return mark_pooled(xr.DataTree(xr.Dataset(variables, coords, attrs), children))


def mark_pooled(fits: xr.DataTree) -> xr.DataTree:
    """Give all that a hierarchical fit has shrunk together one value of ``pooled_in``."""
    marks = []
    for name, trials in zip(model_names(fits), np.ravel(fits["observations"]), strict=True):
        node = detail(fits, name)
        digest = hashlib.sha256((trials + node.attrs["spec"]).encode()).hexdigest()[:12]
        marks.append(digest * ("posterior" in node.children))
        for part in (node, node.children["posterior"]) if marks[-1] else ():
            part.dataset = part.to_dataset(inherit=False).assign_coords(pooled_in=digest)
    if any(marks):
        fits.coords["pooled_in"] = fits["model"].dims, np.reshape(marks, fits["model"].shape)
    return fits


def combine(fits: Iterable[xr.DataTree]) -> xr.DataTree:
    """Merge fits of the same trials along ``model``."""
    trees = list(fits)
    if not trees:
        raise DdmxError("There are no fits to combine.")
    if len({json.loads(tree.attrs["provenance"])["data_hash"] for tree in trees}) > 1:
        raise DdmxError("These fits are of different trials, so they cannot be combined.")
    fitted: dict[str, Estimates] = {}
    for tree in trees:
        root = tree.to_dataset(inherit=False)
        for row, name in enumerate(model_names(tree)):
            if name in fitted:
                raise DdmxError(f"Two of the fits have a model called {name!r}. Rename one.")
            variables = {str(key): root.variables[key].values[row] for key in root.data_vars}
            fitted[name] = Estimates(
                conditions_of(tree), variables, detail(tree, name).copy(inherit=False)
            )
    return gather(trials_of(trees[0]), fitted, trees[0].attrs["provenance"])


def _escape(name: str, taken: tuple[str, ...] = (*_DIMS, ".", "..")) -> str:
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
        root = root.drop_vars("subject").assign(wide.transpose(..., *_DIMS, missing_dims="ignore"))
    if models is None:
        return root
    return root.sel(model=[model_name(fits, name) for name in dict.fromkeys(models)])


def detail(fits: xr.DataTree, name: str | None = None) -> xr.DataTree:
    """Return the node that holds one model's coefficients, settings and draws."""
    return fits.children["models"].children[_escape(model_name(fits, name))]


def settings_of(fits: xr.DataTree, name: str | None = None) -> dict[str, Any]:
    """Return the estimator's settings and the resolved options of one model."""
    return json.loads(detail(fits, name).attrs["settings"])


def spec_of(fits: xr.DataTree, name: str | None = None) -> Spec:
    """Return one model's spec. A plug-in model must have been registered."""
    return Spec.from_dict(json.loads(detail(fits, name).attrs["spec"]))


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
    if parameter not in varies:
        raise unknown(f"parameter of {name}", parameter, varies)
    row, conditions = model_names(fits).index(name), conditions_of(fits)[varies[parameter]]
    first = ~conditions.duplicated().to_numpy() if varies[parameter] else [0]
    root = root_of(fits)
    values = np.where(root["converged"].data[row, :, None], root[parameter].data[row], np.nan)
    subjects = pd.DataFrame({"subject": np.atleast_1d(fits["subject"].data)})
    table = subjects.merge(conditions.iloc[first].reset_index(drop=True), how="cross")
    return table.rename(columns={"value": "value_level"}).assign(value=values[:, first].ravel())
