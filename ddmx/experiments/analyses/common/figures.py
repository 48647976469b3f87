"""What the figures of analyses share: their grids, colours and printed statistics."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import xarray as xr

import ddmx
from ddmx.experiments.study import Study
from ddmx.report.items import Figure

if TYPE_CHECKING:
    import matplotlib.axes

Axes: TypeAlias = "matplotlib.axes.Axes"
"""For annotations, since a run without figures should not import matplotlib."""
MOST_PANELS = 12
"""A judgement of what stays readable on one page."""
_Key = TypeVar("_Key")


def grids(
    title: str,
    keys: Sequence[_Key],
    draw: Callable[[_Key, Axes], str],
    *,
    name: str = "",
    caption: str = "",
    columns: int | None = None,
    **options: Any,
) -> Iterator[Figure]:
    """Yield figures with a panel for each key, which ``draw`` fills before it returns its title.

    ``options`` go to `ddmx.plot.panels`.
    """
    columns = min(columns or (2 if len(keys) == 4 else 3), 4)
    if len(keys) == 1:
        options.setdefault("size", (4.8, 3.4))
    for start in range(0, len(keys), MOST_PANELS):
        page = keys[start : start + MOST_PANELS]
        figure, axes = ddmx.plot.panels(len(page), columns, **options)
        for key, ax in zip(page, axes, strict=True):
            ddmx.plot.style.describe(ax, title=draw(key, ax))
        if len(keys) > MOST_PANELS:
            number = start // MOST_PANELS + 1
            yield Figure(f"{title} ({number})", figure, name=f"{name} {number}", caption=caption)
        else:
            yield Figure(title, figure, name=name, caption=caption)


def fit_title(study: Study, data: str, model: str) -> str:
    """Return the labels of a data set and a model, on two lines."""
    return f"{study.label(data)}\n{study.model_label(model)}"


def labelled(study: Study, table: xr.Dataset, *dims: str) -> xr.Dataset:
    """Return a result with the models' labels instead of their names along some dimensions."""
    labels = {dim: [study.model_label(str(name)) for name in table[dim].values] for dim in dims}
    return table.assign_coords(labels)


def model_colours(study: Study, models: Sequence[str]) -> list[str]:
    """Return the colour that each model has throughout the experiment."""
    order = list(study.experiment.models)
    if len(order) > len(ddmx.plot.style.COLOURS):
        order = list(models)
    return [ddmx.plot.style.colour(order.index(model)) for model in models]


def p_text(p: float, least: float = 0.001) -> str:
    """Return a p-value for a figure, as a bound if it is below ``least``."""
    return f"p < {least:.2g}" if p < least else f"p = {p:.2g}"


def bayes_text(log_factor: float) -> str:
    """Return a Bayes factor for a figure, however large."""
    if not math.isfinite(log_factor) or abs(log_factor) < 690:
        return f"BF₁₀ = {math.exp(log_factor):.2g}"
    return f"BF₁₀ = 1e{log_factor / math.log(10):+.0f}"
