"""Read an experiment's data and check all that can be checked before fitting."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import xarray as xr

import ddmx.data
from ddmx.data.cutoffs import Cutoffs
from ddmx.errors import DdmxError, require_known
from ddmx.experiments.analysis import Analysis, covered_by
from ddmx.experiments.experiment import Experiment, load_experiment
from ddmx.experiments.splitting import groups_of
from ddmx.experiments.study import Study
from ddmx.experiments.units import Key, Unit
from ddmx.options import located


def check(experiment: Experiment | str | Path, say: Callable[[str], object] = print) -> Study:
    """Validate an experiment against its data without fitting, or raise `DdmxError`.

    Parameters
    ----------
    experiment
        An `Experiment`, or the path of an experiment file.
    say
        Receives a line for each optional data set or dependent fit that is skipped.

    Returns
    -------
    Study
        The trials and resolved models.
    """
    if not isinstance(experiment, Experiment):
        experiment = load_experiment(experiment)
    data_sets = _read(experiment, say)
    study = Study(experiment, data_sets, _in_stages(_units(experiment, data_sets), experiment, say))
    for index, analysis in enumerate(experiment.analyses):
        with located(f"analyses.{index} ({analysis.kind or analysis.heading})"):
            _check_analysis(analysis, study)
    return study


def _read(experiment: Experiment, say: Callable[[str], object]) -> dict[str, xr.Dataset]:
    data_sets = {}
    for name, data in experiment.data.items():
        with located(f"data.{name}"):
            try:
                data_sets[name] = data.read(name, experiment.folder, experiment.seed)
            except ddmx.data.UnavailableError as error:
                if not data.optional:
                    raise
                say(f"Skipped the optional data set {name}: {error}")
    if not data_sets:
        raise DdmxError("None of the experiment's data sets is available.")
    return data_sets


def _units(experiment: Experiment, data_sets: dict[str, xr.Dataset]) -> dict[Key, Unit]:
    units = {}
    for data, trials in data_sets.items():
        declared = list(_declared_units(experiment, data, trials))
        for unit in declared:
            unit = units[data, unit.model] = _made_comparable(unit, declared)
            with located(f"models.{unit}"):
                unit.description  # noqa: B018
    return units


def _declared_units(experiment: Experiment, data: str, trials: xr.Dataset) -> Iterator[Unit]:
    # Models that keep the same rows share one object, which is how they are known to match.
    filtered = {repr((None, None)): trials}
    for model in experiment.models:
        with located(f"models.{model} on {data}"):
            if (declared := experiment.resolve(model, data)) is None:
                continue
            rules = declared.keep, declared.drop
            if repr(rules) not in filtered:
                selected = ddmx.data.select(trials, *rules)
                records = ddmx.data.exclusions, Cutoffs.of
                same = all(record(selected) == record(trials) for record in records)
                filtered[repr(rules)] = trials if same else selected
            unit = Unit(data, model, declared, filtered[repr(rules)])
            unit.incomplete_columns  # noqa: B018
        yield unit


def _made_comparable(unit: Unit, units: list[Unit]) -> Unit:
    """Return a unit that is fitted as in one call of `ddmx.fit` with the comparable models."""
    method, binned = unit.estimator.method, unit.estimator.registered.binned
    alike = [u for u in units if u.trials is unit.trials and u.estimator.method == method]
    require = {column for other in alike for column in other.incomplete_columns}
    bin_by = {column for other in alike for column in other.spec().columns if binned}
    return replace(unit, require=tuple(sorted(require)), bin_by=tuple(sorted(bin_by)))


def _in_stages(
    units: dict[Key, Unit], experiment: Experiment, say: Callable[[str], object]
) -> dict[Key, Unit]:
    """Check what staged fits refer to, and drop those that need a skipped data set."""
    try:
        order = list(TopologicalSorter({k: unit.needs for k, unit in units.items()}).static_order())
    except CycleError as error:
        circle = " -> ".join(str(units[key]) for key in error.args[1])
        raise DdmxError(f"These fits wait for one another: {circle}.") from None
    kept: dict[Key, Unit] = {}
    for unit in (units[key] for key in order if key in units):
        with located(f"models.{unit}"):
            for source, parameter in unit.staged.values():
                _check_source(unit, source, parameter, units, experiment)
        if all(key in kept for key in unit.needs):
            kept[unit.key] = unit
        else:
            say(f"Skipped {unit}, which needs a fit to a skipped data set.")
    return {key: unit for key, unit in units.items() if key in kept}


def _check_source(
    unit: Unit, source: Key, parameter: str, units: dict[Key, Unit], experiment: Experiment
) -> None:
    data, model = source
    require_known("data set", [data], experiment.data)
    fitted = [name for name in experiment.models if experiment.resolve(name, data)]
    require_known(f"model of {data}", [model], fitted)
    if source not in units:
        return
    parameters = list(units[source].description["parameter"])
    require_known(f"parameter of {model}", [parameter], parameters)
    for column in units[source].spec().columns_of(parameter):
        if column not in unit.trials.variables:
            raise DdmxError(f"{parameter} of {model} depends on {column}, which {unit.data} lacks.")
    known = units[source].trials.indexes["subject"]
    if absent := [subject for subject in unit.trials.indexes["subject"] if subject not in known]:
        raise DdmxError(f"Subject {absent[0]} is not in {data}, so it has no {parameter} to take.")


def _check_analysis(analysis: Analysis, study: Study) -> None:
    covered = covered_by(analysis, study)
    if covered.data:
        for name in covered.data if analysis.needs_two_responses else ():
            ddmx.data.require_two_responses(covered.trials(name), f"On {name}, it")
        if analysis.split:
            groups_of(covered, analysis.split)
        analysis.check(covered)
        return
    experiment = study.experiment
    data, models = analysis.data or experiment.data, analysis.models or experiment.models
    if analysis.uses_fits and not any(experiment.resolve(m, d) for m in models for d in data):
        raise DdmxError("It covers no fit. Declare a model, or check its `data` and `models`.")
