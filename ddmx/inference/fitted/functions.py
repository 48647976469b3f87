"""The public functions that compute from a fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ddmx.data import as_trials
from ddmx.errors import check_count
from ddmx.inference.fitted.model import FittedModel


def predict(
    fits: xr.DataTree,
    model: str | None = None,
    by: Sequence[str] | str = (),
    times: ArrayLike | None = None,
    quantiles: Sequence[float] = (0.1, 0.3, 0.5, 0.7, 0.9),
    lapses: bool = True,
    trials: Any = None,
) -> xr.Dataset:
    """Return what the estimates predict for the fitted trials, averaged within conditions.

    Parameters
    ----------
    fits
        The result of `fit` or `load`.
    model
        The spec's name, if there are several.
    by
        Columns of the trials whose combinations form the conditions.
    times
        Where to evaluate the density and the CDF; by default 200 times that span the RTs.
    lapses
        Whether to include the model's share of lapses.
    trials
        Other trials of the same subjects to predict for. A table needs no RTs and responses.

    Returns
    -------
    xarray.Dataset
        On (subject, condition, response): ``probability``, ``mean_rt``, ``rt_quantile`` by
        ``quantile``, and ``density`` and ``cdf`` by ``time``; also ``n_trials``. With a deadline
        the probabilities leave out the omissions, and so add up to less than 1. With RT
        cut-offs, all is conditional on a trial being kept.
    """
    fitted = FittedModel.of(fits, model)
    return fitted.predict(trials, times, by=by, quantiles=quantiles, lapses=lapses)


def simulate(
    fits: xr.DataTree,
    model: str | None = None,
    repeats: int | None = None,
    seed: int | np.random.Generator | None = None,
    posterior: bool = False,
    lapses: bool = True,
    trials: Any = None,
) -> xr.Dataset:
    """Answer each fitted trial again, as the fitted model would.

    Parameters
    ----------
    fits
        The result of `fit` or `load`.
    model
        The spec's name, if there are several.
    repeats
        The number of times to simulate every trial, along a new ``repeat`` dimension.
    posterior
        Whether each repeat takes its parameters from another posterior draw.
    lapses
        Whether to include the model's share of lapses.
    trials
        Other trials of the same subjects to answer. A table needs no RTs and responses.

    Returns
    -------
    xarray.Dataset
        The trials, with new ``rt``, ``response`` and ``omitted``. Other columns, history columns
        included, are as scored. Trials that the fit left out are NaN. An RT that the fit's
        cut-offs would have removed is drawn again.
    """
    fitted = FittedModel.of(fits, model, trials)
    rng = np.random.default_rng(seed)
    count = 1 if repeats is None else check_count("repeats", repeats, 1)
    coefs, item_effects = fitted.pick_draws(count, rng) if posterior else (fitted.coefs, None)
    return fitted.simulate(coefs, repeats, rng, lapses, item_effects)


def pointwise_loglik(
    fits: xr.DataTree, model: str | None = None, trials: Any = None
) -> xr.DataArray:
    """Return each trial's log-likelihood at the estimates, NaN for trials that are left out.

    Lapses, deadlines, cut-offs and the RT resolution count as in the fit, so the sum over ``trial``
    is the ``loglik`` of a maximum-likelihood or hierarchical fit.

    Parameters
    ----------
    fits
        The result of `fit` or `load`.
    model
        The spec's name, if there are several.
    trials
        Other trials of the same subjects to score, instead of the fitted ones.
    """
    fitted = FittedModel.of(fits, model)
    if trials is not None:
        fitted = fitted.on(as_trials(trials, like=fitted.trials))
    return fitted.on_trials(fitted.loglik()).rename("loglik")
