"""Code a file's subjects, response times and responses.

Only the ``kept`` rows are judged, so that a filter can remove a row that would be refused.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ddmx.arrays import Bools
from ddmx.data.codes import Sides, sides_of
from ddmx.data.columns import as_numbers, as_text, label, matches
from ddmx.data.cutoffs import SLOWEST_RT
from ddmx.data.options import ReadOptions
from ddmx.data.reading.raw_table import natural_key
from ddmx.errors import DdmxError

Locate = Callable[[Any], str]
SLOWEST_WITHOUT_UNIT = 20.0
_FASTEST_MEDIAN = 0.02
_SENTINELS = (999, 9999, 99999)


def refuse(column: pd.Series, wrong: Any, locate: Locate, problem: str) -> None:
    """Raise for the first ``wrong`` cell, naming its value and its row."""
    rows = np.flatnonzero(wrong)
    if rows.size:
        value = column.iloc[rows[0]]
        more = f" (and {rows.size - 1:,} more like it)" if rows.size > 1 else ""
        raise DdmxError(
            f"Column {column.name!r} has {'no value' if pd.isna(value) else repr(label(value))} "
            f"in {locate(column.index[rows[0]])}{more}. {problem}"
        )


def code_subjects(column: pd.Series) -> pd.Categorical:
    """Return sorted ids: integers if every one is written as a plain integer, otherwise text."""
    codes, ids = pd.factorize(column)
    names = as_text(pd.Series(ids))
    plain = names.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all()
    values = [int(name) for name in names] if plain else names.tolist()
    levels = sorted(values, key=None if plain else natural_key)
    return pd.Categorical(values, categories=levels).take(codes)


def seconds(column: pd.Series, options: ReadOptions) -> pd.Series:
    """Return response times in seconds, with NaN where there is none."""
    rt = as_numbers(column, options.decimal) / (1000 if options.rt_unit == "ms" else 1)
    if options.negative_rt == "lower":
        return rt.abs()
    return rt.mask(rt <= 0) if options.negative_rt == "omitted" else rt


def check_rts(
    column: pd.Series, rt: pd.Series, subject: pd.Series, options: ReadOptions, locate: Locate
) -> None:
    """Refuse the response times of answered trials that cannot be what they seem."""
    refuse(
        column,
        ~np.isfinite(rt),
        locate,
        "That is not a response time, or its decimal mark is unclear. List it in `missing`, "
        "give `decimal`, or filter the row out.",
    )
    refuse(
        column,
        rt <= 0,
        locate,
        'Say what an RT of zero or less means: negative_rt="lower" (the lower bound), "omitted" '
        '(no response) or "drop" (an early response), or list the code in `missing`.',
    )
    coded = rt.isin(_SENTINELS)
    if coded.any() and rt[~coded].median() < SLOWEST_WITHOUT_UNIT:
        refuse(column, coded, locate, "That looks like a code for a missing value: see `missing`.")
    _check_unit(column, rt, subject, options.rt_unit)
    if options.rt_unit == "ms" and options.decimal is None:
        fractional = (rt * 1000).round(6) % 1 != 0
        if (rt[fractional] < 0.01).all():
            problem = "Among whole milliseconds, its mark may separate thousands. Give `decimal`."
            refuse(column, fractional, locate, problem)


def _check_unit(column: pd.Series, rt: pd.Series, subject: pd.Series, unit: str | None) -> None:
    medians = rt.groupby(subject.array).median()
    slow = medians > (SLOWEST_RT if unit else SLOWEST_WITHOUT_UNIT)
    wrong = slow | ((medians < _FASTEST_MEDIAN) & (unit == "ms"))
    if wrong.any():
        who = wrong.idxmax()
        raise DdmxError(
            f"Column {column.name!r} gives subject {who} a median response time of "
            f'{medians[who]:g} s. Give its unit: rt_unit="ms" or rt_unit="s"'
            + ("." if wrong.all() else ", and the same unit to all subjects.")
        )


def response_codes(
    column: pd.Series, kept: Bools, trial_rows: Bools, options: ReadOptions
) -> Sides:
    """Return the mapping from the file's responses to +1 and -1."""
    # A filter may leave one of the two responses, and the history still needs the other.
    seen = pd.concat([by_frequency(column[kept]), by_frequency(column[trial_rows])])
    seen = seen.drop_duplicates(ignore_index=True)
    upper, lower = options.upper, options.lower
    if not upper and not lower:
        upper, lower = _conventional(seen, column.name)
    elif not (upper and lower) and len(seen):
        others = seen[~matches(seen, upper or lower)].tolist()
        if not matches(column, upper or lower).any():
            raise DdmxError(
                f"No response in column {column.name!r} is {(upper or lower)[0]!r}; its codes are "
                f"{listed(seen)}. Name one of them, or give both `upper` and `lower`."
            )
        upper, lower = upper or others[:1], lower or others[:1]
    if {label(code) for code in upper} & {label(code) for code in lower}:
        raise DdmxError(f"`upper` and `lower` must differ, but they are {upper} and {lower}.")
    return sides_of(upper, lower)


def by_frequency(column: pd.Series) -> pd.Series:
    """Return the codes from the commonest to the rarest, with 0 and 1 first among equals."""
    counts = column.value_counts().sort_index(key=lambda codes: ~codes.isin([0, 1]), kind="stable")
    return pd.Series(counts.sort_values(ascending=False, kind="stable").index)


def listed(codes: pd.Series) -> str:
    """List the first codes."""
    return ", ".join(repr(label(code)[:40]) for code in codes[:8]) + ", ..." * (len(codes) > 8)


def _conventional(seen: pd.Series, name: object) -> tuple[list[Any], list[Any]]:
    numbers = as_numbers(seen)
    commonest = set(numbers[:2].tolist())
    for lower in (0, -1):
        if commonest <= {1, lower}:
            return [1], [lower] if lower in commonest else []
    raise DdmxError(
        f"Column {name!r} has the responses {listed(seen)}. Say which is the upper bound, as in "
        f"upper={label(seen[0])!r}."
    )
