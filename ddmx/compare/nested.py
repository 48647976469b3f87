"""Likelihood-ratio tests of nested specs."""

import warnings

import numpy as np
import xarray as xr
from scipy.special import chdtrc

from ddmx.compare.estimates import comparable, estimator_of, warn_unconverged
from ddmx.errors import DdmxError, FitWarning
from ddmx.inference.nesting import fixed_on_an_edge, require_nested
from ddmx.inference.results.tree import settings_of, trials_of
from ddmx.inference.spec import Spec

_OPTIONS = ("coding", "outlier_window", "rt_resolution", "deadline")
_SEARCH_SLACK = 0.02
"""A statistic further below zero shows a missed maximum. The margin is a judgement."""


def likelihood_ratio(
    fits: xr.DataTree, null: str, full: str, per_subject: bool = False
) -> xr.Dataset:
    """Test a model against one that contains it.

    Where ``null`` fixes a parameter at the edge of its range, as in ``sv=0``, the statistic follows
    a binomial mixture of chi-squares. With several such parameters, or one that has a formula,
    only one plain parameter is treated so, which makes the test conservative.

    Parameters
    ----------
    fits
        Maximum-likelihood or G² fits of both models.
    null, full
        The names of the smaller and the larger model.
    per_subject
        Test each subject instead of all together. No parameter may be shared.

    Returns
    -------
    xarray.Dataset
        ``statistic``, ``df``, ``df_boundary`` (those of ``df`` on an edge), ``pvalue`` and
        ``converged``. The p-value is NaN unless both fits converged.
    """
    root = comparable(fits, [null, full])
    if estimator_of(root).sampled:
        raise DdmxError("A likelihood-ratio test needs maxima. Fit with method='mle'.")
    if per_subject and root["n_shared"].any():
        raise DdmxError("Shared parameters tie the subjects together. Leave out per_subject.")
    specs = Spec.from_fits(fits, null), Spec.from_fits(fits, full)
    settings = settings_of(fits, null), settings_of(fits, full)
    differing = [key for key in _OPTIONS if settings[0].get(key) != settings[1].get(key)]
    require_nested((null, full), specs, trials_of(fits), differing)
    edges = fixed_on_an_edge(*specs)
    small, large = root.sel(model=null, drop=True), root.sel(model=full, drop=True)
    statistic, df = 2 * (large["loglik"] - small["loglik"]), large["n_params"] - small["n_params"]
    converged = root["converged"].all("model")
    boundary = 1 if edges else 0
    if not per_subject:
        statistic, df, converged = statistic.sum(skipna=False), df.sum(), converged.all()
        boundary = max((1 if edge.shared else root.sizes["subject"] for edge in edges), default=0)
    if not (df > 0.5).any():
        raise DdmxError(f"{full!r} has no more parameters than {null!r}: there is nothing to test.")
    warn_unconverged(root["converged"], "the test has no p-value there")
    if (missed := statistic < -_SEARCH_SLACK).any():
        message = f"{full!r} fits worse than {null!r}, so it missed its maximum."
        warnings.warn(message, FitWarning, 2)
    df, converged = df.round().astype(int), converged & ~missed
    pvalue = xr.apply_ufunc(_pvalue, statistic, df, boundary, vectorize=True).where(converged)
    test = xr.Dataset({"statistic": statistic, "df": df, "df_boundary": np.minimum(df, boundary)})
    return test.assign(pvalue=pvalue, converged=converged).drop_attrs()


def _pvalue(statistic: float, df: int, boundary: int) -> float:
    from scipy.stats import binom

    if df < 1:
        return np.nan
    if statistic < 1e-6:
        return 1.0
    boundary = min(boundary, df)
    free = np.arange(boundary + 1)
    degrees = df - boundary + free
    tails = np.where(degrees > 0, chdtrc(np.maximum(degrees, 1), statistic), 0)
    return float(binom.pmf(free, boundary, 0.5) @ tails)
