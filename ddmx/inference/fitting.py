"""The entry point of every fit."""

import json
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import xarray as xr

import ddmx
from ddmx.data import as_trials, data_hash
from ddmx.errors import DdmxError, FitWarning, check_count
from ddmx.inference.design.design import Design
from ddmx.inference.design.encoding import Encoding
from ddmx.inference.design.mistakes import (
    lone_levels,
    refuse_groupings,
    refuse_mistakes,
    refuse_outcomes,
)
from ddmx.inference.design.scored import Rules, score_trials
from ddmx.inference.estimators.registry import check_options, get_estimator
from ddmx.inference.results.gathering import Estimates, gather
from ddmx.inference.spec import Spec
from ddmx.parallel import Workers, count_cores

_KEYWORDS = ("seed", "n_jobs", "progress", "require", "bin_by")


def fit(
    trials: Any,
    specs: Mapping[str, Spec | str] | Spec | str = "ddm",
    method: str = "mle",
    *,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    require: Iterable[str] = (),
    bin_by: Iterable[str] = (),
    **options: Any,
) -> xr.DataTree:
    """Fit one or more specs to trials.

    Parameters
    ----------
    trials
        A Dataset of trials, or anything that `read_trials` reads without options.
    specs
        Specs by name, one spec, or a model's name.
    method
        ``"mle"``, ``"gsquare"`` or ``"hierarchical"``.
    seed
        The same seed gives the same result, on any number of cores.
    n_jobs
        The number of cores; all by default.
    progress
        Whether to show progress bars; by default only on a terminal or in a notebook.
    require
        Columns that a trial must have. Those of all ``specs`` are always required, so that every
        model is fitted to the same trials.
    bin_by
        For G², further columns within whose values the bins are formed. Those of all ``specs``
        always are, so that every model has the same bins.
    **options
        ``chains``, ``draws`` and ``tune``, for a hierarchical fit.

    Returns
    -------
    xarray.DataTree
        Estimates on (model, subject, condition) in the root, and details under ``models``.
    """
    options, seed = check_options(method, options, _KEYWORDS), check_count("seed", seed, 0)
    named, trials = _named(specs), as_trials(trials)
    binned = sorted({*_names(bin_by), *(c for spec in named.values() for c in spec.columns)})
    groupings = (column for spec in named.values() for column in spec.groupings)
    required = sorted({*_names(require), *binned, *groupings})
    designs = {name: build_design(spec, trials, method, required) for name, spec in named.items()}
    for design in list(designs.values())[1:]:
        get_estimator(method).check(design, binned)  # so that no refusal follows a long fit
    _warn_of_designs(designs)
    if progress is None:
        progress = sys.stderr.isatty() or "ipykernel" in sys.modules
    return fit_designs(trials, designs, method, seed, n_jobs, progress, binned, options)


def fit_designs(
    trials: xr.Dataset,
    designs: Mapping[str, Design],
    method: str,
    seed: int,
    n_jobs: int | None,
    progress: bool,
    bin_by: Sequence[str],
    options: Mapping[str, Any],
) -> xr.DataTree:
    """Fit designs of the same trials, and gather their results."""
    from threadpoolctl import threadpool_limits

    fitted, threads = {}, count_cores(n_jobs)
    with threadpool_limits(1):
        for name, design in designs.items():
            workers = Workers(threads, f"Fitting {name}" if progress else None)
            fitted[name] = get_estimator(method).fit(design, seed, workers, bin_by, **options)
            _record(fitted[name], design, method, seed, bin_by)
            _warn(name, design, fitted[name])
    provenance = {"seed": seed, "data_hash": data_hash(trials), "versions": _versions()}
    return gather(trials, fitted, json.dumps(provenance))


def build_design(
    spec: Spec, trials: xr.Dataset, method: str, require: Iterable[str] = ()
) -> Design:
    """Learn a spec's encoding from the trials to be fitted, refusing what cannot be meant."""
    sampled = get_estimator(method).sampled
    scored = score_trials(spec, trials, Rules.learn(spec, trials, require), None)
    refuse_outcomes(spec, scored)
    refuse_groupings(spec, scored, sampled)
    design = Design(spec, Encoding.learn(spec, scored, sampled), scored)
    refuse_mistakes(design)
    if not design.names and sampled:
        raise DdmxError("Every parameter is fixed, so there is nothing to sample. Free one.")
    return design


def _names(columns: Iterable[str]) -> Iterable[str]:
    return [columns] if isinstance(columns, str) else columns


def _named(specs: Mapping[str, Spec | str] | Spec | str) -> dict[str, Spec]:
    if isinstance(specs, Spec | str):
        specs = {specs if isinstance(specs, str) else specs.model.name: specs}
    if not isinstance(specs, Mapping) or not specs:
        raise DdmxError("specs must be a Spec, or a dict of them such as {'plain': Spec('ddm')}.")
    for name, spec in specs.items():
        if not (isinstance(name, str) and name and isinstance(spec, Spec | str)):
            raise DdmxError(f"Each spec needs a name in text and a Spec; got {name!r}: {spec!r}.")
    return {name: Spec(spec) if isinstance(spec, str) else spec for name, spec in specs.items()}


def _record(
    fitted: Estimates, design: Design, method: str, seed: int, bin_by: Sequence[str]
) -> None:
    """Store all that is needed to restore a fit."""
    settings = fitted.settings | {
        "method": method,
        "seed": seed,
        **design.options,
        "require": design.scored.rules.require,
        "discrete": design.discrete,
        "varies_with": {name: design.depends_on(name) for name in design.spec.roles},
    }
    if get_estimator(method).binned:
        settings["bin_by"] = list(bin_by)
    fitted.variables["method"] = method
    fitted.detail.attrs = {
        "spec": json.dumps(design.spec.to_dict()),
        "settings": json.dumps(settings),
        "encoding": design.encoding.to_json(),
    }


def _warn_of_designs(designs: Mapping[str, Design]) -> None:
    names: dict[str, list[str]] = {}
    warn = partial(warnings.warn, category=FitWarning, stacklevel=3)
    for name, design in designs.items():
        if counts := "; ".join(f"{n} {why}" for why, n in design.scored.left_out.items()):
            names.setdefault(counts, []).append(name)
        for factor in lone_levels(design):
            warn(f"{factor} has one level in these trials, so {name} estimates no effect of it.")
    for counts, alike in names.items():
        warn(f"Fitting {', '.join(alike)} leaves trials out: {counts}.")


def _warn(name: str, design: Design, fitted: Estimates) -> None:
    warn = partial(warnings.warn, category=FitWarning, stacklevel=4)
    for message in fitted.warnings:
        warn(f"In the fit of {name}, {message}.")
    if (failed := ~fitted.variables["converged"]).any():
        first = int(failed.argmax())
        warn(
            f"{name} did not converge for {failed.sum()} of {failed.size} subjects. Subject "
            f"{design.subjects[first]}: {fitted.variables['status'][first]}. See fits['status']."
        )


@cache
def _versions() -> dict[str, str]:
    names = "numpy", "numba", "xarray", "formulaic", "nutpie"
    own = {"ddmx": ddmx.__version__, "python": sys.version.split()[0]}
    return own | {name: version(name) for name in names}
