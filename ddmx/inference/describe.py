"""A spec as it resolves on some trials, without fitting it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ddmx.data import as_trials
from ddmx.inference.design.design import Design
from ddmx.inference.design.terms import Term
from ddmx.inference.fitting import build_design
from ddmx.inference.gsquare import binned_likelihood
from ddmx.inference.spec import Spec


def describe(
    spec: Spec, trials: Any, method: str = "mle", require: Iterable[str] = ()
) -> pd.DataFrame:
    """Return each parameter's role, formula, link, bounds and prior.

    The resolved options and the counts of trials left out are in ``attrs``.
    """
    design = build_design(spec, as_trials(trials), method, require)
    if method == "gsquare":
        binned_likelihood(design)
    columns = ["parameter", "role", "formula", "link", "bounds", "prior"]
    table = pd.DataFrame([_row(design, name) for name in spec.roles], columns=columns).fillna("")
    table.attrs = design.options
    return table


def _row(design: Design, name: str) -> dict[str, str]:
    role = design.spec.roles[name]
    if name not in design.terms:
        fixed = f"fixed at {role:g}" if isinstance(role, float) else "fixed per subject"
        return {"parameter": name, "role": fixed}
    term = design.terms[name]
    bounded = term.boxed or term.role.bounds
    return {
        "parameter": name,
        "role": "shared" if term.role.shared else "per subject",
        "formula": term.role.formula if term.matrix is not None else "",
        "link": "" if term.boxed else term.link.name,
        "bounds": "{:.4g} to {:.4g}".format(*term.bounds) if bounded else "",
        "prior": _prior(term) if design.sampled else "",
    }


def _prior(term: Term) -> str:
    parts: dict[str, list[str]] = {}
    rows = zip(term.names, term.prior_table().T, term.shared, strict=True)
    for name, (mean, sd, spread), shared in rows:
        text = f"Normal({np.round(mean, 9) + 0:.3g}, {sd:.3g})"
        text += "" if shared else f", spread HalfNormal({spread:.3g})"
        parts.setdefault(text, []).append(name)
    if len(parts) == 1:
        return next(iter(parts))
    return "; ".join(f"{', '.join(names)}: {text}" for text, names in parts.items())
