"""Principal components of a table of parameters."""

from typing import Any

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.compare.statistics.samples import numeric_table
from ddmx.errors import DdmxError, require_known

_MOST_STEPS = 10_000  # Only a guard against an endless loop.


def pca(
    table: Any, components: int | None = None, rotation: str = "varimax", tolerance: float = 1e-14
) -> xr.Dataset:
    """Find the principal components of the correlations between columns.

    statsmodels' ``PCA`` gives no more eigenvalues than there are rows.

    Parameters
    ----------
    table
        A DataFrame or Dataset, such as `parameter_table`'s. Rows with a missing value are left out.
    components
        How many to keep; by default those with an eigenvalue above 1 (Kaiser's criterion).
    rotation
        "varimax", with Kaiser's normalisation, or "none".
    tolerance
        When the rotation stops; 1e-5 stops where R does.

    Returns
    -------
    xarray.Dataset
        ``loading`` on (variable, component), ordered by variance and with positive column sums;
        ``uniqueness``; ``variance_share``; every ``eigenvalue``, by ``rank``; and ``n``.
    """
    require_known("rotation", [rotation], ("varimax", "none"))
    frame = numeric_table(table).dropna()
    if len(frame) < 3 or frame.shape[1] < 2:
        raise DdmxError(f"A PCA needs 3 complete rows and 2 columns; the table is {frame.shape}.")
    if constant := [name for name, column in frame.items() if column.nunique() == 1]:
        raise DdmxError(f"The columns {constant} do not vary. Leave them out of the PCA.")
    values, vectors = np.linalg.eigh(frame.corr().to_numpy())
    values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
    count = max(int((values > 1).sum()), 1) if components is None else components
    if not 1 <= count <= len(values):
        raise DdmxError(f"components must be from 1 to {len(values)}; got {components}.")
    loading = vectors[:, :count] * np.sqrt(values[:count])
    if rotation == "varimax":
        loading = varimax(loading, tolerance)
    loading = loading[:, np.argsort(-(loading**2).sum(axis=0), kind="stable")]
    loading *= np.where(loading.sum(axis=0) < 0, -1, 1)
    variables = {
        "loading": (("variable", "component"), loading),
        "uniqueness": ("variable", 1 - (loading**2).sum(axis=1)),
        "variance_share": ("component", (loading**2).mean(axis=0)),
        "eigenvalue": ("rank", values),
        "n": len(frame),
    }
    coords = {
        "variable": [str(name) for name in frame],
        "component": [f"PC{i + 1}" for i in range(count)],
        "rank": np.arange(1, len(values) + 1),
    }
    return xr.Dataset(variables, coords)


def varimax(loading: Floats, tolerance: float = 1e-14) -> Floats:
    """Rotate loadings to maximise the variance of their squares, with rows at unit length.

    The rotation stops when a step improves it by less than the share ``tolerance``, as R's does.
    statsmodels' ``rotate_factors`` takes other steps, so it cannot give loadings published from R.
    """
    length = np.linalg.norm(loading, axis=1, keepdims=True)
    unit = loading / np.where(length > 0, length, 1)
    turn, score = np.eye(loading.shape[1]), 0.0
    for _ in range(_MOST_STEPS):
        turned = unit @ turn
        left, gains, right = np.linalg.svd(unit.T @ (turned * (turned**2 - (turned**2).mean(0))))
        turn, before, score = left @ right, score, gains.sum()
        if score <= before * (1 + tolerance):
            break
    return loading @ turn
