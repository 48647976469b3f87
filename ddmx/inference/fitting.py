"""The entry point of every fit."""

import json
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

import ddmx
from ddmx.data import as_trials, data_hash
from ddmx.errors import DdmxError, FitWarning, unknown
from ddmx.inference.design.design import Design
from ddmx.inference.design.encoding import Encoding
from ddmx.inference.design.mistakes import lone_levels, refuse_mistakes, refuse_outcomes
from ddmx.inference.design.scored import Rules, score_trials
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.point import fit_point
from ddmx.inference.results.tree import Estimates, gather
from ddmx.inference.spec import Spec
from ddmx.parallel import Workers, count_cores

METHODS = ("mle", "gsquare", "hierarchical")
_SAMPLER_OPTIONS = ("chains", "draws", "tune")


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
    check_options(method, seed, options)
    named, trials = _named(specs), as_trials(trials)
    binned = sorted({*_names(bin_by), *(c for spec in named.values() for c in spec.columns)})
    required = sorted({*_names(require), *binned})
    designs = {name: build_design(spec, trials, method, required) for name, spec in named.items()}
    for design in designs.values() if len(designs) > 1 else ():
        Space(design, method == "hierarchical")  # refuse any of them before fitting the first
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
            fitted[name] = _fit_one(design, method, int(seed), workers, bin_by, options)
            _warn(name, design, fitted[name])
    provenance = {"seed": int(seed), "data_hash": data_hash(trials), "versions": _versions()}
    return gather(trials, fitted, json.dumps(provenance))


def build_design(
    spec: Spec, trials: xr.Dataset, method: str, require: Iterable[str] = ()
) -> Design:
    """Learn a spec's encoding from the trials to be fitted, refusing what cannot be meant."""
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    scored = score_trials(spec, trials, Rules.learn(spec, trials, require), None)
    refuse_outcomes(spec, scored)
    design = Design(spec, Encoding.learn(spec, scored, method == "hierarchical"), scored)
    refuse_mistakes(design)
    if not design.names and method == "hierarchical":
        raise DdmxError("Every parameter is fixed, so there is nothing to sample. Free one.")
    return design


def _names(columns: Iterable[str]) -> Iterable[str]:
    return [columns] if isinstance(columns, str) else columns


def check_options(method: str, seed: int, options: Mapping[str, Any]) -> None:
    for name in options:
        if name not in _SAMPLER_OPTIONS:
            raise unknown(
                "option",
                name,
                ["seed", "n_jobs", "progress", "require", "bin_by", *_SAMPLER_OPTIONS],
            )
        if method in METHODS[:2] and options[name] is not None:
            raise DdmxError(f"{name} applies only to method='hierarchical'.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise DdmxError(f"seed must be a whole number, zero or more; got {seed!r}.")


def _named(specs: Mapping[str, Spec | str] | Spec | str) -> dict[str, Spec]:
    if isinstance(specs, Spec | str):
        specs = {specs if isinstance(specs, str) else specs.model.name: specs}
    if not isinstance(specs, Mapping) or not specs:
        raise DdmxError("specs must be a Spec, or a dict of them such as {'plain': Spec('ddm')}.")
    for name, spec in specs.items():
        if not (isinstance(name, str) and name and isinstance(spec, Spec | str)):
            raise DdmxError(f"Each spec needs a name in text and a Spec; got {name!r}: {spec!r}.")
    return {name: Spec(spec) if isinstance(spec, str) else spec for name, spec in specs.items()}


def _fit_one(
    design: Design,
    method: str,
    seed: int,
    workers: Workers,
    bin_by: Sequence[str],
    options: Mapping[str, Any],
) -> Estimates:
    settings: dict[str, Any] = {}
    if method == "hierarchical":
        from ddmx.inference.estimators.hierarchical.estimator import fit_hierarchical

        fitted, settings = fit_hierarchical(design, seed, workers, **options)
    else:
        settings = {"bin_by": list(bin_by)} if method == "gsquare" else {}
        fitted = fit_point(design, seed, workers, settings.get("bin_by"))
    settings |= {
        "method": method,
        "seed": seed,
        **design.options,
        "require": design.scored.rules.require,
        "discrete": design.discrete,
        "varies_with": {name: design.depends_on(name) for name in design.spec.roles},
    }
    fitted.variables["method"] = method
    fitted.detail.attrs = {
        "spec": json.dumps(design.spec.to_dict()),
        "settings": json.dumps(settings),
        "encoding": design.encoding.to_json(),
    }
    return fitted


def _warn_of_designs(designs: Mapping[str, Design]) -> None:
    names: dict[str, list[str]] = {}
    for name, design in designs.items():
        if counts := "; ".join(f"{n} {why}" for why, n in design.scored.left_out.items()):
            names.setdefault(counts, []).append(name)
        for factor in lone_levels(design):
            message = (
                f"{factor} has one level in these trials, so {name} estimates no effect of it."
            )
            warnings.warn(message, FitWarning, stacklevel=3)
    for counts, alike in names.items():
        message = f"Fitting {', '.join(alike)} leaves trials out: {counts}."
        warnings.warn(message, FitWarning, stacklevel=3)


def _warn(name: str, design: Design, fitted: Estimates) -> None:
    for message in fitted.warnings:
        warnings.warn(f"In the fit of {name}, {message}.", FitWarning, stacklevel=4)
    if (failed := ~fitted.variables["converged"]).any():
        first = int(failed.argmax())
        warnings.warn(
            f"{name} did not converge for {failed.sum()} of {failed.size} subjects. Subject "
            f"{design.subjects[first]}: {fitted.variables['status'][first]}. See fits['status'].",
            FitWarning,
            stacklevel=4,
        )


@cache
def _versions() -> dict[str, str]:
    libraries = {
        name: version(name) for name in ("numpy", "numba", "xarray", "formulaic", "nutpie")
    }
    return {"ddmx": ddmx.__version__, "python": sys.version.split()[0], **libraries}
