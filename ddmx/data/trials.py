"""The trials Dataset: its validation, its long form and its digest."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.errors import DdmxError, unknown
from ddmx.limits import check_limit

DIMS = ("subject", "trial")
CORE = ("rt", "response", "omitted")
_WIDEST_FIXED_TEXT = 24


def as_trials(source: Any) -> xr.Dataset:
    """Return validated trials on (subject, trial).

    Parameters
    ----------
    source
        A Dataset with ``rt`` (s) and ``response`` (+1/-1) on (subject, trial) or on ``trial``
        alone, or anything that `ddmx.read_trials` reads without options.
    """
    if isinstance(source, xr.DataTree):
        source = source.to_dataset(inherit=False)
    if not isinstance(source, xr.Dataset):
        from ddmx.data.reader import read_trials

        return read_trials(source)
    trials = _with_dims(source)
    rt, response = trials["rt"], trials["response"]
    if rt.dtype.kind not in "iuf" or response.dtype.kind not in "iuf":
        raise DdmxError("rt and response must be numbers. Use ddmx.read_trials to code them.")
    omitted = trials.get("omitted", xr.zeros_like(rt, dtype=bool))
    trials = trials.assign(
        rt=rt.astype(float, copy=False),
        response=response.astype(float, copy=False),
        omitted=omitted if omitted.dtype == bool else omitted == 1,
    )
    _check_values(trials)
    return trials


def _with_dims(trials: xr.Dataset) -> xr.Dataset:
    for name in ("rt", "response"):
        if name not in trials:
            raise unknown("column", name, trials.data_vars)
    if "subject" not in trials.dims:
        if trials.get("subject", xr.DataArray()).ndim:
            raise DdmxError("subject is not a dimension. Use read_trials(data.to_dataframe()).")
        trials = trials.expand_dims("subject" if "subject" in trials.coords else {"subject": [1]})
    for name in ("rt", "response"):
        if set(trials[name].dims) != set(DIMS):
            raise DdmxError(f"{name} must lie on {DIMS}, not on {trials[name].dims}.")
    if "subject" not in trials.coords:
        trials = trials.assign_coords(subject=np.arange(1, trials.sizes["subject"] + 1))
    if not trials.indexes["subject"].is_unique:
        raise DdmxError("Two subjects have the same id. Give each its own.")
    check_limit("subjects", trials.sizes["subject"], "Analyse them in groups.")
    return trials.transpose(*DIMS, ...)


def _check_values(trials: xr.Dataset) -> None:
    rt, response, omitted = (trials[name].to_numpy() for name in CORE)
    answered = ~np.isnan(rt)
    faults = {
        "rt must be positive and finite": answered & ((rt <= 0) | np.isinf(rt)),
        "a trial needs both rt and response, or neither": answered == np.isnan(response),
        "response must be +1 or -1": answered & (np.abs(response) != 1),
        "an omitted trial cannot have an rt": answered & omitted,
    }
    for rule, broken in faults.items():
        if broken.any():
            at = tuple(np.argwhere(broken)[0])
            raise DdmxError(
                f"Subject {trials['subject'].values[at[0]]}, trial {at[1]} has rt {rt[at]:g} and "
                f"response {response[at]:g}, but {rule}. ddmx.read_trials codes raw data."
            )
    if not (answered | omitted).any():
        raise DdmxError("There are no trials.")


def is_trial(trials: xr.Dataset) -> xr.DataArray:
    """Mark the real trials, answered or not, as opposed to the padding."""
    answered = trials["rt"].notnull()
    return answered | (trials["omitted"] == 1) if "omitted" in trials else answered


def column_names(trials: xr.Dataset) -> list[str]:
    """Return the names of the variables that have a value for each trial or subject."""
    return [
        str(name)
        for name, variable in trials.variables.items()
        if name not in DIMS and variable.dims and set(variable.dims) <= set(DIMS)
    ]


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
        ``omitted`` and the columns, with NA for missing text.
    """
    trials = as_trials(trials)
    available = column_names(trials)
    wanted = available if columns is None else [columns] if isinstance(columns, str) else columns
    real = is_trial(trials).to_numpy()
    subject, trial = np.nonzero(real)
    table = {"subject": trials.indexes["subject"].take(subject).array, "trial": trial}
    for name in dict.fromkeys([*CORE, *wanted]):
        if name in DIMS:
            continue
        if name not in available:
            raise unknown("column", name, available)
        values = trials.variables[name].set_dims(trials["rt"].sizes).to_numpy()[real]
        if values.dtype.kind in "OUT":
            text = pd.Series(values, dtype="str")
            values = text.mask(text == "")
        table[name] = values
    return pd.DataFrame(table, copy=False)


def from_frame(frame: pd.DataFrame, like: xr.Dataset | None = None) -> xr.Dataset:
    """Pad a table of coded trials into a Dataset.

    Subjects come in order of appearance, or in the order of a categorical ``subject`` column.
    Attributes are those of ``like``.
    """
    ordered = isinstance(frame["subject"].dtype, pd.CategoricalDtype)
    codes, subjects = pd.factorize(frame["subject"], sort=ordered)
    position = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    shape = (len(subjects), int(position.max()) + 1)
    check_limit("subjects", shape[0], "Check that `subject` names the right column.")
    check_limit(
        "bytes in one array",
        8 * shape[0] * shape[1] * frame.shape[1],
        "Every subject is padded to the longest: check `subject`, or read fewer columns.",
    )
    variables = {}
    for name, column in frame.drop(columns="subject").items():
        values, fill = _storable(column)
        padded = np.full(shape, fill, dtype=values.dtype)
        padded[codes, position] = values
        variables[name] = (DIMS, padded)
    coords = {"subject": np.array(subjects.tolist()), "trial": np.arange(shape[1])}
    return xr.Dataset(variables, coords, attrs={} if like is None else dict(like.attrs))


def _storable(column: pd.Series) -> tuple[np.ndarray, Any]:
    if column.name == "omitted":
        return column.to_numpy(dtype=bool), False
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float), np.nan
    codes, levels = pd.factorize(column)
    text = [*map(str, levels.tolist()), ""]
    # Fixed-width text would cost every trial the room of the longest cell.
    narrow = max(map(len, text)) <= _WIDEST_FIXED_TEXT
    return np.array(text, dtype=str if narrow else object)[codes], ""


def data_hash(trials: xr.Dataset) -> str:
    """Return the SHA-256 of the trials' content, whatever their padding and column order."""
    frame = to_frame(trials).drop(columns="trial")
    digest = hashlib.sha256()
    for name in sorted(frame):
        column, levels = frame[name], []
        if name != "subject" and column.dtype.kind in "biuf":
            # NaN has many bit patterns and zero has two.
            values = np.where(column.isna(), np.nan, column.to_numpy(dtype=float) + 0.0)
        else:
            values, found = pd.factorize(column)
            levels = [str(level) for level in found]
        digest.update(json.dumps([name, len(values), levels]).encode())
        digest.update(values.astype("<f8").tobytes())
    return digest.hexdigest()
