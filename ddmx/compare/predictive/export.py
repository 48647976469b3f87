"""A hierarchical fit in the form that ArviZ reads."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from ddmx.errors import require_known
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.results.tree import detail
from ddmx.limits import check_limit


def to_arviz(
    fits: xr.DataTree, model: str | None = None, subjects: Iterable[Any] | None = None
) -> xr.DataTree:
    """Return one hierarchical fit with its pointwise log-likelihood, as ArviZ reads it.

    This holds draws × trials numbers in memory, which `loo` and `waic` avoid.

    Parameters
    ----------
    fits
        The result of `ddmx.fit` with ``method="hierarchical"``.
    model
        The spec's name, if there are several.
    subjects
        The ids of the subjects whose trials to include; all by default.

    Returns
    -------
    xarray.DataTree
        ``posterior``, ``sample_stats`` and ``log_likelihood``. The last has ``loglik`` on (chain,
        draw, observation), with the coordinates ``subject_id`` and ``trial_index``.
    """
    fitted = FittedModel.of(fits, model)
    pointwise, ids, (owner, position) = fitted.loglik_of_draws(), fitted.subjects, fitted.places
    wanted = list(ids if subjects is None else subjects)
    require_known("subject", wanted, ids)
    chosen = np.flatnonzero(ids.isin(wanted))
    kept = np.flatnonzero(np.isin(owner, chosen))
    size = len(pointwise.coefs), len(kept)
    check_limit("bytes in one array", 8 * size[0] * size[1], "Pass fewer subjects, or use loo().")
    loglik = np.empty(size)
    for block in pointwise.blocks(chosen):
        rows, values = pointwise.evaluate(*block)
        loglik[:, np.searchsorted(kept, rows)] = values.T

    node = detail(fits, model)
    groups = {name: node[name].to_dataset() for name in ("posterior", "sample_stats")}
    # Selecting the variables drops the coordinates that are inherited but not used.
    groups = {name: group[list(group.data_vars)] for name, group in groups.items()}
    coords = {
        **{name: groups["posterior"][name].values for name in ("chain", "draw")},
        "observation": kept,
        "subject_id": ("observation", fits["subject"].to_numpy()[owner[kept]]),
        "trial_index": ("observation", position[kept]),
    }
    by_chain = ("chain", "draw", "observation"), loglik.reshape(*pointwise.shape, -1)
    groups["log_likelihood"] = xr.Dataset({"loglik": by_chain}, coords)
    return xr.DataTree.from_dict(groups)
