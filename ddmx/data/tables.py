"""Read one file into a DataFrame whose index holds the file's row numbers."""

import csv
import io
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from ddmx.data.cells import MISSING_WORDS, find_column, fold, label
from ddmx.data.options import TableOptions
from ddmx.errors import DdmxError, unknown

_HEADER_SEARCH = 200
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def read_file(
    path: Path, options: TableOptions, landmarks: Sequence[str], verbatim: Sequence[str]
) -> pd.DataFrame:
    """Read a table of any supported kind.

    The header is the first row that names one of ``landmarks``. The ``verbatim`` columns stay as
    they were written, so that "007" is not read as 7.
    """
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return number_rows(pd.read_parquet(path))
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(path, options, landmarks)
        if suffix in (".xls", ".ods", ".mat", ".sav", ".rds", ".nc", ".gz", ".zip"):
            raise DdmxError(f"{suffix} files are not supported. Save the table as CSV or xlsx.")
        text = _decode(path.read_bytes(), options.encoding)
        if suffix in (".json", ".jsonl", ".ndjson"):
            return _read_json(text)
        return _read_delimited(text, options, landmarks, verbatim)
    except (OSError, ValueError, LookupError, BadZipFile, csv.Error, Warning) as error:
        raise DdmxError(f"Cannot read {path}: {str(error).strip()}") from error


def number_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Index a frame by row number from 1, turning a named index into columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _decode(raw: bytes, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    best = from_bytes(raw, cp_isolation=[encoding] if encoding else _ENCODINGS, threshold=1).best()
    if best is None:
        raise DdmxError("it is not text in a known encoding. Save it as UTF-8 or give `encoding`.")
    return str(best)


def _read_json(text: str) -> pd.DataFrame:
    if text.lstrip().startswith("["):
        rows = json.loads(text)
    else:
        rows = [json.loads(line) for line in text.split("\n") if line.strip()]
    if not all(isinstance(row, dict) for row in rows):
        raise DdmxError("JSON must hold one object per row, in a list or one to a line.")
    return number_rows(pd.json_normalize(rows))


def _read_workbook(path: Path, options: TableOptions, landmarks: Sequence[str]) -> pd.DataFrame:
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    if options.sheet is not None:
        if str(options.sheet) not in sheets:
            raise unknown("sheet", options.sheet, sheets)
        sheets = {options.sheet: sheets[str(options.sheet)]}
    tops = {name: grid.head(_HEADER_SEARCH).to_numpy().tolist() for name, grid in sheets.items()}
    holding = [name for name, top in tops.items() if any(_names(row, landmarks) for row in top)]
    if len(holding) > 1:
        raise DdmxError(f"the sheets {holding} all hold trials. Choose one with `sheet`.")
    chosen = holding[0] if holding else next(iter(sheets))
    start, names = _find_header(tops[chosen], options, landmarks)
    return number_rows(sheets[chosen]).iloc[start:].set_axis(names, axis="columns")


def _read_delimited(
    text: str, options: TableOptions, landmarks: Sequence[str], verbatim: Sequence[str]
) -> pd.DataFrame:
    top = [line.rstrip("\n") for line in islice(io.StringIO(text[: 2**20], None), _HEADER_SEARCH)]
    start, names = _find_header((_split(line, options) for line in top), options, landmarks)
    separator = options.separator or _separator(top[start if options.columns else start - 1])
    # With a decimal comma, a cell such as 1.020 must not be parsed as a number here.
    literal = {fold(name) for name in verbatim}
    as_written = [i for i, n in enumerate(names) if fold(n) in literal or options.decimal == ","]
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)
        frame = pd.read_csv(
            io.BytesIO(text.rstrip().encode()),
            sep=r"\s+" if separator == " " else separator,
            names=range(len(names)),
            skiprows=start,
            index_col=False,
            dtype=dict.fromkeys(as_written, "str"),
            na_values=MISSING_WORDS,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            float_precision="round_trip",
            low_memory=False,
        )
    frame.index += start + 1
    return frame.set_axis(names, axis="columns")


def _separator(line: str) -> str:
    try:
        return csv.Sniffer().sniff(line, delimiters=",;\t|").delimiter
    except csv.Error:
        return " "


def _split(line: str, options: TableOptions) -> list[str]:
    separator = options.separator or _separator(line)
    line = line.strip() if separator == " " else line
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _names(row: Sequence[Any], landmarks: Sequence[str]) -> bool:
    return find_column({fold(cell) for cell in row}, *landmarks) is not None


def _find_header(
    rows: Iterable[Sequence[Any]], options: TableOptions, landmarks: Sequence[str]
) -> tuple[int, list[str]]:
    """Return the number of rows above the data, and the column names."""
    table = [[label(cell) for cell in row] for row in rows]
    numeric = [any(re.fullmatch(r"[-+\d.,eE]*\d", cell) for cell in row) for row in table]
    widths = [sum(cell != "" for cell in row) for row in table]
    if not any(widths):
        raise DdmxError("it is empty.")
    if options.columns:
        data = [i for i, row in enumerate(table) if numeric[i] and not row[0].startswith("#")]
        for start in data:
            if len(table[start]) == len(options.columns):
                return start, options.columns
        found = len(table[data[0]]) if data else 0
        raise DdmxError(f"`columns` has {len(options.columns)} names for {found} columns.")
    # A title may mention a column too, but it is narrower than the header under it.
    named = [i for i, row in enumerate(table) if _names(row, landmarks)]
    candidates = named or [i for i in range(len(table)) if not numeric[i] and widths[i] > 1]
    if not candidates:
        raise DdmxError('it has no header. Name its columns: columns=["response", "rt", ...].')
    at = max(candidates, key=lambda i: (widths[i], -i))
    names = table[at][1:] if table[at][0] == "#" else table[at]
    return at + 1, [names[0].removeprefix("#").strip(), *names[1:]]
