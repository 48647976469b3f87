"""Observed choices and response times against a model's predictions."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ddmx.arrays import Floats
from ddmx.behavior.pooling import pool
from ddmx.behavior.summaries import QUANTILES
from ddmx.data import require_two_responses
from ddmx.data.columns import label
from ddmx.data.conditions import labelled
from ddmx.data.levels import levels_of
from ddmx.errors import DdmxError
from ddmx.plot import style

FEWEST_FOR_QUANTILES = 5  # A judgement: one trial for each of the default quantiles.
_SIGNS = {-1: style.BLUE, 0: style.GREY, 1: style.VERMILION}


def rt_distributions(
    trials: xr.Dataset,
    predicted: xr.Dataset | None = None,
    by: Sequence[str] | str | None = None,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Draw RT histograms under predicted densities: upper responses above zero, lower below.

    Parameters
    ----------
    trials
        The observed trials. Subjects are pooled.
    predicted
        The result of `ddmx.predict` or `ddmx.simulate`.
    by
        The columns whose combinations get a colour each. By default the sign of the stimulus.
    """
    require_two_responses(trials, "A plot of RT distributions")
    figure, ax = style.canvas(ax, "Response time (s)", "Density (lower | upper)")
    columns, edges = _columns(by, trials, predicted), _edges(trials)
    observed = pool(trials, columns, edges=edges, sign=by is None)
    colours = {name: style.colour(i) for i, name in enumerate(observed["condition"].to_numpy())}
    if by is None and columns:
        colours = dict(zip(colours, (_SIGNS[s] for s in observed["stimulus"].values), strict=True))
    for name, (lower, upper) in zip(colours, observed["density"].to_numpy(), strict=True):
        ax.stairs(upper, edges, baseline=-lower, fill=True, color=colours[name], alpha=0.3, lw=0)
    if predicted is not None:
        finer = np.linspace(0, edges[-1], 81)
        model = pool(predicted, columns, edges=finer, sign=by is None, like=trials)
        for name, density in zip(model["condition"].values, model["density"].values, strict=True):
            colour = colours.get(name, style.GREY)
            ax.plot(model["time"], density.T * [-1, 1], color=colour, lw=1.2)
    ax.axhline(0, color=style.INK, lw=0.6)
    ax.set_xlim(edges[0], edges[-1])
    ax.yaxis.set_major_formatter(lambda y, _: f"{abs(y):.3g}")
    if columns:
        handles = [Patch(color=colour, alpha=0.6, lw=0) for colour in colours.values()]
        style.legend(ax, handles, colours, loc="upper right", handlelength=1, borderaxespad=0)
    return figure


def quantile_probability(
    trials: xr.Dataset,
    predicted: xr.Dataset | None = None,
    by: Sequence[str] | str | None = None,
    *,
    quantiles: Sequence[float] = QUANTILES,
    ax: Axes | None = None,
) -> Figure:
    """Draw the RT quantiles of each response in each condition against its probability.

    Each observed quantile (filled) is joined to its prediction (open). Responses with fewer than
    five trials are left out. The arguments are those of `rt_distributions`, except that every
    level of the stimulus is a condition by default.
    """
    listed = ", ".join(f"{q:g}" for q in quantiles)
    figure, ax = style.canvas(ax, "Probability of the response", f"RT (s) at quantiles\n{listed}")
    columns = _columns(by, trials, predicted)
    observed = pool(trials, columns, quantiles=quantiles)
    shown = observed["n"].to_numpy() >= FEWEST_FOR_QUANTILES
    points = [_points(observed, shown)]
    if predicted is not None:
        model = pool(predicted, columns, quantiles=quantiles, like=trials)
        points.append(_points(model.reindex(condition=observed["condition"]), shown))
        links = np.stack([*points, np.full_like(points[0], np.nan)], axis=-1).reshape(2, -1)
        ax.plot(*links, color=style.FAINT, lw=0.8)
    for q in range(len(quantiles)):
        look: Any = {"ls": "", "color": style.colour(q), "marker": style.marker(q)}
        ax.plot(*points[0][..., q], ms=3.5, **look)
        for x, y in points[1:]:
            ax.plot(x[:, q], y[:, q], ms=6, mfc="none", mew=0.8, **look)
    ax.set_xlim(-0.04, 1.04)
    return figure


