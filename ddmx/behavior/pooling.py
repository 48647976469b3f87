"""Trials and predictions as the same summaries, pooled over subjects, so that they compare."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Floats, Ints
from ddmx.data.conditions import as_array, combinations, condition_labels, labelled
from ddmx.data.levels import as_factor, levels_of
from ddmx.data.trials import code_once, is_trial
from ddmx.errors import DdmxError, unknown

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
RESPONSES = (-1.0, 1.0)


def pool(
    source: xr.Dataset,
    by: Sequence[str] | str = (),
    *,
    quantiles: Sequence[float] = QUANTILES,
    edges: Floats | None = None,
    sign: bool = False,
    like: xr.Dataset | None = None,
) -> xr.Dataset:
    """Summarise the answered trials of all subjects together.

    Parameters
    ----------
    source
        Trials, observed or simulated, or the result of `ddmx.predict`.
    by
        The columns whose combinations form the conditions.
    edges
        The edges of the histogram of trials. A prediction keeps its own times.
    sign
        Whether only the sign of ``stimulus`` counts.
    like
        The observed trials, whose codes and order of levels apply to a prediction for them.

    Returns
    -------
    xarray.Dataset
        On (condition, response): ``n``, ``probability``, ``mean_rt``, ``rt_quantile`` by
        ``quantile`` and ``density`` by ``time``. The columns are coordinates on ``condition``.
    """
    columns = [by] if isinstance(by, str) else list(by)
    predicted = "rt" not in source and "cdf" in source
    source = source if predicted else code_once(source, None if like is None else code_once(like))
    condition, table = _conditions(
        source, columns, predicted, sign, source if like is None else like
    )
    if predicted:
        times = source["time"].to_numpy()
        n, total, quantile, density = _mix(source, condition, len(table), quantiles)
    else:
        edges = np.linspace(0, float(source["rt"].max()), 41) if edges is None else edges
        times = (edges[1:] + edges[:-1]) / 2
        n, total, quantile, density = _count(source, condition, len(table), quantiles, edges)
    answered, dims = _positive(n.sum(axis=1, keepdims=True)), ("condition", "response")
    variables = {
        "n": (dims, n),
        "probability": (dims, n / answered),
        "mean_rt": (dims, total / _positive(n)),
        "rt_quantile": ((*dims, "quantile"), quantile),
        "density": ((*dims, "time"), density / answered[..., None]),
    }
    coords = {"condition": as_array(table.index), "response": list(RESPONSES), "time": times}
    levels = condition_labels(table, [*coords, "quantile", *variables])
    pooled = xr.Dataset(variables, {**coords, "quantile": list(quantiles), **levels})
    return pooled.isel(condition=n.sum(axis=1) > 0)


def _positive(counts: Floats) -> Floats:
    return np.where(counts > 0, counts, np.nan)


def _conditions(
    source: xr.Dataset, columns: list[str], predicted: bool, sign: bool, like: xr.Dataset
) -> tuple[Ints, pd.DataFrame]:
    """Return the pooled condition of each trial or predicted condition, -1 where it has none."""
    renamed = {name: labelled(source, name) for name in columns}
    for name in columns:
        if renamed[name] is None and predicted:
            raise DdmxError(f"The prediction is not split by {name}. Pass by={columns} to predict.")
        if renamed[name] is None:
            raise unknown("column", name, source.data_vars)
    found = {name: variable for name, variable in renamed.items() if variable is not None}
    real = source["condition"].notnull() if predicted else is_trial(source)
    real = real.any("repeat") if "repeat" in real.dims else real
    values = {c: found[c].variable.set_dims(dict(real.sizes)).to_numpy().ravel() for c in columns}
    frame = pd.DataFrame(values, index=pd.RangeIndex(real.size))
    if sign and "stimulus" in frame:
        frame["stimulus"] = np.sign(frame["stimulus"])
    known = (frame.notna() & (frame != "")).all(axis=1).to_numpy() & real.to_numpy().ravel()
    orders = {
        c: levels_of(like[c] if c in like.data_vars and "rt" in like else found[c]) for c in columns
    }
    frame = frame[known].assign(**{c: as_factor(frame[c][known], orders[c]) for c in columns})
    condition = np.full(real.size, -1)
    condition[known], table = combinations(frame, columns)
    return condition, table


def _count(
    trials: xr.Dataset, condition: Ints, size: int, quantiles: Sequence[float], edges: Floats
) -> tuple[Floats, ...]:
    rt, response = (
        trials[name].transpose("repeat", ..., missing_dims="ignore").to_numpy()
        for name in ("rt", "response")
    )
    rt, response = rt.reshape(-1, len(condition)), response.reshape(-1, len(condition))
    n, total = np.zeros((2, size, 2))
    quantile, density = (
        np.full((size, 2, len(quantiles)), np.nan),
        np.zeros((size, 2, len(edges) - 1)),
    )
    for c in range(size):
        times, sides = rt[:, condition == c], response[:, condition == c]
        for r, side in enumerate(RESPONSES):
            if (chosen := times[sides == side]).size:
                n[c, r], total[c, r] = chosen.size, chosen.sum()
                quantile[c, r] = np.quantile(chosen, quantiles)
                density[c, r] = np.histogram(chosen, edges)[0] / np.diff(edges)
    return n, total, quantile, density


def _mix(
    prediction: xr.Dataset, condition: Ints, size: int, quantiles: Sequence[float]
) -> tuple[Floats, ...]:
    if "subject" not in prediction.dims:
        prediction = prediction.expand_dims("subject")
    weights = prediction["n_trials"].to_numpy() * (condition == np.arange(size)[:, None, None])

    def summed(values: xr.DataArray) -> Floats:
        return np.tensordot(weights, np.nan_to_num(values.to_numpy()), 2)

    n, cdf, times = summed(prediction["probability"]), summed(prediction["cdf"]), prediction["time"]
    quantile = [
        np.interp(np.multiply(quantiles, count), row, times, left=np.nan, right=np.nan)
        for count, row in zip(_positive(n).ravel(), cdf.reshape(n.size, -1), strict=True)
    ]
    total = summed(prediction["probability"] * prediction["mean_rt"])
    return n, total, np.reshape(quantile, (size, 2, -1)), summed(prediction["density"])
