"""Bring a result of an earlier format up to the present one. Nothing that it holds is changed."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.data.conditions import combinations, group_rows
from ddmx.data.trials import mark_coded
from ddmx.inference.design import layout
from ddmx.inference.design.scored import Rules, trial_table
from ddmx.inference.formulas.formula import Formula, read_formula
from ddmx.inference.results.gathering import mark_pooled
from ddmx.inference.results.tree import detail, model_names, trials_of
from ddmx.inference.spec import Free, as_role
from ddmx.models import Diffusion


def from_version_1(tree: xr.DataTree) -> None:
    """Store the encodings that version 1 derived from the trials each time. This needs no model."""
    for fits in [node for node in tree.subtree if {"trials", "models"} <= set(node.children)]:
        fits["trials"].attrs = mark_coded(fits.children["trials"].to_dataset(inherit=False)).attrs
        root = fits.to_dataset(inherit=False)
        # A column with a space in its name came back from the file as data.
        fits.dataset = root.set_coords([n for n in root if root[n].dims == ("condition",)])
        for name in model_names(fits):
            node = detail(fits, name)
            settings = json.loads(node.attrs["settings"])
            node.attrs["encoding"] = json.dumps(_encoding(node, settings, trials_of(fits)))
            own = node.to_dataset(inherit=False)
            window = xr.full_like(node["subject"].variable.to_base_variable(), 0, float)
            window += settings["outlier_window"]
            node.dataset = own.assign(solution=own["coef"], outlier_window=window)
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
    recipes, table = {}, node.dataset
    for name in dict.fromkeys(table["parameter"].values.tolist()):
        own = table["parameter"].values == name
        role, names = spec[name], table["coefficient"].values[own].tolist()
        text = role["formula"] if isinstance(role, dict) else role if "~" in role else "~ 1"
        formula = basis = None
        per_condition = "posterior" not in node.children
        if read_formula(text).columns:
            per_condition = names[0].startswith(f"{name}[")
            formula = Formula.learn(text, frame, False)
            basis = _basis(formula, frame, name, names, settings["discrete"]).tolist()
        kind = str(table["link"].values[own][0])
        recipes[name] = {
            "names": names,
            "formula": formula and vars(formula),
            "link": [kind, *([0.0, 0.0] if per_condition or kind == "identity" else [None, None])],
            "limits": [-np.inf, np.inf],
            "basis": basis,
        }
    resolved = vars(rules) | {"no_signal": -1.0 * zero_one}
    rest = {"discrete": settings["discrete"], "coupling": _coupling(spec), "model": None}
    return {"rules": resolved, "recipes": recipes, **rest}


def _coupling(spec: dict[str, Any]) -> int:
    """In version 1, the estimated centre or width of the start range nearly always yielded."""
    start = Diffusion.share_range()
    assert start is not None
    names = start.centre, start.width
    if not all(isinstance(spec[name], str | dict) for name in names):
        return layout.UNCOUPLED
    centre, width = (as_role(name, spec[name], getattr(Diffusion, name)) for name in names)
    if isinstance(centre, Free) and isinstance(width, Free):
        room = min(centre.bounds[0], 1 - centre.bounds[1]) if centre.bounds else -np.inf
        if width.bounds and width.bounds[1] / 2 <= room:
            return layout.UNCOUPLED
        finer = set(read_formula(width.formula).columns) - set(read_formula(centre.formula).columns)
        if finer or (centre.shared and not width.shared):
            return layout.WIDTH_YIELDS
    if isinstance(centre, Free):
        return layout.CENTRE_YIELDS
    return layout.WIDTH_YIELDS if isinstance(width, Free) else layout.UNCOUPLED


def _basis(
    formula: Formula, frame: pd.DataFrame, name: str, names: list[str], discrete: list[str]
) -> np.ndarray:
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
