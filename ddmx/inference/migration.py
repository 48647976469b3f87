"""Bring a result of an earlier format up to the present one. Nothing that it holds is changed."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Floats
from ddmx.data.trials import mark_coded
from ddmx.inference.design.conditions import combinations, group_rows
from ddmx.inference.design.formulas import Formula, read_formula
from ddmx.inference.design.observed import Rules, trial_table
from ddmx.inference.results import detail, mark_pooled, model_names, trials_of


def from_version_1(tree: xr.DataTree) -> None:
    """Store the encodings that version 1 derived from the trials each time. This needs no model."""
    for fits in [node for node in tree.subtree if {"trials", "models"} <= set(node.children)]:
        fits["trials"].attrs = mark_coded(fits["trials"].to_dataset(inherit=False)).attrs
        for name in model_names(fits):
            node = detail(fits, name)
            settings = json.loads(node.attrs["settings"])
            node.attrs["encoding"] = json.dumps(_encoding(node, settings, trials_of(fits)))
            node["solution"] = node["coef"].variable
            subject = node["subject"].variable
            node["outlier_window"] = (
                subject.dims,
                np.full(subject.shape, settings["outlier_window"]),
            )
        mark_pooled(fits)
    for node in tree.subtree:
        if "format_version" in node.attrs:
            node.attrs["format_version"] = 2


def _encoding(node: xr.DataTree, settings: dict[str, Any], trials: xr.Dataset) -> dict[str, Any]:
    spec, deadline = json.loads(node.attrs["spec"]), settings["deadline"]
    needed = [*settings["require"], *["stimulus"] * (settings["coding"] != "response")]
    needed += [deadline] if isinstance(deadline, str) else []
    rules = Rules(
        coding=settings["coding"],
        require=settings["require"],
        resolution=settings["rt_resolution"],
        rt_range=None,
        omissions=deadline is not None,
        strays=False,
        no_signal=0.0,
        trial_column="trial",
    )
    frame = trial_table(trials, needed, rules).dropna(subset=needed)
    frame = (frame if deadline else frame[~frame["omitted"]]).reset_index(drop=True)
    zero_one = "stimulus" in frame and set(frame["stimulus"]) == {0, 1}
    recipes = {}
    for name in dict.fromkeys(node["parameter"].values.tolist()):
        own = node["parameter"].values == name
        role, names = spec[name], node["coefficient"].values[own].tolist()
        text = role["formula"] if isinstance(role, dict) else role if "~" in role else "~ 1"
        formula = basis = None
        boxed = settings["method"] != "hierarchical"
        if read_formula(text).columns:
            boxed, formula = names[0].startswith(f"{name}["), Formula.learn(text, frame, False)
            basis = _basis(formula, frame, name, names, settings["discrete"]).tolist()
        kind = str(node["link"].values[own][0])
        recipes[name] = {
            "names": names,
            "formula": formula and vars(formula),
            "link": [kind, *([0.0, 0.0] if boxed or kind == "identity" else [None, None])],
            "limits": [-np.inf, np.inf],
            "basis": basis,
        }
    resolved = vars(rules) | {"no_signal": -1.0 * zero_one}
    return {"rules": resolved, "recipes": recipes, "discrete": settings["discrete"], "model": None}


def _basis(
    formula: Formula, frame: pd.DataFrame, name: str, names: list[str], discrete: list[str]
) -> Floats:
    """Return the matrix that turns version 1's coefficients into those of the formula."""
    variables, columns = formula.variables(frame), formula.syntax.columns
    plain = formula.matrix(variables)[0]
    if names[0].startswith(f"{name}["):
        cell, cells = combinations(frame, columns)
        return np.linalg.lstsq(plain, np.eye(len(cells))[cell])[0]
    for key, value in variables.items():
        if listed := getattr(value, "levels", None):
            # A level that C() did not list had zeros in all of its columns.
            variables[key] = value._replace(data=value.data.set_categories(listed))
    matrix, labels = formula.matrix(variables)
    first = formula.syntax.terms[0]
    leading = matrix[:, : np.prod([len(formula.levels.get(n, "1")) for n in first], dtype=int)]
    has_baseline = np.isin(leading, (0, 1)).all() and (leading.sum(axis=1) == 1).all()
    if has_baseline and set(columns) - set(discrete):
        # Covariates were centred within the span of the discrete terms.
        level, example = group_rows([frame[c] for c in columns if c in discrete], len(frame))
        moves = (matrix != matrix[example][level]).any(axis=0)
        steady = matrix[:, ~moves]
        matrix[:, moves] -= steady @ np.linalg.lstsq(steady, matrix[:, moves])[0]
    labels = [name if label == "Intercept" else f"{name}:{label}" for label in labels]
    size = np.abs(plain).max(axis=0)
    kept = matrix[:, [labels.index(label) for label in names]]
    return np.linalg.lstsq(plain / size, kept, rcond=1e-14)[0] / size[:, None]
