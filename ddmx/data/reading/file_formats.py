"""Read one file into a DataFrame whose index holds the file's row numbers."""

import csv
import io
import json
import math
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import pandas as pd

from ddmx.data.columns import MISSING_WORDS, find_column, fold, label, looks_numeric
from ddmx.data.options import TableOptions
from ddmx.data.reading.quotes import Quotes
from ddmx.errors import DdmxError, require_known

_HEADER_SEARCH = 200  # lines; a judgement of the longest preamble
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


class Contents(NamedTuple):
    """A file's rows, the number that it leaves out for each reason, and its stray quotes' lines."""

    frame: pd.DataFrame
    skipped: dict[str, int] = {}  # noqa: RUF012
    stray_quotes: Sequence[int] = ()


def read_file(
    path: Path, options: TableOptions, landmarks: Sequence[str], verbatim: Sequence[str]
) -> Contents:
    """Read a table of any supported kind.

    The header is the first row that names one of ``landmarks``. The ``verbatim`` columns stay as
    they were written, so that "007" is not read as 7.
    """
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return Contents(number_rows(pd.read_parquet(path)))
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(path, options, landmarks)
        if suffix in (".xls", ".ods", ".mat", ".sav", ".rds", ".nc", ".gz", ".zip"):
            raise DdmxError(f"{suffix} files are not supported. Save the table as CSV or xlsx.")
        text = _decode(path.read_bytes(), options.encoding)
        if suffix in (".json", ".jsonl", ".ndjson"):
            return Contents(_read_json(text))
        return _read_delimited(text, options, landmarks, verbatim)
    except (OSError, ValueError, LookupError, BadZipFile, csv.Error) as error:
        raise DdmxError(f"Cannot read {path}: {str(error).strip()}") from error


