"""What the filters did to the response times, which a likelihood has to allow for."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.data.columns import as_numbers
from ddmx.data.options import as_list
from ddmx.errors import DdmxError

SLOWEST_RT = 100.0  # a judgement: a larger number is in milliseconds, or marks a missing RT
_ROUNDING = 0.000_501  # a copy of the RT may be rounded to whole milliseconds


class Cut(NamedTuple):
    """A filter that removed RTs between two times: ``whole`` if all of them, on all trials."""

    words: str
    start: float = 0.0
    end: float = math.inf
    whole: bool = False


@dataclass
class Cutoffs:
    """The cuts so far, and the other columns that recodes have tied to the RT."""

    cuts: list[Cut] = field(default_factory=list)
    tied: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, trials: xr.Dataset) -> Self:
        """Return the record that is stored with trials."""
        stored = json.loads(trials.attrs.get("cutoffs", "{}"))
        cuts = [
            Cut(words, start, math.inf if end is None else end, whole)
            for words, start, end, whole in stored.get("cuts", [])
        ]
        return cls(cuts, stored.get("tied", []))

    def stored(self) -> dict[str, Any]:
        """Return the record as plain values."""
        cuts = [
            (c.words, c.start, None if c.end == math.inf else c.end, c.whole) for c in self.cuts
        ]
        return {"cuts": cuts, "tied": self.tied}

    def note(self, frame: pd.DataFrame, rule: Mapping[str, Any], words: str, keep: bool) -> bool:
        """Record a rule, given as each column's operators. Say whether it reads the RT."""
        units = {name: _units_per_second(frame, name) for name in rule}
        timed = [name for name in rule if units[name] or name in self.tied]
        tests = [(key, value, units[name]) for name in timed for key, value in rule[name].items()]
        if any(key == "missing" and value for key, value, _ in tests):
            return True
        tests = [test for test in tests if test[0] != "missing"]
        if keep:
            self.cuts += [cut for test in tests for cut in _kept(words, *test)]
        elif tests:
            self.cuts += _dropped(words, tests, alone=len(timed) == len(rule))
        return bool(timed)


def _units_per_second(frame: pd.DataFrame, name: str) -> int | None:
    """Return 1 or 1000 if a column is the RT in seconds or milliseconds, whatever its name."""
    if name in ("rt", frame.attrs.get("rt")):
        return 1
    answered = frame["rt"].to_numpy() > 0
    seconds, values = (as_numbers(frame[column]).to_numpy()[answered] for column in ("rt", name))
    if not seconds.size or (seconds == seconds[0]).all():
        return None
    return next((n for n in (1, 1000) if (np.abs(values / n - seconds) <= _ROUNDING).all()), None)


def _are_markers(values: Any, units: int) -> bool:
    """Say whether values, such as 0 or 999 s, mark a missing RT rather than time a response."""
    seconds = as_numbers(pd.Series(as_list(values), dtype="str")) / units
    return not ((seconds > 0) & (seconds <= SLOWEST_RT)).any()


def _kept(words: str, key: str, value: Any, units: int | None) -> list[Cut]:
    if units and key in ("gt", "ge"):
        return [Cut(words, end=max(float(value) / units, 0.0), whole=True)]
    if units and key in ("lt", "le"):
        return [Cut(words, start=float(value) / units, whole=True)] * math.isfinite(value)
    return [] if units and key in ("ne", "not_in") and _are_markers(value, units) else [Cut(words)]


def _dropped(words: str, tests: Iterable[tuple[str, Any, int | None]], alone: bool) -> list[Cut]:
    start, end, whole = 0.0, math.inf, alone
    for key, value, units in tests:
        if units and key in ("gt", "ge"):
            start = max(start, float(value) / units)
        elif units and key in ("lt", "le"):
            end = min(end, float(value) / units)
        elif units and key in ("eq", "in") and _are_markers(value, units):
            return []
        else:
            whole = False
    return [Cut(words, start, end, whole)] if start <= end and start < math.inf else []


def rt_range(trials: xr.Dataset) -> tuple[float, float] | None:
    """Return the range of RTs, in seconds, that the filters let through.

    It covers the filters of `ddmx.read_trials` and of every later `select`. An open end is 0 or
    infinity, and the result is None if no filter cut the RTs.

    Raises
    ------
    DdmxError
        If a filter cut the RTs in a way that is not one range for all trials.
    """
    cuts = Cutoffs.of(trials).cuts
    if not cuts:
        return None
    low, high = 0.0, math.inf
    whole = [cut for cut in cuts if cut.whole]
    for cut in sorted(whole, key=lambda cut: cut.start):
        low = max(low, cut.end) if cut.start <= low else low
    for cut in sorted(whole, key=lambda cut: -cut.end):
        high = min(high, cut.start) if cut.end >= high else high
    for cut in cuts:
        if low >= high or (cut.end > low and cut.start < high):
            raise DdmxError(
                f"The filter `{cut.words}` does not leave one range of RTs for all trials, so a "
                "fit cannot allow for it. State `rt_range` in the Spec: a pair (low, high) in "
                "seconds, or False to ignore the cut-offs."
            )
    return low, high
