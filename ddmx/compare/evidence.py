"""Bayes factors between hierarchical models, from their stored marginal likelihoods."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from ddmx.arrays import Floats
from ddmx.compare.estimates import Fits, comparable, warn_unconverged
from ddmx.errors import DdmxError, FitWarning, require_known
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.results.tree import model_names

PRIOR_SCALES = {"log_bf": 1.0, "log_bf_narrow": 0.5, "log_bf_wide": 2.0}
"""Each reported factor, and what it multiplies the widths of the priors on effects by."""
LARGEST_ERROR = 0.5
"""A judgement: two such errors change a Bayes factor by e, about one conventional grade."""


def bayes_factors(
    fits: Fits,
    baseline: str | None = None,
    *,
    models: Sequence[str] | None = None,
    prior: Mapping[str, float] | None = None,
) -> xr.Dataset:
    """Compare hierarchical fits by their marginal likelihoods. All logs are natural.

    Parameters
    ----------
    fits
        The result of `ddmx.fit`, or a list of results for the same trials.
    baseline
        The model that each factor is against. By default the best one that converged.
    models
        The models to compare; all by default.
    prior
        Each model's prior weight, by name. By default they are equal.

    Returns
    -------
    xarray.Dataset
        On ``model``: ``log_marginal``; ``log_bf``, which is positive where a model beats the
        baseline; the same with the priors on all effects half as wide (``log_bf_narrow``) and
        twice as wide (``log_bf_wide``); the Monte Carlo error of each of these, as ``*_se``; the
        posterior ``probability``; and ``converged``.

    Raises
    ------
    DdmxError
        For point estimates, fits of different trials, or some of a fit's subjects.
    """
    trees: list[Any] = list(fits) if isinstance(fits, list | tuple) else [fits]
    stored = {
        name: FittedModel.of(tree, name).marginal_likelihood()
        for tree in trees
        for name in model_names(tree)
        if models is None or name in models
    }
    root = comparable(fits, models)
    names, converged = root["model"].values.tolist(), root["converged"].all("subject").to_numpy()
    scales = list(PRIOR_SCALES.values())
    log, error = (
        np.array([stored[name][key].sel(prior_scale=scales) for name in names]).T
        for key in ("log_marginal", "log_marginal_se")
    )
    if baseline is None:
        eligible = (converged | ~converged.any()) & np.isfinite(log[0])
        baseline = names[np.where(eligible, log[0], -np.inf).argmax()]
    require_known("baseline model", [baseline], names)
    at, columns = names.index(baseline), {"log_marginal": log[0], "log_marginal_se": error[0]}
    for row, key in enumerate(PRIOR_SCALES):
        columns[key] = log[row] - log[row, at]
        columns[f"{key}_se"] = np.hypot(error[row], error[row, at])
        columns[f"{key}_se"][at] = 0
    columns |= {"probability": softmax(log[0] + _log_prior(prior, names)), "converged": converged}
    variables = {key: ("model", values) for key, values in columns.items()}
    table = xr.Dataset(variables, {"model": names}, {"baseline": baseline})
    warn_unconverged(root["converged"], "do not rely on its Bayes factor")
    if caution := imprecision(table):
        warnings.warn(caution, FitWarning, stacklevel=2)
    return table


def imprecision(table: xr.Dataset) -> str:
    """Say which results of `bayes_factors` have too large an error, if any."""
    errors = table[[f"{key}_se" for key in ("log_marginal", *PRIOR_SCALES)]].to_dataframe()
    if not len(loose := errors[~(errors <= LARGEST_ERROR).all(axis="columns")]):
        return ""
    worst = (
        f"{name} ({row.fillna(np.inf).idxmax()} = {row.max(skipna=False):.2f})"
        for name, row in loose.iterrows()
    )
    return (
        f"The Monte Carlo error is above {LARGEST_ERROR} for {', '.join(worst)}. Rely only on log "
        "Bayes factors several times larger, or fit with more `draws`."
    )


def _log_prior(prior: Mapping[str, float] | None, names: list[str]) -> Floats:
    if prior is None:
        return np.zeros(len(names))
    if isinstance(prior, Mapping):
        require_known("model in `prior`", prior, names)
        weights = [prior.get(name) for name in names]
        if all(isinstance(one, int | float | np.number) and 0 < one < np.inf for one in weights):
            return np.log(np.array(weights, dtype=float))
    raise DdmxError(
        f"prior must give each model a positive weight, as in {dict.fromkeys(names, 1)}; "
        f"got {prior!r}."
    )
