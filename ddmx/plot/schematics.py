"""Pictures of what a model does at given parameters, and of how a fit is structured."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle

from ddmx.arrays import Floats
from ddmx.models import Diffusion, get_model
from ddmx.models.distribution import resolve
from ddmx.plot import style

_STEPS = 400


def schematic(
    model: str | Diffusion,
    parameters: Mapping[str, float],
    reference: tuple[str | Diffusion, Mapping[str, float]] | None = None,
    *,
    seed: int | None = 0,
    colour: str = style.BLUE,
    ax: Axes | None = None,
) -> Figure:
    """Draw a model's bounds, its noiseless path, and its decision-time densities at each bound.

    Parameters
    ----------
    model, parameters
        The model and its values. Time starts with the decision, so ``t0`` is not needed.
    reference
        Another model and its values, drawn in black for comparison.
    seed
        The seed of one noisy example path, or None for no such path.
    """
    figure, ax = style.canvas(ax)
    sources = [*([reference] if reference else []), (model, parameters)]
    sketches = [_Sketch(*source) for source in sources]
    times = np.linspace(0, max(sketch.horizon() for sketch in sketches), _STEPS + 1)
    bounds = [sketch.bounds(times) for sketch in sketches]
    densities = [sketch.densities(times) for sketch in sketches]
    floors = np.array([[np.nanmin(bounds)], [np.nanmax(bounds)]])
    scale = np.array([[-0.6], [0.6]]) * np.ptp(floors) / np.max(densities)
    if seed is not None:
        ax.plot(times, sketches[-1].path(times, seed), color=style.GREY, lw=0.6, alpha=0.7)
    inks = [style.INK, colour][-len(sketches) :]
    for sketch, bound, density, ink in zip(sketches, bounds, densities, inks, strict=True):
        ax.plot(times, bound.T, color=ink, lw=1, ls=style.dashes(1))
        ax.plot(times, sketch.path(times), color=ink, lw=1.5)
        ax.plot(times, (floors + scale * density).T, color=ink, lw=1.2)
    for floor, heights in zip(floors, floors + scale * densities[-1], strict=True):
        ax.fill_between(times[::2], floor, heights[::2], color=colour, alpha=0.15, lw=0)
    ax.set_yticks([bounds[-1][0, 0], 0, bounds[-1][1, 0]], ["lower", "0", "upper"])
    ax.margins(x=0)
    style.describe(ax, "Decision time (s)", "Decision variable")
    return figure


class _Sketch:
    """A model at one set of values."""

    def __init__(self, model: str | Diffusion, parameters: Mapping[str, float]) -> None:
        self.model = get_model(model) if isinstance(model, str) else model
        self.values = resolve(self.model, {**parameters, "t0": 0, "st0": 0})
        self.p = SimpleNamespace(**self.values)

    def horizon(self) -> float:
        """Return the time by which nearly all decisions are made."""
        rt = self.model.simulate(2000, 0, **self.values)["rt"].to_numpy()
        return float(np.quantile(rt[np.isfinite(rt)], 0.98)) if np.isfinite(rt).any() else 1.0

    def bounds(self, times: Floats) -> Floats:
        """Return the lower and the upper bound, NaN once they have met."""
        both = self.model.lower_bound(times, self.p), self.model.upper_bound(times, self.p)
        lower, upper, _ = np.broadcast_arrays(*both, times)
        return np.where(lower <= upper, [lower, upper], np.nan)

    def densities(self, times: Floats) -> Floats:
        return self.model.pdf(times, [[-1], [1]], **self.values)

    def path(self, times: Floats, seed: int | None = None) -> Floats:
        """Return an Euler path, NaN after it reaches a bound and noiseless without a seed."""
        step, (lower, upper) = times[1], self.bounds(times)
        kicks = np.random.default_rng(seed).normal(0, np.sqrt(step) * (seed is not None), _STEPS)
        path = np.full(len(times), np.nan)
        path[0] = lower[0] + self.p.z * (upper[0] - lower[0])
        for i, kick in enumerate(kicks):
            state = path[i], times[i], self.p
            change = np.multiply(self.model.drift(*state), step)
            x = path[i] + change + np.multiply(self.model.diffusion(*state), kick)
            path[i + 1] = np.clip(x, lower[i + 1], upper[i + 1])
            if path[i + 1] != x:
                break
        return path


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
    figure, ax = style.canvas(ax)
    sources = [*([reference] if reference else []), (model, parameters)]
    handles, labels, edges = [], [], np.linspace(0, 1, 6)
    for source, ink in zip(sources, [style.INK, colour][-len(sources) :], strict=True):
        sketch = _Sketch(*source)
        times = np.r_[sketch.horizon() * np.linspace(0, 1, 2000) ** 2, np.inf]
        lower, upper = sketch.model.cdf(times, [[-1], [1]], **sketch.values)
        total = lower[-1] + upper[-1]
        shares = np.diff(np.interp(edges, (lower + upper) / total, upper / total)) / np.diff(edges)
        handles += ax.plot((edges[1:] + edges[:-1]) / 2, shares, "o-", color=ink, lw=1.2, ms=3.5)
        labels.append(f"overall {upper[-1] / total:.3f}")
    ax.set(xlim=(0, 1), ylim=(0, 1.02), xticks=edges)
    style.describe(ax, "RT quantile", "P(upper response)")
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
