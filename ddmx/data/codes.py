"""The codes of the responses, the mappings that lead to them, and the record of both.

A mapping gives each code, as text, its side (+1 or -1), or its position among three or more
responses. An empty one stands for numbers that are signed already, and `REVERSED` for signed
numbers that point the other way.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Floats
from ddmx.data.columns import as_numbers, fold, is_numeric, label, listed, matches
from ddmx.data.levels import plain
from ddmx.errors import DdmxError
from ddmx.responses import codes_of

CodeMap: TypeAlias = dict[str, int]
ZERO_ONE: CodeMap = {"1": 1, "0": -1}
PLUS_MINUS: CodeMap = {"1": 1, "-1": -1}
MINUS_PLUS: CodeMap = {"-1": 1, "1": -1}
REVERSED: CodeMap = {"negative": 1, "positive": -1}
_MARK = "ddmx_coded"


def response_labels(trials: xr.Dataset | pd.DataFrame) -> list[Any] | None:
    """Return the labels of three or more responses in the order of their codes, or None for two."""
    stored = trials.attrs.get("responses")
    return None if stored is None else list(json.loads(stored))


def response_codes(trials: xr.Dataset) -> Floats:
    """Return the values that ``response`` can take: -1 and +1, or 0 to N - 1 for more than two."""
    labels = response_labels(trials)
    return codes_of(2 if labels is None else len(labels))


def with_responses(trials: xr.Dataset, labels: Iterable[Any] | None) -> xr.Dataset:
    """Declare the responses of trials that are coded already. No value changes.

    Parameters
    ----------
    trials
        Trials whose ``response``, and ``stimulus`` if they have one, are positions in ``labels``.
    labels
        Three or more labels, as text or numbers. Two labels, or None, declare ordinary trials,
        whose responses are -1 and +1.
    """
    trials = trials.copy()
    trials.attrs.pop("responses", None)
    if labels is None:
        return trials
    names = [name.item() if isinstance(name, np.generic) else name for name in labels]
    if len(names) < 2 or len(set(names)) < len(names):
        raise DdmxError(f"List two or more responses, each once, not {names}.")
    return trials if len(names) == 2 else trials.assign_attrs(responses=json.dumps(names))


def require_two_responses(trials: xr.Dataset, what: str) -> None:
    """Refuse trials with three or more responses, saying that ``what`` needs two."""
    if labels := response_labels(trials):
        raise DdmxError(
            f"{what} needs two responses, but these trials have {len(labels)}: {labels}. Divide "
            "them in two with `upper` and `lower` in read_trials."
        )


def sides_of(upper: Sequence[Any], lower: Sequence[Any]) -> CodeMap:
    """Return the mapping of these codes."""
    return {label(code): 1 for code in upper} | {label(code): -1 for code in lower}


def mapping_of(labels: Sequence[Any]) -> CodeMap:
    """Return the mapping of listed responses: lower and upper for two, or else their positions."""
    if len(labels) == 2:
        return sides_of(labels[1:], labels[:1])
    return {label(code): position for position, code in enumerate(labels)}


def is_conventional(mapping: CodeMap) -> bool:
    """Say whether a mapping is one that goes without saying: 0/1, -1/+1 or signed."""
    return mapping.items() <= (ZERO_ONE | PLUS_MINUS).items()


def is_signed(mapping: CodeMap) -> bool:
    """Say whether a mapping takes any signed number, rather than listed codes."""
    return mapping in ({}, REVERSED)


def apply_codes(column: pd.Series, mapping: CodeMap, decimal: str | None = None) -> pd.Series:
    """Return a column in the codes of the trials, with NaN for what the mapping lacks."""
    if is_signed(mapping):
        numbers = as_numbers(column, decimal)
        return (0 - numbers if mapping else numbers).where(np.isfinite(numbers))
    # As a number, the code 1 also finds "1.0" in a column of text.
    codes = {int(c) if re.fullmatch(r"0|-?[1-9]\d*", c) else c: to for c, to in mapping.items()}
    targets = list(dict.fromkeys(mapping.values()))
    found = [matches(column, [c for c, to in codes.items() if to == target]) for target in targets]
    return pd.Series(np.select(found, targets, np.nan), index=column.index, name=column.name)


def covers(mapping: CodeMap, column: pd.Series) -> bool:
    """Say whether a mapping codes every value of a column."""
    return bool(apply_codes(column.dropna().drop_duplicates(), mapping).notna().all())


def is_zero_one(column: pd.Series) -> bool:
    """Say whether a column holds both 0 and 1, and nothing else."""
    return is_numeric(column) and set(column.dropna().unique()) == {0, 1}


def is_sided(column: pd.Series) -> bool:
    """Say whether a column holds -1, and besides it only 0 and +1."""
    return is_numeric(column) and column.min() == -1 and column.dropna().isin([-1, 0, 1]).all()


def history_role(name: object) -> tuple[str, int] | None:
    """Return the role and the lag that a name such as ``prev2resp`` stands for."""
    found = re.fullmatch(r"prev([1-9][0-9]{0,3})?(resp|stim)", fold(name))
    if found is None:
        return None
    return "response" if found[2] == "resp" else "stimulus", int(found[1] or 1)


def column_codes(trials: xr.Dataset) -> dict[str, CodeMap]:
    """Return the columns known to be coded, each with the mapping that made it so."""
    return dict(json.loads(trials.attrs.get("column_codes", "{}")))


def response_mapping(trials: xr.Dataset) -> CodeMap:
    """Return the file's response codes, each with its own: +1 (upper) or -1, or 0, 1, 2, ..."""
    if labels := response_labels(trials):
        return mapping_of(labels)
    return dict(json.loads(trials.attrs.get("response_mapping", "{}")))


