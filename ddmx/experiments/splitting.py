"""Split a study by a between-subject column."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import ddmx.data
from ddmx.errors import DdmxError
from ddmx.experiments.study import Study
from ddmx.experiments.units import Key, convergence_problem, fit_unit
from ddmx.inference.fitted.model import FittedModel


def groups_of(study: Study, column: str) -> dict[Any, dict[str, np.ndarray]]:
    """Return, for each level of ``column``, its subjects in each data set that has any."""
    study.require_columns(column)
    groups: dict[Any, dict[str, np.ndarray]] = {}
    for data in study.data:
        by_subject = ddmx.data.to_frame(study.trials(data), [column]).groupby("subject")[column]
        counts = by_subject.nunique()
        if (counts != 1).any():
            subject = counts.index[counts != 1][0]
            raise DdmxError(
                f"A split needs one level of {column} for each subject, but subject {subject} of "
                f"{data} has {counts[subject]}."
            )
        levels = by_subject.first()
        for level, members in levels.groupby(levels):
            groups.setdefault(_plain(level), {})[data] = members.index.to_numpy()
    return groups


def subgroup(study: Study, members: dict[str, np.ndarray], refit: bool) -> Study:
    """Return the study of some subjects. With ``refit``, pooled models are fitted to them alone."""
    subsets: dict[int, xr.Dataset] = {}

    def subset(trials: xr.Dataset, data: str) -> xr.Dataset:
        chosen = trials.isel(subject=_among(trials, members[data]))
        return subsets.setdefault(id(trials), chosen)

    units = {
        key: replace(unit, trials=subset(unit.trials, unit.data))
        for key, unit in study.units.items()
        if unit.data in members
    }
    data_sets = {data: subset(study.trials(data), data) for data in members}
    group = replace(study, data_sets=data_sets, units=units)
    pooled = [key for key in units if refit and _is_pooled(study, key)]
    sliced = {
        key: FittedModel.of(study.fitted[key]).select(members[key[0]])
        for key in units
        if key not in pooled
    }
    return replace(group, fitted=sliced | _refit(group, pooled), combined={})


def _plain(level: Any) -> Any:
    return int(level) if isinstance(level, float) and level.is_integer() else level


def _among(data: xr.Dataset | xr.DataTree, subjects: np.ndarray) -> np.ndarray:
    return pd.Index(data["subject"].to_numpy()).isin(subjects)


def _is_pooled(study: Study, key: Key) -> bool:
    return study.estimator(*key).registered.sampled or study.fitted[key]["n_shared"].item() > 0


def _refit(group: Study, keys: list[Key]) -> dict[Key, xr.DataTree]:
    units = {key: group.units[key] for key in keys}
    jobs = [
        (u.trials, u.model, group.spec(*key), u.options(group.seed)) for key, u in units.items()
    ]
    fits = dict(zip(keys, group.map(fit_unit, jobs), strict=True))
    for key, fit in fits.items():
        if problem := convergence_problem(fit):
            raise DdmxError(f"Fitted to one group alone, {units[key]} {problem}")
    return fits
