"""Turn the values of a column into numbers or text, and find columns by name."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from numbers import Real
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from ddmx.arrays import Bools
from ddmx.errors import unknown

MISSING_WORDS = (
    *("", ".", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN"),
    *("null", "NULL", "None", "undefined", "[]"),
)
_POINT = r"[+-]?(([0-9]+|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?"
_COMMA = r"[+-]?(([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]*)?|,[0-9]+)([eE][+-]?[0-9]+)?"
_SPACED_THOUSANDS = "([0-9])[ ']([0-9]{3})"
_PADDING = " \t\r\n\0"
_WORDS = {"true": "1", "false": "0"}


def label(value: Any) -> str:
    """Return a value as text, so that 1, 1.0 and True all read "1"."""
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    if isinstance(value, Real):
        return str(int(number) if (number := float(value)).is_integer() else number)
    return normalize("NFC", str(value)).replace("\u00a0", " ").strip(_PADDING)


def listed(values: Iterable[Any]) -> str:
    """List the first few values, for a message."""
    shown = [repr(label(value)[:40]) for value in islice(values, 13)]
    return ", ".join(shown[:12]) + ", ..." * (len(shown) > 12)


def is_numeric(column: pd.Series) -> bool:
    """Say whether a column holds numbers or booleans."""
    return column.dtype.kind in "biuf"


def looks_numeric(text: str) -> bool:
    """Say whether text is written like a number, with either decimal mark."""
    return re.fullmatch(r"[-+\d.,eE]*\d", text) is not None


def as_text(column: pd.Series, levels: Sequence[Any] = ()) -> pd.Series:
    """Return a column as trimmed text, with NA for the words for "missing" that are not levels."""
    if column.dtype == object:
        column = column.map(label, na_action="ignore")
    codes, values = pd.factorize(column)
    if isinstance(values.dtype, pd.StringDtype) and values.str.isascii().all():
        text = pd.Series(values, dtype="str").str.strip(_PADDING)
    else:
        text = pd.Series([label(value) for value in values], dtype="str")
    text = text.mask(text.isin({"", *(set(MISSING_WORDS) - set(levels))}))
    return pd.Series(text.array.take(codes, allow_fill=True), index=column.index, name=column.name)


def as_numbers(column: pd.Series, decimal: str | None = None) -> pd.Series:
    """Return a column as floats, with NaN where a value is not a number.

    Unless ``decimal`` is given, the column's decimal mark is the one under which more values are
    numbers. If both do equally well, a value that they read differently ("1,020") is not a number.
    """
    if is_numeric(column):
        return column.astype(float)
    codes, values = pd.factorize(column)
    numbers = _parse(pd.Series(values, dtype="str"), decimal).to_numpy()
    return pd.Series(np.append(numbers, np.nan)[codes], index=column.index, name=column.name)


def _parse(text: pd.Series, decimal: str | None) -> pd.Series:
    if not text.str.contains("(?i)[0-9０-９]|true|false").any():
        return pd.Series(np.nan, index=text.index)
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC").str.replace("−", "-").str.replace("’", "'")
    text = text.str.replace(_SPACED_THOUSANDS, r"\1\2", regex=True)
    text = text.str.lower().replace(_WORDS)
    point = _read(text, _POINT, ",") if decimal != "," else None
    if point is not None and (decimal == "." or not text.str.contains(",", regex=False).any()):
        return point
    comma = _read(text, _COMMA, ".")
    if point is None or comma.count() > point.count():
        return comma
    return point if point.count() > comma.count() else point.where(point == comma)


def _read(text: pd.Series, pattern: str, grouping: str) -> pd.Series:
    digits = text.where(text.str.fullmatch(pattern)).str.replace(grouping, "", regex=False)
    return digits.str.replace(",", ".", regex=False).astype("float64[pyarrow]").astype(float)


def tidy(column: pd.Series, decimal: str | None = None) -> pd.Series:
    """Return a column as floats if every value is a number, otherwise as text."""
    if is_numeric(column):
        return column.astype(float)
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    text = as_text(column)
    numbers = as_numbers(text, decimal)
    return numbers if numbers.count() == text.count() else text


def stray_text(column: pd.Series, decimal: str | None = None) -> Bools:
    """Mark the values that are not finite numbers, in a column where most are."""
    finite = np.isfinite(as_numbers(column, decimal).to_numpy())
    return column.notna().to_numpy() & ~finite & (2 * finite.sum() >= max(column.count(), 1))


def matches(column: pd.Series, codes: Sequence[Any]) -> Bools:
    """Mark the values equal to one of ``codes``, each written as a number or as text."""
    text = pd.Series([label(code) for code in codes], dtype="str")
    if is_numeric(column):
        return column.isin(as_numbers(text).dropna()).to_numpy()
    found = column.isin(text).to_numpy()
    # The number 7 stands for "007" or "7.0" only where no value reads "7".
    spelt = set(column[found].unique())
    if numbers := [c for c in codes if not isinstance(c, str) and label(c) not in spelt]:
        found = found | as_numbers(column).isin(numbers).to_numpy()
    return found


def fold(name: object) -> str:
    """Return a column name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def find_column(names: Iterable[Any], *wanted: str) -> str | None:
    """Return the first of ``wanted`` among ``names``, ignoring case if that is unambiguous."""
    names = list(names)
    for name in wanted:
        alike = [name] if name in names else [n for n in names if fold(n) == fold(name)]
        if len(alike) == 1:
            return str(alike[0])
    return None


def require_column(names: Iterable[Any], wanted: str) -> str:
    """Like `find_column`, but list the valid names if there is no such column."""
    names = list(names)
    if (found := find_column(names, wanted)) is None:
        raise unknown("column", wanted, names)
    return found