def is_coded(trials: xr.Dataset) -> bool:
    """Say whether the codes of these trials have been decided."""
    return any(key in trials.attrs for key in ("column_codes", "response_mapping", "responses"))


def mark_table(frame: pd.DataFrame, signed: Iterable[str] = ()) -> pd.DataFrame:
    """Note in a table's ``attrs`` that its response, stimulus, history and ``signed`` are coded."""
    named = {"response", "stimulus", *signed}
    columns = [name for name in frame if name in named or history_role(name)]
    frame.attrs[_MARK] = {name: _span(frame[name]) for name in columns if is_numeric(frame[name])}
    return frame


def coded_columns(frame: pd.DataFrame) -> set[str]:
    """Return the marked columns of a table, but none that has since been given other codes."""
    found = set()
    for name, (low, high, zero) in frame.attrs.get(_MARK, {}).items():
        if name in frame.columns and frame.columns.is_unique and is_numeric(frame[name]):
            now = _span(frame[name])
            found |= {name} if now[0] >= low and now[1] <= high and (zero or not now[2]) else set()
    return found


def as_labels(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the coded columns of a table with three or more responses, as the labels again."""
    labels, named = response_labels(frame) or [], frame.attrs.get("response_columns", ())
    columns = {name: plain(frame[name]) for name in named if name in frame}
    return {
        name: column.map(dict(enumerate(labels))).astype(pd.CategoricalDtype(labels))
        for name, column in columns.items()
        if column.dropna().isin(range(len(labels))).all()
    }


def _span(column: pd.Series) -> tuple[float, float, bool]:
    values = column.to_numpy(dtype=float)
    ends = np.nanmin(values, initial=-1), np.nanmax(values, initial=1)
    return float(ends[0]), float(ends[1]), bool((values == 0).any())


def side(trials: xr.Dataset, column: pd.Series) -> Floats:
    """Return the side that a column of coded trials names: +1, -1, or NaN for none.

    A column that the reader did not code is taken to hold signs or the file's response codes.
    """
    name, column = str(column.name), plain(column)
    require_two_responses(trials, f"Taking {name!r} as a side")
    responses = response_mapping(trials) or PLUS_MINUS
    candidates = [responses, ZERO_ONE] if responses.items() <= PLUS_MINUS.items() else [responses]
    if name == "stimulus" or name in column_codes(trials):
        candidates = [{}]
    elif is_numeric(column) and (column < 0).any():
        # Beside reversed -1/+1 responses, a sign could be the file's or the coded one.
        candidates = [] if responses == MINUS_PLUS else [responses, {}]
    for mapping in candidates:
        if covers(mapping, column):
            values = apply_codes(column, mapping).to_numpy()
            return np.where(values == 0, np.nan, np.sign(values))
    shown = listed(column.dropna().unique())
    if name == "stimulus":
        raise DdmxError(f"The stimulus must be signed, not {shown}. Read it with `stimulus_upper`.")
    if responses == MINUS_PLUS:
        raise DdmxError(
            f"Column {name!r} holds {shown}, but the responses were reversed. If it has the "
            f"file's response codes, read it with coded_like={{{name!r}: 'response'}}."
        )
    expected = "0/1" if is_conventional(responses) else "/".join(responses)
    raise DdmxError(
        f"Column {name!r} must be signed or {expected} to name a side, but holds {shown}. "
        "Make it -1 and +1 with `recode` when reading."
    )
