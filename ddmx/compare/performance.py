"""How far a fit's accuracy and mean RT are from the observed ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ddmx.behavior import descriptives
from ddmx.compare.estimates import warn_unconverged
from ddmx.data import response_labels
from ddmx.errors import require_known
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.results.tree import root_of, trials_of

_OBSERVED_RT = {"correct": "mean_rt_correct", "all": "mean_rt"}


def performance_loss(
    fits: xr.DataTree,
    model: str | None = None,
    by: str | Sequence[str] = (),
    observed_rt: str = "correct",
) -> xr.DataArray:
    """Add up the squared errors in accuracy and in mean correct RT (s) over conditions.

    Parameters
    ----------
    fits
        The result of `ddmx.fit`, for trials with a stimulus.
    model
        One model; by default all.
    by
        The columns that form conditions together with the stimulus.
    observed_rt
        Whether the predicted mean correct RT is set against the observed mean of the "correct"
        trials or of "all".

    Returns
    -------
    xarray.DataArray
        On (model, subject), or on subject if a model is named.
    """
    require_known("observed_rt", [observed_rt], _OBSERVED_RT)
    columns = list(dict.fromkeys(["stimulus", *([by] if isinstance(by, str) else by)]))
    trials = trials_of(fits)
    observed = descriptives(trials, columns)
    root = root_of(fits, None if model is None else [model])
    warn_unconverged(root["converged"], "their performance loss is not that of the best fit")
    rt = _OBSERVED_RT[observed_rt]
    sided = response_labels(trials) is None
    models = (FittedModel.of(fits, name) for name in root["model"].values.tolist())
    losses = [_loss(one.predict(by=columns), observed, rt, sided) for one in models]
    loss = xr.concat(losses, root["model"]).rename("performance_loss")
    return loss if model is None else loss.isel(model=0)


def _loss(predicted: xr.Dataset, observed: xr.Dataset, rt: str, sided: bool) -> xr.DataArray:
    """With two responses the stimulus is a signed strength; with more it is a response's code."""
    if sided:
        predicted = predicted.sel(condition=predicted["stimulus"] != 0)
    stimulus: Any = np.sign(predicted["stimulus"]) if sided else predicted["stimulus"]
    correct = predicted[["probability", "mean_rt"]].sel(response=stimulus.astype(int))
    accuracy = correct["probability"] / predicted["probability"].sum("response")
    errors = (accuracy - observed["accuracy"]) ** 2, (correct["mean_rt"] - observed[rt]) ** 2
    return errors[0].sum("condition", min_count=1) + errors[1].sum("condition")
