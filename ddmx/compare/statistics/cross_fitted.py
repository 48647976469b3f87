"""Correlations of measures whose sampling errors correlate, from their values in folds of trials.

Two measures of the same trials covary over subjects for two reasons: their true values do, and
their errors do. Folds share true values but not errors, so the scatter between a subject's folds
estimates the second part. Taking it away leaves the covariance between different folds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit

from ddmx.arrays import Floats
from ddmx.compare.statistics.bayes import log_bayes_factor
from ddmx.compare.statistics.correlations import correlation_interval, steiger

_NEARLY_ONE = 1 - 1e-12


def fold_values(without: Floats) -> Floats:
    """Turn estimates without each fold, on the first axis, into the jackknife's values for it.

    The mean of the other folds' values is then exactly the estimate without a fold.
    """
    return without.sum(axis=0) - (len(without) - 1) * without


def cross_fitted_correlations(
    without: Floats, held: Floats, variance: Floats, names: Sequence[str], method: str, test: str
) -> xr.Dataset:
    """Correlate estimates made without each fold with a measure of that fold alone.

    Parameters
    ----------
    without
        The estimates, by (fold, subject, parameter).
    held
        The measure, by (fold, subject).
    variance
        The sampling variance of each subject's measure, up to a common factor.
    names, method, test
        The parameters' names, and the options of `compare_correlations`.

    Returns
    -------
    xarray.Dataset
        The statistics that `history_test` describes.
    """
    if method == "spearman":
        from scipy.stats import rankdata

        without, held = rankdata(without, axis=1), rankdata(held, axis=1)
    x, y, n = _standardised(fold_values(without)), _standardised(held), held.shape[1]
    single = [_evidence(x[..., p], y, variance) for p in range(len(names))]
    r, equivalent = (xr.DataArray(values, dims="parameter") for values in np.transpose(single))
    ordinary = correlation_interval(equivalent, n, method=method)
    # On Fisher's scale the equivalent's interval is moved to r, and stretched to keep its test.
    stretch = xr.where(equivalent == 0, 1, np.arctanh(r) / np.arctanh(equivalent))
    pairs = np.full((2, len(names), len(names)), np.nan)
    for p, q in zip(*np.triu_indices(len(names), 1), strict=True):
        statistic, pvalue = _difference(x[..., p], x[..., q], y, variance, test)
        pairs[:, p, q], pairs[:, q, p] = (statistic, pvalue), (-statistic, pvalue)
    variables = {
        "r": r,
        "n": xr.full_like(r, n, dtype=int),
        **{end: np.tanh(stretch * np.arctanh(ordinary[end])) for end in ("lower", "upper")},
        "pvalue": ordinary["pvalue"],
        "log_bf": log_bayes_factor(equivalent, n),
        "r_equivalent": equivalent,
        "steiger_statistic": (("parameter", "versus"), pairs[0]),
        "steiger_pvalue": (("parameter", "versus"), pairs[1]),
        "steiger_df": n - 3.0 if test == "williams" else np.inf,
    }
    return xr.Dataset(variables, {"parameter": list(names), "versus": list(names)})


def _standardised(values: Floats) -> Floats:
    """Centre each fold, and give the mean of the folds unit length. A constant becomes NaN."""
    centred = values - values.mean(axis=1, keepdims=True)
    length = np.linalg.norm(centred.mean(axis=0), axis=0)
    return centred / np.where(length > 1e-12 * np.abs(values).max(axis=(0, 1)), length, np.nan)


def _evidence(x: Floats, y: Floats, variance: Floats) -> tuple[float, float]:
    """Return r between folds, and the ordinary r that would be equal evidence against zero.

    The null hypothesis is that the subjects' means covary no more than their errors do. Both
    covariance matrices are Wishart, and the equivalent r has the same likelihood ratio: an
    ordinary r's deviance is -log(1 - r²) for each degree of freedom. A z test would miss the
    skew of a sample covariance whose expectation is not zero.
    """
    if np.isnan(x).any() or np.isnan(y).any():
        return np.nan, np.nan
    spare = len(x) - 1
    total = x.mean(axis=0) @ y.mean(axis=0)
    ex, ey = ((v - v.mean(axis=0)) / np.sqrt(len(v) * spare) for v in (x, y))
    shared, size = np.sum(ex * ey), np.linalg.norm(ex) * np.linalg.norm(ey)
    # Each matrix, at equal variances, is that of an independent sum and difference.
    variances = np.array([1 + total, size - shared, 1 - total, size + shared])
    deviance = _deviance(np.maximum(variances, 1e-12), np.array([1.0, spare, 1.0, spare]))
    # Subjects who are noisy in both measures, as with few trials, widen the null distribution.
    noise = np.sum(ex**2, axis=0)
    uneven = noise @ variance / (noise.sum() * variance.mean()) if size * variance.any() else 1.0
    overlap = min(shared**2, 1)
    errors = min(size**2, 1) + overlap
    widening = (max(uneven, 0.5) - 1) * errors * len(x) / (spare * (1 + overlap) + errors)
    r = float(np.clip(total - shared, -_NEARLY_ONE, _NEARLY_ONE))
    return r, np.sign(r) * min(np.sqrt(-np.expm1(-deviance / (1 + widening))), _NEARLY_ONE)


def _deviance(variances: Floats, df: Floats) -> float:
    """Return the deviance of the hypothesis that the first two variances sum as the last two do."""
    from scipy.optimize import minimize

    def at(logits: Floats) -> tuple[float, Floats]:
        shares = expit(np.outer(logits, [1, -1])).ravel()
        ratios = variances / shares
        ratios /= df @ ratios / df.sum()
        pull = (df * (1 - ratios) * (1 - shares)).reshape(2, 2)
        return -df @ np.log(ratios), pull[:, 0] - pull[:, 1]

    start = np.log(variances[::2] / variances[1::2])
    limits = [(-40, 40)] * 2
    best = minimize(at, start, jac=True, bounds=limits, options={"ftol": 1e-14, "gtol": 1e-10})
    return max(best.fun, 0.0)


def _difference(
    first: Floats, second: Floats, y: Floats, variance: Floats, test: str
) -> tuple[Any, Any]:
    """Run `steiger` on the ordinary correlations that would be equal evidence.

    The two measures' sum and difference are uncorrelated, so each is converted alone.
    """
    between = first.mean(axis=0) @ second.mean(axis=0)
    apart = _evidence(_standardised(first - second), y, variance)[1]
    # The sum only sets the scale of the test, which an equivalent above r would understate.
    together = min(_evidence(_standardised(first + second), y, variance), key=abs)
    if np.isnan(apart + together):
        return np.nan, np.nan
    room = np.sqrt(1 - apart**2)
    mean = np.clip(together, -room, room) * np.sqrt((1 + between) / 2)
    half = apart * np.sqrt((1 - between) / 2)
    r_first, r_second, between = np.clip([mean + half, mean - half, between], -1, 1)
    return steiger(r_first, r_second, between, y.shape[1], test)
