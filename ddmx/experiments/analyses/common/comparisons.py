"""What analyses that set models against one another have in common."""

import pandas as pd
import xarray as xr

from ddmx.experiments.analyses.common.requirements import require_comparable
from ddmx.experiments.analysis import Analysis
from ddmx.experiments.study import Study
from ddmx.inference.estimators.base import Estimator


class AgainstBaseline(Analysis):
    """The base of analyses that score each model of a data set.

    Parameters
    ----------
    baseline
        The model that differences are taken from. By default the best one.
    """

    group_level = True

    baseline: str | None = None

    def suits(self, estimator: Estimator) -> bool:
        """Tell whether it can score this estimator's fits."""
        return True

    def check(self, study: Study) -> None:
        require_comparable(study, self.suits)
        study.require_models(*filter(None, [self.baseline]))


def labelled(study: Study, table: xr.Dataset, *dims: str) -> xr.Dataset:
    """Return a result with the models' labels instead of their names along some dimensions."""
    return table.assign_coords(
        {dim: [study.model_label(str(name)) for name in table[dim].values] for dim in dims}
    )


def columns_on(table: xr.Dataset, dim: str) -> pd.DataFrame:
    """Return the variables that lie on one dimension alone, as a table."""
    names = [name for name in table.data_vars if table[name].dims == (dim,)]
    return table[names].to_dataframe()
