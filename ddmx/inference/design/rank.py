"""What the rows of a design matrix can and cannot determine."""

import numpy as np

from ddmx.arrays import Bools, Floats

_RANK = 1e-10


def determined(known: Floats, rows: Floats) -> Bools:
    """Mark the ``rows`` of a design that are combinations of the ``known`` ones."""
    size = np.abs(known).max(axis=0, initial=0)
    size[size == 0] = 1.0
    strengths, directions = np.linalg.svd(np.linalg.qr(known / size, mode="r"))[1:]
    unseen = directions[(strengths > _RANK * strengths.max(initial=0)).sum() :]
    rows = rows / size
    return np.linalg.norm(rows @ unseen.T, axis=1) <= 1e-9 * np.linalg.norm(rows, axis=1)


def independent(gram: Floats) -> Bools:
    """Mark the columns that are no combination of earlier ones, given a stack of ``X.T @ X``."""
    # The columns are of order 1, so the second term is rounding error.
    gram, least = gram.copy(), 1e-9 * np.diagonal(gram, axis1=1, axis2=2) + 1e-12
    marks = np.zeros(least.shape, dtype=bool)
    for j in range(gram.shape[1]):
        marks[:, j] = gram[:, j, j] > least[:, j]
        pivot = np.where(marks[:, j], gram[:, j, j], np.inf)
        gram -= gram[:, :, j, None] * gram[:, None, j, :] / pivot[:, None, None]
    return marks
