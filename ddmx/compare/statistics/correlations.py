"""Pearson, Spearman and partial correlations, and tests of the difference between two."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import betainc, ndtr, ndtri, stdtr

from ddmx.arrays import Floats
from ddmx.compare.statistics.samples import correlatable, numeric_table
from ddmx.errors import DdmxError, require_known

METHODS = ("pearson", "spearman")
TESTS = ("williams", "steiger")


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

    Subjects' estimates from a hierarchical fit are refused: see `population_correlation`.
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
    require_known("correlation method", [method], METHODS)
    if not 0 < level < 1:
        raise DdmxError(f"level must lie between 0 and 1, as in 0.95; got {level}.")
    check_correlations(r)
    r, n = xr.DataArray(r), xr.DataArray(n)
    variance = (1 + r**2 / 2 if method == "spearman" else 1) / (n - 3).where(n > 3)
    # tanh(artanh(r) ± w), written so that it holds at r = ±1 too.
    half = np.tanh(ndtri((1 + level) / 2) * variance**0.5)
    lower, upper = (r - half) / (1 - r * half), (r + half) / (1 + r * half)
    pvalue = betainc((n - 2).where(n > 2) / 2, 0.5, (1 - r) * (1 + r))
    return xr.Dataset({"lower": lower, "upper": upper, "pvalue": pvalue})


def correlation_matrix(table: Any, method: str = "pearson", level: float = 0.95) -> xr.Dataset:
    """Correlate every pair of columns of a DataFrame or Dataset, such as `parameter_table`'s.

    The result is that of `correlate`, on the dimensions ``x`` and ``y``.
    """
    frame = numeric_table(table)
    x = xr.DataArray(frame.to_numpy(), {"x": [str(name) for name in frame]}, ("row", "x"))
    return correlate(x, x.rename(x="y"), method, level=level, dim="row")


class Difference(NamedTuple):
    """A test statistic and its two-sided p-value."""

    statistic: Any
    pvalue: Any


def steiger(r_xy: Any, r_xz: Any, r_yz: Any, n: Any, test: str = "williams") -> Difference:
    """Test whether x correlates equally with y and with z in one sample. Arguments broadcast.

    Parameters
    ----------
    r_xy, r_xz
        The two correlations. The statistic is positive if the first is higher.
    r_yz
        The correlation of y with z.
    n
        The sample size.
    test
        "williams" for Williams' t on n - 3 degrees of freedom, or "steiger" for Steiger's z with
        the pooled correlation.
    """
    require_known("test", [test], TESTS)
    xy, xz, yz, n = (np.add(value, 0.0) for value in (r_xy, r_xz, r_yz, n))
    check_correlations(xy, xz, yz)
    check_size(n, 4)
    determinant = 1 - xy**2 - xz**2 - yz**2 + 2 * xy * xz * yz
    if np.any(determinant < -1e-9):
        raise DdmxError(
            f"No sample has the correlations r_xy={r_xy}, r_xz={r_xz} and r_yz={r_yz}. "
            "Compute all three on the same subjects."
        )
    pooled = ((xy + xz) / 2) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        if test == "williams":
            spread = 2 * np.maximum(determinant, 0) * (n - 1) / (n - 3) + pooled * (1 - yz) ** 3
            t = (xy - xz) * np.sqrt((n - 1) * (1 + yz) / spread)
            return Difference(t, 2 * stdtr(n - 3, -abs(t)))
        covariance = yz * (1 - 2 * pooled) - pooled * (1 - 2 * pooled - yz**2) / 2
        overlap = covariance / (1 - pooled) ** 2
        z = (np.arctanh(xy) - np.arctanh(xz)) * np.sqrt((n - 3) / (2 - 2 * overlap))
        return Difference(z, 2 * ndtr(-abs(z)))


def compare_correlations(
    x: Any, y: Any, z: Any, method: str = "pearson", test: str = "williams", dim: str = "subject"
) -> xr.Dataset:
    """Run `steiger` on three samples, using the subjects that have all three values.

    Returns ``r_xy``, ``r_xz``, ``r_yz``, ``n``, ``difference``, ``statistic``, ``df`` and
    ``pvalue``; the test is NaN for fewer than four subjects.
    """
    samples = correlatable({"x": x, "y": y, "z": z}, dim)
    x, y, z = (sample.reset_coords(drop=True) for sample in samples)
    complete = x.notnull() & y.notnull() & z.notnull()
    pairs = {"r_xy": (x, y), "r_xz": (x, z), "r_yz": (y, z)}
    r = {k: correlate(a.where(complete), b, method, dim=dim)["r"] for k, (a, b) in pairs.items()}
    n = complete.sum(dim)
    result = steiger(r["r_xy"], r["r_xz"], r["r_yz"], n.where(n > 3), test)
    df = (n - 3).where(n > 3) if test == "williams" else np.inf
    difference = r["r_xy"] - r["r_xz"]
    return xr.Dataset({**r, "n": n, "difference": difference, **result._asdict(), "df": df})


def check_correlations(*correlations: Any) -> None:
    """Refuse values outside [-1, 1]. NaN passes, and gives NaN."""
    for r in correlations:
        if np.any(np.abs(r) > 1):
            raise DdmxError(f"A correlation must lie between -1 and 1; got {np.max(np.abs(r)):g}.")


def check_size(n: Any, least: int) -> None:
    """Refuse sample sizes below ``least``."""
    if np.any(np.less(n, least)):
        raise DdmxError(f"This test needs n of at least {least}; got {np.min(np.asarray(n)):g}.")
