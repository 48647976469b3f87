"""Tests of the difference between two correlations that share a variable."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtr, stdtr

from ddmx.compare.statistics.correlations import correlate
from ddmx.compare.statistics.samples import check_correlations, check_size, correlatable
from ddmx.errors import DdmxError, unknown

TESTS = ("williams", "steiger")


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
    if test not in TESTS:
        raise unknown("test", test, TESTS)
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
        overlap = (yz * (1 - 2 * pooled) - pooled * (1 - 2 * pooled - yz**2) / 2) / (
            1 - pooled
        ) ** 2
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
