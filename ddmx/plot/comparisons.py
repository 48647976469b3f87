"""Differences between models, and correlations over subjects."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ddmx.errors import DdmxError, require_known
from ddmx.plot import style
from ddmx.plot.inputs import require, series


def criteria_bars(
    table: xr.Dataset,
    criterion: str | None = None,
    *,
    colours: Sequence[str] = (style.BLUE,),
    ax: Axes | None = None,
) -> Figure:
    """Draw each model's difference in an information criterion. The best bar is outlined.

    Parameters
    ----------
    table
        The result of `ddmx.compare.information_criteria`.
    criterion
        ``"dic"``, ``"bic"`` or ``"aic"``. By default the first of these that the table has.
    """
    known = [name for name in ("dic", "bic", "aic") if f"delta_{name}" in table]
    if not known:
        raise DdmxError("Expected the result of ddmx.compare.information_criteria.")
    criterion = known[0] if criterion is None else criterion
    require_known("criterion", [criterion], known)
    figure, ax = style.canvas(ax, f"Δ{criterion.upper()} (lower is better)")
    delta = table[f"delta_{criterion}"].to_numpy()
    at, best = np.arange(len(delta)), delta == np.fmin.reduce(delta)
    bars = ax.barh(at, delta, 0.7, color=colours, edgecolor=style.INK, lw=1.2 * best)
    labels = [f"{value:.0f}".replace("-", "−") for value in np.round(delta) + 0.0]
    ax.bar_label(bars, labels, padding=3, fontsize=style.SMALL)
    ax.axvline(0, color=style.INK, lw=0.6)
    ax.set_yticks(at, [style.literal(name, 18) for name in table["model"].values])
    ax.yaxis.set_inverted(True)
    ax.use_sticky_edges = False
    ax.margins(x=0.3)
    ax.locator_params(axis="x", nbins=4)
    return figure


def bayes_factors(table: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    """Draw each model's log Bayes factor as a dot, ± 2 Monte Carlo errors.

    ``table`` is the result of `ddmx.compare.bayes_factors`. The triangle above a dot has the
    narrower priors, and the one below it the wider.
    """
    require(table, "compare.bayes_factors", "log_bf", "log_bf_narrow", "log_bf_wide")
    at = np.arange(table.sizes["model"])
    figure, ax = style.canvas(ax, "Log Bayes factor (higher is better)")
    ax.axvline(0, color=style.FAINT, lw=0.8)
    looks = {
        "log_bf_narrow": (-0.25, "^", style.GREY),
        "log_bf": (0, "o", style.BLUE),
        "log_bf_wide": (0.25, "v", style.GREY),
    }
    for name, (offset, marker, colour) in looks.items():
        values, errors = table[name].to_numpy(), 2 * table[f"{name}_se"].to_numpy()
        ax.errorbar(values, at + offset, xerr=errors, fmt=marker, ms=4.5, color=colour, lw=1.2)
    style.name_rows(ax, table["model"].values, 18)
    ax.locator_params(axis="x", nbins=5)
    return figure


def paired(values: xr.DataArray, *, ax: Axes | None = None) -> Figure:
    """Join each fit's values under the models, and draw each model's mean with a 95% interval.

    ``values`` lies on ``model`` and one more dimension, as ``fits["loglik"]`` does, and its name
    labels the axis. A fit that lacks a value under any model is left out of all.
    """
    from statsmodels.stats.weightstats import DescrStatsW

    if values.ndim != 2 or "model" not in values.dims:
        raise DdmxError(f"Expected values on model and one more dimension; got {values.dims}.")
    figure, ax = style.canvas(ax, y=values.name)
    rows = values.transpose(..., "model").to_numpy()
    rows = rows[np.isfinite(rows).all(axis=1)]
    at = np.arange(values.sizes["model"])
    lines = np.stack(np.broadcast_arrays(at, rows), axis=2)
    ax.add_collection(LineCollection(list(lines), color=style.GREY, lw=0.6, alpha=0.4))
    ax.autoscale_view()
    if len(rows) > 1:
        for x, sample in enumerate(map(DescrStatsW, rows.T)):
            mean, half = sample.mean, np.ptp(sample.tconfint_mean()) / 2
            ax.errorbar(x, mean, half, fmt=style.marker(x), color=style.colour(x), lw=2, capsize=4)
    ax.set_xticks(at, [style.literal(name, 16) for name in values["model"].values])
    ax.set_xlim(-0.4, len(at) - 0.6)
    return figure


def scatter(
    x: xr.DataArray,
    y: xr.DataArray,
    *,
    line: bool = True,
    origin: tuple[float, float] | None = None,
    colour: str = style.BLUE,
    ax: Axes | None = None,
) -> Figure:
    """Draw one measure of each subject against another. The arrays' names label the axes.

    Parameters
    ----------
    x, y
        On ``subject``, and on at most one more dimension, whose labels get a marker each.
        With one marker, a black cross shows the mean ± SEM.
    line
        Whether to add the least-squares line of each marker's points.
    origin
        Where two reference lines cross.
    """
    figure, ax = style.canvas(ax, x.name, y.name)
    (labels, xs), (_, ys) = (series(one, "subject") for one in xr.broadcast(*xr.align(x, y)))
    if origin is not None:
        ax.axvline(origin[0], color=style.FAINT, lw=0.6, zorder=0)
        ax.axhline(origin[1], color=style.FAINT, lw=0.6, zorder=0)
    handles = []
    for index, points in enumerate(np.stack([xs, ys], axis=1)):
        points = points[:, np.isfinite(points).all(axis=0)]
        ink = style.colour(index) if labels else colour
        handles += ax.plot(*points, style.marker(index), color=ink, ms=4.5, mec="white", mew=0.4)
        if line and np.unique(points[0]).size > 1:
            ends = points[0].min(), points[0].max()
            fitted = np.polynomial.Polynomial.fit(points[0], points[1], 1)
            ax.plot(ends, fitted(np.array(ends)), color=ink if labels else style.INK, lw=1)
        if not labels and points.shape[1] > 1:
            x_sem, y_sem = points.std(axis=1, ddof=1) / np.sqrt(points.shape[1])
            x_mean, y_mean = points.mean(axis=1)
            ax.errorbar(x_mean, y_mean, yerr=y_sem, xerr=x_sem, color=style.INK, lw=1.8)
    ax.locator_params(nbins=5)
    if labels:
        tight = {"handletextpad": 0, "labelspacing": 0.2, "borderaxespad": 0}
        style.legend(ax, handles, labels, loc="best", **tight)
    return figure


def forest(
    correlations: xr.Dataset,
    *,
    mean: bool = True,
    colour: str = style.BLUE,
    ax: Axes | None = None,
) -> Figure:
    """Draw correlations with their intervals, a row each.

    Parameters
    ----------
    correlations
        ``r``, ``lower`` and ``upper`` along one dimension, whose labels name the rows.
    mean
        Whether a last row shows the unweighted mean as a diamond.
    """
    r = correlations["r"]
    if r.ndim != 1:
        raise DdmxError(f"Expected correlations along one dimension; got {r.dims}.")
    figure, ax = style.canvas(ax, "Correlation, with 95% interval")
    at, labels = np.arange(r.size), list(r[r.dims[0]].values)
    ax.axvline(0, color=style.INK, lw=0.6)
    ax.hlines(at, correlations["lower"], correlations["upper"], color=colour, lw=1.5)
    ax.plot(r, at, "s", color=colour, ms=6)
    if mean:
        ax.plot(r.mean(), r.size, "D", color=style.INK, ms=6)
        labels.append("Mean")
    style.name_rows(ax, labels, 26)
    ax.set(xlim=(-1, 1), xticks=(-1, -0.5, 0, 0.5, 1))
    return figure


def strip(
    values: xr.DataArray, reference: float | None = None, *, ax: Axes | None = None
) -> Figure:
    """Draw each subject's value as a dot, and the mean as a triangle.

    ``values`` lies on ``subject``, and on at most one more dimension, whose labels name the rows.
    """
    labels, rows = series(values, "subject")
    figure, ax = style.canvas(ax, values.name)
    if reference is not None:
        ax.axvline(reference, color=style.FAINT, lw=0.8)
    for at, row in enumerate(rows):
        row = np.sort(row[np.isfinite(row)])
        # Neighbours in rank alternate between three heights, so that close values stay visible.
        heights = at + 0.13 * (np.arange(row.size) % 3 - 1)
        ax.plot(row, heights, "o", color=style.GREY, ms=4.5, mec="white", mew=0.4)
        if row.size:
            ax.plot(row.mean(), at - 0.33, "v", color=style.BLUE, ms=7)
    style.name_rows(ax, labels or [""], 26, above=0.6, below=0.4)
    return figure
