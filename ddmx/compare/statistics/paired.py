"""Paired tests of two models' losses, and the rule that leaves poor fits out of them."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import stdtr

from ddmx.compare.statistics.samples import aligned
from ddmx.errors import DdmxError, unknown

ALTERNATIVES = ("greater", "less", "two-sided")


def paired_test(
    x: Any,
    y: Any,
    alternative: str = "greater",
    comparisons: int | None = None,
    dim: str = "subject",
) -> xr.Dataset:
    """Run a paired t test of x minus y, leaving out pairs with a missing value.

    Parameters
    ----------
    x, y
        Sequences, Series or DataArrays. Further dimensions give one test each.
    alternative
        "greater" (x exceeds y), "less" or "two-sided".
    comparisons
        The number of tests that Bonferroni's correction covers; by default those in this call.
    dim
        The dimension that holds the pairs.

    Returns
    -------
    xarray.Dataset
        ``n``, ``difference`` (the mean), ``statistic``, ``df``, ``pvalue``, ``pvalue_bonferroni``,
        ``cohen_d`` (the mean difference over its sample SD) and ``n_greater``.
    """
    if alternative not in ALTERNATIVES:
        raise unknown("alternative", alternative, ALTERNATIVES)
    if comparisons is not None and comparisons < 1:
        raise DdmxError(f"comparisons must be at least 1; got {comparisons}.")
    x, y = aligned([x, y], dim)
    differences = (x - y).drop_attrs()
    n, mean = differences.count(dim), differences.mean(dim)
    df = (n - 1).where(n > 1)
    d = mean / (((differences - mean) ** 2).sum(dim) / df) ** 0.5
    t = d * n**0.5
    tails = {"greater": stdtr(df, -t), "less": stdtr(df, t), "two-sided": 2 * stdtr(df, -abs(t))}
    return xr.Dataset(
        {
            "n": n,
            "difference": mean,
            "statistic": t,
            "df": df,
            "pvalue": tails[alternative],
            "pvalue_bonferroni": np.minimum(tails[alternative] * (comparisons or t.size), 1),
            "cohen_d": d,
            "n_greater": (differences > 0).sum(dim),
        }
    )


def keep_fits(loss: Any, sds: float = 1.0, ddof: int = 1, dim: str = "subject") -> xr.DataArray:
    """Mark the fits whose loss is below the mean plus ``sds`` standard deviations.

    Judging by one model's loss alone biases a comparison with another, so report the test without
    exclusions too.

    Parameters
    ----------
    loss
        A loss for each fit. With further dimensions, such as ``model``, each has its own threshold
        and a fit must pass them all. A missing loss does not pass.
    sds, ddof
        The number of SDs, and 1 for the sample SD or 0 for the population SD.
    dim
        The dimension that holds the fits.

    Returns
    -------
    xarray.DataArray
        True for the fits to keep, with the ``threshold`` in its attributes.
    """
    (loss,) = aligned([loss], dim)
    spread = loss.std(dim, ddof=ddof)
    threshold = loss.mean(dim) + sds * spread
    passed = (loss < threshold) | (loss.notnull() & ~(spread > 0))
    keep = passed.all([other for other in loss.dims if other != dim])
    return keep.rename("keep").assign_attrs(threshold=threshold.values.tolist())
