"""What a recovery study found, and how well models predict unseen trials."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ddmx.errors import DdmxError, require_known
from ddmx.plot import style
from ddmx.plot.inputs import require
from ddmx.plot.matrices import tiles

_MOST_POINTS = 1000  # A judgement: more only hide one another.


def parameter_recovery(
    recovery: xr.Dataset, quantity: str | None = None, *, ax: Axes | None = None
) -> Figure:
    """Draw estimates against the values that made the trials. Crosses did not converge.

    Parameters
    ----------
    recovery
        The result of `ddmx.compare.parameter_recovery`. At most 1,000 refits are drawn.
    quantity
        The one to draw, which ``ax`` requires. By default each gets a panel of a new figure.
    """
    if "quantity" not in recovery.dims:
        raise DdmxError("Expected the result of ddmx.compare.parameter_recovery.")
    known = recovery["quantity"].values.tolist()
    if quantity is None and ax is None:
        figure, axes = style.panels(len(known), 4, (2.3, 2.4))
        for name, panel in zip(known, axes, strict=True):
            parameter_recovery(recovery, name, ax=panel)
        return figure
    require_known("quantity", [quantity], known)
    one = recovery.sel(quantity=quantity)
    figure, ax = style.canvas(ax, "True", "Estimated", size=(3.0, 3.0))
    true, estimate, good = (one[name].values.ravel() for name in ("true", "estimate", "converged"))
    shown = np.flatnonzero(np.isfinite(true + estimate))[:_MOST_POINTS]
    true, estimate, good = true[shown], estimate[shown], good[shown]
    ax.plot(true[good], estimate[good], "o", ms=2.5, mew=0, alpha=0.45, color=style.BLUE)
    ax.plot(true[~good], estimate[~good], "x", ms=4, color=style.VERMILION)
    limits = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot(limits, limits, color=style.INK, lw=0.6)
    ax.set(xlim=limits, ylim=limits)
    ax.locator_params(nbins=4)
    facts = {"r = {:.2f}": one["correlation"].item(), "{:.0%} covered": one["coverage"].item()}
    summary = ", ".join(text.format(value) for text, value in facts.items() if np.isfinite(value))
    ax.set_title(f"{style.literal(one['quantity'].item(), 26)}\n{summary}", fontsize=style.SMALL)
    return figure


def model_recovery(recovery: xr.Dataset) -> Figure:
    """Draw every confusion matrix of `ddmx.compare.model_recovery`, a criterion in each row."""
    require(recovery, "compare.model_recovery", "by_group")
    shown = [
        (criterion, level)
        for criterion in recovery["criterion"].values.tolist()
        for level in ("group", "subject")
        if recovery[f"by_{level}"].sel(criterion=criterion).notnull().any()
    ]
    # A criterion without values by subject goes last, so that the columns keep their levels.
    shown = sorted(shown, key=lambda pair: (pair[0], "subject") not in shown)
    figure, axes = style.panels(len(shown), 2, _confusion_size(recovery))
    for (criterion, level), ax in zip(shown, axes, strict=True):
        confusion_matrix(recovery, criterion, level, ax=ax)
    return figure


def confusion_matrix(
    recovery: xr.Dataset,
    criterion: str | None = None,
    level: str = "group",
    *,
    ax: Axes | None = None,
) -> Figure:
    """Draw how often each model was selected, with a row for each model that made the trials.

    Parameters
    ----------
    recovery
        The result of `ddmx.compare.model_recovery`.
    criterion
        By default its first.
    level
        ``"group"`` for whole studies, or ``"subject"``.
    """
    require(recovery, "compare.model_recovery", "by_group")
    known = recovery["criterion"].values.tolist()
    criterion = known[0] if criterion is None else criterion
    require_known("criterion", [criterion], known)
    require_known("level", [level], ("group", "subject"))
    one = recovery.sel(criterion=criterion)
    shares, undecided = one[f"by_{level}"].values, one[f"by_{level}_undecided"].values
    name, columns = criterion.upper(), one["selected"].values.tolist()
    if np.isnan(shares).all():
        raise DdmxError(f"{name} has no value for each subject. Choose another criterion.")
    if undecided.any():
        shares, columns = np.c_[shares, undecided], [*columns, "Not converged"]

    figure, ax = style.canvas(ax, size=_confusion_size(recovery))
    texts = [[f"{share:.0%}" for share in row] for row in shares]
    rows = [style.literal(text, 14) for text in one["generating"].values]
    columns = [style.literal(text, 13) for text in columns]
    tiles(ax, shares, texts, rows, columns, dark=0.55, cmap="Blues", vmin=0)
    style.describe(ax, "Selected", "Simulated from", f"{name}, by {level}")
    return figure


def _confusion_size(recovery: xr.Dataset) -> tuple[float, float]:
    """Return the inches that a confusion matrix needs, with a column for unconverged refits."""
    models = recovery.sizes["selected"]
    return 2.2 + 0.85 * models, 1.4 + 0.45 * models


def elpd_differences(table: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    """Draw each model's difference in predictive score, ± 2 standard errors over trials.

    ``table`` is the result of `ddmx.compare.loo`, `waic` or `cross_validate`. A model whose score
    is not reliable has an open marker.
    """
    require(table, "compare.loo, waic or cross_validate", "delta_elpd")
    delta, se, good = (table[name].values for name in ("delta_elpd", "delta_se", "reliable"))
    figure, ax = style.canvas(ax, size=(4.2, 1.1 + 0.35 * len(delta)))
    at, delta = np.arange(len(delta)), np.where(np.isfinite(delta), delta, np.nan)
    ax.axvline(0, color=style.FAINT, lw=0.8)
    ax.errorbar(delta, at, xerr=2 * se, fmt="none", color=style.BLUE, lw=1.2)
    for shown, face in ((good, style.BLUE), (~good, "white")):
        ax.plot(delta[shown], at[shown], "o", ms=5, color=style.BLUE, mfc=face)
    style.name_rows(ax, table["model"].values, 18)
    ax.locator_params(axis="x", nbins=5)
    style.describe(ax, "Δelpd ± 2 SE (higher is better)")
    return figure
