"""Lagged columns that stop at the edges of subjects, sessions and blocks."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.data.codes import column_codes
from ddmx.data.columns import as_numbers, find_column, require_column
from ddmx.data.options import History
from ddmx.data.trials import as_trials, from_frame, to_frame, with_codes
from ddmx.errors import DdmxError

_SHORT_NAMES = {"response": "resp", "stimulus": "stim", "rt": "rt"}
_EDGES = ("session", "block", "run")


def add_history(
    trials: xr.Dataset,
    columns: str | Sequence[str] | None = None,
    lags: int | Sequence[int] = 1,
    within: str | Sequence[str] | None = None,
    counter: str | Literal[False] | None = None,
    overwrite: bool = False,
) -> xr.Dataset:
    """Add columns that hold what happened on earlier trials.

    They are called ``prevresp``, ``prevstim``, ``prevrt`` and ``prev_<column>`` at lag 1,
    ``prev2resp`` at lag 2, and so on. They are missing where there is no such trial.

    Parameters
    ----------
    trials
        Trials in the order in which they were run.
    columns
        The columns to lag: by default the response, and the stimulus if there is one.
    lags
        One lag, or several.
    within
        A change in any of these columns ends the history. By default they are whichever of
        ``session``, ``block`` and ``run`` exist.
    counter
        A column that rises by 1 from trial to trial, so that a gap shows a removed trial. By
        default ``trial_number``, if most of its steps are 1. False takes the rows as they come.
    overwrite
        Replace columns of the same name instead of refusing.
    """
    trials = as_trials(trials)
    given = {"columns": columns, "lags": lags, "within": within, "counter": counter}
    frame = to_frame(trials).drop(columns="trial")
    history = History.parse(given | {"overwrite": overwrite})
    signed = {"response", "stimulus", *column_codes(trials)}
    copies = [new for new, (name, _) in lag_names(frame, history).items() if name in signed]
    lagged = from_frame(frame.assign(**lag_columns(frame, history)), like=trials)
    return as_trials(with_codes(lagged, {name: {} for name in copies}))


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
    stretch = _stretches(rows, history.within, None if files is None else files[order])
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


def _stretches(
    rows: pd.DataFrame, within: list[str] | None, files: np.ndarray | None
) -> np.ndarray:
    """Number the unbroken runs of rows."""
    if within is None:
        within = [found for name in _EDGES if (found := find_column(rows, name))]
    keys = [pd.factorize(rows[require_column(rows, name)])[0] for name in ["subject", *within]]
    keys += [] if files is None else [files]
    return np.cumsum(np.diff(keys, axis=1, prepend=-2).any(axis=0))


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
