"""Load a DataFrame or files as one table of numbers and text, whose rows are not yet trials."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ddmx.data import columns
from ddmx.data.codes import as_labels, coded_columns, response_labels
from ddmx.data.columns import as_text, find_column, fold, label, require_column, tidy
from ddmx.data.levels import Levels, as_levels, common_order, is_factor, is_text, plain
from ddmx.data.options import TableOptions
from ddmx.data.reading.file_formats import Contents, number_rows, read_file
from ddmx.data.reading.paths import Source, source_files
from ddmx.data.reading.recodes import recode, recoded_order
from ddmx.errors import DdmxError
from ddmx.limits import check_limit


@dataclass
class Table:
    """Rows indexed by (file, row number), with what their sources said about them."""

    files: list[Path]
    frame: pd.DataFrame = field(init=False)
    headers: list[list[str]] = field(default_factory=list)
    from_paths: set[str] = field(default_factory=set)
    levels: dict[str, Levels] = field(default_factory=dict)
    """The order of each column that was a Categorical."""
    skipped: Counter[str] = field(default_factory=Counter)
    """The number of rows that are not in the frame, for each reason."""
    notes: list[str] = field(default_factory=list)
    coded: set[str] = field(default_factory=set)
    """The columns that are coded already, in a table that ddmx made."""
    labelled: dict[str, list[Any]] = field(default_factory=dict)
    """In such a table with three or more responses, the columns that hold them, and the labels."""
    verbatim: set[str] = field(default_factory=set)
    """The columns that stay text even if their values look like numbers."""

    def require_everywhere(self, name: str) -> None:
        """Refuse a set of files of which only some have this column."""
        for path, header in zip(self.files, self.headers, strict=False):
            if name not in header and any(name in other for other in self.headers):
                raise DdmxError(
                    f"{path} has no column {name!r}. Leave it out or rename its column."
                )

    def refuse(self, column: pd.Series, wrong: Any, problem: str) -> None:
        """Raise for the first ``wrong`` value of a column, naming it and its row."""
        rows = np.flatnonzero(wrong)
        if rows.size:
            value, (file, row) = column.iloc[rows[0]], column.index[rows[0]]
            shown = "no value" if pd.isna(value) else repr(label(value))
            place = f"row {row} of {self.files[file]}" if self.files else f"row {row}"
            more = f" (and {rows.size - 1:,} more like it)" if rows.size > 1 else ""
            raise DdmxError(f"Column {column.name!r} has {shown} in {place}{more}. {problem}")


def load(
    source: Source,
    options: TableOptions,
    landmarks: Sequence[str],
    subjects: Sequence[str],
    levels: Mapping[str, Levels],
) -> Table:
    """Gather the rows, make each column numbers or text, and apply the recodes.

    A column whose ``levels`` are text stays as written: "01" is no number, and "None" is a level.
    """
    table = _gather(source, options, landmarks, subjects, levels)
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
    if not isinstance(missing, dict):
        missing = {name: missing for name in frame if missing and fold(name) not in ids}
    for given, codes in missing.items():
        name = require_column(frame, given)
        frame[name] = typed(name, frame[name].mask(columns.matches(frame[name], codes)))
    for name, rule in options.recode.items():
        verbatim = fold(name) in ids or is_text(levels.get(name, ()))
        column = recode(frame, name, rule, verbatim)
        origin = require_column(frame, rule.source or name)
        target = name if rule.source else origin
        order = recoded_order(table.levels.get(origin), origin, rule, verbatim)
        table.levels.pop(target, None)
        table.levels |= {target: order} if order else {}
        frame[target] = column
    return table


def _gather(
    source: Source,
    options: TableOptions,
    landmarks: Sequence[str],
    subjects: Sequence[str],
    declared: Mapping[str, Levels],
) -> Table:
    """Read all of ``source``. ``subjects`` are the names that its subject column may have."""
    files = source_files(source)
    verbatim = [*subjects, *(name for name, levels in declared.items() if is_text(levels))]
    frames: list[pd.DataFrame] = []
    orders: dict[str, list[Levels]] = {}
    table, coded = Table(list(files)), []
    for path, fields in files.items() or [(Path(), {})]:
        if isinstance(source, pd.DataFrame):
            contents = Contents(number_rows(source))
        else:
            contents = read_file(path, options, landmarks, verbatim)
        table.skipped += Counter(contents.skipped)
        coded.append(coded_columns(contents.frame))
        if lines := contents.stray_quotes:
            more = f" and {len(lines) - 1:,} more" * (len(lines) > 1)
            place = f"line {lines[0]}{more} of {path}"
            table.notes.append(f"Took an unclosed quotation mark as text: {place}")
        labels = as_labels(contents.frame)
        table.labelled |= dict.fromkeys(labels, response_labels(contents.frame) or [])
        frame = _clean_names(contents.frame.assign(**labels), f" of {path}" if files else "")
        factors = [name for name in frame if is_factor(frame[name])]
        for name in factors:
            spelling = (find_column(frames[0], name) if frames else None) or name
            order = as_levels(dict.fromkeys(frame[name].cat.categories.map(_level)), name)
            orders.setdefault(spelling, []).append(order)
            frame[name] = plain(frame[name])
        if len(files) > 1:
            frame = _conform(frame, frames[0] if frames else frame, options, [*verbatim, *factors])
        for name, value in fields.items():
            present = find_column(frame, *(subjects if name == "subject" else [name]))
            if present and name == "subject" and "{subject}" in str(source):
                frame, present = frame.rename(columns={present: f"{present}_original"}), None
            if present is None:
                frame = frame.assign(**{name: value})
                table.from_paths.add(name)
        frames.append(frame)
    check_limit("trials", sum(map(len, frames)), "Read fewer files at a time.")
    table.frame = pd.concat(frames, keys=range(len(frames)))
    table.frame.attrs = {}
    table.headers = [list(frame.columns) for frame in frames]
    table.levels = {n: common_order(orders[n], n) for n in orders if not find_column(declared, n)}
    table.coded = set.intersection(*coded)
    return table


def _level(category: object) -> object:
    """Trim a category as its values will be trimmed."""
    return label(category) if isinstance(category, str) else category


def _conform(
    frame: pd.DataFrame, first: pd.DataFrame, options: TableOptions, verbatim: Sequence[str]
) -> pd.DataFrame:
    """Spell names as the first file does, and read numbers with this file's own decimal mark."""
    literal, conformed = {fold(name) for name in verbatim}, {}
    for name in frame:
        spelling = find_column(first, name) or name
        ready = columns.is_numeric(frame[name]) or fold(name) in literal
        column = frame[name] if ready else tidy(frame[name], options.decimal)
        conformed[name if spelling in frame else spelling] = column
    return pd.DataFrame(conformed, copy=False)


def _clean_names(frame: pd.DataFrame, where: str) -> pd.DataFrame:
    """Give every column a distinct name that netCDF accepts, and drop a nameless index."""
    named: dict[str, pd.Series] = {}
    for position, (raw, column) in enumerate(frame.items(), start=1):
        name = re.sub(r"[/\x00-\x1f]", "_", str(raw).strip())
        if not name or name.startswith("Unnamed: "):
            if position == 1 or plain(column).replace("", None).isna().all():
                continue
            name = f"column_{position}"
        if name in named and not column.equals(named[name]):
            raise DdmxError(f"Two different columns{where} are called {name!r}. Rename one.")
        named[name] = column
    return pd.DataFrame(named, index=frame.index, copy=False)
