"""Refuse to correlate estimates that one hierarchical fit has shrunk together."""

from collections.abc import Hashable, Iterable
from itertools import combinations
from typing import Any

import pandas as pd
import xarray as xr

from ddmx.errors import DdmxError

POOLED_IN = "pooled_in"
"""The coordinate that identifies an estimate's hierarchical fit, and is empty for other methods.
In the ``attrs`` of a table and of its columns, it maps each column's name to that value."""


def shrunken_error(first: Hashable, second: Hashable, hint: str = "") -> DdmxError:
    """Return the refusal for two named estimates."""
    return DdmxError(
        f"{first} and {second} are estimates from one hierarchical fit. Shrinkage leaks each into "
        "the other, so their correlation is biased and its test finds links that are not there. "
        'Correlate unpooled estimates, fitted with method="mle". A population correlation needs a '
        f"model with correlated subject effects, which ddmx does not have yet.{hint}"
    )


def refuse_shrunken(samples: Iterable[tuple[Hashable, Any]]) -> None:
    """Raise if two of these named samples would be paired within one hierarchical fit."""
    marks = [(name, mark) for name, sample in samples if (mark := _mark(sample)) is not None]
    for (first, one), (second, other) in combinations(marks, 2):
        if ((one == other) & (one != "")).any():
            hint = (
                " A Dataset labels all its variables alike: if one of the two is an outside "
                "measure, pass it apart from the Dataset."
            )
            raise shrunken_error(first, second, hint)


def _mark(sample: Any) -> xr.DataArray | None:
    if isinstance(sample, pd.Series):
        return xr.DataArray(sample.attrs.get(POOLED_IN, {}).get(sample.name, ""))
    if isinstance(sample, xr.DataArray) and POOLED_IN in sample.coords:
        return sample[POOLED_IN].reset_coords(drop=True)
    return None
