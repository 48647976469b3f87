"""Row filters made of plain values."""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Bools
from ddmx.data import columns
from ddmx.data.columns import as_numbers, as_text, is_numeric, label, matches
from ddmx.data.cutoffs import SLOWEST_RT, Cutoffs
from ddmx.data.levels import plain
from ddmx.data.options import Filter, as_list
from ddmx.data.row_counts import dropped_unanswered, exclusions, record
from ddmx.errors import DdmxError, unknown

_ORDER = {
    "gt": (">", operator.gt),
    "ge": (">=", operator.ge),
    "lt": ("<", operator.lt),
    "le": ("<=", operator.le),
}
_OPERATORS = ["eq", "ne", "in", "not_in", *_ORDER, "contains", "missing"]


class RowFilter:
    """The rows still in play, how many have left for each reason, and the cuts on the RT.

    It carries on from the record of ``earlier`` trials. A table that it filters may give the file's
    names for ``rt`` and ``response`` in its ``attrs``.
    """

    def __init__(self, unanswered: Bools, earlier: xr.Dataset) -> None:
        self.unanswered = unanswered
        self.kept: Bools = np.ones(len(unanswered), dtype=bool)
        self.counts: Counter[str] = Counter(exclusions(earlier))
        self.cutoffs = Cutoffs.of(earlier)
        self.dropped_unanswered = dropped_unanswered(earlier)

    def record(self, trials: xr.Dataset) -> xr.Dataset:
        """Store with the trials what was removed."""
        return record(
            trials,
            exclusions=dict(self.counts),
            cutoffs=self.cutoffs.stored(),
            dropped_unanswered=self.dropped_unanswered,
        )

    def remove(self, rows: Any, reason: str, by_outcome: bool = False) -> None:
        """Remove ``rows``, which were picked ``by_outcome`` if by their response or their RT.

        A row counts under the first reason that removes it.
        """
        leaving = self.kept & np.asarray(rows)
        self.dropped_unanswered |= by_outcome and bool((leaving & self.unanswered).any())
        if leaving.any():
            self.counts[reason] += int(leaving.sum())
            self.kept = self.kept & ~leaving

    def keep(self, frame: pd.DataFrame, rules: Filter, prefix: str = "") -> None:
        """Remove the rows that fail any condition."""
        for rule in _conditions(rules):
            self._apply(frame, rule, keep=True, prefix=f"{prefix}failed ")

    def drop(self, frame: pd.DataFrame, rules: Filter) -> None:
        """Remove the rows that meet all the conditions of any one rule."""
        for rule in filter(None, _rules(rules)):
            self._apply(frame, rule, keep=False, prefix="")

    def _apply(self, frame: pd.DataFrame, rule: Mapping[str, Any], keep: bool, prefix: str) -> None:
        """Keep or drop the rows that meet a rule, and record its cut on the RT."""
        tests, met, phrases = {}, np.ones(len(frame), dtype=bool), []
        for given, test in rule.items():
            name = columns.require_column(frame, given)
            column = plain(frame[name])
            tests[name] = test if isinstance(test, Mapping) else {"eq": test}
            for key, value in tests[name].items():
                passed, phrase = _compare(column, key, value)
                if name in ("rt", frame.attrs.get("rt")) and key in _ORDER:
                    _require_seconds(value)
                    passed = np.where(column.isna(), keep, passed)  # no cut removes omissions
                met &= np.asarray(passed, dtype=bool)
                phrases.append(f"{name} {phrase}")
        words = " and ".join(phrases)
        timed = self.cutoffs.note(frame, tests, f"{'keep' if keep else 'drop'} {words}", keep)
        outcomes = {"response", "omitted", frame.attrs.get("response")}
        by_outcome = timed or not outcomes.isdisjoint(tests)
        self.remove(~met if keep else met, prefix + words, by_outcome)

    def require_rows(self) -> None:
        """Refuse a result without rows, saying where they went."""
        if not self.kept.any():
            reasons = "; ".join(f"{reason}: {n:,}" for reason, n in self.counts.items())
            raise DdmxError(f"No trials are left ({reasons or 'the table has no rows'}).")


def split_rules(rules: Filter, names: Iterable[str], whole: bool) -> tuple[Filter, Filter]:
    """Return the rules on the columns ``names``, and the rest. Conditions part unless ``whole``."""
    parts = _rules(rules) if whole else _conditions(rules)
    ready = [all(columns.find_column(names, name) for name in rule) for rule in parts]
    return list(compress(parts, ready)), [r for r, ok in zip(parts, ready, strict=True) if not ok]


def _rules(rules: Filter) -> list[Mapping[str, Any]]:
    listed = as_list(rules)
    if not all(isinstance(rule, Mapping) for rule in listed):
        raise DdmxError(f'A filter looks like {{"rt": {{"gt": 0.25}}}}, not {rules!r}.')
    return listed


def _conditions(rules: Filter) -> list[Mapping[str, Any]]:
    """Return a rule of its own for each condition."""
    return [{name: test} for rule in _rules(rules) for name, test in rule.items()]


def _require_seconds(value: float) -> None:
    if SLOWEST_RT < value < np.inf:
        raise DdmxError(f"Filters on rt are in seconds; {value} looks like milliseconds.")


def _compare(column: pd.Series, key: str, value: Any) -> tuple[Any, str]:
    """Return the rows that pass, and the test in words."""
    if key in _ORDER:
        if not isinstance(value, Real):
            raise DdmxError(f"The filter {key!r} on {column.name!r} needs a number, not {value!r}.")
        symbol, compare = _ORDER[key]
        return compare(as_numbers(column), value), f"{symbol} {label(value)}"
    if key in ("eq", "in", "ne", "not_in"):
        codes = as_list(value)
        if is_numeric(column) and any(str(code).lstrip()[:1] in tuple("<>=!") for code in codes):
            raise DdmxError(
                f"Write a comparison as {{'gt': 0.25}} (gt, ge, lt, le), not {value!r}."
            )
        found, shown = matches(column, codes), " or ".join(map(label, codes))
        return (found, f"= {shown}") if key in ("eq", "in") else (~found, f"!= {shown}")
    if key == "contains":
        return as_text(column).str.contains(str(value), regex=False), f"contains {value}"
    if key == "missing":
        return column.isna() == bool(value), "is missing" if value else "is present"
    raise unknown("filter operator", key, _OPERATORS)
