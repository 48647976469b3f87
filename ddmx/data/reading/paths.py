"""Find the files that a source names, and the columns that their paths give."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from ddmx.errors import DdmxError

Source: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame
_FIELD = r"\{(\w+)\}"
_BIDS = {"subject": "sub", "session": "ses", "run": "run"}


def numeric_order(text: object) -> list[tuple[int, str]]:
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
    found = [Path(name) for name in sorted(glob.glob(wild, recursive=True), key=numeric_order)]  # noqa: PTH207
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
    pairs = re.findall(r"(?:^|_)(sub|ses|run)-([A-Za-z0-9]+)(?=_|$)", path.stem)
    labels = dict(reversed(pairs))  # the first of a repeated key counts
    return {name: labels[key] for name, key in _BIDS.items() if key in labels and "sub" in labels}
