"""Code a file's subjects, response times, responses and stimuli.

Each function codes every row, but judges only the ``kept`` ones, so that a filter can remove a
row that would otherwise be refused.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ddmx.arrays import Bools
from ddmx.data.cells import as_numbers, as_text, label, matches, tidy
from ddmx.data.filters import SLOWEST_RT
from ddmx.data.options import ReadOptions
from ddmx.data.sources import natural_key
from ddmx.errors import DdmxError

Locate = Callable[[Any], str]
_SLOWEST_WITHOUT_UNIT = 20.0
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
    if coded.any() and rt[~coded].median() < _SLOWEST_WITHOUT_UNIT:
        refuse(column, coded, locate, "That looks like a code for a missing value: see `missing`.")
    _check_unit(column, rt, subject, options.rt_unit)
    if options.rt_unit == "ms" and options.decimal is None:
        fractional = (rt * 1000).round(6) % 1 != 0
        if (rt[fractional] < 0.01).all():
            problem = "Among whole milliseconds, its mark may separate thousands. Give `decimal`."
            refuse(column, fractional, locate, problem)


def _check_unit(column: pd.Series, rt: pd.Series, subject: pd.Series, unit: str | None) -> None:
    medians = rt.groupby(subject.array).median()
    slow = medians > (SLOWEST_RT if unit else _SLOWEST_WITHOUT_UNIT)
    wrong = slow | ((medians < _FASTEST_MEDIAN) & (unit == "ms"))
    if wrong.any():
        who = wrong.idxmax()
        raise DdmxError(
            f"Column {column.name!r} gives subject {who} a median response time of "
            f'{medians[who]:g} s. Give its unit: rt_unit="ms" or rt_unit="s"'
            + ("." if wrong.all() else ", and the same unit to all subjects.")
        )


def code_responses(
    column: pd.Series, kept: Bools, options: ReadOptions, locate: Locate
) -> tuple[pd.Series, dict[str, int]]:
    """Return the responses as +1 and -1, and the mapping from the file's codes."""
    seen = _by_frequency(column[kept])
    upper, lower = options.upper, options.lower
    if not upper and not lower:
        upper, lower = _conventional(seen, column.name)
    elif not (upper and lower) and len(seen):
        others = seen[~matches(seen, upper or lower)].tolist()
        if not matches(column, upper or lower).any():
            raise DdmxError(
                f"No response in column {column.name!r} is {(upper or lower)[0]!r}; its codes are "
                f"{_listed(seen)}. Name one of them, or give both `upper` and `lower`."
            )
        upper, lower = upper or others[:1], lower or others[:1]
    if {label(code) for code in upper} & {label(code) for code in lower}:
        raise DdmxError(f"`upper` and `lower` must differ, but they are {upper} and {lower}.")
    signs = _signs(column, upper, lower)
    mapping = {label(code): 1 for code in upper} | {label(code): -1 for code in lower}
    refuse(
        column,
        kept & column.notna() & signs.isna(),
        locate,
        f"The two responses are {' and '.join(mapping)}. List other codes in `missing` if they "
        "mean no response, add them to `upper` or `lower`, or filter those rows out.",
    )
    return signs, mapping


def _by_frequency(column: pd.Series) -> pd.Series:
    """Return the codes from the commonest to the rarest, with 0 and 1 first among equals."""
    counts = column.value_counts().sort_index(key=lambda codes: ~codes.isin([0, 1]), kind="stable")
    return pd.Series(counts.sort_values(ascending=False, kind="stable").index)


def _listed(codes: pd.Series) -> str:
    return ", ".join(repr(label(code)[:40]) for code in codes[:8]) + ", ..." * (len(codes) > 8)


def _conventional(seen: pd.Series, name: object) -> tuple[list[Any], list[Any]]:
    numbers = as_numbers(seen)
    commonest = set(numbers[:2].tolist())
    for lower in (0, -1):
        if commonest <= {1, lower}:
            return [1], [lower] if lower in commonest else []
    raise DdmxError(
        f"Column {name!r} has the responses {_listed(seen)}. Say which is the upper bound, as in "
        f"upper={label(seen[0])!r}."
    )


def _signs(column: pd.Series, upper: Sequence[Any], lower: Sequence[Any]) -> pd.Series:
    signs = np.select([matches(column, upper), matches(column, lower)], [1.0, -1.0], np.nan)
    return pd.Series(signs, index=column.index)


def code_stimuli(
    column: pd.Series, kept: Bools, responses: dict[str, int], options: ReadOptions
) -> tuple[pd.Series, dict[str, int]] | None:
    """Return signed stimuli and the mapping used, or None if their codes have no known side."""
    seen = tidy(_by_frequency(column[kept]), options.decimal)
    upper: list[Any]
    lower: list[Any]
    upper, lower = ([code for code, to in responses.items() if to == sign] for sign in (1, -1))
    if options.stimulus_upper:
        upper = options.stimulus_upper
        lower = seen[~matches(seen, upper)].tolist()
        if not matches(column, upper).any() or len(lower) > len(upper):
            raise DdmxError(
                f"stimulus_upper={upper} does not split the stimuli {_listed(seen)} in two. "
                "Use `recode` to map each to a signed value."
            )
    elif not matches(seen, [*upper, *lower]).all():
        numbers = as_numbers(seen)
        if numbers.isin([0, 1]).all():
            upper, lower = [1], [0]
        elif np.isfinite(numbers).all() and (numbers < 0).any():
            signed = as_numbers(column, options.decimal)
            if responses == {"-1": 1, "1": -1}:
                return 0 - signed, {"negative": 1, "positive": -1}
            return signed, {}
        else:
            return None
    if seen.empty:
        return None
    mapping = {label(code): 1 for code in upper} | {label(code): -1 for code in lower}
    return _signs(column, upper, lower), mapping
