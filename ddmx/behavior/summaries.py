"""Means, shares and quantiles by subject and condition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ddmx.behavior.grouping import By, Grouped, check_quantiles, ratio, row_quantiles

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


def descriptives(trials: xr.Dataset, by: By = None) -> xr.Dataset:
    """Describe each subject's trials, and with ``by`` each condition's.

    Returns
    -------
    xarray.Dataset
        ``n_trials`` and ``n_omitted``; ``mean_rt``, ``median_rt``, ``sd_rt`` and ``p_upper`` of the
        answered trials; and with a stimulus, ``accuracy``, ``mean_rt_correct``, ``mean_rt_error``
        and ``p_stimulus_upper``.
    """
    signed = ["stimulus"] if "stimulus" in trials else []
    cells = Grouped(trials, by, signed)
    rt, answered = cells.rt, ~np.isnan(cells.rt)
    mean = cells.mean(rt)
    squares = cells.total(np.where(answered, rt - mean[:, cells.cell], 0) ** 2)
    medians = [row_quantiles(rt[:, rows], [0.5]) for rows in cells.members()]
    measures = {
        "n_trials": cells.total(np.ones(1)).astype(int),
        "n_omitted": cells.total(~answered).astype(int),
        "mean_rt": mean,
        "median_rt": np.hstack(medians),
        "sd_rt": np.sqrt(ratio(squares, cells.total(answered) - 1)),
        "p_upper": cells.mean((cells.response + 1) / 2),
    }
    if signed:
        side = cells.sign("stimulus")
        correct = (cells.response * side + 1) / 2
        measures |= {
            "accuracy": cells.mean(correct),
            "mean_rt_correct": cells.mean(np.where(correct == 1, rt, np.nan)),
            "mean_rt_error": cells.mean(np.where(correct == 0, rt, np.nan)),
            "p_stimulus_upper": cells.mean((side + 1) / 2),
        }
    return xr.Dataset({name: cells.label(values) for name, values in measures.items()})


def rt_quantiles(
    trials: xr.Dataset, by: By = None, quantiles: Sequence[float] = QUANTILES
) -> xr.Dataset:
    """Return choice shares and RT quantiles, laid out like `ddmx.predict`.

    Returns
    -------
    xarray.Dataset
        On (subject, condition, response): ``probability`` (a share of all trials, omitted ones
        included), ``count``, ``mean_rt`` and ``rt_quantile`` (also on ``quantile``); and
        ``n_trials`` on (subject, condition). Without ``by`` the one condition is "all".
    """
    quantiles = check_quantiles(quantiles)
    cells = Grouped(trials, by)
    sides = [np.where(cells.response == side, cells.rt, np.nan) for side in (-1, 1)]
    count = np.stack([cells.total(~np.isnan(rt)) for rt in sides], axis=-1)
    total = cells.total(np.ones(1))
    found = [[row_quantiles(rt[:, rows], quantiles) for rt in sides] for rows in cells.members()]
    result = xr.Dataset(
        {
            "probability": cells.label(ratio(count, total[..., None]), "response"),
            "count": cells.label(count.astype(int), "response"),
            "mean_rt": cells.label(np.stack([cells.mean(rt) for rt in sides], -1), "response"),
            "rt_quantile": cells.label(np.moveaxis(np.array(found), 2, 0), "response", "quantile"),
            "n_trials": cells.label(total.astype(int)).drop_vars("response", errors="ignore"),
        },
        {"response": [-1, 1], "quantile": quantiles},
    )
    if not cells.by:
        result = result.expand_dims(condition=["all"], axis=1 + cells.repeated)
    return result


def across_subjects(values: Any, ddof: int = 1) -> Any:
    """Summarise a DataArray or Dataset over subjects, each with equal weight.

    The result has a ``statistic`` dimension: ``n``, ``mean``, ``sd`` and ``sem``. ``ddof=0`` gives
    the population SD; the standard error always uses the sample SD.
    """
    count, mean = values.count("subject"), values.mean("subject")
    squares = ((values - mean) ** 2).sum("subject")
    sd = (squares / (count - ddof).where(count > ddof)) ** 0.5
    sem = (squares / (count * (count - 1)).where(count > 1)) ** 0.5
    statistic = xr.DataArray(["n", "mean", "sd", "sem"], dims="statistic", name="statistic")
    return xr.concat([count, mean, sd, sem], statistic)
