"""The methods paragraph, written from what was run."""

from collections.abc import Callable, Iterable

import ddmx
from ddmx.experiments.output.overview import count_trials, diagnostics_of
from ddmx.experiments.study import Study
from ddmx.experiments.units import Key, Unit
from ddmx.inference.formulas.formula import read_formula
from ddmx.inference.results.tree import settings_of
from ddmx.report.wording import counted, listed

WORDING = {"per subject": "for each subject", "shared": "shared by all subjects"}
POPULATIONS = {
    "parameter": "let each parameter's coefficients correlate over subjects",
    "full": "let the coefficients of all parameters correlate over subjects",
    "independent": "took all coefficients as independent over subjects",
}


def methods_paragraph(study: Study, analyses: Iterable[str]) -> str:
    """Describe the fits that finished. ``analyses`` holds each analysis's own sentence."""
    data = listed(_data(study, name) for name in study.data)
    sentences = [f"We analysed {data} with ddmx {ddmx.__version__} (seed {study.seed})."]
    study = study.only(list(study.fitted))
    sentences += _models(study)
    for describe in (_likelihood, _filter, _population, _estimator):
        sentences += _by_group(study, describe)
    sentences += [*_convergence(study), *analyses]
    return " ".join(dict.fromkeys(filter(None, sentences)))


def _data(study: Study, name: str) -> str:
    trials, simulated = study.trials(name), study.experiment.data[name].simulate is not None
    subjects = counted(trials.sizes["subject"], "subject")
    details = f"{'simulated; ' * simulated}{subjects}, {counted(count_trials(trials), 'trial')}"
    if excluded := sum(ddmx.data.exclusions(trials).values()):
        details += f" after excluding {counted(excluded, 'row')}"
    return f"“{study.label(name)}” ({details})"


def _models(study: Study) -> Iterable[str]:
    """Describe each model as first fitted, and then what differs in its other fits."""
    first: dict[tuple[str, str], Unit] = {}
    differences = {}
    for key, unit in study.units.items():
        label, spec, roles = study.model_label(unit.model), unit.spec(), _roles(unit)
        usual = first.setdefault((label, spec.model.name), unit)
        if usual is unit:
            fixed_last = sorted(roles, key=lambda name: name in spec.fixed)
            wording = _worded(roles[name] for name in fixed_last)
            yield f"Model “{label}” was the {spec.model.name} model with {wording}."
        alike = _roles(usual)
        wording = _worded(role for name, role in roles.items() if role != alike[name])
        differences[key] = wording and f"differed in having {wording}"
    yield from _by_group(study, lambda _, key: differences[key])


def _roles(unit: Unit) -> dict[str, tuple[str, str]]:
    """Return each parameter with its formula, and its role."""
    return {
        name: (f"{name} ({formula})" if formula not in ("", "~ 1") else name, role)
        for name, formula, role in unit.description[["parameter", "formula", "role"]].to_numpy()
        if name != "p_outlier"
    }


def _worded(roles: Iterable[tuple[str, str]]) -> str:
    groups: dict[str, list[str]] = {}
    for term, role in roles:
        groups.setdefault(WORDING.get(role, role), []).append(term)
    return ", and ".join(f"{listed(terms)} {role}" for role, terms in groups.items())


def _by_group(study: Study, describe: Callable[[Study, Key], str]) -> Iterable[str]:
    """Yield each distinct description once, with the fits that it is true of as its subject."""
    groups: dict[str, list[Key]] = {}
    for key in study:
        groups.setdefault(describe(study, key), []).append(key)
    for wording, group in groups.items():
        if wording:
            yield f"{_subject(study, group)} {wording}."


def _subject(study: Study, group: list[Key]) -> str:
    fits = {(d, m): (f"“{study.label(d)}”", f"“{study.model_label(m)}”") for d, m in study}
    if len(group) == len(fits):
        return "All fits" if len(fits) > 1 else "The fit"
    data, models = zip(*(fits[key] for key in group), strict=True)
    if sum(model in models for _, model in fits.values()) == len(group):
        return f"The fits of {listed(models)}"
    if sum(name in data for name, _ in fits.values()) == len(group):
        return f"The fits to {listed(data)}"
    if sum(name in data and model in models for name, model in fits.values()) == len(group):
        return f"The fits of {listed(models)} to {listed(data)}"
    return "The fits of " + listed(map("{} to {}".format, models, data))


def _likelihood(study: Study, key: Key) -> str:
    options, lapses = study.units[key].description.attrs, study.spec(*key).roles["p_outlier"]
    parts = [f"used {options['coding']} coding"]
    window = options["outlier_window"]
    if isinstance(window, list):
        window = "uniform up to each subject's slowest RT, {:.3g} to {:.3g} s".format(*window)
    else:
        window = f"uniform on 0 to {window:.3g} s"
    if isinstance(lapses, ddmx.Free):
        parts.append(f"estimated the share of lapses ({window})")
    elif isinstance(lapses, ddmx.Given):
        parts.append(f"fixed the share of lapses for each subject ({window})")
    elif lapses:
        parts.append(f"assumed {100 * lapses:g}% lapses ({window})")
    else:
        parts.append("assumed no lapses")
    if options.get("deadline"):
        parts.append(f"censored omissions at the deadline ({options['deadline']})")
    if kept := options.get("rt_range"):
        ends = zip(("above", "below"), kept, strict=True)
        limits = [f"{side} {time:g} s" for side, time in ends if 0 < time < float("inf")]
        parts.append(f"allowed for keeping only RTs {listed(limits)}")
    return listed(parts)


def _filter(study: Study, key: Key) -> str:
    filtered = count_trials(study.trials(key[0])) - count_trials(study.trials(*key))
    return f"left out {counted(filtered, 'trial')} by a row filter" if filtered else ""


def _population(study: Study, key: Key) -> str:
    if not study.estimator(*key).registered.sampled:
        return ""
    spec = study.units[key].spec()
    if spec.population == "independent" or (spec.population == "parameter" and not spec.columns):
        return POPULATIONS["independent"]
    text, shape = POPULATIONS[spec.population], spec.correlation_shape
    if apart := [name for name, role in spec.free.items() if _keeps_some_apart(role)]:
        text += f", except as declared for {listed(apart)}"
    prior = "uniform" if shape == 1 else f"Beta({shape:g}, {shape:g})"
    return f"{text}, with a {prior} prior from −1 to 1 on each correlation"


def _keeps_some_apart(role: ddmx.Free) -> bool:
    bars = read_formula(role.formula).by_subject
    pooled = role.prior is not None and role.prior.pool_spread
    return pooled or len(bars) > 1 or any(bar.uncorrelated for bar in bars)


def _estimator(study: Study, key: Key) -> str:
    return study.estimator(*key).registered.wording(settings_of(study.fitted[key]))


def _convergence(study: Study) -> Iterable[str]:
    used = {key: study.estimator(*key).registered for key in study}
    for estimator in dict.fromkeys(used.values()):
        found = [diagnostics_of(study.fitted[key]) for key in study if used[key] is estimator]
        yield estimator.diagnostics_wording(found)
    if bad := [key for key in study if key in study.problems]:
        yield f"{_subject(study, bad)} did not converge."
