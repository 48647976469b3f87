"""Run an analysis group by group, splitting the study by a between-subject column."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ddmx.behavior.grouping import subject_levels
from ddmx.errors import DdmxError
from ddmx.experiments.analysis import Analysis, Figure, Item, Note, Table
from ddmx.experiments.study import Study, stacked
from ddmx.experiments.units import convergence_problem, fit_unit
from ddmx.inference.fitted.model import FittedModel
from ddmx.options import located


def groups_of(study: Study, column: str) -> dict[Any, dict[str, np.ndarray]]:
    """Return, for each level of ``column``, its subjects in each data set that has any."""
    study.require_columns(column)
    groups: dict[Any, dict[str, np.ndarray]] = {}
    for data in study.data:
        with located(f"A split of {data} needs one level of {column} for each subject"):
            levels = subject_levels(study.trials(data), column)
        for level, members in levels.groupby(levels):
            plain = int(level) if isinstance(level, float) and level.is_integer() else level
            groups.setdefault(plain, {})[data] = members.index.to_numpy()
    return groups


def by_group(analysis: Analysis, study: Study, column: str) -> Iterator[Item]:
    """Yield each group's figures and notes, and then each table with the groups stacked."""
    tables: dict[tuple[str, str, int], dict[object, Table]] = {}
    for level, members in groups_of(study, column).items():
        group = f"{column} = {level}"
        seen: Counter[tuple[str, str]] = Counter()
        for item in analysis.run(_subgroup(study, members, analysis.group_level)):
            if isinstance(item, Table):
                seen[item.title, item.name] += 1
                key = item.title, item.name, seen[item.title, item.name]
                tables.setdefault(key, {})[level] = item
            elif isinstance(item, Figure):
                yield replace(item, title=f"{item.title}, {group}", name=f"{item.name} {level}")
            else:
                yield replace(item, text=f"{group}: {item.text}")
    for parts in tables.values():
        first = next(iter(parts.values()))
        heading = f"{column} (split)" if column in first.frame else column
        frame = stacked({level: table.frame for level, table in parts.items()}, heading)
        yield replace(first, title=f"{first.title}, by {column}", frame=frame)
    if analysis.group_level:
        yield Note(
            "Hierarchical models and those with shared parameters were fitted to each group alone."
        )


def _subgroup(study: Study, members: dict[str, np.ndarray], refit: bool) -> Study:
    """Return the study of some subjects. With ``refit``, pooled models are fitted to them alone."""
    subsets: dict[int, xr.Dataset] = {}

    def subset(trials: xr.Dataset, data: str) -> xr.Dataset:
        chosen = trials.isel(subject=trials.indexes["subject"].isin(members[data]))
        return subsets.setdefault(id(trials), chosen)

    covered = [unit for unit in study.units.values() if unit.data in members]
    units = {unit.key: replace(unit, trials=subset(unit.trials, unit.data)) for unit in covered}
    data_sets = {data: subset(study.trials(data), data) for data in members}
    group = replace(study, data_sets=data_sets, units=units)
    shared = [key for key in units if study.fitted[key]["n_shared"].item() > 0]
    pooled = [u for u in units.values() if u.estimator.registered.sampled or u.key in shared]
    pooled = pooled if refit else []
    jobs = [(u.trials, u.model, group.spec(*u.key), u.options(group.seed)) for u in pooled]
    fitted = {}
    for unit, fit in zip(pooled, group.map(fit_unit, jobs), strict=True):
        if problem := convergence_problem(fit):
            raise DdmxError(f"Fitted to one group alone, {unit} {problem}")
        fitted[unit.key] = fit
    for key in [key for key in units if key not in fitted]:
        fitted[key] = FittedModel.of(study.fitted[key]).select(members[key[0]])
    return replace(group, fitted=fitted, combined={})
