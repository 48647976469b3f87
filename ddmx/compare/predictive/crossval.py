"""K-fold cross-validation of maximum-likelihood fits, within subjects."""

import numpy as np
import xarray as xr

from ddmx.arrays import Bools
from ddmx.compare.predictive.elpd import along, comparable_models, compare_scores, on_trials
from ddmx.errors import DdmxError, check_count
from ddmx.inference.fitted.model import FittedModel
from ddmx.parallel import Mapper, run_jobs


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
    names = comparable_models(fits, baseline, lambda one: not (one.sampled or one.binned), advice)
    folds, seed = check_count("folds", folds, 2), check_count("seed", seed, 0)
    models = [FittedModel.of(fits, name) for name in names]
    if folds > (most := np.bincount(models[0].places[0]).max()):
        raise DdmxError(f"No subject has more than {most} trials, so use at most {most} folds.")
    fold = FittedModel.common_folds(models, folds, seed)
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


def _score_fold(fits: xr.DataTree, model: str, held: Bools, seed: int) -> xr.Dataset:
    """Fit a model without some trials, and return their log-likelihoods."""
    scores, failed = FittedModel.of(fits, model).held_out_loglik(held, seed)
    return xr.Dataset({"loglik": ("row", scores), "n_unconverged": failed.sum()})
