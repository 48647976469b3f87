"""Put a file's response times into seconds, and refuse those that cannot be what they seem."""

import numpy as np
import pandas as pd

from ddmx.data.columns import as_numbers
from ddmx.data.cutoffs import SLOWEST_RT
from ddmx.data.options import ReadOptions
from ddmx.data.reading.raw_table import Table
from ddmx.errors import DdmxError

# A judgement: no subject's median RT is above 20 s or below 20 ms, so 20 tells the units apart.
SLOWEST_WITHOUT_UNIT, _FASTEST_MEDIAN = 20.0, 0.02
_SENTINELS = (999, 9999, 99999)


def seconds(column: pd.Series, options: ReadOptions) -> pd.Series:
    """Return response times in seconds, with NaN where there is none."""
    rt = as_numbers(column, options.decimal) / (1000 if options.rt_unit == "ms" else 1)
    if options.negative_rt == "lower":
        return rt.abs()
    return rt.mask(rt <= 0) if options.negative_rt == "omitted" else rt


def check_rts(
    column: pd.Series, rt: pd.Series, subject: pd.Series, options: ReadOptions, table: Table
) -> None:
    """Check the answered trials that are kept: ``column`` as written, and ``rt`` in seconds."""
    problem = "That is not a response time, or its decimal mark is unclear."
    remedy = "List it in `missing`, give `decimal`, or filter the row out."
    table.refuse(column, ~np.isfinite(rt), f"{problem} {remedy}")
    problem = (
        'Say what an RT of zero or less means: negative_rt="lower" (the lower bound), "omitted" '
        '(no response) or "drop" (an early response), or list the code in `missing`.'
    )
    table.refuse(column, rt <= 0, problem)
    coded = rt.isin(_SENTINELS)
    if coded.any() and rt[~coded].median() < SLOWEST_WITHOUT_UNIT:
        table.refuse(column, coded, "That looks like a code for a missing value: see `missing`.")
    _check_unit(column, rt, subject, options.rt_unit)
    if options.rt_unit == "ms" and options.decimal is None:
        fractional = (rt * 1000).round(6) % 1 != 0
        if (rt[fractional] < 0.01).all():
            problem = "Among whole milliseconds, its mark may separate thousands. Give `decimal`."
            table.refuse(column, fractional, problem)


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
