"""What analyses that set models against one another have in common."""

from collections.abc import Collection

import pandas as pd
import xarray as xr

from ddmx.errors import DdmxError
from ddmx.experiments.study import Study


def require_rivals(study: Study, methods: Collection[str] = (), least: int = 1) -> None:
    """Raise unless each data set has enough models, with one row filter and one of ``methods``."""
    for data in study.data:
        used = {study.estimator(data, model).method for model in study.models(data)}
        if len(used) > 1 or len(study.same_rows(data)) > 1:
            raise DdmxError(
                f"The models of {data} differ in their estimator or row filter, so they cannot be "
                "compared. Give this analysis `models` that are alike."
            )
        if methods and not used <= set(methods):
            raise DdmxError(
                f"It needs the estimator {' or '.join(methods)}, but the models of {data} use "
                f"{used.pop()}. Change the estimator, or give this analysis other `models`."
            )
        if len(study.models(data)) < least:
            raise DdmxError(f"It needs {least} models of {data}. Add one, or give it other `data`.")


def labelled(study: Study, table: xr.Dataset, *dims: str) -> xr.Dataset:
    """Return a result with the models' labels instead of their names along some dimensions."""
    return table.assign_coords(
        {dim: [study.model_label(str(name)) for name in table[dim].values] for dim in dims}
    )


def columns_on(table: xr.Dataset, dim: str) -> pd.DataFrame:
    """Return the variables that lie on one dimension alone, as a table."""
    names = [name for name in table.data_vars if table[name].dims == (dim,)]
    return table[names].to_dataframe()
