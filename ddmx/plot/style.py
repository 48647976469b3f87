"""The look that all plots share, set artist by artist so that matplotlib's defaults stay alone."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, cast

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from ddmx.data.columns import label

# Okabe and Ito's palette, which stays distinct under the common colour-vision deficiencies.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY = "#CC79A7", "#56B4E9"
INK, GREY, FAINT = "#222222", "#777777", "#CCCCCC"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, GREY)
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (4, 1, 1, 1)))

# Text sizes in points, and a panel in inches. All sizes and spacings in plots are judgements.
SMALL, NORMAL = 8, 9
PANEL = (3.2, 2.6)


def colour(index: int) -> str:
    """Return the colour of a series."""
    return COLOURS[index % len(COLOURS)]


def marker(index: int) -> str:
    """Return the marker of a series, so that colour is never the only cue."""
    return MARKERS[index % len(MARKERS)]


def dashes(index: int) -> Any:
    """Return the line style of a series."""
    return DASHES[index % len(DASHES)]


def literal(value: Any, width: int | None = None) -> str:
    """Return a label that matplotlib shows as written, in lines of at most ``width`` characters."""
    text = label(value)
    if width:
        text = "\n".join(textwrap.fill(line, width) for line in text.splitlines())
    return text.replace("$", r"\$")


def panels(
    count: int, columns: int = 3, size: tuple[float, float] = PANEL, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """Return a new figure and its panels, row by row, to pass to plots as ``ax``.

    The figure is unknown to pyplot: it opens no window and needs no closing.

    Parameters
    ----------
    count, columns
        The number of panels, and the most in a row.
    size
        The width and height of a panel, in inches.
    **shared
        ``sharex`` and ``sharey``, as in `matplotlib.figure.Figure.subplots`.
    """
    columns = max(1, min(columns, count))
    rows = max(1, math.ceil(count / columns))
    layout = ConstrainedLayoutEngine(h_pad=0.07, w_pad=0.07)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout=layout)
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def canvas(
    ax: Axes | None, x: Any = None, y: Any = None, size: tuple[float, float] = (4.2, 3.2)
) -> tuple[Figure, Axes]:
    """Return ``ax``, styled and with these axis labels, and its figure. None makes both."""
    if ax is None:
        _, (ax,) = panels(1, size=size)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=SMALL, length=3)
    describe(ax, x, y)
    return cast(Figure, cast(Any, ax.figure).figure), ax


def describe(ax: Axes, x: Any = None, y: Any = None, title: Any = None) -> None:
    """Set the axis labels and the title that are given, literally."""
    if x is not None:
        ax.set_xlabel(literal(x, 44), fontsize=NORMAL)
    if y is not None:
        ax.set_ylabel(literal(y, 34), fontsize=NORMAL)
    if title is not None:
        ax.set_title(literal(title, 38), fontsize=NORMAL)


def name_rows(
    ax: Axes, names: Iterable[Any], width: int, above: float = 0.5, below: float = 0.5
) -> None:
    """Name the rows at heights 0, 1, … from the top, with this much room around them."""
    texts = [literal(name, width) for name in names]
    ax.set_yticks(range(len(texts)), texts)
    ax.set_ylim(len(texts) - 1 + below, -above)


def legend(
    owner: Axes | Figure, handles: Sequence[Artist], labels: Iterable[Any], **options: Any
) -> None:
    """Add a legend with literal labels. That of a figure goes below its panels."""
    texts = [literal(text, 36) for text in labels]
    if isinstance(owner, Figure):
        per_row = owner.get_figwidth() / (0.7 + 0.065 * min(36, max(map(len, texts), default=0)))
        options = {"loc": "outside lower center", "ncols": max(1, int(per_row))} | options
    # Some versions of matplotlib skip a label that starts with an underscore.
    options = {"frameon": False, "fontsize": SMALL} | options
    box = owner.legend(handles, ["x"] * len(texts), **options)
    for entry, text in zip(box.get_texts(), texts, strict=True):
        entry.set_text(text)
