"""Line up samples that arrive as labelled arrays, Series or plain sequences."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.compare.statistics.shrunken import refuse_shrunken
from ddmx.errors import DdmxError


def aligned(samples: list[Any], dim: str) -> list[xr.DataArray]:
    """Return samples as float arrays on ``dim``, matched by label where they have labels."""
    arrays = [_labelled(sample, dim) for sample in samples]
    try:
        return list(xr.align(*arrays, join="inner"))
    except ValueError as error:
        sizes = [array.sizes[dim] for array in arrays]
        raise DdmxError(f"The samples cannot be paired: their lengths are {sizes}.") from error


def correlatable(samples: dict[str, Any], dim: str) -> list[xr.DataArray]:
    """Return samples `aligned`, unless two are subjects' estimates from one hierarchical fit."""
    named = [(role, sample) for role, sample in samples.items() if not _over_draws(sample, dim)]
    refuse_shrunken(named)
    return aligned(list(samples.values()), dim)


def _over_draws(sample: Any, dim: str) -> bool:
    """Return whether a sample runs over posterior draws, whose correlation is the posterior's."""
    if not isinstance(sample, xr.DataArray) or "draw" not in sample.coords:
        return False
    return sample["draw"].dims == (sample.dims if sample.ndim == 1 else (dim,))


def _labelled(sample: Any, dim: str) -> xr.DataArray:
    if isinstance(sample, pd.Series) and sample.index.is_unique:
        sample = xr.DataArray(sample.to_numpy(), {dim: sample.index.to_flat_index()}, [dim])
    elif not isinstance(sample, xr.DataArray):
        if np.ndim(sample) != 1:
            raise DdmxError("A sample must be a sequence of numbers or a DataArray.")
        sample = xr.DataArray(np.asarray(sample), dims=[dim])
    if dim not in sample.dims:
        if sample.ndim != 1:
            raise DdmxError(f"There is no dimension {dim!r} in {sample.dims}. Give `dim`.")
        sample = sample.rename({sample.dims[0]: dim})
    sample = sample.astype(float)
    if np.isinf(sample).any():
        raise DdmxError("A sample has an infinite value. Set it to NaN to leave it out.")
    extra = [name for name in sample.coords if name not in sample.xindexes]
    return sample.drop_vars([name for name in extra if dim in sample[name].dims])


def check_correlations(*correlations: Any) -> None:
    """Refuse values outside [-1, 1]. NaN passes, and gives NaN."""
    for r in correlations:
        if np.any(np.abs(r) > 1):
            raise DdmxError(f"A correlation must lie between -1 and 1; got {np.max(np.abs(r)):g}.")


def check_size(n: Any, least: int) -> None:
    """Refuse sample sizes below ``least``."""
    if np.any(np.less(n, least)):
        raise DdmxError(f"This test needs n of at least {least}; got {np.min(np.asarray(n)):g}.")


def numeric_table(table: Any) -> pd.DataFrame:
    """Return a DataFrame, Dataset or dict of columns as a table of floats to correlate."""
    if isinstance(table, pd.DataFrame | Mapping):
        refuse_shrunken(table.items())
    if isinstance(table, xr.Dataset):
        table = table.reset_coords(drop=True).to_dataframe()
    table = pd.DataFrame(table)
    if text := [name for name, column in table.items() if column.dtype.kind not in "biuf"]:
        raise DdmxError(f"The columns {text} are not numbers. Leave them out.")
    return table.astype(float)
