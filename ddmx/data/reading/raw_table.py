"""Gather a DataFrame, a file or a set of files into one table."""

import glob
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from ddmx.data.codes import coded_columns
from ddmx.data.columns import find_column, fold, is_numeric, label, tidy
from ddmx.data.levels import Levels, as_levels, common_order, is_factor, is_text, plain
from ddmx.data.options import TableOptions
from ddmx.data.reading.file_formats import Contents, number_rows, read_file
from ddmx.errors import DdmxError
from ddmx.limits import check_limit

Source: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame
_FIELD = r"\{(\w+)\}"
_BIDS = {"subject": "sub", "session": "ses", "run": "run"}


@dataclass
class Table:
    """Rows indexed by (file, row number), with what their sources said about them."""

    frame: pd.DataFrame
    files: list[Path]
    headers: list[list[str]]
    from_paths: set[str]
    levels: dict[str, Levels]
    """The order of each column that was a Categorical."""
    skipped: Counter[str]
    """The number of rows that are not in the frame, for each reason."""
    notes: list[str]
    coded: set[str]
    """The columns that are coded already, in a table that ddmx made."""
    verbatim: set[str] = field(default_factory=set)
    """The columns that stay text even if their cells look like numbers."""

    def require_everywhere(self, name: str) -> None:
        """Refuse a set of files of which only some have this column."""
        for path, header in zip(self.files, self.headers, strict=False):
            if name not in header and any(name in other for other in self.headers):
                raise DdmxError(
                    f"{path} has no column {name!r}. Leave it out or rename its column."
                )

    def locate(self, key: tuple[int, int]) -> str:
        """Say where the row with this index is."""
        file, row = key
        return f"row {row} of {self.files[file]}" if self.files else f"row {row}"


def natural_key(text: object) -> list[tuple[int, str]]:
    """Sort "P2" before "P10"."""
    parts = re.split(r"([0-9]{1,100})", str(text))
    return [(int(part) if i % 2 else 0, part) for i, part in enumerate(parts)]


def source_files(source: Source) -> dict[Path, dict[str, str]]:
    """Return the files that a source names, each with the columns that its path gives.

    A pattern may hold ``*``, ``?``, ``**`` and named fields such as ``{subject}``.
    """
    if isinstance(source, pd.DataFrame):
        return {}
    if isinstance(source, str | os.PathLike):
        return _expand(Path(source).expanduser())
    if not isinstance(source, Sequence) or not source:
        raise DdmxError(
            f"Cannot read trials from this {type(source).__name__}. "
            "Give a path, a pattern, a list of paths or a DataFrame."
        )
    files = {path: fields for item in source for path, fields in source_files(item).items()}
    return {path: {"subject": path.stem} | fields for path, fields in files.items()}


def _expand(pattern: Path) -> dict[Path, dict[str, str]]:
    if pattern.is_dir():
        raise DdmxError(f"{pattern} is a folder. Name its files, as in {pattern / '*.csv'}.")
    if pattern.exists():
        return {pattern: _bids_fields(pattern)}
    wild = re.sub(_FIELD, "*", str(pattern)).replace("[", "[[]")
    found = [Path(name) for name in sorted(glob.glob(wild, recursive=True), key=natural_key)]  # noqa: PTH207
    reader = _path_reader(pattern.as_posix())
    files = {}
    for path in found:
        if not path.is_dir() and (match := reader.fullmatch(path.as_posix())):
            fields = match.groupdict()
            guess = {"subject": fields.pop("_first", path.stem)}
            files[path] = guess | _bids_fields(path) | fields
    if not files:
        raise DdmxError(f"No file matches {pattern}. Check the path (from {Path.cwd()}).")
    return files


def _path_reader(pattern: str) -> re.Pattern[str]:
    """Translate a pattern into an expression that captures its fields and its first ``*``."""
    fixed = {"**/": "(?:.*/)?", "**": ".*", "?": "[^/]"}
    seen: set[str] = set()
    parts = []
    for token in re.split(r"(\{[A-Za-z]\w*\}|\*\*/?|\*|\?)", pattern):
        name = "_first" if token == "*" else token[1:-1] if re.fullmatch(_FIELD, token) else None
        if name is None:
            parts.append(fixed.get(token, re.escape(token)))
        elif name in seen:
            parts.append("[^/]*" if token == "*" else f"(?P={name})")
        else:
            seen.add(name)
            parts.append(f"(?P<{name}>[^/]*?)")
    return re.compile("".join(parts))


