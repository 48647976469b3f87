"""Give a table's columns their declared order, refusing values that it does not list."""

from collections.abc import Mapping

import pandas as pd

from ddmx.data.columns import as_numbers, as_text, label
from ddmx.data.levels import Levels, as_factor, as_levels, describe_levels, is_text
from ddmx.data.reading.response_times import Locate, refuse
from ddmx.errors import DdmxError

_REMEDIES = {
    "subject": "Order the subjects after reading, with trials.sel(subject=[...]).",
    "rt": "Make a factor from it with `recode` and `bins`, and declare that.",
    "omitted": "Use it as it is.",
}
_COPY = (
    "Choose its sides with `{option}`. For a factor, copy it with `recode` and declare the copy."
)


def refuse_role(name: str, role: str) -> DdmxError:
    """Return the error for levels that were declared for a column with a fixed meaning."""
    option = "upper" if role == "response" else "stimulus_upper"
    remedy = _REMEDIES.get(role, _COPY.format(option=option))
    return DdmxError(f"Column {name!r} holds the {role}, which cannot have `levels`. {remedy}")


def with_levels(
    frame: pd.DataFrame,
    declared: Mapping[str, Levels],
    lagged: Mapping[str, str],
    locate: Locate,
    decimal: str | None,
) -> pd.DataFrame:
    """Return the kept rows with factors. ``lagged`` gives the origin of each lagged column."""
    factors = {}
    for name, levels in declared.items():
        values = _typed(frame[name], levels, decimal)
        problem = (
            f"Its declared levels are {describe_levels(levels)}. Add the value to `levels`, list "
            "it in `missing`, or filter those rows out."
        )
        refuse(frame[name], frame[name].notna() & ~values.isin(levels), locate, problem)
        factors[name] = as_factor(values, levels)
    for name, source in lagged.items():
        if source in declared and name not in declared:
            # The trial before may be one that a filter removed, with a level of its own.
            values = _typed(frame[name], declared[source], decimal)
            others = sorted(set(values.dropna()) - set(declared[source]), key=label)
            factors[name] = as_factor(values, as_levels([*declared[source], *others], name))
    return frame.assign(**factors)


def _typed(column: pd.Series, levels: Levels, decimal: str | None) -> pd.Series:
    return as_text(column, levels) if is_text(levels) else as_numbers(column, decimal)
