"""A spec as it resolves on some trials, without fitting it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ddmx.data import as_trials
from ddmx.inference.design.space import Coordinates, Space
from ddmx.inference.estimators.registry import get_estimator
from ddmx.inference.fitting import build_design
from ddmx.inference.formulas.formula import INTERCEPT_ONLY
from ddmx.inference.spec import Spec


def describe(
    spec: Spec,
    trials: Any,
    method: str = "mle",
    require: Iterable[str] = (),
    bin_by: Sequence[str] = (),
) -> pd.DataFrame:
    """Return each parameter's role, formula, link, bounds and prior.

    The resolved options and the counts of trials left out are in ``attrs``.
    """
    design = build_design(spec, as_trials(trials), method, [*require, *bin_by])
    space = get_estimator(method).check(design, bin_by)
    columns = ["parameter", "role", "formula", "link", "bounds", "prior"]
    table = pd.DataFrame([_row(space, name) for name in spec.roles], columns=columns).fillna("")
    table.attrs = design.options
    return table


def _row(design: Space, name: str) -> dict[str, str]:
    role = design.spec.roles[name]
    if name not in design.terms:
        fixed = f"fixed at {role:g}" if isinstance(role, float) else "fixed per subject"
        return {"parameter": name, "role": fixed}
    term = design.terms[name]
    columns = design.spec.columns_of(name)
    bounded = term.per_condition or term.role.bounds or not design.spec.declared[name].domain
    return {
        "parameter": name,
        "role": "shared" if term.role.shared else "per subject",
        "formula": "" if term.role.formula == INTERCEPT_ONLY else term.role.formula,
        "link": "" if term.per_condition and not columns else term.reported.name,
        "bounds": "{:.4g} to {:.4g}".format(*term.bounds) if bounded else "",
        "prior": _prior(term) + _population(design, name) if design.sampled else "",
    }


def _prior(term: Coordinates) -> str:
    parts: dict[str, list[str]] = {}
    rows = zip(term.names, (term.prior_table() * term.basis.unit).T, term.shared, strict=True)
    for name, (mean, sd, spread), shared in rows:
        text = f"Normal({np.round(mean, 9) + 0:.3g}, {sd:.3g})"
        text += "" if shared else f", spread HalfNormal({spread:.3g})"
        parts.setdefault(text, []).append(name)
    if len(parts) == 1:
        return next(iter(parts))
    return "; ".join(f"{', '.join(dict.fromkeys(names))}: {text}" for text, names in parts.items())


def _population(design: Space, name: str) -> str:
    """Describe the priors on a parameter's items and on its correlations, if it has any."""
    text, varies, shape = "", ~design.shared, design.spec.correlation_shape
    if any(item.parameter == name for item in design.items):
        text += f"; items HalfNormal({design.terms[name].prior.item_spread:.3g})"
    linked = np.bincount(design.correlated, varies)[design.correlated] > 1
    if (linked & varies)[design.span(name)].any():
        text += f"; correlations Beta({shape:g}, {shape:g}) on -1 to 1"
    return text
