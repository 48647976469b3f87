"""The outcomes that survive RT cut-offs, as observations whose probabilities add up."""

import numpy as np

from ddmx.arrays import Bools, Floats
from ddmx.observation.lapses import lapse_probability
from ddmx.responses import NO_RESPONSE
from ddmx.solvers.contract import Cells, Cutoffs, Observations


class KeptOutcomes:
    """All that could have been recorded in some cells. Each observation is a cell of its own.

    ``cell`` says to which of the original cells it belongs.
    """

    def __init__(self, cutoffs: Cutoffs, n_responses: int) -> None:
        closed, never = np.isfinite(cutoffs.high), np.full(len(cutoffs.high), np.inf)
        kinds = [(cutoffs.low, cutoffs.high, k) for k in range(n_responses)]
        kinds += [(cutoffs.low, never, NO_RESPONSE), (cutoffs.late, never, NO_RESPONSE)]
        self.used = np.array([*[closed] * n_responses, ~closed, np.isfinite(cutoffs.late)])
        self.cell = np.nonzero(self.used)[1]
        table = np.stack([np.broadcast_arrays(*kind) for kind in kinds], axis=1)
        low, high, response = table[:, self.used].copy()
        lapse = lapse_probability(low, high, response, cutoffs.window[self.cell], n_responses)
        self.observations = Observations(low, high, response, np.ones(len(low)), lapse)
        self.cells = Cells.of_sizes(np.ones(len(low), dtype=np.int64))

    @np.errstate(invalid="ignore")
    def total(self, log: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        """Return the log of each original cell's sum over its outcomes, and its gradient."""
        logs = np.full(self.used.shape, -np.inf)
        logs[self.used] = log
        total = np.logaddexp.reduce(logs, axis=0)
        parts = gradient * np.exp(log - total[self.cell])
        return total, np.array([np.bincount(self.cell, row) for row in parts])


def is_cut_off(rt: Floats, cutoffs: Cutoffs) -> Bools:
    """Mark the RTs that would not have been recorded, not even as unanswered."""
    return ((rt < cutoffs.low) | (rt > cutoffs.high)) & (rt <= cutoffs.late)
