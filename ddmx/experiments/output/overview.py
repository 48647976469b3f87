"""The overview of a study, in every report and from `ddmx check`: data, models and provenance."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd
import xarray as xr

import ddmx
from ddmx.data.row_counts import describe_mapping
from ddmx.experiments.analysis import covered_by
from ddmx.experiments.experiment import Experiment
from ddmx.experiments.output.console import Console
from ddmx.experiments.study import Study, stacked
from ddmx.experiments.units import Unit
from ddmx.report.items import Note, Table
from ddmx.report.wording import counted, listed

DIAGNOSTICS = ("rhat", "ess", "divergences")
OPTIONS = ("coding", "outlier_window", "rt_resolution", "rt_range", "deadline")


def count_trials(trials: xr.Dataset) -> int:
    """Return the number of real trials, answered or not."""
    return int(ddmx.data.is_trial(trials).sum())


def data_items(study: Study) -> Iterator[Table | Note]:
    """Yield what was read of each data set, and what was left out."""
    rows = [_data_row(study, data) for data in study.data]
    yield Table("Data sets", _informative(rows), name="summary", main=True)
    excluded = pd.DataFrame(_exclusions(study), columns=["data", "from", "reason", "rows"])
    if len(excluded):
        yield Table("Rows left out", excluded, name="exclusions", main=True)
    else:
        yield Note("No row was left out.")
    for data, trials in study.data_sets.items():
        for note in json.loads(trials.attrs.get("notes", "[]")):
            yield Note(f"{data}: {note}", warning=True)


def model_items(study: Study) -> Iterator[Table]:
    """Yield each model's parameters. A row that differs between data sets names its own."""
    for model in study.models():
        units = [unit for unit in study.units.values() if unit.model == model]
        rows = stacked({unit.data: unit.description for unit in units}, "data")
        alike = rows.groupby(list(rows.columns[1:]), sort=False)["data"]
        rows = alike.agg(", ".join).where(alike.size() < len(units), "").reset_index()
        rows = rows.iloc[rows["parameter"].factorize()[0].argsort(kind="stable")]
        kinds = listed(unit.spec().model.name for unit in units)
        methods = listed(unit.estimator.method for unit in units)
        label = study.model_label(model)
        title = f"{model}{f' ({label})' * (label != model)}: {kinds}, {methods}"
        yield Table(title, _informative(rows.rename(columns={"data": "only_for"})), name=model)


def settings_table(study: Study) -> Table:
    """Return the resolved options of every fit."""
    rows = [
        _naming(unit)
        | {option: unit.description.attrs[option] for option in OPTIONS}
        | _population(unit)
        for unit in study.units.values()
    ]
    return Table("Options of each fit", _informative(rows), name="options")


def convergence_table(study: Study) -> Table:
    """Return the state of every fit, the failed ones included."""
    rows = []
    for key, unit in study.units.items():
        row = _naming(unit) | {"converged": key not in study.problems}
        if (fit := study.fitted.get(key)) is not None:
            row |= diagnostics_of(fit) | {"estimates_at_limit": _at_limit(fit)}
        rows.append(row | {"problem": study.problems.get(key, "")})
    caption = (
        "Sampled fits show their largest R-hat and smallest effective sample size. An estimate at "
        "a limit of its search range has no meaningful standard error."
    )
    return Table("Convergence of each fit", _informative(rows), caption=caption)


def provenance_table(study: Study) -> Table:
    """Return the seed, the versions behind the fits, and each data set's source and digest."""
    rows = [("seed", str(study.seed)), ("ddmx", ddmx.__version__)]
    for fit in study.fitted.values():
        rows += json.loads(fit.attrs["provenance"])["versions"].items()
    for data in study.data:
        rows.append((f"source of {data}", study.experiment.data[data].origin))
        rows.append((f"digest of {data}", ddmx.data.data_hash(study.trials(data))))
    table = pd.DataFrame(list(dict.fromkeys(rows)), columns=["item", "value"])
    return Table("Seed, versions and data", table)


def _data_row(study: Study, data: str) -> dict[str, Any]:
    trials, declared = study.trials(data), study.experiment.data[data]
    return {
        "data": data,
        "label": declared.label or "",
        "subjects": trials.sizes["subject"],
        "trials": count_trials(trials),
        "unanswered": int(trials["omitted"].sum()),
        "median_rt": float(trials["rt"].median()),
        "responses": describe_mapping(ddmx.data.response_mapping(trials)),
    }


def _exclusions(study: Study) -> Iterator[tuple[str, str, str, int]]:
    for data in study.data:
        everywhere = ddmx.data.exclusions(study.trials(data))
        yield from ((data, "everything", why, n) for why, n in everywhere.items() if n)
        models: dict[tuple[str, int], list[str]] = {}
        for model in study.models(data):
            filtered = ddmx.data.exclusions(study.trials(data, model))
            own = {why: n - everywhere.get(why, 0) for why, n in filtered.items()}
            for why, n in (own | study.units[data, model].description.attrs["left_out"]).items():
                if n:
                    models.setdefault((why, n), []).append(model)
        for (why, n), names in models.items():
            scope = "all fits" if names == study.models(data) else f"fits of {', '.join(names)}"
            yield data, scope, why, n


def _population(unit: Unit) -> dict[str, str]:
    return {"population": unit.spec().population} if unit.estimator.registered.sampled else {}


def _naming(unit: Unit) -> dict[str, Any]:
    return {"data": unit.data, "model": unit.model, "method": unit.estimator.method}


def diagnostics_of(fit: xr.DataTree) -> dict[str, float]:
    values = {name: float(fit[name].item()) for name in DIAGNOSTICS}
    return values | {"ess": values["ess"] // 1}


def _at_limit(fit: xr.DataTree) -> int:
    flags = [flag for name, flag in fit.data_vars.items() if str(name).endswith("_at_limit")]
    return sum(int(flag.any("condition").sum()) for flag in flags)


def _informative(rows: pd.DataFrame | list[dict[str, Any]]) -> pd.DataFrame:
    """Return a table without the columns that are empty throughout."""
    frame = pd.DataFrame(rows)
    return frame.loc[:, ~(frame.isna() | (frame.astype(object) == "")).all()]


def print_plan(experiment: Experiment, study: Study) -> None:
    """Print a checked experiment's data, its resolved models and its analyses."""
    console, analyses = Console(), experiment.analyses
    console.say(experiment.title, "bold")
    items = [*data_items(study), *model_items(study)]
    if study.units:
        items.append(settings_table(study))
    for item in items:
        if isinstance(item, Table):
            console.table(item)
        else:
            console.say(item.text)
    covered = (", ".join(covered_by(one, study).data) or "(skipped)" for one in analyses)
    rows = [(one.kind, one.heading, data) for one, data in zip(analyses, covered, strict=True)]
    console.table(Table("Analyses", pd.DataFrame(rows, columns=["kind", "title", "data"])))
    console.say(f"\nThe experiment is valid. It has {counted(len(study.units), 'fit')}.")
