"""Checks of the results that plots are given."""

from typing import Any

import xarray as xr

from ddmx.arrays import Floats
from ddmx.errors import DdmxError


def require(result: xr.Dataset, source: str, *names: str) -> None:
    """Refuse a result that lacks these variables or coordinates, naming the function to use."""
    if not all(name in result for name in names):
        raise DdmxError(f"Expected the result of ddmx.{source}.")


def series(values: xr.DataArray, *dims: str) -> tuple[list[Any], Floats]:
    """Return the labels of the one dimension beside ``dims``, if any, and values by series."""
    others = [dim for dim in values.dims if dim not in dims]
    if len(others) > 1 or not set(dims) <= set(values.dims):
        raise DdmxError(
            f"Expected values on {', '.join(dims)} and at most one more dimension; got "
            f"{values.dims}. Select one with .sel()."
        )
    ordered = values.transpose(*others, *dims).to_numpy()
    return (list(values[others[0]].values), ordered) if others else ([], ordered[None])