def psychometric(
    trials: xr.Dataset,
    predicted: xr.Dataset | None = None,
    x: str = "stimulus",
    by: str | None = None,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Draw the share of upper responses at each level of ``x``: data as points, model as lines.

    ``by`` names a column that gets a curve for each level. Subjects are pooled. ``predicted`` is
    the result of `ddmx.simulate`, or of `ddmx.predict` split by these columns.
    """
    require_two_responses(trials, "A psychometric curve")
    figure, ax = style.canvas(ax, x, "P(upper response)")
    ax.axhline(0.5, color=style.FAINT, lw=0.6)
    _curves(ax, trials, predicted, x, by, "upper")
    ax.set_ylim(-0.03, 1.03)
    return figure


def chronometric(
    trials: xr.Dataset,
    predicted: xr.Dataset | None = None,
    x: str = "stimulus",
    by: str | None = None,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Draw the mean RT at each level of ``x``. The arguments are those of `psychometric`."""
    figure, ax = style.canvas(ax, x, "Mean RT (s)")
    _curves(ax, trials, predicted, x, by, "rt")
    return figure


def _columns(
    by: Sequence[str] | str | None, trials: xr.Dataset, predicted: xr.Dataset | None
) -> list[str]:
    if by is None:
        known = "stimulus" in trials and (predicted is None or "stimulus" in predicted)
        return ["stimulus"] if known else []
    return [by] if isinstance(by, str) else list(by)


def _edges(trials: xr.Dataset) -> Floats:
    """Return bins that cover nearly all RTs, and are fewer for fewer trials."""
    rt = trials["rt"].to_numpy()
    rt = rt[np.isfinite(rt)]
    if not rt.size:
        raise DdmxError("There is no answered trial to draw.")
    return np.linspace(0, 1.1 * np.quantile(rt, 0.99), int(np.clip(np.sqrt(rt.size), 12, 41)))


def _points(pooled: xr.Dataset, shown: np.ndarray) -> Floats:
    """Return x and y by shown response and quantile."""
    rt = pooled["rt_quantile"].to_numpy()[shown]
    return np.array(np.broadcast_arrays(pooled["probability"].to_numpy()[shown][:, None], rt))


def _curves(
    ax: Axes, trials: xr.Dataset, predicted: xr.Dataset | None, x: str, by: str | None, y: str
) -> None:
    sources = [trials] if predicted is None else [trials, predicted]
    pools = [pool(source, [x, by] if by else [x], like=trials) for source in sources]
    factor = np.asarray(labelled(pools[0], x)).dtype.kind == "U" or levels_of(trials[x]) is not None
    if factor:
        ax.xaxis.update_units(_names(_in_order(pools, x)))
    levels = _in_order(pools, by) if by else [0]
    handles: dict[object, Line2D] = {}
    for pooled in pools:
        measured = pooled["mean_rt"] if y == "rt" else pooled["response"] == 1
        values = (measured * pooled["probability"]).sum("response").to_numpy()
        at = np.asarray(labelled(pooled, x))
        at = _names(at) if factor else at
        series = np.asarray(labelled(pooled, by)) if by else np.zeros(len(at))
        for i, level in enumerate(levels):
            is_data = pooled is pools[0]
            look = {"ls": "", "marker": style.marker(i), "ms": 4} if is_data else {"lw": 1.2}
            if (chosen := series == level).any():
                (line,) = ax.plot(at[chosen], values[chosen], color=style.colour(i), **look)
                handles.setdefault(level, line)
    if by:
        labels = [f"{by}={label(level)}" for level in levels]
        style.legend(ax, [handles[level] for level in levels], labels, handlelength=1)


def _in_order(pools: list[xr.Dataset], name: str) -> list[Any]:
    """Return the levels of a column that occur, in the declared order or else sorted."""
    present = {level for pooled in pools for level in pooled[name].values.tolist()}
    return [level for level in levels_of(pools[0][name]) or sorted(present) if level in present]


def _names(levels: Iterable[Any]) -> np.ndarray:
    return np.array([style.literal(label(level)) for level in levels])
