"""Sensitivity and choice repetition."""

import numpy as np
import xarray as xr

from ddmx.behavior.grouping import By, Grouped, same
from ddmx.data.levels import plain
from ddmx.errors import DdmxError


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
