"""Split lme4's terms, such as ``(1 | item)`` and ``(1 + x || subject)``, off a formula."""

import re
from typing import NamedTuple

from ddmx.errors import DdmxError

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`""")
_BAR = re.compile(r"(^|[~+])\s*\(([^()|]*)(\|\|?)([^()|]*)\)(?=\s*(?:[-+]|$))")


class Bar(NamedTuple):
    """``(terms | group)``, or ``(terms || group)`` if the terms are ``uncorrelated``."""

    terms: str
    uncorrelated: bool
    group: str


def split_bars(formula: str) -> tuple[str, list[Bar]]:
    """Return a formula without its terms that have a bar, and those terms."""
    masked, bars, rest, end = _masked(formula), [], "", 0
    for match in _BAR.finditer(masked):
        terms, group = (formula[slice(*match.span(part))].strip() for part in (2, 4))
        bars.append(Bar(terms, match[3] == "||", _column(group, formula)))
        rest += formula[end : match.start()] + ("" if match[1] == "+" else f"{match[1]} 1")
        end = match.end()
    if "|" in _BAR.sub("", masked) or not all(bar.terms for bar in bars):
        raise DdmxError(
            f"Cannot read the | in {formula[:200]!r}. Add each such term in brackets of its own, "
            "as in '~ x + (1 + x | subject) + (1 | item)'. For a logical or, write I(a | b)."
        )
    return (rest + formula[end:]).strip() if bars else formula, bars


def _masked(formula: str) -> str:
    """Blank out quotes, calls, braces and inner brackets, so that no character moves."""
    plain = _QUOTED.sub(lambda match: "_" * len(match[0]), formula)
    masked, depth, hidden = [], 0, False
    for at, character in enumerate(plain):
        if character in "({" and (depth := depth + 1) == 1:
            hidden = character == "{" or plain[:at].rstrip()[-1:].isalnum()
        masked.append("_" if depth > 1 or (depth and hidden) else character)
        depth -= character in ")}"
    return "".join(masked)


def _column(group: str, formula: str) -> str:
    if not (match := re.fullmatch(r"`([^`]+)`|([^\W\d][\w.]*)", group)):
        raise DdmxError(
            f"In {formula[:200]!r}, one column must follow the bar; got {group!r}. For nested or "
            "combined groups, add a column with an id for each combination, and give it a term "
            "of its own, as in '(1 | list) + (1 | item_in_list)'."
        )
    return match[1] or match[2]
