"""Default Bayes factors for correlations."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from ddmx.arrays import Floats
from ddmx.compare.statistics.correlations import check_correlations, check_size

# With this many nodes, the logs agree with the reference table in the tests to 1e-12.
_NODES = np.linspace(0, 1, 192)
_BLOCK = 2048  # Correlations at a time; it only limits the memory used.


def log_bayes_factor(r: Any, n: Any) -> Any:
    """Return the natural log of the JZS Bayes factor for a correlation against none.

    BF10 is the mean of (1 + g)^((n-2)/2) (1 + (1 - r²) g)^(-(n-1)/2) over g, which is
    inverse-gamma with shape 1/2 and scale n/2. Arguments broadcast, and DataArrays keep their
    labels.
    """
    check_correlations(r)
    check_size(n, 3)
    return xr.apply_ufunc(_log_bayes_factor, r, n, keep_attrs=False)


def combined_log_bayes_factor(r: Any, n: Any, dim: str | None = None) -> Any:
    """Return the log of the product of the Bayes factors of independent data sets.

    The product runs over everything, or over ``dim`` of a DataArray. It is NaN if any r is.
    """
    logs = log_bayes_factor(r, n)
    return logs.sum(dim, skipna=False) if isinstance(logs, xr.DataArray) else float(np.sum(logs))


def _log_bayes_factor(r: Any, n: Any) -> Any:
    r, n = np.broadcast_arrays(np.asarray(r, dtype=float), np.asarray(n, dtype=float))
    perfect = np.abs(r) == 1
    rs, ns = np.where(perfect, 0, r).reshape(-1, 1), n.reshape(-1, 1)
    logs = np.empty(r.size)
    for at in range(0, r.size, _BLOCK):
        logs[at : at + _BLOCK] = _integrate(rs[at : at + _BLOCK], ns[at : at + _BLOCK])
    return np.where(perfect, np.inf, logs.reshape(r.shape))[()]


def _integrate(r: Floats, n: Floats) -> Floats:
    """Apply the trapezoid rule in s = log(2g/n), where it converges geometrically.

    The integrand falls as exp(-e^-s) below 0, and as e^-s beyond its peak near -log(1 - r²).
    """
    unexplained = (1 - r) * (1 + r)
    span = 36 - np.log(unexplained)
    s = span * _NODES - 4
    g = n / 2 * np.exp(s)
    gain = (n - 1) / 2 * np.log1p(r**2 * g / (1 + unexplained * g))
    terms = gain - (np.log1p(g) + s) / 2 - n / (2 * g)
    return logsumexp(terms, axis=1) + np.log(span[:, 0] * _NODES[1] / np.sqrt(np.pi))
