"""Interleaved blocks of trials, and the tendency to repeat a choice in each fold of them."""

import zlib

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Floats, Ints
from ddmx.behavior.grouping import Grouped, ratio
from ddmx.data import is_trial

BLOCK = 25
"""Trials in a block: few enough to follow a drifting subject, and enough to lose few at edges."""
FEWEST_IN_FOLD = 10
"""A judgement of the fewest trials that give a usable P(repeat)."""
UNUSED = -1


def deal_blocks(trials: xr.Dataset, folds: int, seed: int) -> Ints:
    """Return the fold of each trial, by (subject, trial).

    Each run of ``folds`` blocks gives one to every fold, in random order. A response is also the
    next trial's previous response, so a trial that follows one of another fold is `UNUSED`.
    """
    real = is_trial(trials).to_numpy()
    fold = np.full(real.shape, UNUSED)
    for row, subject in enumerate(trials["subject"].values.tolist()):
        if not (count := int(real[row].sum())):
            continue
        rng = np.random.default_rng([seed, zlib.crc32(str(subject).encode())])
        runs = max(1, round(count / (folds * BLOCK)))
        order = rng.permuted(np.tile(np.arange(folds), (runs, 1)), axis=1).ravel()
        own = order[np.arange(count) * len(order) // count]
        fold[row, real[row]] = np.where(np.diff(own, prepend=own[0]) == 0, own, UNUSED)
    return fold


def repetition_in_folds(
    trials: xr.Dataset, previous: str, fold: Ints, folds: int
) -> tuple[Floats, Floats]:
    """Return the balanced P(repeat) and its sampling variance, by (fold, subject).

    It is the mean of P(upper | upper before) and P(lower | lower before), with the stimulus's side
    held equal: (1 + b) / 2, where b is the slope of the response on the previous response. Without
    a history effect it is 0.5, whichever side the subject or the stimuli favour. It is NaN for a
    fold with too few trials, or with only one previous response.
    """
    grouped = Grouped(trials, columns=[previous, *["stimulus"] * ("stimulus" in trials)])
    stimulus = grouped.frame.get("stimulus", pd.Series(0, grouped.frame.index))
    side = np.sign(stimulus.astype(float)) if stimulus.dtype.kind in "biuf" else stimulus
    before, response = grouped.sign(previous), grouped.response[0]
    own = fold[is_trial(trials).to_numpy()]
    used = (own != UNUSED) & ~np.isnan(before * response)
    part = (own * len(fold) + grouped.subject)[used]
    pair = pd.DataFrame({"x": before[used], "y": response[used]})
    x, y = (pair - pair.groupby([part, pd.factorize(side)[0][used]]).transform("mean")).values.T
    count, xx, xy, yy = (
        np.bincount(part, values, folds * len(fold)).reshape(folds, -1)
        for values in (None, x * x, x * y, y * y)
    )
    xx = np.where(count >= FEWEST_IN_FOLD, xx, 0)
    return (1 + ratio(xy, xx)) / 2, ratio(yy, 4 * count * xx)
