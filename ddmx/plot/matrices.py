"""Tables of correlations as coloured tiles: a correlation matrix, and component loadings."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.plot import style
from ddmx.plot.inputs import require

_MOST_WITH_NUMBERS = 16  # A judgement: more tiles in a row are too small for text.


def correlation_matrix(correlations: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    """Draw each pair's correlation once, with stars for p below 0.05, 0.01 and 0.001.

    ``correlations`` is the result of `ddmx.compare.correlation_matrix`.
    """
    if "r" not in correlations or set(correlations["r"].dims) != {"x", "y"}:
        raise DdmxError("Expected the result of ddmx.compare.correlation_matrix.")
    if correlations.sizes["x"] < 2:
        raise DdmxError("A correlation matrix needs two variables or more.")
    lower = correlations.transpose("y", "x").isel(y=slice(1, None), x=slice(-1))
    r = lower["r"].where(np.tri(lower.sizes["x"], dtype=bool))
    stars = (lower["pvalue"].to_numpy()[..., None] < [0.05, 0.01, 0.001]).sum(axis=2)
    return _signed_tiles(r, np.strings.multiply("*", stars), 0, ax)


def loadings(components: xr.Dataset, least: float = 0.4, *, ax: Axes | None = None) -> Figure:
    """Draw the loadings, with each variable under the component on which it loads most.

    Parameters
    ----------
    components
        The result of `ddmx.compare.pca`.
    least
        Smaller loadings are coloured but not written out.
    """
    require(components, "compare.pca", "loading")
    loading = components["loading"].transpose("variable", "component")
    size = np.abs(loading.to_numpy())
    loading = loading[np.lexsort((-size.max(axis=1), size.argmax(axis=1)))]
    shares = components["variance_share"].to_series()
    loading["component"] = [f"{name}\n{share:.0%}" for name, share in shares.items()]
    return _signed_tiles(loading.rename("Loading"), np.full(loading.shape, ""), least, ax)


def _signed_tiles(table: xr.DataArray, marks: np.ndarray, least: float, ax: Axes | None) -> Figure:
    """Draw values from -1 to 1, each written on its tile above its mark if there is room."""
    values = table.to_numpy()
    rows, columns = (table[dim].values.tolist() for dim in table.dims)
    height, width = np.minimum(values.shape, _MOST_WITH_NUMBERS)
    figure, ax = style.canvas(ax, size=(2.0 + 0.55 * width, 1.3 + 0.4 * height))
    texts = np.full(values.shape, "", dtype=object)
    if max(values.shape) <= _MOST_WITH_NUMBERS:
        for at in zip(*np.nonzero(np.abs(values) >= least), strict=True):
            texts[at] = f"{values[at]:.2f}\n{marks[at]}".strip().replace("-", "−")
    row_names, column_names = ([style.literal(n, 20) for n in names] for names in (rows, columns))
    mesh = tiles(ax, values, texts, row_names, column_names, dark=0.6, cmap="RdBu_r", vmin=-1)
    if any(len(word) > 8 for name in columns for word in name.splitlines()):
        for label in ax.get_xticklabels():
            label.set(rotation=45, ha="right", rotation_mode="anchor")
    bar = ax.figure.colorbar(mesh, ax=ax, ticks=[-1, -0.5, 0, 0.5, 1], shrink=0.8)
    bar.set_label(str(table.name), fontsize=style.NORMAL)
    bar.ax.tick_params(labelsize=style.SMALL)
    return figure


def tiles(
    ax: Axes, values: Floats, texts: Any, rows: list, columns: list, dark: float, **colours: Any
) -> QuadMesh:
    """Draw a table of values up to 1 as colours, with white text where they exceed ±``dark``."""
    for (row, column), text in np.ndenumerate(texts):
        if text:
            ink = "white" if abs(values[row, column]) > dark else style.INK
            look = {"ha": "center", "va": "center", "size": style.SMALL, "color": ink}
            ax.text(column + 0.5, row + 0.5, text, look)
    mesh = ax.pcolormesh(values, vmax=1, ec="white", lw=1, **colours)
    ax.set_xticks(np.arange(len(columns)) + 0.5, columns)
    ax.set_yticks(np.arange(len(rows)) + 0.5, rows)
    ax.yaxis.set_inverted(True)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return mesh
