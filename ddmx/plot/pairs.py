"""The same fits under two or more models."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ddmx.errors import DdmxError
from ddmx.plot import style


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
