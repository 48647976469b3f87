"""What analyses that set models against one another have in common."""

import pandas as pd
import xarray as xr

from ddmx.experiments.study import Study


def labelled(study: Study, table: xr.Dataset, *dims: str) -> xr.Dataset:
    """Return a result with the models' labels instead of their names along some dimensions."""
    return table.assign_coords(
        {dim: [study.model_label(str(name)) for name in table[dim].values] for dim in dims}
    )


def columns_on(table: xr.Dataset, dim: str) -> pd.DataFrame:
    """Return the variables that lie on one dimension alone, as a table."""
    names = [name for name in table.data_vars if table[name].dims == (dim,)]
    return table[names].to_dataframe()
