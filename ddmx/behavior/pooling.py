"""Trials and predictions as the same summaries, pooled over subjects, so that they compare."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Floats, Ints
from ddmx.behavior.grouping import check_quantiles, ratio
from ddmx.behavior.summaries import QUANTILES, summarise_rts
from ddmx.data import response_codes
from ddmx.data.conditions import as_array, combinations, condition_labels, labelled
from ddmx.data.levels import as_factor, levels_of
from ddmx.data.trials import code_once, is_trial
from ddmx.errors import DdmxError, unknown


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
        The edges of the histogram of trials; by default 40 bins. A prediction keeps its times.
    sign
        Whether only the sign of ``stimulus`` counts. That needs two responses.
    like
        The observed trials, whose codes and order of levels apply to a prediction for them.

    Returns
    -------
    xarray.Dataset
        On (condition, response): ``n``, ``probability``, ``mean_rt``, ``rt_quantile`` by
        ``quantile`` and ``density`` by ``time``. The columns are coordinates on ``condition``.
    """
    check_quantiles(np.unique(quantiles).tolist())
    columns = [by] if isinstance(by, str) else list(by)
    predicted = "rt" not in source and "cdf" in source
    source = source if predicted else code_once(source, None if like is None else code_once(like))
    codes = source["response"].to_numpy() if predicted else response_codes(source)
    if sign and len(codes) > 2:
        raise DdmxError(f"sign=True needs two responses, but there are {len(codes)}. Leave it out.")
    condition, table = _conditions(source, columns, predicted, sign, like or source)
    if predicted:
        times = source["time"].to_numpy()
        n, mean, quantile, density = _mix(source, condition, len(table), quantiles)
    else:
        edges = np.linspace(0, float(source["rt"].max()), 41) if edges is None else edges
        times = (edges[1:] + edges[:-1]) / 2
        n, mean, quantile, density = _count(source, condition, len(table), quantiles, edges)
    answered, dims = n.sum(axis=1, keepdims=True), ("condition", "response")
    variables = {
        "n": (dims, n.astype(float)),
        "probability": (dims, ratio(n, answered)),
        "mean_rt": (dims, mean),
        "rt_quantile": ((*dims, "quantile"), quantile),
        "density": ((*dims, "time"), ratio(density, answered[..., None])),
    }
    coords = {"condition": as_array(table.index), "response": codes, "time": times}
    levels = condition_labels(table, [*coords, "quantile", *variables])
    pooled = xr.Dataset(variables, {**coords, "quantile": list(quantiles), **levels})
    return pooled.isel(condition=answered[:, 0] > 0)


def _conditions(
    source: xr.Dataset, columns: list[str], predicted: bool, sign: bool, like: xr.Dataset
) -> tuple[Ints, pd.DataFrame]:
    """Return the pooled condition of each trial or predicted condition, -1 where it has none."""
    real = source["condition"].notnull() if predicted else is_trial(source)
    real = real.any("repeat") if "repeat" in real.dims else real
    frame = pd.DataFrame(index=np.flatnonzero(real))
    for name in columns:
        column = labelled(source, name)
        if predicted and (column is None or "subject" in column.dims):
            raise DdmxError(f"The prediction is not split by {name}. Pass by={columns} to predict.")
        if column is None:
            raise unknown("column", name, source.data_vars)
        values = column.variable.set_dims(dict(real.sizes)).to_numpy()[real.to_numpy()]
        values = np.sign(values) if sign and name == "stimulus" else values
        order = levels_of(like[name] if name in like.data_vars and "rt" in like else column)
        levels = pd.Series(values, frame.index, name=name)
        frame[name] = as_factor(levels[levels != ""], order)
    frame, condition = frame.dropna(), np.full(real.size, -1)
    if columns and frame.empty:
        raise DdmxError(f"No trial has a value of {columns}. Choose other columns or subjects.")
    condition[frame.index], table = combinations(frame, columns)
    return condition, table


def _count(
    trials: xr.Dataset, condition: Ints, size: int, quantiles: Sequence[float], edges: Floats
) -> tuple[Floats, ...]:
    """Return the count, mean RT, quantiles and trials per second by (condition, response)."""
    answers = trials[["rt", "response"]].transpose("repeat", ..., missing_dims="ignore")
    rt, response = (values.to_numpy().reshape(-1, len(condition)) for values in answers.values())
    codes, each = response_codes(trials), []
    if (stray := response[~np.isin(response, codes) & ~np.isnan(response)]).size:
        raise DdmxError(f"response must be one of {codes}, not {stray[0]:g}. Use ddmx.read_trials.")
    for rows in (condition == place for place in range(size)):
        split = np.where(response[:, rows].ravel() == codes[:, None], rt[:, rows].ravel(), np.nan)
        counts = np.array([np.histogram(times, edges)[0] for times in split])
        each.append((*summarise_rts(split, quantiles), counts / np.diff(edges)))
    return tuple(map(np.array, zip(*each, strict=True)))


def _mix(
    prediction: xr.Dataset, condition: Ints, size: int, quantiles: Sequence[float]
) -> tuple[Floats, ...]:
    """Return what `_count` would on average, weighting each prediction by its trials."""
    if "subject" not in prediction.dims:
        prediction = prediction.expand_dims("subject")
    weights = prediction["n_trials"].to_numpy() * (condition == np.arange(size)[:, None, None])

    def summed(values: xr.DataArray) -> Floats:
        return np.tensordot(weights, np.nan_to_num(values.to_numpy()), 2)

    n, times = summed(prediction["probability"]), prediction["time"]
    quantile = [
        np.interp(quantiles, cdf, times, left=np.nan, right=np.nan)
        for cdf in ratio(summed(prediction["cdf"]), n[..., None]).reshape(n.size, -1)
    ]
    mean = ratio(summed(prediction["probability"] * prediction["mean_rt"]), n)
    return n, mean, np.reshape(quantile, (*n.shape, -1)), summed(prediction["density"])
