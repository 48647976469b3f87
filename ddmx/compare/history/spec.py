"""The spec that the history test refits: a model's own, with every shift free for each subject."""

from dataclasses import replace

import xarray as xr

from ddmx.data import to_frame
from ddmx.inference.nesting import without_columns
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
                role = replace(role, formula=without_columns(role.formula, between))
            roles[name] = role
    listed = [name for name in spec.conditions if name not in between]
    return Spec.from_dict(spec.to_dict() | roles | {"conditions": [*listed, previous]})
