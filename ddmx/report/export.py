"""Tables as text, CSV and LaTeX, and figures as files. Users' labels stay text in each."""

import io
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ddmx.report.items import Figure, Table

# A spreadsheet would evaluate a cell that starts like this, unless it is a plain number.
FORMULA = re.compile(r"^(?![+-]?\d*\.?\d+$)(?=\s*[=+\-@]|[\t\r])")
LATEX = {
    **{sign: rf"\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # Braces keep these from being read as an argument of the \\ that ends the row above.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
    "\r": " ",
    "′": "$'$",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
    "∞": r"$\infty$",
    "\u0302": r"\textasciicircum{}",
}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΔΣΦΩ":
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    LATEX[_letter] = rf"$\{_name.title() if _letter.isupper() else _name.lower()}$"
# Without dates and random ids, the same figure is always the same file.
METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
SETTINGS: Any = {"svg.hashsalt": "ddmx", "pdf.fonttype": 42}


def is_numeric(frame: pd.DataFrame) -> list[bool]:
    """Tell for each column whether it holds numbers."""
    return [dtype.kind in "iuf" for dtype in frame.dtypes]


def as_text(frame: pd.DataFrame) -> list[list[str]]:
    """Return each column as its name and then its cells, with numbers rounded for reading."""
    return [[str(name), *_column(column)] for name, column in frame.items()]


def to_csv(table: Table) -> bytes:
    """Return the table as CSV at full precision."""
    frame = table.frame.copy()
    for index, numeric in enumerate(is_numeric(frame)):
        if not numeric:
            frame.isetitem(index, frame.iloc[:, index].astype(object).map(_inert))
    header = [_inert(str(name)) for name in frame]
    return frame.to_csv(index=False, header=header, lineterminator="\n").encode()


def to_latex(table: Table) -> bytes:
    """Return the table as a LaTeX ``tabular`` that needs the booktabs package."""
    numeric = is_numeric(table.frame)
    columns = [
        [_latex(name), *map(_latex_number if number else _latex, cells)]
        for (name, *cells), number in zip(as_text(table.frame), numeric, strict=True)
    ]
    head, *rows = (" & ".join(row) + r" \\" for row in zip(*columns or [[""]], strict=True))
    alignment = "".join("r" if number else "l" for number in numeric)
    lines = [f"% {_latex(table.title)}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head]
    return "\n".join([*lines, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""]).encode()


def _column(column: pd.Series) -> list[str]:
    if column.dtype.kind != "f":
        return [_cell(value) for value in column.tolist()]
    values = column.to_numpy(dtype=float, na_value=np.nan)
    finite = np.abs(values[np.isfinite(values)])
    usual = np.median(finite[finite > 0]) if finite.any() else 0
    decimals = 0 if (finite % 1 == 0).all() else 1 if usual >= 100 else 2 if usual >= 10 else 3
    return [_number(value, decimals) for value in values.tolist()]


def _number(value: float, decimals: int) -> str:
    if math.isnan(value):
        return ""
    if abs(value) >= 1e7 or 0 < abs(value) < 1e-3:
        return f"{value:.1e}"
    return f"{value + 0.0:.{3 if 0 < abs(value) < 10**-decimals else decimals}f}"


def _cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float):
        return _number(value, 0 if value.is_integer() else 3)
    return "" if value is None or value is pd.NA else str(value)


def _inert(value: Any) -> Any:
    return FORMULA.sub("'", value) if isinstance(value, str) else value


def _latex(text: str) -> str:
    return "".join(LATEX.get(character, character) for character in text)


def _latex_number(text: str) -> str:
    text = re.sub(r"e\+?(-?)0*(\d+)", r"\\times 10^{\1\2}", text).replace("inf", r"\infty")
    return f"${text}$" if text else ""


def render(item: Figure, formats: Iterable[str]) -> dict[str, bytes]:
    """Return the figure in each format, and release it from pyplot if it came from there."""
    import matplotlib

    figure, files = item.figure, {}
    with matplotlib.rc_context(SETTINGS):
        for suffix in dict.fromkeys(formats):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=suffix, dpi=200, metadata=METADATA[suffix])
            files[suffix] = buffer.getvalue()
    if figure.canvas.manager is not None:
        from matplotlib import pyplot

        pyplot.close(figure)
    return files
