"""What `ddmx.theory` computes: potentials, trajectories, and peak and mean drift."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.plot import style
from ddmx.plot.inputs import require

Curves = xr.DataArray | Mapping[Any, xr.DataArray]


def potentials(curves: Curves, *, ax: Axes | None = None) -> Figure:
    """Draw one result of `ddmx.theory.potential`, or several by their labels."""
    return _lines(curves, "Decision variable", "Potential", ax)


def peak_drift(curves: Curves, *, ax: Axes | None = None) -> Figure:
    """Draw `ddmx.theory.peak_drift` on a dimension of starts, or several such by their labels."""
    return _lines(curves, "Starting point", "Peak drift", ax)


def mean_drift(curves: Curves, *, ax: Axes | None = None) -> Figure:
    """Draw `ddmx.theory.mean_drift` on the dimension of one parameter, or several by label."""
    return _lines(curves, None, "Mean drift", ax)


def _lines(curves: Curves, x: str | None, y: str, ax: Axes | None) -> Figure:
    named = curves if isinstance(curves, Mapping) else {"": curves}
    if not named or any(not isinstance(c, xr.DataArray) or c.ndim != 1 for c in named.values()):
        raise DdmxError("Expected a DataArray on one dimension, or a dict of them by label.")
    figure, ax = style.canvas(ax)
    ax.axhline(0, color=style.FAINT, lw=0.6)
    handles = []
    for index, curve in enumerate(named.values()):
        look = {"color": style.colour(index), "ls": style.dashes(index), "lw": 1.5}
        handles += ax.plot(curve[curve.dims[0]], curve, **look)
    ax.locator_params(nbins=5)
    style.describe(ax, x or curve.dims[0], y)
    if named is curves:
        # The legend gets a band of its own, so that it covers no curve.
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + 0.11 * len(named) * (high - low))
        style.legend(ax, handles, named, loc="upper center", labelspacing=0.2, borderpad=0)
    return figure


def trajectories(paths: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    """Draw the result of `ddmx.theory.trajectories`, coloured by the bound that each path reaches.

    Paths that reach none are grey.
    """
    require(paths, "theory.trajectories", "x", "lower", "upper", "response")
    figure, ax = style.canvas(ax, "Decision time (s)", "Decision variable")
    time, response = paths["time"].to_numpy(), paths["response"].to_numpy()
    lines = np.stack(np.broadcast_arrays(time, paths["x"].to_numpy()), axis=2)
    inks = np.select([response > 0, response < 0], [style.BLUE, style.VERMILION], style.GREY)
    ax.add_collection(LineCollection(list(lines), colors=inks.tolist(), lw=0.8))
    ax.plot(time, open_bounds(paths).T, color=style.INK, lw=1, ls=style.dashes(1))
    ax.margins(x=0)
    ax.locator_params(nbins=5)
    return figure


def open_bounds(paths: xr.Dataset) -> Floats:
    """Return the lower and the upper bound of trajectories over time, NaN once they have met."""
    return np.where(paths["lower"] <= paths["upper"], [paths["lower"], paths["upper"]], np.nan)
