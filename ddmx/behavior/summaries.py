"""Measures of each subject and condition: RTs, accuracy, sensitivity and choice repetition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.behavior.grouping import By, Grouped, check_quantiles, ratio, row_quantiles, same
from ddmx.data import response_codes
from ddmx.data.levels import plain
from ddmx.errors import DdmxError

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)  # The convention for RT distributions.


def descriptives(trials: xr.Dataset, by: By = None) -> xr.Dataset:
    """Describe each subject's trials, and with ``by`` each condition's.

    Returns
    -------
    xarray.Dataset
        ``n_trials`` and ``n_omitted``; ``mean_rt``, ``median_rt``, ``sd_rt`` and ``p_upper`` of the
        answered trials; and with a stimulus, ``accuracy``, ``mean_rt_correct``, ``mean_rt_error``
        and ``p_stimulus_upper``. With three or more responses there is no share of upper ones.
    """
    grouped = Grouped(trials, by, ["stimulus"] if "stimulus" in trials else [])
    sided = len(response_codes(grouped.trials)) == 2
    rt, answered = grouped.rt, ~np.isnan(grouped.rt)
    mean = grouped.mean(rt)
    squares = grouped.total(np.where(answered, rt - mean[:, grouped.group], 0) ** 2)
    medians = [row_quantiles(rt[:, rows], [0.5]) for rows in grouped.members()]
    measures = {
        "n_trials": grouped.total(np.ones(1)).astype(int),
        "n_omitted": grouped.total(~answered).astype(int),
        "mean_rt": mean,
        "median_rt": np.hstack(medians),
        "sd_rt": np.sqrt(ratio(squares, grouped.total(answered) - 1)),
    }
    if sided:
        measures["p_upper"] = grouped.mean(same(grouped.response, 1))
    if "stimulus" in trials:
        stimulus = grouped.sign("stimulus") if sided else grouped.frame["stimulus"].to_numpy(float)
        correct = same(grouped.response, stimulus)
        measures["accuracy"] = grouped.mean(correct)
        measures["mean_rt_correct"] = grouped.mean(np.where(correct == 1, rt, np.nan))
        measures["mean_rt_error"] = grouped.mean(np.where(correct == 0, rt, np.nan))
        if sided:
            measures["p_stimulus_upper"] = grouped.mean(same(stimulus, 1))
    return xr.Dataset({name: grouped.label(values) for name, values in measures.items()})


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
    grouped = Grouped(trials, by)
    codes, total = response_codes(grouped.trials), grouped.total(np.ones(1))
    rt = np.where(grouped.response[:, None] == codes[:, None], grouped.rt[:, None], np.nan)
    each = [summarise_rts(rt[..., rows], quantiles) for rows in grouped.members()]
    count, mean, quantile = (np.stack(values, axis=1) for values in zip(*each, strict=True))
    variables = {
        "probability": grouped.label(ratio(count, total[..., None]), "response"),
        "count": grouped.label(count, "response"),
        "mean_rt": grouped.label(mean, "response"),
        "rt_quantile": grouped.label(quantile, "response", "quantile"),
        "n_trials": grouped.label(total.astype(int)).drop_vars("response", errors="ignore"),
    }
    result = xr.Dataset(variables, {"response": codes.astype(int), "quantile": quantiles})
    if not grouped.by:
        result = result.expand_dims(condition=["all"], axis=1 + grouped.repeated)
    return result


def summarise_rts(rt: Floats, quantiles: Sequence[float]) -> tuple[np.ndarray, Floats, Floats]:
    """Return the count, the mean and the quantiles on the last axis, leaving out NaN."""
    count = (~np.isnan(rt)).sum(axis=-1)
    return count, ratio(np.nansum(rt, axis=-1), count), row_quantiles(rt, quantiles)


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


def signal_detection(trials: xr.Dataset, by: By = None, clip: float = 0.001) -> xr.Dataset:
    """Return ``hit_rate``, ``false_alarm_rate``, ``dprime`` and ``criterion`` by subject.

    Parameters
    ----------
    trials
        Observed or simulated trials. A hit is the upper response to a positive stimulus. Omitted
        trials, and those with a stimulus of 0, do not count.
    by
        Columns whose combinations form a ``condition`` dimension.
    clip
        Rates are held this far from 0 and 1, so that d' is finite.
    """
    from scipy.special import ndtri

    if not 0 < clip < 0.5:
        raise DdmxError(f"clip must lie between 0 and 0.5; got {clip}.")
    grouped = Grouped(trials, by, ["stimulus"])
    side, upper = grouped.sign("stimulus"), same(grouped.response, 1)
    hits, false_alarms = (grouped.mean(np.where(side == s, upper, np.nan)) for s in (1, -1))
    z_hits, z_false = (ndtri(np.clip(rate, clip, 1 - clip)) for rate in (hits, false_alarms))
    measures = {
        "hit_rate": hits,
        "false_alarm_rate": false_alarms,
        "dprime": z_hits - z_false,
        "criterion": -(z_hits + z_false) / 2,
    }
    return xr.Dataset({name: grouped.label(values) for name, values in measures.items()})


def dprime(trials: xr.Dataset, by: By = None, clip: float = 0.001) -> xr.DataArray:
    """Return d' by subject; see `signal_detection`."""
    return signal_detection(trials, by, clip)["dprime"]


def p_repeat(trials: xr.Dataset, previous: str = "prevresp", by: By = None) -> xr.DataArray:
    """Return each subject's share of responses that equal the previous one.

    Parameters
    ----------
    trials
        Observed or simulated trials.
    previous
        The column of previous responses: signed, or in the file's response codes. Trials without
        one do not count.
    by
        Columns whose combinations form a ``condition`` dimension.
    """
    grouped = Grouped(trials, by, [previous])
    repeated = same(grouped.response, grouped.sign(previous))
    return grouped.label(grouped.mean(repeated), name="p_repeat")


def p_repeat_adjacent(trials: xr.Dataset, counter: str | None = "trial_number") -> xr.DataArray:
    """Return each subject's share of responses that equal the one in the row above.

    Parameters
    ----------
    trials
        Observed or simulated trials.
    counter
        A row counts only if this column is exactly one higher than above. None counts every row.
    """
    grouped = Grouped(trials, columns=[counter] if counter else [])
    follows = np.diff(grouped.subject, prepend=-1) == 0
    if counter:
        numbers = plain(grouped.frame[counter])
        if numbers.dtype.kind not in "iuf":
            raise DdmxError(f"The counter {counter!r} must hold trial numbers, not text.")
        follows &= numbers.diff().to_numpy() == 1
    repeated = same(grouped.response, np.roll(grouped.response, 1, axis=1))
    return grouped.label(grouped.mean(np.where(follows, repeated, np.nan)), name="p_repeat")
