"""The spec that the history test refits: a model's own, with every shift free for each subject."""

from dataclasses import replace
from typing import Any

import xarray as xr

from ddmx.data import to_frame
from ddmx.inference.spec import Free, Spec


def shifting(spec: Spec, previous: str) -> list[str]:
    """Return the parameters that depend on a column."""
    return [name for name in spec.roles if previous in spec.columns_of(name)]


def unpooled_spec(spec: Spec, previous: str, trials: xr.Dataset) -> Spec:
    """Estimate every shift for each subject beside an intercept, without between-subject terms.

    A shared or given shift would push the subjects' differences into the other shifts. Without an
    intercept, a preference for one side would pass for a shift. A between-subject effect needs no
    term, since each subject's own coefficients take it up.
    """
    counts = to_frame(trials, spec.columns).groupby("subject")[spec.columns].nunique()
    between = {name for name in spec.columns if name != previous and counts[name].max() <= 1}
    roles = {}
    for name, role in spec.roles.items():
        columns = spec.columns_of(name)
        if previous in columns:
            if not isinstance(role, Free):
                role = Free("~ " + " * ".join(f"C(`{column}`)" for column in columns))
            role = replace(role, formula=f"{role.formula} + 1", shared=False)
        if isinstance(role, Free):
            if not role.shared and between & set(columns):
                role = replace(role, formula=_without(role.formula, between))
            roles[name] = role
    return Spec.from_dict(spec.to_dict() | roles)


def _without(formula: str, columns: set[str]) -> str:
    """Take the factors that use only these columns out of every term."""
    from formulaic import Formula

    parsed: Any = Formula(formula)
    terms = []
    for term in parsed:
        factors = (_spelt(factor) for factor in term.factors)
        terms.append(":".join(text for text in factors if _columns(text) - columns) or "1")
    return "~ 0 + " + " + ".join(dict.fromkeys(terms))


def _spelt(factor: Any) -> str:
    patterns = {"lookup": "`{}`", "python": "{{{}}}"}
    return patterns.get(factor.eval_method.value, "{}").format(factor.expr)


def _columns(factor: str) -> set[str]:
    return set(Spec("ddm", v=f"~ {factor}").columns)
