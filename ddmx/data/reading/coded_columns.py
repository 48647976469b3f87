"""Code the further columns that carry the response's or the stimulus's codes."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ddmx.data import codes
from ddmx.data.codes import Sides, apply_codes, covers
from ddmx.data.columns import as_numbers, require_column
from ddmx.data.options import ReadOptions
from ddmx.errors import DdmxError

_MOSTLY = 0.85


def carriers(columns: Iterable[str], options: ReadOptions) -> dict[str, str]:
    """Return the role whose codes each column carries, by its name or by declaration."""
    columns = list(columns)
    roles = {name: found[0] for name in columns if (found := codes.history_role(name))}
    declared = {require_column(columns, name): role for name, role in options.coded_like.items()}
    return {name: role for name, role in (roles | declared).items() if role}


def carried_codes(column: pd.Series, original: pd.Series, mapping: Sides) -> Sides | None:
    """Return the mapping that codes all of ``column``, if there is one.

    ``original`` is the response or the stimulus, after ``mapping`` has coded it.
    """
    if not codes.is_signed(mapping) and covers(mapping, column):
        return mapping
    numbers = as_numbers(column)
    if numbers.count() < column.count():
        return None
    if codes.is_zero_one(numbers) and codes.is_conventional(mapping) and (original != 0).all():
        return codes.ZERO_ONE
    if codes.is_signed(mapping):
        return mapping
    # Beside the codes 0 and 1, a rare -1 marks a missing value rather than a side.
    marker = "0" in mapping and (numbers == 0).sum() > (numbers < 0).sum()
    graded = original.name == "stimulus" and (-numbers[numbers < 0]).isin(numbers).any()
    if marker or not (codes.is_sided(numbers) or graded):
        return None
    return codes.REVERSED if mapping == codes.MINUS_PLUS else {}


def mostly_covers(mapping: Sides, column: pd.Series) -> bool:
    """Say whether a mapping codes most filled cells, so that the others are strays."""
    return bool(2 * apply_codes(column, mapping).count() > column.count())


def check_direction(column: pd.Series, original: pd.Series, subject: pd.Series) -> None:
    """Refuse a coded history column that says the opposite of the rows above it."""
    if (found := codes.history_role(column.name)) is None:
        return
    product = column * original.groupby(subject.array).shift(found[1])
    agree, oppose = int((product > 0).sum()), int((product < 0).sum())
    if oppose > _MOSTLY * (agree + oppose) and oppose - agree > 4 * np.sqrt(agree + oppose):
        raise DdmxError(
            f"Once coded, column {column.name!r} is the opposite of the earlier trial's "
            f"{found[0]} on {oppose:,} of {agree + oppose:,} trials. Reverse it with `recode` "
            f"(for signs, times = -1), or leave it with coded_like={{{column.name!r}: False}}."
        )
