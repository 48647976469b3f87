"""The log-likelihood of every trial under every posterior draw, a block of trials at a time."""

from collections.abc import Iterable, Iterator

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.errors import UnresolvedError
from ddmx.inference.design.design import Design, joined
from ddmx.inference.likelihood import Likelihood

BLOCK_VALUES = 2**21
"""This bounds the memory in use, a block to 16 MB. It changes no result."""
_VALUES_PER_CELL = 64
"""Room for a cell's parameter values and their slopes, so that they too fit in a block."""


class PointwiseDraws:
    """A hierarchical fit's pointwise log-likelihood, in blocks of up to `BLOCK_VALUES` numbers."""

    def __init__(self, design: Design, draws: np.ndarray, item_draws: np.ndarray) -> None:
        self.design, self.shape = design, draws.shape[:2]
        self.coefs = draws.reshape(-1, *draws.shape[2:])
        self._item_effects = item_draws.reshape(len(self.coefs), design.n_items)
        self._likelihood = Likelihood.of_trials(design)
        self._per_second = design.scored.per_second

    def blocks(self, subjects: Iterable[int]) -> Iterator[tuple[int, int, int]]:
        """Yield each block as its subject and the range of its observations."""
        size = max(1, BLOCK_VALUES // len(self.coefs))
        for subject in subjects:
            own = self._likelihood.observations_of(subject)
            for begin in range(own.start, own.stop, size):
                yield subject, begin, min(begin + size, own.stop)

    def evaluate(self, subject: int, begin: int, end: int) -> tuple[Ints, Floats]:
        """Return a block's rows among the scored trials, and its log-likelihood by (row, draw)."""
        part = self._likelihood.restricted(begin, end)
        assert part.order is not None
        # Only the items of this block are carried along, so that it costs the same with any number.
        item = part.layout.item
        used = np.unique(item[item >= 0])
        part.layout = part.layout._replace(item=np.where(item < 0, -1, used.searchsorted(item)))
        rows, out = part.order[begin:end], np.empty((end - begin, len(self.coefs)))
        step = max(1, BLOCK_VALUES // (_VALUES_PER_CELL * len(part.layout.sign)))
        for first in range(0, len(self.coefs), step):
            some = slice(first, first + step)
            coefs = joined(self.coefs[some, subject], self._item_effects[some, used]).astype(float)
            values = part.pointwise(coefs, np.zeros(len(coefs), dtype=np.int64))
            out[:, some] = values.reshape(len(coefs), -1).T
        if np.isnan(out).any():
            raise UnresolvedError(
                f"The solver cannot resolve some posterior draws of subject "
                f"{self.design.subjects[subject]}. Narrow the bounds and fit again."
            )
        out += self._per_second[rows, None]
        return rows, out
