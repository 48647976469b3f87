"""The report: one HTML page that needs no other file."""

import base64
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from ddmx.report.export import as_text, is_numeric
from ddmx.report.items import Note, Table

# Judgements: about one screen, and what a browser still scrolls with ease.
FOLD_ROWS = 25
MOST_ROWS = 1000


@dataclass(frozen=True)
class Picture:
    """A rendered figure."""

    title: str
    caption: str
    svg: bytes


@dataclass(frozen=True)
class Block:
    """An item on the page, and the files that hold it."""

    item: Table | Picture | Note
    files: tuple[str, ...] = ()
    folded: bool = False


@dataclass(frozen=True)
class Section:
    """A heading and what stands below it."""

    title: str
    blocks: list[Block]
    failed: bool = False


@dataclass(frozen=True)
class Report:
    """All that the page shows."""

    title: str
    description: str
    facts: dict[str, str]
    problems: list[str]
    parts: dict[str, list[Section]]

    def html(self) -> bytes:
        """Return the page."""
        import jinja2

        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        page = environment.get_template("page.html").render(
            report=self,
            rows_of=lambda frame: list(zip(*as_text(frame.head(MOST_ROWS)), strict=True)),
            is_numeric=is_numeric,
            base64=lambda content: base64.b64encode(content).decode(),
            fold_rows=FOLD_ROWS,
            most_rows=MOST_ROWS,
        )
        return page.encode()


def file_stem(text: str, taken: set[str]) -> str:
    """Return a short, safe file name that is not in ``taken``, and add it there."""
    words = re.findall(r"\w+", unicodedata.normalize("NFKC", text).lower())
    base = "-".join(words).encode()[:100].decode(errors="ignore") or "item"
    stem, copy = base, 1
    while stem in taken:
        copy += 1
        stem = f"{base}-{copy}"
    taken.add(stem)
    return stem
