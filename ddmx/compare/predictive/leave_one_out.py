"""PSIS-LOO and WAIC (Vehtari, Gelman and Gabry 2017), computed a block of trials at a time.

arviz-stats does the smoothing. Its own ``loo`` holds all draws × trials, and it has no WAIC.
"""

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.compare.predictive.elpd import along, comparable_models, compare_scores, on_trials
from ddmx.errors import DdmxError
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.results.tree import detail
from ddmx.parallel import Mapper, Workers, count_cores

_LEAST_DRAWS = 100
"""A judgement: fewer leave under 20 draws in the tail to which the Pareto shape is fitted."""
_MOST_VARIANCE = 0.4
"""The limit on a trial's share of WAIC's effective parameters that Vehtari et al. advise."""
_FLAT = 1e-6
"""Log-likelihoods this close count as equal; a judgement."""


def loo(
    fits: xr.DataTree,
    baseline: str | None = None,
    *,
    n_jobs: int | None = None,
    mapper: Mapper | None = None,
) -> xr.Dataset:
    """Compare hierarchical fits by Pareto-smoothed importance sampling leave-one-trial-out.

    Parameters
    ----------
    fits
        Hierarchical fits of the same trials.
    baseline
        The model that differences are taken from; by default the best.
    n_jobs
        The number of cores; all by default.
    mapper
        An experiment's ``study.map``, to run and store the work there instead.

    Returns
    -------
    xarray.Dataset
        On ``model``: ``elpd`` (the expected log predictive density; higher is better),
        ``elpd_se``, ``p_eff``, ``delta_elpd``, its standard errors over trials (``delta_se``) and
        over subjects (``delta_se_subjects``), ``n_trials``, ``n_flagged`` (trials whose Pareto k
        is above ``threshold``) and ``reliable`` (converged, and no trial flagged). Also
        ``elpd_subject``, and on (model, subject, trial) ``elpd_trial``, ``p_trial`` and
        ``pareto_k``.
    """
    return _compare(fits, baseline, True, n_jobs, mapper)


def waic(
    fits: xr.DataTree,
    baseline: str | None = None,
    *,
    n_jobs: int | None = None,
    mapper: Mapper | None = None,
) -> xr.Dataset:
    """Compare hierarchical fits by the widely applicable information criterion.

    The arguments and results are those of `loo`, without ``pareto_k``. A trial is flagged if the
    posterior variance of its log-likelihood, ``p_trial``, is above 0.4. WAIC on the deviance scale
    is ``-2 * elpd``.
    """
    return _compare(fits, baseline, False, n_jobs, mapper)


def _compare(
    fits: xr.DataTree, baseline: str | None, smooth: bool, n_jobs: int | None, mapper: Mapper | None
) -> xr.Dataset:
    advice = "For other fits use cross_validate or information_criteria."
    names = comparable_models(fits, baseline, lambda one: one.sampled, advice)
    if mapper is None:
        parts = [_score(fits, name, smooth, count_cores(n_jobs)) for name in names]
    else:
        parts = mapper(_score, [(fits, name, smooth, 1) for name in names])
    table = compare_scores(along(parts, "model", names), baseline)
    diagnostic = table["pareto_k" if smooth else "p_trial"]
    table["p_eff"] = table["p_trial"].sum(["subject", "trial"])
    table["n_flagged"] = (diagnostic > table["threshold"]).sum(["subject", "trial"])
    table["reliable"] = (table["n_flagged"] == 0) & fits["converged"].to_numpy().all(axis=1)
    return table


def _score(fits: xr.DataTree, model: str, smooth: bool, threads: int) -> xr.Dataset:
    """Return one model's results by trial, and the threshold of their diagnostic."""
    fitted = FittedModel.of(fits, model)
    pointwise = fitted.loglik_of_draws()
    draws = len(pointwise.coefs)
    if draws < _LEAST_DRAWS:
        raise DdmxError(f"{model} has {draws} draws, but this needs {_LEAST_DRAWS}. Sample more.")
    r_eff = relative_efficiency(fits, model)
    names = ["elpd_trial", "p_trial", *["pareto_k"] * smooth]
    results = np.empty((len(names), len(fitted.times)))

    def run(block: tuple[int, int, int]) -> None:
        rows, loglik = pointwise.evaluate(*block)
        results[:, rows] = _psis(loglik, r_eff) if smooth else _waic(loglik)

    Workers(threads).map(run, list(pointwise.blocks(range(len(fitted.subjects)))))
    threshold = min(1 - 1 / np.log10(draws), 0.7) if smooth else _MOST_VARIANCE
    by_trial = on_trials(fitted, **dict(zip(names, results, strict=True)))
    return by_trial.assign(threshold=threshold)


def relative_efficiency(fits: xr.DataTree, model: str | None = None) -> float:
    """Return the mean effective sample size of the subjects' coefficients, per draw."""
    node = detail(fits, model)
    sizes = node["posterior"].sizes
    return float(node["coef_ess"].mean()) / (sizes["chain"] * sizes["draw"])


def _waic(loglik: Floats) -> tuple[Floats, Floats]:
    with np.errstate(invalid="ignore"):
        variance = np.nan_to_num(loglik.var(axis=1, ddof=1), nan=np.inf, posinf=np.inf)
    return _log_mean_exp(loglik) - variance, variance


def _psis(loglik: Floats, r_eff: float) -> tuple[Floats, Floats, Floats]:
    """Return each row's leave-one-out log density, effective parameters and Pareto k."""
    from arviz_stats.base import array_stats

    draws, least = loglik.shape[1], loglik.min(axis=1, keepdims=True)
    possible = np.isfinite(least[:, 0])
    # A trial under t0 has the lapse density in many draws. Its largest importance ratios are then
    # equal: there is no tail to fit, and the raw ratios, being bounded, are safe.
    tail = min(3 * np.sqrt(draws / r_eff), draws / 5)
    tailed = possible & ((loglik <= least + _FLAT).sum(axis=1) < tail / 2)
    elpd, k = np.full(len(loglik), -np.inf), np.where(possible, -np.inf, np.inf)
    elpd[possible & ~tailed] = -_log_mean_exp(-loglik[possible & ~tailed])
    if tailed.any():
        rows = loglik[tailed]
        log_weights, shape = array_stats.psislw(rows, r_eff=r_eff)
        elpd[tailed] = _log_mean_exp(log_weights + rows) + np.log(draws)
        k[tailed] = np.where(np.isnan(shape), np.inf, shape)
    return elpd, _log_mean_exp(loglik) - elpd, k


def _log_mean_exp(values: Floats) -> Floats:
    # SciPy's logsumexp takes several times as long.
    most = values.max(axis=1)
    shifted = values - most[:, None]
    return most + np.log(np.exp(shifted, out=shifted).mean(axis=1))
