"""Information criteria."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ddmx.compare.estimates import Fits, comparable, estimator_of
from ddmx.errors import DdmxError, require_known


def information_criteria(
    fits: Fits,
    baseline: str | None = None,
    *,
    models: Sequence[str] | None = None,
    per_subject: bool = False,
) -> xr.Dataset:
    """Return AIC and BIC, or DIC for hierarchical fits. Lower is better.

    BIC charges a subject's own parameters at the log of that subject's trials, and each shared
    parameter once at the log of all trials.

    Parameters
    ----------
    fits
        The result of `ddmx.fit`, or a list of results for the same trials.
    baseline
        The model that each ``delta_*`` is taken from. By default the best one that converged.
    models
        The models to compare; all by default.
    per_subject
        Give each subject's AIC and BIC, which add up to the totals.

    Returns
    -------
    xarray.Dataset
        On ``model``: the criteria, their deltas, and ``converged``. Do not rely on a row in which
        ``converged`` is false.

    Raises
    ------
    DdmxError
        If the models were fitted to different trials or by different methods.
    """
    root = comparable(fits, models)
    if baseline is not None:
        require_known("baseline model", [baseline], root["model"].values.tolist())
    entered = root["n_trials"] > 0
    converged = root["converged"] if per_subject else (root["converged"] | ~entered).all("subject")
    if "dic" in estimator_of(root).criteria:
        if per_subject:
            raise DdmxError("A hierarchical fit has no AIC or BIC by subject. Use method='mle'.")
        table, criteria = root[["dic", "p_dic"]], ["dic"]
    else:
        table, criteria = _by_subject(root), ["aic", "bic"]
        if not per_subject:
            table = table.where(entered, 0).sum("subject", skipna=False)
    for name in criteria:
        values = table[name]
        if baseline is not None:
            reference = values.sel(model=baseline, drop=True)
        else:
            reference = values.where(converged | ~converged.any("model")).min("model")
        table[f"delta_{name}"] = values - reference
    return table.assign(converged=converged).drop_attrs()


def _by_subject(root: xr.Dataset) -> xr.Dataset:
    count, deviance = root["n_trials"], -2 * root["loglik"]
    own = root["n_params"] - root["n_shared"] / root.sizes["subject"]
    # A subject without trials leaves their share of the shared parameters to the others.
    share = root["n_shared"] / (count > 0).sum("subject")
    penalty = own * np.log(count.where(count > 0)) + share * np.log(count.sum("subject"))
    table = root[["loglik"]].assign(n_params=own + share)
    return table.assign(aic=deviance + 2 * table["n_params"], bic=deviance + penalty)
