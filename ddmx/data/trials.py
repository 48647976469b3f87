"""The trials Dataset: its validation, and its conversion to and from a long table."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.data import codes
from ddmx.data.levels import as_factor, is_factor, level_attrs, levels_of, plain
from ddmx.errors import DdmxError, require_known
from ddmx.limits import check_limit

DIMS = ("subject", "trial")
CORE = ("rt", "response", "omitted")
_WIDEST_FIXED_TEXT = 24  # a judgement: room for the name of a level, not for HTML


def mark_coded(trials: xr.Dataset) -> xr.Dataset:
    """Mark trials as coded without changing a value, so that a stimulus of 0 means no signal."""
    if codes.is_coded(trials):
        return trials
    return with_codes(trials, {"stimulus": {}} if "stimulus" in trials else {})


def with_codes(trials: xr.Dataset, mappings: dict[str, codes.CodeMap]) -> xr.Dataset:
    """Record that columns are signed, and by which mappings."""
    return trials.assign_attrs(column_codes=json.dumps(codes.column_codes(trials) | mappings))


def code_once(trials: xr.Dataset, like: xr.Dataset | None = None) -> xr.Dataset:
    """Code the 0/1 stimulus and history of a Dataset that did not come from the reader.

    A column that ``like`` has is coded as it was there.
    """
    if codes.is_coded(trials):
        return trials
    mappings: dict[str, codes.CodeMap] = {}
    for name in sorted(column_names(trials), key=lambda name: name != "stimulus"):
        if trials[name].dtype.kind not in "biuf":
            continue
        role = "stimulus" if name == "stimulus" else (codes.history_role(name) or [None])[0]
        if role is None and trials[name].min() != -1:
            continue
        values = pd.Series(trials[name].where(is_trial(trials)).to_numpy().ravel(), dtype=float)
        if role and like is not None and name in like:
            known = codes.column_codes(like).get(name, {})
            mappings[name] = known if codes.covers(known, values) else {}
        elif role and (codes.is_zero_one(values) or trials[name].dtype == bool):
            blank = role != name and role in mappings and (trials[role] == 0).any()
            mappings[name] = {} if blank else codes.ZERO_ONE
        elif name == "stimulus" or codes.is_sided(values):
            mappings[name] = {}
        if mappings.get(name):
            signed = codes.apply_codes(pd.Series(trials[name].to_numpy().ravel()), mappings[name])
            shaped = signed.to_numpy().reshape(trials[name].shape)
            trials = trials.assign({name: (trials[name].dims, shaped)})
    return with_codes(trials, mappings)


def validated(source: xr.Dataset) -> xr.Dataset:
    """Return a Dataset on (subject, trial) with ``omitted``, refusing values that cannot be."""
    trials = _with_dims(source)
    rt, response = trials["rt"], trials["response"]
    if rt.dtype.kind not in "iuf" or response.dtype.kind not in "iuf":
        raise DdmxError("rt and response must be numbers. Use ddmx.read_trials to code them.")
    if (labels := codes.response_labels(trials)) is not None and len(labels) < 3:
        raise DdmxError(f"The attribute 'responses' is {labels}. Drop it; code two as -1 and +1.")
    omitted = trials.get("omitted", xr.zeros_like(rt, dtype=bool))
    trials = trials.assign(
        rt=rt.astype(float, copy=False),
        response=response.astype(float, copy=False),
        omitted=omitted if omitted.dtype == bool else omitted == 1,
    )
    _check_values(trials)
    # With declared levels, no formula fits a slope over the codes 0, 1, 2.
    levels = json.dumps(codes.response_codes(trials).tolist())
    factors = _response_columns(trials) if labels else []
    return trials.assign({name: trials[name].assign_attrs(levels=levels) for name in factors})


def _response_columns(trials: xr.Dataset) -> list[str]:
    """Return the further columns that hold the codes of three or more responses."""
    valid, found = codes.response_codes(trials), []
    for name in column_names(trials):
        if name == "stimulus" or codes.history_role(name) or name in codes.column_codes(trials):
            values = trials[name].where(is_trial(trials)).to_series().dropna()
            if (stray := values[~values.isin(valid)]).empty:
                found.append(name)
            elif name == "stimulus":
                raise DdmxError(
                    f"The stimulus holds {stray.iloc[0]}, but must be the code of the correct "
                    f"response, from 0 to {len(valid) - 1}. Code it so, or rename the column."
                )
    return found


def _with_dims(trials: xr.Dataset) -> xr.Dataset:
    require_known("column", ("rt", "response"), trials.variables)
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
    answered, valid = ~np.isnan(rt), codes.response_codes(trials)
    expected = "+1 or -1" if len(valid) == 2 else f"a whole number from 0 to {len(valid) - 1}"
    faults = {
        "rt must be positive and finite": answered & ((rt <= 0) | np.isinf(rt)),
        "a trial needs both rt and response, or neither": answered == np.isnan(response),
        f"response must be {expected}": answered & ~np.isin(response, valid),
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


def long_table(trials: xr.Dataset, columns: Iterable[str] | None = None) -> pd.DataFrame:
    """Return valid trials as a table; see `ddmx.data.to_frame`."""
    available = column_names(trials)
    wanted = available if columns is None else [columns] if isinstance(columns, str) else columns
    real = is_trial(trials).to_numpy()
    subject, trial = np.nonzero(real)
    table = {"subject": trials.indexes["subject"].take(subject).array, "trial": trial}
    names = [name for name in dict.fromkeys([*CORE, *wanted]) if name not in DIMS]
    require_known("column", names, available)
    for name in names:
        values = trials.variables[name].set_dims(trials["rt"].sizes).to_numpy()[real]
        if values.dtype.kind in "OUT":
            text = pd.Series(values, dtype="str")
            values = text.mask(text == "")
        table[name] = as_factor(pd.Series(values, name=name, copy=False), levels_of(trials[name]))
    frame = pd.DataFrame(table, copy=False)
    if codes.response_labels(trials) is None:
        return codes.mark_table(frame, codes.column_codes(trials))
    frame.attrs["responses"] = trials.attrs["responses"]
    frame.attrs["response_columns"] = ["response", *_response_columns(trials)]
    return frame


def from_frame(frame: pd.DataFrame, like: xr.Dataset | None = None) -> xr.Dataset:
    """Pad a table of coded trials into a Dataset.

    Subjects come in order of appearance, or in the order of a categorical ``subject`` column.
    Other categorical columns keep their order as declared levels. Attributes are those of ``like``.
    """
    row, subjects = pd.factorize(frame["subject"], sort=is_factor(frame["subject"]))
    position = pd.Series(row).groupby(row).cumcount().to_numpy()
    shape = (len(subjects), int(position.max()) + 1)
    check_limit("subjects", shape[0], "Check that `subject` names the right column.")
    remedy = "Every subject is padded to the longest: check `subject`, or read fewer columns."
    check_limit("bytes in one array", 8 * shape[0] * shape[1] * frame.shape[1], remedy)
    variables = {}
    for name, column in frame.drop(columns=list(DIMS), errors="ignore").items():
        values, fill = _storable(plain(column))
        padded = np.full(shape, fill, dtype=values.dtype)
        padded[row, position] = values
        variables[name] = (DIMS, padded, level_attrs(column))
    coords = {"subject": np.array(subjects.tolist()), "trial": np.arange(shape[1])}
    if like is None:
        return codes.with_responses(xr.Dataset(variables, coords), codes.response_labels(frame))
    return xr.Dataset(variables, coords, dict(like.attrs))


def _storable(column: pd.Series) -> tuple[np.ndarray, Any]:
    if column.name == "omitted":
        return column.to_numpy(dtype=bool), False
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float), np.nan
    index, levels = pd.factorize(column)
    text = [*map(str, levels.tolist()), ""]
    # Fixed-width text would cost every trial the room of the longest value.
    narrow = max(map(len, text)) <= _WIDEST_FIXED_TEXT
    return np.array(text, dtype=str if narrow else object)[index], ""
