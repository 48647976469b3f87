"""The methods paragraph, written from what was run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

import ddmx
from ddmx.inference.estimators.base import Estimator

WORDING = {"per subject": "for each subject", "shared": "shared by all subjects"}


@dataclass(frozen=True)
class DataRecord:
    """What was read of one data set."""

    label: str
    subjects: int
    trials: int
    excluded: int
    simulated: bool


@dataclass(frozen=True)
class FitRecord:
    """What was done in one fit.

    ``roles`` are those of its spec, and ``parameters`` is the table of `ddmx.inference.describe`.
    """

    data: str
    label: str
    model: str
    roles: Mapping[str, Any]
    parameters: pd.DataFrame
    filtered: int
    estimator: Estimator
    settings: dict[str, Any]
    diagnostics: dict[str, float]
    converged: bool


def methods_paragraph(
    data: Sequence[DataRecord], fits: Sequence[FitRecord], analyses: Iterable[str], seed: int
) -> str:
    """Return the paragraph. ``analyses`` holds each analysis's own sentence."""
    sentences = [
        f"We analysed {listed(map(_data, data))} with ddmx {ddmx.__version__} (seed {seed}).",
        *_models(fits),
        *_by_group(fits, _likelihood),
        *_by_group(fits, _filter),
        *_by_group(fits, lambda fit: fit.estimator.wording(fit.settings)),
        *_convergence(fits),
        *analyses,
    ]
    return " ".join(dict.fromkeys(filter(None, sentences)))


def listed(words: Iterable[str]) -> str:
    """Return "a, b and c", without repeats."""
    *first, last = dict.fromkeys(words)
    return f"{', '.join(first)} and {last}" if first else last


def counted(number: int, noun: str) -> str:
    """Return "1 trial" or "1,200 trials"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _data(record: DataRecord) -> str:
    details = f"{counted(record.subjects, 'subject')}, {counted(record.trials, 'trial')}"
    if record.excluded:
        details += f" after excluding {counted(record.excluded, 'row')}"
    return f"“{record.label}” ({'simulated; ' * record.simulated}{details})"


def _models(fits: Sequence[FitRecord]) -> Iterable[str]:
    """Describe each model as first fitted, and then what differs in its other fits."""
    first: dict[tuple[str, str], FitRecord] = {}
    for fit in fits:
        first.setdefault((fit.label, fit.model), fit)
    for (label, model), fit in first.items():
        roles = _roles(fit)
        fixed_last = sorted(roles, key=lambda name: isinstance(fit.roles[name], float))
        wording = _worded(roles[name] for name in fixed_last)
        yield f"Model “{label}” was the {model} model with {wording}."

    def difference(fit: FitRecord) -> str:
        usual = _roles(first[fit.label, fit.model])
        wording = _worded(role for name, role in _roles(fit).items() if role != usual[name])
        return wording and f"differed in having {wording}"

    yield from _by_group(fits, difference)


def _roles(fit: FitRecord) -> dict[str, tuple[str, str]]:
    """Return each parameter with its formula, and its role."""
    return {
        name: (f"{name} ({formula})" if formula not in ("", "~ 1") else name, role)
        for name, formula, role in fit.parameters[["parameter", "formula", "role"]].to_numpy()
        if name != "p_outlier"
    }


def _worded(roles: Iterable[tuple[str, str]]) -> str:
    groups: dict[str, list[str]] = {}
    for term, role in roles:
        groups.setdefault(WORDING.get(role, role), []).append(term)
    return ", and ".join(f"{listed(terms)} {role}" for role, terms in groups.items())


def _by_group(fits: Sequence[FitRecord], describe: Callable[[FitRecord], str]) -> Iterable[str]:
    """Yield each distinct description once, with the fits that it is true of as its subject."""
    groups: dict[str, list[FitRecord]] = {}
    for fit in fits:
        groups.setdefault(describe(fit), []).append(fit)
    for wording, group in groups.items():
        if wording:
            yield f"{_subject(group, fits)} {wording}."


def _subject(group: Sequence[FitRecord], fits: Sequence[FitRecord]) -> str:
    if len(group) == len(fits):
        return "All fits" if len(fits) > 1 else "The fit"
    labels, data = [fit.label for fit in group], [fit.data for fit in group]
    if sum(fit.label in labels for fit in fits) == len(group):
        return f"The fits of {_quoted(labels)}"
    if sum(fit.data in data for fit in fits) == len(group):
        return f"The fits to {_quoted(data)}"
    if sum(fit.label in labels and fit.data in data for fit in fits) == len(group):
        return f"The fits of {_quoted(labels)} to {_quoted(data)}"
    return "The fits of " + listed(f"“{fit.label}” to “{fit.data}”" for fit in group)


def _quoted(labels: Iterable[str]) -> str:
    return listed(f"“{label}”" for label in labels)


def _likelihood(fit: FitRecord) -> str:
    options, lapses = fit.parameters.attrs, fit.roles["p_outlier"]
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


def _filter(fit: FitRecord) -> str:
    return f"left out {counted(fit.filtered, 'trial')} by a row filter" if fit.filtered else ""


def _convergence(fits: Sequence[FitRecord]) -> Iterable[str]:
    for estimator in dict.fromkeys(fit.estimator for fit in fits):
        yield estimator.diagnostics_wording(
            [f.diagnostics for f in fits if f.estimator is estimator]
        )
    if bad := [fit for fit in fits if not fit.converged]:
        yield f"{_subject(bad, fits)} did not converge."
