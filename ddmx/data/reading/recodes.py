"""Make columns from other columns by declared rules."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ddmx.data.columns import as_text, find_column, is_numeric, label, matches, require_column, tidy
from ddmx.data.levels import Levels, as_levels
from ddmx.data.options import Recode
from ddmx.errors import DdmxError


def recode(frame: pd.DataFrame, name: str, rule: Recode, verbatim: bool) -> pd.Series:
    """Return the column ``name`` as ``rule`` makes it. ``verbatim`` text stays text."""
    column = frame[require_column(frame, rule.source or name)]
    if rule.extract is not None:
        column = _extract(column, rule.extract)
    if rule.map is not None or rule.default is not None:
        column = _map(column, rule)
    if (rule.extract, rule.map, rule.default) != (None, None, None) and not verbatim:
        column = tidy(column)
    if rule.equals is not None:
        left, right = as_text(column), as_text(frame[require_column(frame, rule.equals)])
        column = (left == right).astype(float).where(left.notna() & right.notna())
    if isinstance(rule.times, str):
        column = _numbers(column) * _numbers(frame[require_column(frame, rule.times)])
    elif rule.times is not None:
        column = _numbers(column) * rule.times
    if rule.plus is not None:
        column = _numbers(column) + rule.plus
    if rule.apply is not None:
        if rule.apply == "log" and (_numbers(column) <= 0).any():
            raise DdmxError(f"Recode {name!r} takes the log of {column.min():g}. Add `plus`.")
        column = getattr(np, rule.apply)(_numbers(column))
    if rule.bins is not None:
        bins = np.searchsorted(sorted(rule.bins), _numbers(column), side="right") + 1.0
        column = pd.Series(bins, index=column.index).where(column.notna())
    return column


def _numbers(column: pd.Series) -> pd.Series:
    if not is_numeric(column):
        raise DdmxError(
            f"Column {column.name!r} holds text, so a recode cannot calculate with it. "
            "Turn the text into numbers with `map`, or list it in `missing`."
        )
    return column


def _extract(column: pd.Series, pattern: str) -> pd.Series:
    try:
        return as_text(column).str.extract(pattern).iloc[:, 0].rename(column.name)
    except (re.error, ValueError) as error:
        raise DdmxError(
            f"`extract` needs a regular expression with a group, not {pattern!r}: {error}."
        ) from error


def _map(column: pd.Series, rule: Recode) -> pd.Series:
    result = as_text(column)
    if rule.default is not None:
        result = result.mask(result.notna(), label(rule.default))
    for old, new in (rule.map or {}).items():
        result = result.mask(column.isna() if old == "" else matches(column, [old]), label(new))
    return result


def recoded_order(levels: Levels | None, name: str, rule: Recode, verbatim: bool) -> Levels | None:
    """Return the order that a Categorical passes on to a copy or a relabelling of it."""
    if levels is None or not rule.model_fields_set <= {"source", "extract", "map", "default"}:
        return None
    relabelled = recode(pd.DataFrame({name: levels}), name, rule, verbatim)
    return as_levels(relabelled.dropna().unique(), name)


def tied_columns(frame: pd.DataFrame, recodes: Mapping[str, Recode], names: list[str]) -> list[str]:
    """Return ``names`` with the columns that recodes made from them, or made the first from."""

    def spelt(name: object) -> str | None:
        return find_column(frame, name) if isinstance(name, str) else None

    tied, origin = set(names), names[0]
    for name, rule in reversed(list(recodes.items())):
        if spelt(name) == origin and (source := spelt(rule.source)):
            tied.add(origin := source)
    for name, rule in recodes.items():
        if tied & {spelt(rule.source), spelt(rule.times), spelt(rule.equals)}:
            tied.add(spelt(name) or name)
    return sorted(tied)
