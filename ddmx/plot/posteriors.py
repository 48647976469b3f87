"""Posterior draws: their densities and their traces."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

from ddmx.arrays import Floats
from ddmx.plot import style
from ddmx.plot.inputs import series

_MOST_POINTS = 250  # A judgement: about as many as a small panel can show.


def posterior(
    draws: xr.DataArray,
    reference: float | None = None,
    *,
    colours: Sequence[str] = style.COLOURS,
    ax: Axes | None = None,
) -> Figure:
    """Draw posterior densities, each shaded over its central 95% interval.

    Parameters
    ----------
    draws
        On (chain, draw), and on at most one more dimension, whose labels get a curve each.
    reference
        A value to mark, such as 0 for a difference.
    """
    figure, ax = style.canvas(ax, draws.name)
    (labels, curves), handles = series(draws, "chain", "draw"), []
    for index, values in enumerate(curves):
        colour, (x, density) = colours[index % len(colours)], _density(values.ravel())
        low, high = np.quantile(values, (0.025, 0.975))
        inside = (x >= low) & (x <= high)
        ax.fill_between(x[inside], density[inside], color=colour, alpha=0.25, lw=0)
        handles += ax.plot(x, density, color=colour, lw=1.2, ls=style.dashes(index))
    if reference is not None:
        ax.axvline(reference, color=style.INK, lw=0.6)
    legend_rows = min(len(labels), 8) * (len(labels) > 1)
    ax.set_ylim(0, ax.get_ylim()[1] * (1.1 + 0.18 * legend_rows))
    ax.set_yticks([])
    ax.locator_params(axis="x", nbins=5)
    ax.spines["left"].set_visible(False)
    if len(labels) > 1:
        columns = 1 + len(labels) // 9
        style.legend(ax, handles, labels, loc="upper left", ncols=columns, labelspacing=0.2)
    return figure


def trace(draws: xr.DataArray, *, ax: Axes | None = None) -> Figure:
    """Draw each chain in a colour of its own, thinned to at most 250 points.

    ``draws`` is as in `posterior`.
    """
    figure, ax = style.canvas(ax, "Draw", draws.name)
    step = -(-draws.sizes.get("draw", 1) // _MOST_POINTS)
    for values in series(draws, "chain", "draw")[1]:
        for chain, row in enumerate(values):
            at = np.arange(0, len(row), step)
            ax.plot(at, row[at], color=style.colour(chain), lw=0.5, alpha=0.7)
    ax.margins(x=0)
    return figure


def _density(values: Floats) -> tuple[Floats, Floats]:
    """Return a binned Gaussian kernel estimate, reflected so that it keeps to the draws' range.

    Its width is the normal reference rule's.
    """
    density, edges = np.histogram(values, 120, density=True)
    width = 1.06 * values.std() * values.size**-0.2 / (edges[1] - edges[0])
    return (edges[1:] + edges[:-1]) / 2, gaussian_filter1d(density, max(width, 0.1))
