"""Tell a quoted field that spans lines from a stray quotation mark, which would swallow rows."""

import re
from itertools import islice

from ddmx.data.columns import MISSING_WORDS, looks_numeric
from ddmx.errors import DdmxError

_INSIDE = '(?:[^"]++|"")*+'
_INSIDE_LINE = r'(?:[^"\n]++|"")*+'
_SAMPLE = 200  # records; a judgement, as only a majority of them is needed


class Quotes:
    """The body of a delimited file, whose lines end in a line feed."""

    def __init__(self, body: str, separator: str, width: int, first_line: int) -> None:
        self.body, self.separator, self.width, self.first_line = body, separator, width, first_line
        marks = r" \t" if separator == " " else re.escape(separator)
        gap, rest = rf"[{marks}]" + "++" * (separator == " "), rf"[^{marks}\n]*+"
        indent = r"[ \t]*+" if separator == " " else " *+"
        closed = rf'{indent}(?:"{_INSIDE_LINE}"|(?!")){rest}'
        spanning = rf'{indent}(?:"{_INSIDE}"?+|(?!")){rest}'
        self._opening = re.compile(rf'^(?:{closed}{gap})*+{indent}"{_INSIDE_LINE}$', re.MULTILINE)
        self._record = re.compile(rf"(?:{spanning}{gap})*+{spanning}")
        end = rf" *+(?=[{marks}]|\Z)" if separator != " " else rf"(?=[{marks}]|\Z)"
        self._field = re.compile(rf'{gap}{indent}(?:"({_INSIDE})"{end}|({rest}))')
        self._numeric = self._numeric_columns()

    def repaired(self, multiline: bool | None) -> tuple[str, list[int]]:
        """Return the body with stray marks quoted as text, and the numbers of those lines.

        Unless ``multiline`` decides, a mark is stray if every line that it would join is a row.
        """
        body, parts, lines = self.body, [], []
        done, at, line, rows_until = 0, 0, self.first_line, 0
        while multiline is not True and (opening := self._opening.search(body, at)):
            line += body.count("\n", at, opening.start())
            if multiline is None and opening.start() >= rows_until:
                record = next(self._record.finditer(body, opening.start()))[0]
                if not self._holds_rows(record.split("\n"), line):
                    at, line = opening.start() + len(record), line + record.count("\n")
                    continue
                rows_until = opening.start() + len(record)
            fields = ('"' + field.replace('"', '""') + '"' for field in self._split(opening[0]))
            parts += [body[done : opening.start()], self.separator.join(fields)]
            lines.append(line)
            done = at = opening.end()
        return "".join([*parts, body[done:]]), lines

    def _split(self, text: str) -> list[str]:
        """Return the fields, taking a mark that does not enclose a whole field as text."""
        text = text.strip(" \t") if self.separator == " " else text
        found = self._field.finditer(self.separator + text)
        return [m[2] if m[1] is None else m[1].replace('""', '"') for m in found]

    def _numeric_columns(self) -> list[int]:
        """Return the columns in which most values of the first records are numbers."""
        votes = [0] * self.width
        records = (found[0] for found in self._record.finditer(self.body) if found[0])
        for record in islice(records, _SAMPLE):
            if len(fields := self._split(record)) != self.width:
                fields = self._split(record.partition("\n")[0])
            for i, field in enumerate(field.strip() for field in fields[: self.width]):
                votes[i] += 0 if field in MISSING_WORDS else 1 if looks_numeric(field) else -1
        return [i for i, vote in enumerate(votes) if vote > 0]

    def _is_row(self, fields: list[str], least: int) -> bool:
        """Say whether there are enough fields, with numbers where the other rows have them."""
        if len(fields) < least or any(field.strip() for field in fields[self.width :]):
            return False
        due = [fields[i].strip() for i in self._numeric]
        return all(field in MISSING_WORDS or looks_numeric(field) for field in due)

    def _holds_rows(self, lines: list[str], first: int) -> bool:
        split = [self._split(line) for line in lines if line.strip()]
        full = sum(self._is_row(fields, self.width) for fields in split)
        if full == len(split):
            return True
        # The first or the last line of a true multi-line record can look like a row by itself.
        least = max(2, max(self._numeric, default=self.width - 1) + 1)
        if full > 1 or any(self._is_row(fields, least) for fields in split[1:-1]):
            raise DdmxError(
                f"a quotation mark in line {first} joins lines {first} to {first + len(lines) - 1} "
                "into one row, but some of them look like rows of their own. Give multiline=False "
                "if each line is a row, or multiline=True if a field spans them."
            )
        return False
