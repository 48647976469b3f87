"""Paired tests of two models' losses, and the rule that leaves poor fits out of them."""

from typing import Any

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.compare.statistics.samples import aligned
from ddmx.errors import DdmxError, require_known

# Each alternative, and what statsmodels calls it.
ALTERNATIVES = {"greater": "larger", "less": "smaller", "two-sided": "two-sided"}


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
        statsmodels' ``multipletests`` counts only the tests that it is given.
    dim
        The dimension that holds the pairs.

    Returns
    -------
    xarray.Dataset
        ``n``, ``difference`` (the mean), ``statistic``, ``df``, ``pvalue``, ``pvalue_bonferroni``,
        ``cohen_d`` (the mean difference over its sample SD) and ``n_greater``.
    """
    require_known("alternative", [alternative], ALTERNATIVES)
    if comparisons is not None and comparisons < 1:
        raise DdmxError(f"comparisons must be at least 1; got {comparisons}.")
    x, y = aligned([x, y], dim)
    differences = (x - y).drop_attrs()
    t, pvalue, df = xr.apply_ufunc(
        lambda sample: _t_test(sample[~np.isnan(sample)], ALTERNATIVES[alternative]),
        differences,
        input_core_dims=[[dim]],
        output_core_dims=[[], [], []],
        vectorize=True,
    )
    n = differences.count(dim)
    variables = {
        "n": n,
        "difference": differences.mean(dim),
        "statistic": t,
        "df": df,
        "pvalue": pvalue,
        "pvalue_bonferroni": np.minimum(pvalue * (comparisons or t.size), 1),
        "cohen_d": t / n**0.5,
        "n_greater": (differences > 0).sum(dim),
    }
    return xr.Dataset(variables)


def _t_test(differences: Floats, alternative: str) -> tuple[float, float, float]:
    from statsmodels.stats.weightstats import DescrStatsW

    if len(differences) < 2:
        return np.nan, np.nan, np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        return DescrStatsW(differences).ttest_mean(alternative=alternative)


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
