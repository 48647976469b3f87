"""Load a source as one table of numbers and text, with its recodes applied."""

from collections.abc import Mapping, Sequence

import pandas as pd

from ddmx.data.columns import as_text, find_column, fold, matches, require_column, tidy
from ddmx.data.levels import Levels, as_levels, is_text
from ddmx.data.options import Recode, TableOptions
from ddmx.data.reading.raw_table import Source, Table, gather
from ddmx.data.reading.recodes import recode


def load(
    source: Source,
    options: TableOptions,
    landmarks: Sequence[str],
    subjects: Sequence[str],
    levels: Mapping[str, Levels] | None = None,
) -> Table:
    """Gather the rows, make each column numbers or text, and apply the recodes.

    A column whose ``levels`` are text stays as written: "01" is no number, and "None" is a level.
    """
    levels = levels or {}
    table = gather(source, options, landmarks, subjects, levels)
    frame, ids = table.frame, {fold(name) for name in subjects}
    words = {fold(n): order for n, order in (table.levels | dict(levels)).items() if is_text(order)}

    def typed(name: str, column: pd.Series) -> pd.Series:
        if fold(name) in ids or (fold(name) in words and name not in options.recode):
            return as_text(column, words.get(fold(name), ()))
        return tidy(column, options.decimal)

    table.verbatim = {name for name in frame if fold(name) in words}
    for name in frame:
        frame[name] = typed(name, frame[name])
    missing = options.missing
    for name, codes in (
        missing if isinstance(missing, dict) else dict.fromkeys(frame if missing else (), missing)
    ).items():
        name = require_column(frame, name)
        if fold(name) not in ids or isinstance(missing, dict):
            frame[name] = typed(name, frame[name].mask(matches(frame[name], codes)))
    for name, rule in options.recode.items():
        verbatim = fold(name) in ids or is_text(levels.get(name, ()))
        column = recode(frame, name, rule, verbatim)
        origin = require_column(frame, rule.source or name)
        target = name if rule.source else origin
        order = _recoded_order(table.levels.get(origin), origin, rule, verbatim)
        table.levels.pop(target, None)
        table.levels |= {target: order} if order else {}
        frame[target] = column
    return table


def _recoded_order(levels: Levels | None, name: str, rule: Recode, verbatim: bool) -> Levels | None:
    """Return the order that a Categorical passes on to a copy or a relabelling of it."""
    if levels is None or not rule.model_fields_set <= {"source", "extract", "map", "default"}:
        return None
    return as_levels(
        recode(pd.DataFrame({name: levels}), name, rule, verbatim).dropna().unique(), name
    )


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
