"""The log-likelihood of every trial under every posterior draw, a block of trials at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from ddmx.arrays import Floats, Ints
from ddmx.errors import UnresolvedError, unknown
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.likelihood.trials import Likelihood
from ddmx.inference.results.tree import detail
from ddmx.limits import check_limit

BLOCK_VALUES = 2**21
_CELLS_AT_ONCE = 2**15


class PointwiseDraws:
    """A hierarchical fit's pointwise log-likelihood, in blocks of up to `BLOCK_VALUES` numbers."""

    def __init__(self, fits: xr.DataTree, model: str | None) -> None:
        self.fitted = FittedModel.of(fits, model)
        draws = self.fitted.draws
        self.shape, self.coefs = draws.shape[:2], draws.reshape(-1, *draws.shape[2:])
        self.design = self.fitted.design
        self._likelihood = Likelihood.of_trials(self.design)
        self._per_second = self.design.scored.per_second

    def blocks(self, subjects: Iterable[int]) -> Iterator[tuple[int, int, int]]:
        """Yield each block as its subject and the range of its observations."""
        size = max(1, BLOCK_VALUES // len(self.coefs))
        for subject in subjects:
            own = self._likelihood.observations_of(subject)
            for begin in range(own.start, own.stop, size):
                yield subject, begin, min(begin + size, own.stop)

    def evaluate(self, subject: int, begin: int, end: int) -> tuple[Ints, Floats]:
        """Return a block's rows of the design's frame, and its log-likelihood by (row, draw)."""
        part = self._likelihood.restricted(begin, end)
        assert part.order is not None
        rows, out = part.order[begin:end], np.empty((end - begin, len(self.coefs)))
        step = max(1, _CELLS_AT_ONCE // len(part.layout.sign))
        for first in range(0, len(self.coefs), step):
            coefs = self.coefs[first : first + step, subject].astype(float)
            values = part.pointwise(coefs, np.zeros(len(coefs), dtype=np.int64))
            out[:, first : first + step] = values.reshape(len(coefs), -1).T
        if np.isnan(out).any():
            raise UnresolvedError(
                f"The solver cannot resolve some posterior draws of subject "
                f"{self.design.subjects[subject]}. Narrow the bounds and fit again."
            )
        out += self._per_second[rows, None]
        return rows, out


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
    pointwise = PointwiseDraws(fits, model)
    observed, ids = pointwise.design.scored, pointwise.design.subjects
    wanted = list(ids if subjects is None else subjects)
    for subject in wanted:
        if subject not in ids:
            raise unknown("subject", subject, ids)
    chosen = np.flatnonzero(ids.isin(wanted))
    kept = np.flatnonzero(np.isin(observed.subject, chosen))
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
    groups["log_likelihood"] = xr.Dataset(
        {"loglik": (("chain", "draw", "observation"), loglik.reshape(*pointwise.shape, -1))},
        {
            **{name: groups["posterior"][name].values for name in ("chain", "draw")},
            "observation": kept,
            "subject_id": ("observation", fits["subject"].to_numpy()[observed.subject[kept]]),
            "trial_index": ("observation", observed.position[kept]),
        },
    )
    return xr.DataTree.from_dict(groups)
