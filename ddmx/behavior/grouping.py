"""Trials as (repeat, trial) arrays, grouped by subject and condition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Floats, Ints
from ddmx.data import as_trials, is_trial, to_frame
from ddmx.data.codes import side
from ddmx.data.conditions import as_array, combinations
from ddmx.data.levels import level_attrs, plain
from ddmx.errors import DdmxError

By = str | Sequence[str] | None
_PLOTTING_POSITIONS = {"linear": 1.0, "hazen": 0.5}


class Grouped:
    """Observed or simulated trials in groups, one for each subject and condition.

    ``rt`` and ``response`` have a row for each repeat, or one row for observed trials. Trials
    without a value of ``by`` are left out.
    """

    def __init__(self, trials: Any, by: By = None, columns: Sequence[str] = ()) -> None:
        self.by = list(dict.fromkeys([by] if isinstance(by, str) else by or ()))
        self.repeated = isinstance(trials, xr.Dataset) and "repeat" in trials.dims
        self.trials = as_trials(trials.isel(repeat=0, drop=True) if self.repeated else trials)
        if self.repeated and (varying := {"rt", "response", "omitted"} & set(self.by)):
            raise DdmxError(f"Simulated trials cannot be grouped by their {varying.pop()}.")
        frame = to_frame(self.trials, [*self.by, *columns])
        known = frame[self.by].notna().all(axis="columns").to_numpy()
        self.frame = frame[known]
        real = is_trial(self.trials).to_numpy()
        self.subject = np.nonzero(real)[0][known]
        places = np.flatnonzero(real)[known]
        source = (trials if self.repeated else self.trials)[["rt", "response"]]
        source = source.transpose(..., "subject", "trial")
        self.rt = source["rt"].to_numpy().reshape(-1, real.size).take(places, axis=1)
        self.response = source["response"].to_numpy().reshape(-1, real.size).take(places, axis=1)
        self.coords: dict[str, Any] = {"subject": self.trials["subject"].variable}
        if self.repeated and "repeat" in trials.coords:
            self.coords["repeat"] = trials["repeat"].variable
        condition, conditions = combinations(self.frame, self.by)
        if self.by:
            self.coords["condition"] = as_array(conditions.index)
        for name, levels in conditions.items():
            if name not in ("subject", "condition", "repeat"):
                self.coords[str(name)] = "condition", as_array(plain(levels)), level_attrs(levels)
        self.shape = len(real), len(conditions)
        self.group = self.subject * self.shape[1] + condition

    def sign(self, name: str) -> Floats:
        """Return the side that a column names: +1, -1, or NaN. It needs two responses."""
        return side(self.trials, self.frame[name])

    def total(self, values: np.ndarray) -> Floats:
        """Add up values by (repeat, group)."""
        size = self.shape[0] * self.shape[1]
        rows = np.broadcast_to(values, self.rt.shape)
        return np.array([np.bincount(self.group, row, size) for row in rows])

    def mean(self, values: np.ndarray) -> Floats:
        """Average values by (repeat, group), leaving out NaN."""
        known = ~np.isnan(values)
        return ratio(self.total(np.where(known, values, 0.0)), self.total(known))

    def members(self) -> list[Ints]:
        """Return the trials of each group."""
        order = np.argsort(self.group, kind="stable")
        counts = np.bincount(self.group, minlength=self.shape[0] * self.shape[1])
        return np.split(order, np.cumsum(counts)[:-1])

    def label(self, values: np.ndarray, *extra: str, name: str | None = None) -> xr.DataArray:
        """Label an array on (repeat, group, *extra), without the dimensions not asked for."""
        shaped = values.reshape(len(values), *self.shape, *values.shape[2:])
        array = xr.DataArray(shaped, dims=("repeat", "subject", "condition", *extra), name=name)
        unused = {"repeat": not self.repeated, "condition": not self.by}
        array = array.isel({dim: 0 for dim, drop in unused.items() if drop})
        return array.assign_coords({k: v for k, v in self.coords.items() if k not in extra})


def ratio(part: np.ndarray, whole: np.ndarray) -> Floats:
    """Divide, giving NaN where there is nothing to divide by."""
    return part / np.where(whole > 0, whole, np.nan)


def subject_levels(trials: xr.Dataset, column: str) -> pd.Series:
    """Return each subject's level of a column, refusing one that varies within a subject."""
    values = to_frame(trials, [column]).groupby("subject", sort=False)[column]
    if (wrong := values.nunique() != 1).any():
        raise DdmxError(
            f"{column!r} is not a between-subject factor: subject {wrong.idxmax()} has "
            f"{values.nunique()[wrong.idxmax()]} values of it."
        )
    return values.first()


def same(first: np.ndarray, second: np.ndarray | float) -> Floats:
    """Return 1 where two responses are the same, 0 where not, and NaN where one is missing."""
    return np.where(np.isnan(first + second), np.nan, first == second)


def row_quantiles(values: Floats, quantiles: Sequence[float], method: str = "linear") -> Floats:
    """Return quantiles on the last axis: `numpy.nanquantile` without its slow loop over rows."""
    if values.shape[-1] == 0:
        return np.full((*values.shape[:-1], len(quantiles)), np.nan)
    ordered, offset = np.sort(values), _PLOTTING_POSITIONS[method]
    count = (~np.isnan(ordered)).sum(axis=-1, keepdims=True)
    place = (count + 1 - 2 * offset) * np.asarray(quantiles) + offset - 1
    # Rounding keeps a quantile that falls on a value from landing just beside it.
    place = np.clip(place.round(9), 0, np.maximum(count - 1, 0))
    low, high = (np.take_along_axis(ordered, f(place).astype(int), -1) for f in (np.floor, np.ceil))
    return low + (high - low) * (place % 1)


def check_quantiles(quantiles: Sequence[float]) -> list[float]:
    """Refuse quantiles that do not rise within [0, 1]."""
    values = np.atleast_1d(np.asarray(quantiles, dtype=float))
    if not (values.size and values[0] >= 0 and values[-1] <= 1 and (np.diff(values) > 0).all()):
        raise DdmxError(f"quantiles must rise from 0 to 1; got {values.tolist()}.")
    return values.tolist()
