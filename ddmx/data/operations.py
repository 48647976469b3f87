"""What can be done with trials in any form: a Dataset, a table or a file."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.data import codes
from ddmx.data.filters import RowFilter
from ddmx.data.history import lag_columns, lag_names
from ddmx.data.levels import level_attrs, plain
from ddmx.data.options import Filter, History, as_list
from ddmx.data.reading.new_trials import conform, read_like
from ddmx.data.reading.reader import read_trials
from ddmx.data.row_counts import describe_trials
from ddmx.data.trials import code_once, from_frame, long_table, validated, with_codes


def as_trials(
    source: Any, like: xr.Dataset | None = None, placeholder_rt: float | None = None
) -> xr.Dataset:
    """Return validated and coded trials on (subject, trial).

    Parameters
    ----------
    source
        A Dataset with ``rt`` (s) and ``response`` (+1/-1) on (subject, trial) or on ``trial``
        alone, or anything that `ddmx.read_trials` reads without options. For three or more
        responses, see `with_responses`.
    like
        Trials that were already read. Their column names, codes, levels and kind of subject ids
        apply to ``source``. Their filters, recodes and history do not.
    placeholder_rt
        With ``like``, accept a table that has neither RTs nor responses, and give each of its
        trials this RT and the upper response.
    """
    if isinstance(source, xr.DataTree):
        source = source.to_dataset(inherit=False)
    if like is not None:
        like = as_trials(like)
        if not isinstance(source, xr.Dataset):
            return read_like(source, like, placeholder_rt)
        if not codes.is_coded(source):
            source = codes.with_responses(source, codes.response_labels(like))
        return conform(validated(source), like)
    if not isinstance(source, xr.Dataset):
        return read_trials(source)
    return code_once(validated(source))


def to_frame(trials: xr.Dataset, columns: Iterable[str] | None = None) -> pd.DataFrame:
    """Return the real trials as a long table, subject by subject.

    Parameters
    ----------
    trials
        Trials, as `as_trials` accepts them.
    columns
        The further columns to include; all by default.

    Returns
    -------
    pandas.DataFrame
        ``subject`` (its id), ``trial`` (the position along that dimension), ``rt``, ``response``,
        ``omitted`` and the columns, with NA for missing text. A column with declared levels is
        an ordered Categorical.
    """
    return long_table(as_trials(trials), columns)


def select(
    trials: xr.Dataset, keep: Filter | None = None, drop: Filter | None = None, **equal: Any
) -> xr.Dataset:
    """Return the trials that pass the filters, adding the rest to the exclusion counts.

    Parameters
    ----------
    trials
        Trials. Filters see their coded values: responses are -1 and +1, or from 0 if more than two.
    keep, drop
        Filters as in `ddmx.read_trials`.
    **equal
        More conditions to keep, as in ``select(trials, instruction="speed")``.

    Returns
    -------
    xarray.Dataset
        Trials, without the subjects who have none left.
    """
    trials = as_trials(trials)
    frame = long_table(trials)
    row_filter = RowFilter(frame["omitted"].to_numpy(), trials)
    view = frame.assign(trial=frame.get("trial_number", frame["trial"]))
    row_filter.keep(view, [*as_list(keep or {}), equal])
    row_filter.drop(view, drop or {})
    row_filter.require_rows()
    return row_filter.record(from_frame(frame[row_filter.kept], like=trials))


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
    frame = long_table(trials).drop(columns="trial")
    history = History.parse(given | {"overwrite": overwrite})
    signed = {"response", "stimulus", *codes.column_codes(trials)}
    copies = [new for new, (name, _) in lag_names(frame, history).items() if name in signed]
    lagged = from_frame(frame.assign(**lag_columns(frame, history)), like=trials)
    return as_trials(with_codes(lagged, {name: {} for name in copies}))


def summary(trials: xr.Dataset) -> str:
    """Return a few lines on the trials: their number, response mapping and exclusions."""
    return describe_trials(as_trials(trials))


def data_hash(trials: xr.Dataset) -> str:
    """Return the SHA-256 of the content and declared levels, whatever the padding or layout."""
    frame = to_frame(trials).drop(columns="trial")
    labels = codes.response_labels(frame)
    digest = hashlib.sha256(json.dumps(labels).encode() if labels else b"")
    for name in sorted(frame):
        column, levels = plain(frame[name]), []
        if name != "subject" and column.dtype.kind in "biuf":
            # NaN has many bit patterns and zero has two.
            values = np.where(column.isna(), np.nan, column.to_numpy(dtype=float) + 0.0)
        else:
            values, found = pd.factorize(column)
            levels = [str(level) for level in found]
        heading = [name, len(values), levels, *level_attrs(frame[name]).values()]
        digest.update(json.dumps(heading).encode())
        digest.update(values.astype("<f8").tobytes())
    return digest.hexdigest()
