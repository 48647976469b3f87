"""Gather the results of models into one tree."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.data import to_frame
from ddmx.data.conditions import as_array, combinations, condition_labels, positions
from ddmx.errors import DdmxError
from ddmx.inference.results import tree
from ddmx.inference.results.tree import conditions_of, detail, escape, model_names, trials_of
from ddmx.names import IN_RESULTS


@dataclass
class Estimates:
    """One model's results: ``variables`` on (subject, condition), on (subject,) or on neither.

    ``settings`` are the estimator's own, to be stored with the fit.
    """

    conditions: pd.DataFrame
    variables: dict[str, Any]
    detail: xr.DataTree
    warnings: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)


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
        variables[name] = tree.DIMS[: stacked.ndim], stacked
    coords: dict[str, Any] = {
        "model": np.array(list(fitted), dtype=str),
        "subject": trials["subject"].variable,
        "condition": as_array(conditions.index),
    }
    coords |= condition_labels(conditions[columns], [*IN_RESULTS, *variables, *coords])
    attrs = {"format_version": tree.FORMAT_VERSION, "provenance": provenance}
    kept = trials.rename({name: escape(str(name), ("model", "condition")) for name in trials})
    models = xr.DataTree(children={escape(name): one.detail for name, one in fitted.items()})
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
    if len({json.loads(one.attrs["provenance"])["data_hash"] for one in trees}) > 1:
        raise DdmxError("These fits are of different trials, so they cannot be combined.")
    fitted: dict[str, Estimates] = {}
    for one in trees:
        root = one.to_dataset(inherit=False)
        for row, name in enumerate(model_names(one)):
            if name in fitted:
                raise DdmxError(f"Two of the fits have a model called {name!r}. Rename one.")
            variables = {str(key): root.variables[key].values[row] for key in root.data_vars}
            node = detail(one, name).copy(inherit=False)
            fitted[name] = Estimates(conditions_of(one), variables, node)
    return gather(trials_of(trees[0]), fitted, trees[0].attrs["provenance"])