def number_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Index a frame by row number from 1, turning a named index into columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _decode(raw: bytes, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    if encoding:
        return raw.decode(encoding).removeprefix("\ufeff")
    # The library's own ranking takes a UTF-8 "€" in a table of numbers for cp1252.
    found = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    text = str(min(found, key=lambda match: match.encoding == "cp1252", default="\0"))
    if "\0" in text[:4]:
        raise DdmxError("it is not text in a known encoding. Save it as UTF-8 or give `encoding`.")
    return text


def _read_json(text: str) -> pd.DataFrame:
    if text.lstrip().startswith("["):
        rows = json.loads(text)
    else:
        rows = [json.loads(line) for line in text.split("\n") if line.strip()]
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise DdmxError("JSON must hold one object per row, in a list or one to a line.")
    return number_rows(pd.json_normalize(rows))


def _read_workbook(path: Path, options: TableOptions, landmarks: Sequence[str]) -> Contents:
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    if options.sheet is not None:
        require_known("sheet", [str(options.sheet)], sheets)
        sheets = {options.sheet: sheets[str(options.sheet)]}
    tops = {name: grid.head(_HEADER_SEARCH).to_numpy().tolist() for name, grid in sheets.items()}
    holding = [name for name, top in tops.items() if any(_names(row, landmarks) for row in top)]
    if len(holding) > 1:
        raise DdmxError(f"the sheets {holding} all hold trials. Choose one with `sheet`.")
    chosen = holding[0] if holding else next(iter(sheets))
    start, names = _find_header(tops[chosen], options, landmarks)
    for name, top in tops.items():
        if name != chosen and top and len(top[0]) == len(names) and _has_number(top[0]):
            raise DdmxError(
                f"sheet {name!r} has no header, and may continue the trials of sheet {chosen!r}. "
                "Join them, or choose one with `sheet`."
            )
    frame = number_rows(sheets[chosen]).iloc[start:].set_axis(names, axis="columns")
    return Contents(frame, _above(tops[chosen][:start], options))


def _above(rows: Sequence[Sequence[Any]], options: TableOptions) -> dict[str, int]:
    """Count the rows above the table that hold a number: unlike a title, they may be data."""
    return {"above the table": sum(map(_has_number, rows if options.columns else rows[:-1]))}


def _read_delimited(
    text: str, options: TableOptions, landmarks: Sequence[str], verbatim: Sequence[str]
) -> Contents:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text[: 2**20].split("\n", _HEADER_SEARCH)[:_HEADER_SEARCH]
    start, names = _find_header((_split(line, options) for line in lines), options, landmarks)
    separator = options.separator or _separator(lines[start if options.columns else start - 1])
    first = lines[start] if start < len(lines) else ""
    if re.match(r'"\d+"', first) and len(_split(first, options)) == len(names) + 1:
        names = ["", *names]  # R writes row names without a heading.
    blank = " \n" if separator == "\t" else " \t\n"
    text, strays = text[start + sum(map(len, lines[:start])) :].rstrip(blank), list[int]()
    if '"' in text:
        text, strays = Quotes(text, separator, len(names), start + 1).repaired(options.multiline)
    # Blanking the preamble keeps its quotes from the parser, and the line numbers as they were.
    body = b"\n" * start + text.encode()
    literal = [i for i, name in enumerate(names) if fold(name) in map(fold, verbatim)]
    frame = _parse(body, separator, len(names), start, literal, options.decimal)
    skipped = _above([_split(line, options) for line in lines[:start]], options)
    if len(names) <= 2 and len(rows := text.split("\n")) == len(frame):
        # In so narrow a table, only a blank line tells an empty row from an unanswered trial.
        frame = frame[[bool(row.strip(blank)) for row in rows]]
        skipped["empty row"] = len(rows) - len(frame)
    return Contents(frame.set_axis(names, axis="columns"), skipped, strays)


def _parse(
    body: bytes, separator: str, width: int, start: int, literal: list[int], decimal: str | None
) -> pd.DataFrame:
    # With a decimal comma, a field such as 1.020 must not be parsed as a number here.
    text = range(width) if decimal == "," else literal
    missing: Any = {i: [""] if i in literal else MISSING_WORDS for i in range(width + 1)}
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                io.BytesIO(body),
                sep=r"\s+" if separator == " " else separator,
                names=range(width),
                skiprows=start,
                index_col=False,
                dtype=dict.fromkeys(text, "str"),
                na_values=missing,
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
    except pd.errors.ParserWarning as error:
        raise DdmxError(
            f"line {start + 1} has more fields than the {width} column names. Check for a missing "
            "name or an unquoted decimal comma, or give `separator`."
        ) from error
    frame.index += start + 1
    return frame


def _separator(line: str) -> str:
    try:
        return csv.Sniffer().sniff(line, delimiters=",;\t|").delimiter
    except csv.Error:
        return " "


def _split(line: str, options: TableOptions) -> list[str]:
    separator = options.separator or _separator(line)
    line = re.sub(r"^#\s+", "#", line.strip()) if separator == " " else line
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _names(row: Sequence[Any], landmarks: Sequence[str]) -> bool:
    return find_column({fold(field) for field in row}, *landmarks) is not None


def _find_header(
    rows: Iterable[Sequence[Any]], options: TableOptions, landmarks: Sequence[str]
) -> tuple[int, list[str]]:
    """Return the number of rows above the data, and the column names."""
    table = ([label(field) for field in row] for row in rows)
    if options.columns:
        return _first_data_row(table, len(options.columns)), options.columns
    candidates, data_rows = [], 0
    for at, row in enumerate(table):
        named, width = _names(row, landmarks), sum(field != "" for field in row)
        data_rows = data_rows + 1 if _has_number(row) and not named else 0
        if named or (width > 1 and not data_rows):
            # A title may mention a column too, but it is narrower than the header under it.
            candidates.append((named, width, -at, row))
        if data_rows >= 3 and candidates and max(candidates)[0]:
            break
    if not candidates:
        raise DdmxError(
            'it is empty or has no header. Name its columns: columns=["response", "rt", ...].'
        )
    *_, above, row = max(candidates)
    return 1 - above, [row[0].removeprefix("#").strip(), *row[1:]]


def _has_number(row: Sequence[Any]) -> bool:
    return any(looks_numeric(label(field)) for field in row)


def _first_data_row(table: Iterable[list[str]], width: int) -> int:
    """Return the first row with a number, or with no RT and response. A narrower one is a title."""
    found = 0
    for at, row in enumerate(table):
        if len(row) == width and sum(field in MISSING_WORDS[1:] for field in row) >= 2:
            return at
        if row == ["", ""] and width == 2:
            return at
        if _has_number(row) and not row[0].startswith("#"):
            found = len(row) - (len(row) > width and row[-1] == "")
            if found == width:
                return at
            if found > width or (found > 2 and all(_has_number([field]) for field in row)):
                break
    raise DdmxError(f"`columns` has {width} names for {found} columns.")
