"""Pearson, Spearman and partial correlations."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import betainc, ndtri

from ddmx.arrays import Floats
from ddmx.compare.statistics.samples import check_correlations, correlatable, numeric_table
from ddmx.errors import DdmxError, unknown

METHODS = ("pearson", "spearman")


def correlate(
    x: Any,
    y: Any,
    method: str = "pearson",
    *,
    given: Any = None,
    level: float = 0.95,
    dim: str = "subject",
) -> xr.Dataset:
    """Correlate two samples, leaving out pairs with a missing value.

    Two estimates from one hierarchical fit are refused, since shrinkage makes them correlate.
    Neither SciPy nor statsmodels has a partial correlation, or an interval from r and n alone.

    Parameters
    ----------
    x, y
        Sequences, Series or DataArrays. Labelled samples are matched by label, and further
        dimensions give one correlation each.
    method
        "pearson" or "spearman".
    given
        A sample, or a list of samples, to partial out.
    level
        The coverage of the interval.
    dim
        The dimension to correlate over.

    Returns
    -------
    xarray.Dataset
        ``r``, ``n``, ``lower``, ``upper`` and the two-sided ``pvalue``. They are NaN for a constant
        sample or too few pairs.
    """
    several = isinstance(given, list | tuple) and all(np.ndim(item) for item in given)
    covariates = [] if given is None else list(given) if several else [given]
    named = {f"given[{place}]": sample for place, sample in enumerate(covariates)}
    samples = correlatable({"x": x, "y": y, **named}, dim)
    r, n, spent = xr.apply_ufunc(
        lambda *columns: _coefficient(np.column_stack(columns), method),
        *samples,
        input_core_dims=[[dim]] * len(samples),
        output_core_dims=[[], [], []],
        vectorize=True,
        keep_attrs=False,
    )
    result = correlation_interval(r, n - spent, level, method)
    return xr.Dataset({"r": r, "n": n, **result.data_vars})


def _coefficient(table: Floats, method: str) -> tuple[float, int, int]:
    """Return r of the first two columns given the others, n, and the degrees of freedom used."""
    table = table[~np.isnan(table).any(axis=1)]
    if len(table) < 3:
        return np.nan, len(table), 0
    if method == "spearman":
        from scipy.stats import rankdata

        table = rankdata(table, axis=0)
    size = np.abs(table[:, :2]).max(axis=0)
    table = table - table.mean(axis=0)
    pair, covariates = table[:, :2], table[:, 2:]
    slopes, _, rank, _ = np.linalg.lstsq(covariates, pair)
    pair = pair - covariates @ slopes
    norms = np.linalg.norm(pair, axis=0)
    # What is left of a constant sample is rounding error.
    if (norms <= 1e-12 * size).any() or len(table) - rank < 3:
        return np.nan, len(table), int(rank)
    return float(np.clip(pair[:, 0] @ pair[:, 1] / norms.prod(), -1, 1)), len(table), int(rank)


def correlation_interval(
    r: Any, n: Any, level: float = 0.95, method: str = "pearson"
) -> xr.Dataset:
    """Return Fisher's interval (``lower``, ``upper``) and the t test's ``pvalue`` for r.

    For Spearman's r the variance of Fisher's z is widened by 1 + r²/2.
    """
    if method not in METHODS:
        raise unknown("correlation method", method, METHODS)
    if not 0 < level < 1:
        raise DdmxError(f"level must lie between 0 and 1, as in 0.95; got {level}.")
    check_correlations(r)
    r, n = xr.DataArray(r), xr.DataArray(n)
    variance = (1 + r**2 / 2 if method == "spearman" else 1) / (n - 3).where(n > 3)
    # tanh(artanh(r) ± w), written so that it holds at r = ±1 too.
    half = np.tanh(ndtri((1 + level) / 2) * variance**0.5)
    return xr.Dataset(
        {
            "lower": (r - half) / (1 - r * half),
            "upper": (r + half) / (1 + r * half),
            "pvalue": betainc((n - 2).where(n > 2) / 2, 0.5, (1 - r) * (1 + r)),
        }
    )


def correlation_matrix(table: Any, method: str = "pearson", level: float = 0.95) -> xr.Dataset:
    """Correlate every pair of columns of a DataFrame or Dataset, such as `parameter_table`'s.

    The result is that of `correlate`, on the dimensions ``x`` and ``y``.
    """
    frame = numeric_table(table)
    x = xr.DataArray(frame.to_numpy(), {"x": [str(name) for name in frame]}, ("row", "x"))
    return correlate(x, x.rename(x="y"), method, level=level, dim="row")
