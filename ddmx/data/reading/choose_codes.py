"""Decide what a file's stimulus codes mean."""

import numpy as np
import pandas as pd

from ddmx.arrays import Bools
from ddmx.data import codes
from ddmx.data.codes import Sides, covers
from ddmx.data.columns import as_numbers, matches, tidy
from ddmx.data.options import ReadOptions
from ddmx.data.reading.response_times import by_frequency, listed
from ddmx.errors import DdmxError


def stimulus_codes(
    column: pd.Series, kept: Bools, trial_rows: Bools, responses: Sides, options: ReadOptions
) -> Sides | None:
    """Return the mapping of the stimuli, or None if their codes have no known side.

    A filter may remove codes that would be refused, but it cannot change what the others mean.
    """
    seen = tidy(by_frequency(column[kept]), options.decimal)
    every = by_frequency(column[trial_rows])
    if options.stimulus_upper:
        return _split(seen, every, options)
    signed = codes.REVERSED if responses == codes.MINUS_PLUS else {}
    if options.stimulus_signed:
        return signed
    if seen.empty:
        return None
    if not covers({}, seen):
        return responses if covers(responses, seen) else None
    numbers = as_numbers(every, options.decimal)
    numbers = numbers[np.isfinite(numbers)]
    if responses.keys() <= {"1", "-1"} and numbers.abs().eq(1).all():
        return signed
    for mapping in (responses, codes.ZERO_ONE):
        if covers(mapping, numbers):
            return mapping
    if (-numbers[numbers < 0]).isin(numbers).any() or (seen < 0).any():
        return signed
    if covers(codes.ZERO_ONE, seen):
        raise DdmxError(
            f"Column {column.name!r} has the stimuli {listed(numbers)}, of which the filters leave "
            f"{listed(seen)}. Say which calls for the upper response with `stimulus_upper`, or "
            "give stimulus_signed=True if 0 is no signal."
        )
    if covers(responses, seen):
        return responses
    return signed if (numbers < 0).any() else None


def _split(seen: pd.Series, every: pd.Series, options: ReadOptions) -> Sides:
    upper = options.stimulus_upper
    if options.stimulus_signed:
        raise DdmxError(f"Give stimulus_upper={upper} or stimulus_signed=True, not both.")
    for stimuli in (every, seen) if matches(every, upper).any() else ():
        if len(lower := stimuli[~matches(stimuli, upper)].tolist()) <= len(upper):
            return codes.sides_of(upper, lower)
    raise DdmxError(
        f"stimulus_upper={upper} does not split the stimuli {listed(seen)} in two. "
        "Use `recode` to map each to a signed value."
    )
