"""K-fold cross-validation of maximum-likelihood fits, within subjects."""

import numpy as np
import xarray as xr

from ddmx.arrays import Bools, Ints
from ddmx.compare.predictive.elpd import along, comparable_models, compare_scores, on_trials
from ddmx.data.conditions import group_rows
from ddmx.errors import DdmxError, check_count
from ddmx.inference.design.design import Design
from ddmx.inference.design.rank import determined
from ddmx.inference.estimators.point import fit_point
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.likelihood.trials import Likelihood
from ddmx.parallel import Mapper, Workers, run_jobs
from ddmx.solvers.contract import FINE

NEVER_HELD_OUT = -1


def cross_validate(
    fits: xr.DataTree,
    baseline: str | None = None,
    *,
    folds: int = 5,
    seed: int = 0,
    n_jobs: int | None = None,
    mapper: Mapper | None = None,
) -> xr.Dataset:
    """Compare maximum-likelihood fits by how well they predict trials that they were not fitted to.

    Each subject's trials are dealt into folds, evenly within each condition. Every model is fitted
    afresh without each fold, and scored on it. The folds, the default lapse window and the coding
    of every column are settled once, from all trials. A trial without which some model could not
    predict it, such as the only one of its level, is never held out and is not scored.

    Parameters
    ----------
    fits
        Maximum-likelihood fits of the same trials.
    baseline
        The model that differences are taken from; by default the best.
    folds
        The number of folds.
    seed
        The same seed gives the same result, on any number of cores.
    n_jobs, mapper
        As in `loo`.

    Returns
    -------
    xarray.Dataset
        As from `loo`: ``elpd`` is the summed log-likelihood of held-out trials. ``n_unscored``
        counts the trials that it lacks, ``n_unconverged`` the fits of one subject in one fold that
        did not converge, and ``n_impossible`` the held-out trials with zero likelihood. A model is
        ``reliable`` without either of the last two. ``fold`` gives each trial's fold, or -1.
    """
    advice = "Use loo for hierarchical fits, or fit with method='mle'."
    names = comparable_models(fits, baseline, "mle", advice)
    folds, seed = check_count("folds", folds, 2), check_count("seed", seed, 0)
    models = [FittedModel.of(fits, name) for name in names]
    designs = [fitted.design for fitted in models]
    if folds > (most := designs[0].n_trials.max()):
        raise DdmxError(f"No subject has more than {most} trials, so use at most {most} folds.")
    fold = assign_folds(designs, folds, seed)
    jobs = [(fits, name, fold == k, seed) for name in names for k in range(folds)]
    done = iter(run_jobs(_score_fold, jobs, n_jobs, mapper))

    parts = []
    for fitted in models:
        scores, unconverged = np.full(len(fold), np.nan), 0
        for k, one in zip(range(folds), done, strict=False):
            scores[fold == k] = one["loglik"].values
            unconverged += int(one["n_unconverged"])
        parts.append(on_trials(fitted, elpd_trial=scores).assign(n_unconverged=unconverged))
    table = compare_scores(along(parts, "model", names), baseline)
    table["n_unscored"] = len(fold) - table["n_trials"]
    table["n_impossible"] = (table["elpd_trial"] == -np.inf).sum(["subject", "trial"])
    table["reliable"] = table["n_unconverged"] + table["n_impossible"] == 0
    return table.merge(on_trials(models[0], fold=fold))


def assign_folds(designs: list[Design], folds: int, seed: int) -> Ints:
    """Return each trial's fold, given designs of the same trials."""
    subject = designs[0].scored.subject
    strata = {name: design.scored.frame[name] for design in designs for name in design.discrete}
    # Under either coding that has a stimulus, this product is its sign.
    signs = [design.scored.sign * design.scored.flip for design in designs]
    keys = [subject, *(strata[name] for name in sorted(strata)), *signs]
    stratum = group_rows(keys, len(subject))[0]
    order = np.lexsort((np.random.default_rng(seed).random(len(subject)), stratum))
    fold = np.empty(len(subject), dtype=np.int64)
    fold[order] = np.arange(len(subject)) % folds
    for design in designs:
        for name in design.terms:
            matrix = design.evidence(name)
            shared = getattr(design.spec.roles[name], "shared", False)
            edges = np.cumsum(design.n_trials)[: 0 if shared else -1]
            for rows, own in zip(np.split(matrix, edges), np.split(fold, edges), strict=True):
                for k in range(folds):
                    held = np.flatnonzero(own == k)
                    own[held[~determined(rows[own != k], rows[held])]] = NEVER_HELD_OUT
    return fold


def _score_fold(fits: xr.DataTree, model: str, held: Bools, seed: int) -> xr.Dataset:
    """Fit a model without some trials, and return their log-likelihoods."""
    design = FittedModel.of(fits, model).design
    fitted = fit_point(design.take(~held), seed, Workers())
    scores = Likelihood.of_trials(design).at(FINE).by_trial(fitted.detail["solution"].to_numpy())
    failed = design.usable & ~fitted.variables["converged"]
    return xr.Dataset({"loglik": ("row", scores[held]), "n_unconverged": failed.sum()})
