"""The declared order of a factor: a Categorical in a table, an attribute in a Dataset."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.data.columns import is_numeric, label, listed
from ddmx.errors import DdmxError

Levels = list[float] | list[str]


def as_levels(values: Iterable[Any], name: object) -> Levels:
    """Return levels as the trials hold them: floats if all are numbers, otherwise text."""
    given = list(values)
    numeric = all(isinstance(value, int | float | np.number | np.bool_) for value in given)
    levels: Any = [float(value) + 0.0 if numeric else label(value) for value in given]
    if len(set(levels)) < len(levels):
        raise DdmxError(f"The levels of {name!r} list a value twice: {given}. List each once.")
    return [level for level in levels if level != ""]


def is_text(levels: Sequence[Any]) -> bool:
    """Say whether levels are text rather than numbers."""
    return any(isinstance(level, str) for level in levels)


def is_factor(column: pd.Series) -> bool:
    """Say whether a column of a table has a declared order."""
    return isinstance(column.dtype, pd.CategoricalDtype)


def levels_of(variable: xr.DataArray | xr.Variable) -> Levels | None:
    """Return the declared order of a variable's levels, if it has one."""
    stored = variable.attrs.get("levels")
    return None if stored is None else as_levels(json.loads(stored), getattr(variable, "name", ""))


def level_attrs(column: pd.Series) -> dict[str, str]:
    """Return the attributes under which a Dataset stores a column's order."""
    if not is_factor(column):
        return {}
    return {"levels": json.dumps(as_levels(column.cat.categories, column.name))}


def plain(column: pd.Series) -> pd.Series:
    """Return a column as numbers or text, without its order."""
    if not is_factor(column):
        return column
    return column.astype(float if column.cat.categories.dtype.kind in "biuf" else "str")


def as_factor(column: pd.Series, levels: Levels | None) -> pd.Series:
    """Return a column as an ordered Categorical, or as it is if no order is declared."""
    if levels is None:
        return column
    known = pd.Index(levels, dtype="str" if is_text(levels) else float)
    codes = known.get_indexer(pd.Index(column.astype(float) if is_numeric(column) else column))
    if len(unlisted := column[(codes < 0) & column.notna().to_numpy()]):
        raise DdmxError(
            f"Column {column.name!r} holds {label(unlisted.iloc[0])!r}, but its declared levels "
            f"are {listed(levels)}. Declare them again in read_trials(levels=…), or "
            "delete the variable's attribute 'levels' if you changed its values."
        )
    factor = pd.Categorical.from_codes(codes, known, ordered=True)
    return pd.Series(factor, index=column.index, name=column.name)


def common_order(orders: Sequence[Levels], name: str) -> Levels:
    """Return the one order that several files declare, although each may lack some levels."""
    longest = max(orders, key=len)
    if all([level for level in longest if level in order] == order for order in orders):
        return longest
    if len({is_text(order) for order in orders}) == 1 and all(o == sorted(o) for o in orders):
        return as_levels(sorted({level for order in orders for level in order}), name)
    raise DdmxError(
        f"The files order the levels of {name!r} differently, one as {listed(longest)}. "
        f"Choose the order with levels={{{name!r}: [...]}}."
    )
