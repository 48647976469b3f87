"""Parameter and model recovery: simulate the study from its own fits, and analyse it again."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ddmx.arrays import Bools, Floats
from ddmx.compare.criteria import information_criteria
from ddmx.compare.estimates import comparable, estimator_of
from ddmx.compare.predictive.elpd import along
from ddmx.compare.predictive.leave_one_out import loo, waic
from ddmx.compare.recovery.quantities import truth_and_estimates
from ddmx.compare.statistics.correlations import correlate
from ddmx.errors import DdmxError, check_count, require_known
from ddmx.inference.estimators.registry import get_estimator
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.results.gathering import combine
from ddmx.inference.results.tree import model_name, model_names
from ddmx.inference.spec import Free, Spec
from ddmx.parallel import Mapper, run_jobs

_BY_TRIAL = {"loo": loo, "waic": waic}


def parameter_recovery(
    fits: xr.DataTree,
    model: str | None = None,
    *,
    repeats: int = 20,
    seed: int = 0,
    n_jobs: int | None = None,
    mapper: Mapper | None = None,
    **options: Any,
) -> xr.Dataset:
    """Measure how well a model's parameters can be estimated from trials like these.

    Each repeat simulates every subject's own trials from their estimates, or from a posterior
    draw, and fits them with the same spec and estimator.

    Parameters
    ----------
    fits
        The result of `ddmx.fit`, by any method.
    model
        The spec's name, if there are several.
    repeats
        The number of simulated studies.
    seed
        The same seed gives the same result on any number of cores, and more repeats extend it.
    n_jobs, mapper
        As in `loo`.
    **options
        ``chains``, ``draws`` and ``tune`` for hierarchical refits.

    Returns
    -------
    xarray.Dataset
        ``true``, ``estimate``, ``lower`` and ``upper`` on (repeat, subject, quantity), and
        ``converged``. On ``quantity``, from the ``n`` converged refits: ``bias`` with ``bias_se``,
        ``rmse``, the mean ``correlation`` over subjects and the ``coverage`` of the 95% intervals.
        ``n_unconverged`` counts the other refits, and ``n_no_interval`` the converged ones that
        have no interval: those at a limit, and the shifts of point estimates.
    """
    name, seed = model_name(fits, model), check_count("seed", seed, 0)
    if not any(isinstance(role, Free) for role in Spec.from_fits(fits, name).roles.values()):
        raise DdmxError(f"Every parameter of {name} is fixed, so there is nothing to recover.")
    jobs = [(fits, name, seed, r, options) for r in range(check_count("repeats", repeats, 1))]
    table = along(run_jobs(_recover, jobs, n_jobs, mapper), "repeat", range(repeats))
    return table.merge(_accuracy(table)).assign_attrs(model=name)


def _replicate(source: FittedModel, seed: int, repeat: int) -> tuple[Floats, xr.Dataset, int]:
    """Return true coefficients, the study simulated from them, and a seed for its fits."""
    rng = np.random.default_rng([seed, repeat, zlib.crc32(source.name.encode())])
    coefs = source.coefs
    if source.sampled:
        # Posterior means are shrunk, so they would understate how much subjects differ.
        coefs = source.pick_coefs(rng)
    return coefs, source.simulate(coefs, None, rng), int(rng.integers(2**31))


def _recover(
    fits: xr.DataTree, model: str, seed: int, repeat: int, options: dict[str, Any]
) -> xr.Dataset:
    source = FittedModel.of(fits, model)
    coefs, trials, seed = _replicate(source, seed, repeat)
    refit = source.refit(trials, seed, **options)
    table = truth_and_estimates(source, coefs, refit)
    return table.assign(converged=("subject", refit["converged"].to_numpy()[0]))


def _accuracy(table: xr.Dataset) -> xr.Dataset:
    dims = ["repeat", "subject"]
    true = table["true"].where(table["converged"] & table["estimate"].notnull())
    error = table["estimate"] - true
    count, has_interval = error.count(dims), true.notnull() & table["lower"].notnull()
    covered = (table["lower"] <= true) & (true <= table["upper"])
    correlation = correlate(true, true + error)["r"]
    bias = error.mean(dims)
    variables = {
        "bias": bias,
        "bias_se": (((error - bias) ** 2).mean(dims) / (count - 1).where(count > 1)) ** 0.5,
        "rmse": (error**2).mean(dims) ** 0.5,
        "correlation": correlation.mean("repeat"),
        "coverage": covered.where(has_interval).mean(dims),
        "n": count,
        "n_no_interval": count - has_interval.sum(dims),
        "n_unconverged": table["true"].count(dims) - count,
    }
    return xr.Dataset(variables)


def model_recovery(
    fits: xr.DataTree,
    criteria: str | Sequence[str] | None = None,
    *,
    repeats: int = 20,
    seed: int = 0,
    n_jobs: int | None = None,
    mapper: Mapper | None = None,
    **options: Any,
) -> xr.Dataset:
    """Measure how often a criterion selects the model that made the trials.

    Each repeat simulates the study from each fitted model in turn, and fits all models to it.

    Parameters
    ----------
    fits
        Two or more fits of the same trials, by the same method.
    criteria
        For point estimates ``"aic"`` and ``"bic"``. For hierarchical fits ``"dic"`` and
        ``"waic"``, and on request ``"loo"``.
    repeats, seed, n_jobs, mapper, **options
        As in `parameter_recovery`.

    Returns
    -------
    xarray.Dataset
        On (criterion, generating, selected), ``by_group`` is the share of simulated studies, and
        ``by_subject`` that of simulated subjects, for which a model was selected. Ties are split.
        A subject with any unconverged refit selects no model and is left out of their study's
        total. ``by_group_undecided`` and ``by_subject_undecided`` are the shares that selected
        nothing, so each row sums to one with them. DIC has no value by subject. ``score``
        (lower is better), ``group_score`` and ``converged`` hold the refits.
    """
    names, seed = model_names(fits), check_count("seed", seed, 0)
    if len(names) < 2:
        raise DdmxError("Model recovery needs two or more models. Fit another as well.")
    chosen = check_criteria(criteria, estimator_of(comparable(fits)).name)
    repeats = check_count("repeats", repeats, 1)
    jobs = [(fits, name, chosen, seed, r, options) for name in names for r in range(repeats)]
    done = run_jobs(_compete, jobs, n_jobs, mapper)
    starts = range(0, len(done), repeats)
    studies = [along(done[i : i + repeats], "repeat", range(repeats)) for i in starts]
    table = along(studies, "generating", names)
    table = table.transpose("criterion", "generating", "selected", ...)

    decided = table["converged"].all("selected")
    simulated = table["simulated"].sum(["repeat", "subject"])
    by_subject = _wins(table["score"].where(decided)).sum(["repeat", "subject"]) / simulated
    by_group = _wins(table["group_score"].where(decided.any("subject"))).sum("repeat") / repeats
    has_subjects = table["criterion"] != "dic"
    return table.assign(
        by_group=by_group,
        by_group_undecided=(1 - by_group.sum("selected")).round(12) + 0.0,
        by_subject=by_subject.where(has_subjects),
        by_subject_undecided=(1 - by_subject.sum("selected")).round(12).where(has_subjects) + 0.0,
    )


def check_criteria(criteria: str | Sequence[str] | None, method: str) -> list[str]:
    """Return the criteria that were asked for, or the defaults, if they suit the estimator."""
    valid = get_estimator(method).criteria
    chosen = [criteria] if isinstance(criteria, str) else list(dict.fromkeys(criteria or valid[:2]))
    require_known(f"criterion for {method} fits", chosen, valid)
    return chosen


def _compete(
    fits: xr.DataTree,
    generating: str,
    criteria: list[str],
    seed: int,
    repeat: int,
    options: dict[str, Any],
) -> xr.Dataset:
    """Simulate one study, and return every model's scores on it."""
    source, names = FittedModel.of(fits, generating), model_names(fits)
    _, trials, seed = _replicate(source, seed, repeat)
    refits = combine(FittedModel.of(fits, name).refit(trials, seed, **options) for name in names)
    converged = refits["converged"].to_numpy()
    scores = [_scores(refits, name, np.all(converged, axis=0)) for name in criteria]
    variables = {
        "score": (("criterion", "selected", "subject"), np.array([each for each, _ in scores])),
        "group_score": (("criterion", "selected"), np.array([total for _, total in scores])),
        "converged": (("selected", "subject"), converged),
        "simulated": ("subject", source.estimated),
    }
    coords = {"criterion": criteria, "selected": names, "subject": fits["subject"].values}
    return xr.Dataset(variables, coords)


def _scores(refits: xr.DataTree, criterion: str, counted: Bools) -> tuple[Floats, Floats]:
    """Return a criterion by (model, subject), and its total over the counted subjects."""
    if criterion == "dic":
        return np.full(refits["converged"].shape, np.nan), refits["dic"].to_numpy()
    if criterion in _BY_TRIAL:
        each = -2 * _BY_TRIAL[criterion](refits, n_jobs=1)["elpd_subject"].values
    else:
        each = information_criteria(refits, per_subject=True)[criterion].values
    return each, each[:, counted].sum(axis=1)


def _wins(score: xr.DataArray) -> xr.DataArray:
    """Return each model's share of the win: none for any, where one of them has no score."""
    best = score == score.min("selected", skipna=False)
    return best / best.sum("selected").clip(min=1)
