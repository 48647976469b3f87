"""Settings and row filters as they are typed on a command line."""

import re
import tomllib
from collections.abc import Iterable
from typing import Any

from ddmx.errors import DdmxError

OPERATORS = {">=": "ge", "<=": "le", "!=": "not_in", "==": "in", "=": "in", ">": "gt", "<": "lt"}


def as_settings(texts: Iterable[str]) -> dict[str, Any]:
    """Read ``name=value`` pairs. ``v ~ x`` is short for ``v=~ x``."""
    settings = {}
    for text in texts:
        match = re.fullmatch(r"\s*(\w+)\s*(?:=|(?=~))(.+)", text, re.DOTALL)
        if not match:
            raise DdmxError(f"Cannot read {text!r}. Write NAME=VALUE, as in z=free or 'v=~ level'.")
        settings[match[1]] = _value(match[2].strip())
    return settings


def as_filter(text: str) -> dict[str, Any]:
    """Read a test such as ``rt>0.25`` or ``block=1,2`` as a filter of `ddmx.read_trials`."""
    match = re.fullmatch(rf"(.+?)({'|'.join(OPERATORS)})(.+)", text)
    if not match:
        raise DdmxError(f"Cannot read the filter {text!r}. Write it like 'rt>0.25' or 'block=1,2'.")
    column, operator, value = (part.strip() for part in match.groups())
    test = OPERATORS[operator]
    codes = [code.strip() for code in value.split(",")]
    return {column: {test: codes if test.endswith("in") else _value(value)}}


def _value(text: str) -> Any:
    """Return a number or a TOML value as such, and bare words as text."""
    if re.fullmatch(r"[+-]?\.\d+", text):
        return float(text)
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError as error:
        if text.startswith(("{", "[")):
            raise DdmxError(f"{text} is not a TOML value: {error}.") from None
        return text
