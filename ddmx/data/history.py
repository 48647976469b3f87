"""Lagged columns that stop at the edges of subjects, sessions and blocks."""

from typing import Literal

import numpy as np
import pandas as pd

from ddmx.data.columns import as_numbers, find_column, require_column
from ddmx.data.options import History
from ddmx.errors import DdmxError

_SHORT_NAMES = {"response": "resp", "stimulus": "stim", "rt": "rt"}
_EDGES = ("session", "block", "run")


def lag_names(frame: pd.DataFrame, history: History) -> dict[str, tuple[str, int]]:
    """Return the name of each lagged column, with the column that it copies and its lag."""
    wanted = history.columns or [name for name in ("response", "stimulus") if name in frame]
    names = [require_column(frame, name) for name in wanted]
    return {
        f"prev{lag if lag > 1 else ''}{_SHORT_NAMES.get(name, '_' + name)}": (name, lag)
        for lag in history.lags
        for name in names
    }


def lag_columns(
    frame: pd.DataFrame, history: History, files: np.ndarray | None = None
) -> dict[str, pd.Series]:
    """Return the lagged columns of a long table; ``files`` says which file each row is from."""
    names = lag_names(frame, history)
    order = np.argsort(pd.factorize(frame["subject"])[0], kind="stable")
    rows = frame.iloc[order].reset_index(drop=True)
    keys = _edge_keys(rows, history.within) + ([] if files is None else [files[order]])
    stretch = np.cumsum(np.diff(keys, axis=1, prepend=-2).any(axis=0))  # numbers the unbroken runs
    counter = _counter(rows, history.counter)
    lagged = {}
    for lag in history.lags:
        source = np.empty(len(frame), dtype=int)
        earlier = _earlier_row(stretch, counter, lag)
        source[order] = np.where(earlier < 0, -1, order[earlier])
        for new, name in ((new, name) for new, (name, at) in names.items() if at == lag):
            if new in frame and not history.overwrite:
                raise DdmxError(f"The trials already have {new!r}. Use it, or set `overwrite`.")
            column = frame[name].astype(float) if frame[name].dtype.kind in "biu" else frame[name]
            lagged[new] = pd.Series(column.array.take(source, allow_fill=True), index=frame.index)
    return lagged


def _edge_keys(rows: pd.DataFrame, within: list[str] | None) -> list[np.ndarray]:
    """Return, as integers, each column in which a change ends the history."""
    if within is None:
        within = [found for name in _EDGES if (found := find_column(rows, name))]
    return [pd.factorize(rows[require_column(rows, name)])[0] for name in ["subject", *within]]


def _counter(rows: pd.DataFrame, name: str | Literal[False] | None) -> np.ndarray:
    if name:
        return as_numbers(rows[require_column(rows, name)]).to_numpy()
    if name is None and (found := find_column(rows, "trial_number")):
        numbers = as_numbers(rows[found]).to_numpy()
        if 2 * np.sum(np.diff(numbers) == 1) >= len(rows) - rows["subject"].nunique():
            return numbers
    return np.arange(len(rows), dtype=float)


def _earlier_row(stretch: np.ndarray, counter: np.ndarray, lag: int) -> np.ndarray:
    """Return the row ``lag`` trials back, or -1. Gaps can bring it nearer than ``lag`` rows."""
    stretch = stretch + np.cumsum(~(np.diff(counter, prepend=-np.inf) > 0))
    earlier = np.full(len(stretch), -1)
    for back in range(1, min(lag + 1, len(stretch))):
        found = (stretch[back:] == stretch[:-back]) & (counter[back:] - counter[:-back] == lag)
        earlier[back:][found] = np.flatnonzero(found)
    return earlier
