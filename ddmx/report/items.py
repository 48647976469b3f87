"""What an analysis hands to the report: tables, figures and notes."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass(frozen=True)
class Table:
    """A titled table, saved as CSV and LaTeX.

    Parameters
    ----------
    title
        Plain text.
    frame
        The rows, at full precision. A named index becomes the leading columns.
    name
        The end of the file name, after the name of the analysis.
    caption
        A sentence or two on how to read it.
    main
        Whether a run also prints it. The report folds away long tables that are not main.
    """

    title: str
    frame: pd.DataFrame
    _: KW_ONLY
    name: str = ""
    caption: str = ""
    main: bool = False

    def __post_init__(self) -> None:
        frame = self.frame.reset_index(drop=not any(self.frame.index.names))
        object.__setattr__(self, "frame", frame)


@dataclass(frozen=True)
class Figure:
    """A titled matplotlib figure. ``name`` and ``caption`` are as in `Table`."""

    title: str
    figure: "matplotlib.figure.Figure"
    _: KW_ONLY
    name: str = ""
    caption: str = ""


@dataclass(frozen=True)
class Note:
    """A paragraph of plain text. A ``warning`` is highlighted, and printed by the run."""

    text: str
    _: KW_ONLY
    warning: bool = False


Item = Table | Figure | Note
