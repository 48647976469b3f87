"""Line up samples, whether labelled arrays, Series or sequences, and refuse unfit ones."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.errors import DdmxError

POOLED_IN = "pooled_in"
"""The coordinate that identifies an estimate's hierarchical fit, and is empty for other methods.
In the ``attrs`` of a table and of its columns, it maps the name of each column from such a fit to
its values, by which a renamed column is still known."""


def aligned(samples: list[Any], dim: str) -> list[xr.DataArray]:
    """Return samples as float arrays on ``dim``, matched by label where they have labels."""
    arrays = [_labelled(sample, dim) for sample in samples]
    try:
        return list(xr.align(*arrays, join="inner"))
    except ValueError as error:
        sizes = [array.sizes[dim] for array in arrays]
        raise DdmxError(f"The samples cannot be paired: their lengths are {sizes}.") from error


def correlatable(samples: dict[str, Any], dim: str) -> list[xr.DataArray]:
    """Return samples `aligned`, unless any holds subjects' estimates from a hierarchical fit."""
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


def shrunken_error(name: Hashable, hint: str = "") -> DdmxError:
    """Return the refusal for a named estimate."""
    return DdmxError(
        f"{name} holds estimates from a hierarchical fit. Shrinkage leaks the group and the other "
        "parameters into them, so their correlations are biased and a test finds links that are "
        "not there. Use ddmx.compare.population_correlation, or correlate unpooled estimates, "
        f'fitted with method="mle".{hint}'
    )


def refuse_shrunken(samples: Iterable[tuple[Hashable, Any]]) -> None:
    """Raise if any of these named samples comes from a hierarchical fit."""
    for name, sample in samples:
        if isinstance(sample, pd.Series) and (marks := sample.attrs.get(POOLED_IN)):
            known = sample.dropna().isin([value for one in marks.values() for value in one])
            if sample.name in marks or known.mean() > 0.5:
                raise shrunken_error(name)
        elif isinstance(sample, xr.DataArray) and np.any(sample.coords.get(POOLED_IN, "") != ""):
            hint = (
                " All that is taken from such a fit, or shares a Dataset with it, has its label: "
                f"if this is no estimate, remove that with drop_vars({POOLED_IN!r})."
            )
            raise shrunken_error(name, hint)
