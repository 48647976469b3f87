"""Row filters made of plain values."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Bools
from ddmx.data.columns import (
    as_numbers,
    as_text,
    find_column,
    is_numeric,
    label,
    matches,
    require_column,
)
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

    It carries on from the record of ``earlier`` trials.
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

    def remove_by_outcome(self, rows: Any, reason: str) -> None:
        """Remove ``rows`` that were picked by their response or their RT."""
        self.dropped_unanswered |= bool((self.kept & self.unanswered & np.asarray(rows)).any())
        self.remove(rows, reason)

    def remove(self, rows: Any, reason: str) -> None:
        """Remove ``rows``. A row counts under the first reason that removes it."""
        leaving = self.kept & np.asarray(rows)
        if leaving.any():
            self.counts[reason] += int(leaving.sum())
            self.kept = self.kept & ~leaving

    def keep(self, frame: pd.DataFrame, rules: Filter, prefix: str = "") -> None:
        """Remove the rows that fail any condition."""
        for rule in _rules(rules):
            for name, test in rule.items():
                passed, words = _evaluate(frame, name, test, unanswered=True)
                remove = self._note(frame, {name: test}, words, keep=True)
                remove(~passed, f"{prefix}failed {words}")

    def drop(self, frame: pd.DataFrame, rules: Filter) -> None:
        """Remove the rows that meet all the conditions of any one rule."""
        for rule in filter(None, _rules(rules)):
            tests = [_evaluate(frame, *condition, unanswered=False) for condition in rule.items()]
            words = " and ".join(words for _, words in tests)
            remove = self._note(frame, rule, words, keep=False)
            remove(np.all([passed for passed, _ in tests], axis=0), words)

    def _note(
        self, frame: pd.DataFrame, rule: Mapping[str, Any], words: str, keep: bool
    ) -> Callable[[Any, str], None]:
        """Record a rule's cut on the RT, and return the way to remove its rows."""
        tests = {require_column(frame, name): _operators(test) for name, test in rule.items()}
        timed = self.cutoffs.note(frame, tests, f"{'keep' if keep else 'drop'} {words}", keep)
        outcomes = {"response", "omitted", frame.attrs.get("response")}
        return self.remove_by_outcome if timed or outcomes & tests.keys() else self.remove

    def require_rows(self) -> None:
        """Refuse a result without rows, saying where they went."""
        if not self.kept.any():
            reasons = "; ".join(f"{reason}: {n:,}" for reason, n in self.counts.items())
            raise DdmxError(f"No trials are left ({reasons or 'the table has no rows'}).")


def split_rules(
    rules: Filter, columns: Iterable[str], whole: bool
) -> tuple[list[Mapping[str, Any]], list[Mapping[str, Any]]]:
    """Return the rules on ``columns``, and the others. Conditions part unless ``whole``."""
    parts = _rules(rules) if whole else [{k: v} for r in _rules(rules) for k, v in r.items()]
    ready = [all(find_column(columns, name) for name in rule) for rule in parts]
    return list(compress(parts, ready)), [r for r, ok in zip(parts, ready, strict=True) if not ok]


def _rules(rules: Filter) -> list[Mapping[str, Any]]:
    listed = as_list(rules)
    if not all(isinstance(rule, Mapping) for rule in listed):
        raise DdmxError(f'A filter looks like {{"rt": {{"gt": 0.25}}}}, not {rules!r}.')
    return listed


def _operators(test: Any) -> Mapping[str, Any]:
    return test if isinstance(test, Mapping) else {"eq": test}


def _evaluate(frame: pd.DataFrame, name: str, test: Any, unanswered: bool) -> tuple[Bools, str]:
    """Return the rows that pass, and the test in words.

    ``unanswered`` is what a comparison on ``rt`` gives where there is no RT: a cut on RT never
    removes an omission. ``frame.attrs["rt"]`` may hold another name of that column.
    """
    name = require_column(frame, name)
    column = plain(frame[name])
    passed, words = np.ones(len(frame), dtype=bool), []
    for key, value in _operators(test).items():
        result, phrase = _compare(column, key, value)
        if name in ("rt", frame.attrs.get("rt")) and key in _ORDER:
            if np.isfinite(value) and value > SLOWEST_RT:
                raise DdmxError(f"Filters on rt are in seconds; {value} looks like milliseconds.")
            result = np.where(column.isna(), unanswered, result)
        passed &= np.asarray(result, dtype=bool)
        words.append(f"{name} {phrase}")
    return passed, " and ".join(words)


def _compare(column: pd.Series, key: str, value: Any) -> tuple[Any, str]:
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
