"""Pictures of a model itself, which need no fit: its dynamics, its choices and its structure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.models import Diffusion
from ddmx.plot import style
from ddmx.plot.inputs import require
from ddmx.theory import bounds, diffusion_at, integrate

Curves = xr.DataArray | Mapping[Any, xr.DataArray]
_STEPS = 400  # A judgement: about one for each pixel of a figure's width.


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


def schematic(
    model: str | Diffusion,
    parameters: Mapping[str, float],
    reference: tuple[str | Diffusion, Mapping[str, float]] | None = None,
    *,
    seed: int | None = 0,
    colour: str = style.BLUE,
    ax: Axes | None = None,
) -> Figure:
    """Draw a diffusion's bounds, its noiseless path, and its decision-time densities.

    Parameters
    ----------
    model, parameters
        The model and its values. Time starts with the decision, so ``t0`` is not needed.
    reference
        Another model and its values, drawn in black for comparison.
    seed
        The seed of one noisy example path, or None for no such path.
    """
    figure, ax = style.canvas(ax, "Decision time (s)", "Decision variable")
    settings = _settings(model, parameters, reference)
    times = np.linspace(0, max(_horizon(*setting) for setting in settings), _STEPS + 1)
    paths = [_path(*setting, times, None) for setting in settings]
    limits = [open_bounds(path) for path in paths]
    densities = [found.pdf(times, [[-1], [1]], **vars(p)) for found, p in settings]
    floors = np.array([[np.nanmin(limits)], [np.nanmax(limits)]])
    scale = np.array([[-0.6], [0.6]]) * np.ptp(floors) / np.max(densities)
    if seed is not None:
        example = _path(*settings[-1], times, np.random.default_rng(seed))
        ax.plot(times, example["x"][0], color=style.GREY, lw=0.6, alpha=0.7)
    inks = [style.INK, colour][-len(settings) :]
    for path, bound, density, ink in zip(paths, limits, densities, inks, strict=True):
        ax.plot(times, bound.T, color=ink, lw=1, ls=style.dashes(1))
        ax.plot(times, path["x"][0], color=ink, lw=1.5)
        ax.plot(times, (floors + scale * density).T, color=ink, lw=1.2)
    for floor, heights in zip(floors, floors + scale * densities[-1], strict=True):
        ax.fill_between(times[::2], floor, heights[::2], color=colour, alpha=0.15, lw=0)
    ax.set_yticks([limits[-1][0, 0], 0, limits[-1][1, 0]], ["lower", "0", "upper"])
    ax.margins(x=0)
    return figure


def _settings(
    model: str | Diffusion, parameters: Mapping[str, float], reference: Any
) -> list[tuple[Diffusion, Any]]:
    """Return the reference, if any, and the model, each with all its values in decision time."""
    sources = [*([reference] if reference else []), (model, parameters)]
    return [diffusion_at(name, {**given, "t0": 0, "st0": 0}) for name, given in sources]


def _path(model: Diffusion, p: Any, times: Floats, rng: np.random.Generator | None) -> xr.Dataset:
    """Return one path from the middle of the start range."""
    lower, upper = bounds(model, p, times[:1])
    return integrate(model, p, lower + p.z * (upper - lower), times, rng)


def _horizon(model: Diffusion, p: Any) -> float:
    """Return the time by which nearly all decisions are made."""
    rt = model.simulate(2000, 0, **vars(p))["rt"].to_numpy()
    return float(np.quantile(rt[np.isfinite(rt)], 0.98)) if np.isfinite(rt).any() else 1.0


def response_function(
    model: str | Diffusion,
    parameters: Mapping[str, float],
    reference: tuple[str | Diffusion, Mapping[str, float]] | None = None,
    *,
    colour: str = style.BLUE,
    ax: Axes | None = None,
) -> Figure:
    """Draw the share of upper responses in each fifth of the RTs, computed from the CDFs.

    The arguments are those of `schematic`. The legend gives the share over all RTs.
    """
    figure, ax = style.canvas(ax, "RT quantile", "P(upper response)")
    settings = _settings(model, parameters, reference)
    handles, labels, edges = [], [], np.linspace(0, 1, 6)
    for (found, p), ink in zip(settings, [style.INK, colour][-len(settings) :], strict=True):
        times = np.r_[_horizon(found, p) * np.linspace(0, 1, 2000) ** 2, np.inf]
        lower, upper = found.cdf(times, [[-1], [1]], **vars(p))
        total = lower[-1] + upper[-1]
        shares = np.diff(np.interp(edges, (lower + upper) / total, upper / total)) / np.diff(edges)
        handles += ax.plot((edges[1:] + edges[:-1]) / 2, shares, "o-", color=ink, lw=1.2, ms=3.5)
        labels.append(f"overall {upper[-1] / total:.3f}")
    ax.set(xlim=(0, 1), ylim=(0, 1.02), xticks=edges)
    style.legend(ax, handles, labels, loc="best")
    return figure


def hierarchy(parameters: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Draw a hierarchical fit as a graph: group distributions, subjects' values, and trials.

    ``parameters`` is the result of `ddmx.inference.describe.describe`.
    """
    free = parameters[parameters["role"].isin(["per subject", "shared"])].sort_values("role")
    count, own = len(free), int((free["role"] == "per subject").sum())
    figure, ax = style.canvas(ax, size=(max(3.2, 1.15 * count), 3.0))

    def node(x: float, y: float, text: str, fill: str = "white", to: Any = None) -> Any:
        box = {"boxstyle": "round,pad=0.45", "fc": fill, "ec": style.INK, "lw": 0.8}
        made = ax.text(x, y, text, ha="center", va="center", fontsize=style.SMALL, bbox=box)
        if to is not None:
            ends = {"patchA": made.get_bbox_patch(), "patchB": to.get_bbox_patch()}
            look: Any = {"arrowstyle": "-|>", "color": style.GREY, "lw": 0.8, "mutation_scale": 9}
            ax.add_patch(FancyArrowPatch((x, y), to.get_position(), **ends, **look))
        return made

    trial = node(max(own - 1, 0) / 2, 0, "response and RT\nof each trial", style.FAINT)
    for x, row in enumerate(free.to_dict("records")):
        name = style.literal(row["parameter"])
        text = style.literal(f"{row['parameter']} {row['formula']}", 14)
        if x < own:
            node(x, 2, f"mean and SD\nof {name}", to=node(x, 1, text, to=trial))
        else:
            node(x, 1, f"{text}\n(shared)", to=trial)
    if own:
        ax.add_patch(Rectangle((-0.5, -0.4), own, 1.85, fill=False, ec=style.GREY, lw=0.8))
        ax.text(-0.44, -0.32, "each subject", fontsize=style.SMALL, color=style.GREY)
    ax.set(xlim=(-0.55, max(count, 1) - 0.45), ylim=(-0.45, 2.35))
    ax.set_axis_off()
    return figure
