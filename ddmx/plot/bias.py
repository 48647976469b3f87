"""Conditional bias functions and their summaries."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ddmx.errors import require_known
from ddmx.plot import style

_Z95 = 1.96
_LABEL = "P(follows own bias)"


def conditional_bias(
    observed: xr.Dataset,
    models: Mapping[str, xr.Dataset] | None = None,
    *,
    colours: Sequence[str] = style.COLOURS,
    legend: bool = True,
    ax: Axes | None = None,
) -> Figure:
    """Draw the observed bias in each RT bin (± 1.96 SEM), its chance level, and models' curves.

    Parameters
    ----------
    observed
        The result of `ddmx.behavior.conditional_bias` for the trials.
    models
        For each label, the same for a model's simulated trials.
    legend
        Whether to add the legend, which goes below the whole figure.
    """
    figure, ax = style.canvas(ax, "RT quantile", _LABEL, size=(4.6, 3.6))
    models, at = models or {}, (observed["q_low"] + observed["q_high"]) / 2
    ax.axhline(0.5, color=style.FAINT, lw=0.6)
    chance = ax.axhline(float(observed["chance"]), color=style.GREY, lw=0.8, ls=style.dashes(2))
    handles = []
    for index, curve in enumerate(models.values()):
        colour, marker = colours[index % len(colours)], style.marker(index + 1)
        handles += ax.plot(at, curve["mean"], color=colour, marker=marker, lw=1.3, ms=3.5)
    error = _Z95 * observed["sem"]
    data = ax.errorbar(at, observed["mean"], error, fmt="o", color=style.INK, ms=4, lw=1, zorder=3)
    ax.set_xticks(np.union1d(observed["q_low"], observed["q_high"]))
    if legend:
        labels = ["Observed", "Chance level of observed", *models]
        style.legend(figure, [data[0], chance, *handles], labels)
    return figure


def bias_summary(
    observed: xr.Dataset,
    models: Mapping[str, xr.Dataset],
    which: str = "slow",
    *,
    colours: Sequence[str] = style.COLOURS,
    ax: Axes | None = None,
) -> Figure:
    """Draw the ``"fast"`` or ``"slow"`` bias: models as bars from 0.5, data ± 1.96 SEM.

    The other arguments are those of `conditional_bias`. The dotted line is the chance level.
    """
    require_known("summary", [which], ("fast", "slow"))
    figure, ax = style.canvas(ax, _LABEL)
    widths = [float(curve[f"{which}_mean"]) - 0.5 for curve in models.values()]
    ax.barh(1 + np.arange(len(models)), widths, 0.7, left=0.5, color=colours)
    mean, error = float(observed[f"{which}_mean"]), _Z95 * float(observed[f"{which}_sem"])
    ax.errorbar(mean, 0, xerr=error, fmt="o", color=style.INK, ms=5, lw=1.2)
    ax.axvline(0.5, color=style.INK, lw=0.6)
    ax.axvline(float(observed["chance"]), color=style.GREY, lw=0.8, ls=style.dashes(2))
    style.name_rows(ax, ["Observed", *models], 18, above=0.6, below=0.6)
    ax.locator_params(axis="x", nbins=4)
    return figure
