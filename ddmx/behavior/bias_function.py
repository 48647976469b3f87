"""Conditional bias functions: history bias as a function of response time."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.behavior.grouping import Grouped, check_quantiles, ratio, row_quantiles
from ddmx.behavior.summaries import QUANTILES, across_subjects
from ddmx.errors import DdmxError


def conditional_bias(
    trials: xr.Dataset,
    previous: str = "prevresp",
    quantiles: Sequence[float] = QUANTILES,
    *,
    drop_slowest: bool = False,
    fast: Sequence[int] | None = None,
    slow: Sequence[int] | None = None,
    pool_repeats: bool = False,
) -> xr.Dataset:
    """Return the share of choices in the direction of each subject's own bias, by RT bin.

    A subject who repeats on fewer than half the trials is scored on alternations. Classing and
    scoring on the same trials lifts the curve above 0.5 even for a fair coin: that is ``chance``.

    Parameters
    ----------
    trials
        Observed or simulated trials.
    previous
        The column of previous responses: signed, or in the file's response codes.
    quantiles
        Where each subject's RTs are cut (Hazen's rule). A bin includes its left edge, except that
        an RT on the last cut falls below it.
    drop_slowest
        Leave out the bin beyond the last quantile.
    fast, slow
        The bins, counted from 1, that the summaries average. By default the first two, and the
        rest.
    pool_repeats
        Class and bin a subject's simulated repeats together. By default each repeat is treated as
        the observed trials are, so that both have the same chance level.

    Returns
    -------
    xarray.Dataset
        ``bias``, ``rt`` (the mean) and ``n_trials`` on (subject, bin), averaged over repeats; the
        ``mean`` and ``sem`` of the bias over subjects; ``fast`` and ``slow`` by subject, with
        ``fast_mean``, ``fast_sem``, ``slow_mean`` and ``slow_sem``; and ``chance``.
    """
    cuts = check_quantiles(quantiles)
    grouped = Grouped(trials, columns=[previous])
    side, curves, chance = grouped.sign(previous), [], []
    for rows in grouped.members():
        shape = (1 if pool_repeats else len(grouped.rt), -1)
        repeated = (grouped.response[:, rows] * side[rows]).reshape(shape)
        rt = np.where(np.isnan(repeated), np.nan, grouped.rt[:, rows].reshape(shape))
        curves.append(_curve(rt, repeated, cuts))
        chance.append(_chance((~np.isnan(rt)).sum(axis=1)))
    edges = [0.0, *cuts, 1.0]
    coords = {
        "subject": grouped.coords["subject"],
        "bin": np.arange(1, len(edges)),
        "q_low": ("bin", edges[:-1]),
        "q_high": ("bin", edges[1:]),
    }
    stacked = xr.DataArray(np.array(curves), coords, ("subject", "measure", "repeat", "bin"))
    stacked = stacked.mean("repeat").isel(bin=slice(-1 if drop_slowest else None))
    result = xr.Dataset({n: stacked[:, i] for i, n in enumerate(("bias", "rt", "n_trials"))})
    result["chance"] = xr.DataArray(np.array(chance)).mean()
    return _summarise(result, fast, slow)


def _curve(rt: Floats, repeated: Floats, cuts: list[float]) -> Floats:
    """Return one subject's bias, mean RT and count by (repeat, bin)."""
    edges = row_quantiles(rt, cuts, "hazen")
    bins = (rt > edges[:, -1:]).astype(int)
    for edge in edges.T[:-1]:
        bins += rt >= edge[:, None]
    shape = len(rt), len(cuts) + 1
    known = ~np.isnan(rt)
    place = (bins + shape[1] * np.arange(len(rt))[:, None])[known]
    count, repeats, time = (
        np.bincount(place, weights, shape[0] * shape[1]).reshape(shape)
        for weights in (None, repeated[known] > 0, rt[known])
    )
    alternates = 2 * repeats.sum(axis=1, keepdims=True) < count.sum(axis=1, keepdims=True)
    biased = np.where(alternates, count - repeats, repeats)
    return np.array([ratio(biased, count), ratio(time, count), count])


def _chance(counts: np.ndarray) -> float:
    """Return the expected share of the commoner side among this many tosses of a fair coin."""
    from scipy.special import gammaln

    pairs = counts[counts > 0] // 2
    tie = np.exp(gammaln(2 * pairs + 1) - 2 * gammaln(pairs + 1) - pairs * np.log(4))
    return float(0.5 + tie.mean() / 2) if pairs.size else np.nan


def _summarise(
    result: xr.Dataset, fast: Sequence[int] | None, slow: Sequence[int] | None
) -> xr.Dataset:
    bins = result["bin"].values.tolist()
    split = min(2, max(len(bins) - 1, 1))
    chosen = {"fast": bins[:split] if fast is None else fast}
    chosen["slow"] = bins[split:] if slow is None else slow
    result.update(mean_and_sem(result["bias"]))
    for name, wanted in chosen.items():
        if not set(wanted) <= set(bins):
            raise DdmxError(f"{name} must list bins from 1 to {len(bins)}; got {list(wanted)}.")
        result[name] = result["bias"].sel(bin=list(wanted)).mean("bin")
        result.update(mean_and_sem(result[name], f"{name}_"))
    return result


def mean_and_sem(values: xr.DataArray, prefix: str = "") -> dict[str, xr.DataArray]:
    """Return the mean and its standard error over subjects, as `conditional_bias` names them."""
    summary = across_subjects(values)
    return {prefix + name: summary.sel(statistic=name, drop=True) for name in ("mean", "sem")}