def _bids_fields(path: Path) -> dict[str, str]:
    found = {
        name: re.search(rf"(?:^|_){key}-([A-Za-z0-9]+)(?=_|$)", path.stem)
        for name, key in _BIDS.items()
    }
    return {name: match[1] for name, match in found.items() if match and found["subject"]}


def gather(
    source: Source,
    options: TableOptions,
    landmarks: Sequence[str],
    subjects: Sequence[str],
    declared: Mapping[str, Levels],
) -> Table:
    """Read all of ``source``. ``subjects`` are the names that its subject column may have."""
    files = source_files(source)
    verbatim = [*subjects, *(name for name, levels in declared.items() if is_text(levels))]
    frames: list[pd.DataFrame] = []
    orders: dict[str, list[Levels]] = {}
    from_paths, skipped, notes, coded = set[str](), Counter[str](), [], []
    for path, fields in files.items() or [(Path(), {})]:
        if isinstance(source, pd.DataFrame):
            contents = Contents(number_rows(source))
        else:
            contents = read_file(path, options, landmarks, verbatim)
        skipped += Counter(contents.skipped)
        coded.append(coded_columns(contents.frame))
        if lines := contents.stray_quotes:
            more = f" and {len(lines) - 1:,} more" * (len(lines) > 1)
            notes.append(
                f"Took an unclosed quotation mark as text: line {lines[0]}{more} of {path}"
            )
        frame = _clean_names(contents.frame, f" of {path}" if files else "")
        factors = [name for name in frame if is_factor(frame[name])]
        for name in factors:
            spelling = (find_column(frames[0], name) if frames else None) or name
            order = as_levels(dict.fromkeys(frame[name].cat.categories.map(_level)), name)
            orders.setdefault(spelling, []).append(order)
            frame[name] = plain(frame[name])
        if len(files) > 1:
            frame = _conform(frame, frames[0] if frames else frame, options, [*verbatim, *factors])
        for name, value in fields.items():
            present = find_column(frame, *(subjects if name == "subject" else [name]))
            if present and name == "subject" and "{subject}" in str(source):
                frame, present = frame.rename(columns={present: f"{present}_original"}), None
            if present is None:
                frame = frame.assign(**{name: value})
                from_paths.add(name)
        frames.append(frame)
    check_limit("trials", sum(map(len, frames)), "Read fewer files at a time.")
    joined = pd.concat(frames, keys=range(len(frames)))
    joined.attrs = {}
    levels = {n: common_order(o, n) for n, o in orders.items() if not find_column(declared, n)}
    headers = [list(frame.columns) for frame in frames]
    return Table(
        joined, list(files), headers, from_paths, levels, skipped, notes, set.intersection(*coded)
    )


def _level(category: object) -> object:
    """Trim a category as its cells will be trimmed."""
    return label(category) if isinstance(category, str) else category


def _conform(
    frame: pd.DataFrame, first: pd.DataFrame, options: TableOptions, verbatim: Sequence[str]
) -> pd.DataFrame:
    """Spell names as the first file does, and read numbers with this file's own decimal mark."""
    literal, columns = {fold(name) for name in verbatim}, {}
    for name in frame:
        spelling = find_column(first, name) or name
        ready = is_numeric(frame[name]) or fold(name) in literal
        column = frame[name] if ready else tidy(frame[name], options.decimal)
        columns[name if spelling in frame else spelling] = column
    return pd.DataFrame(columns, copy=False)


def _clean_names(frame: pd.DataFrame, where: str = "") -> pd.DataFrame:
    """Give every column a distinct name that netCDF accepts, and drop a nameless index."""
    columns: dict[str, pd.Series] = {}
    for position, (raw, column) in enumerate(frame.items(), start=1):
        name = re.sub(r"[/\x00-\x1f]", "_", str(raw).strip())
        if not name or name.startswith("Unnamed: "):
            if position == 1 or plain(column).replace("", None).isna().all():
                continue
            name = f"column_{position}"
        if name in columns and not column.equals(columns[name]):
            raise DdmxError(f"Two different columns{where} are called {name!r}. Rename one.")
        columns[name] = column
    return pd.DataFrame(columns, index=frame.index, copy=False)
