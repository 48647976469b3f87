"""Lapses: trials answered at random, at a time that is uniform up to the end of a window."""

import numpy as np

from ddmx.arrays import Floats
from ddmx.responses import NO_RESPONSE


def lapse_probability(
    low: Floats, high: Floats, response: Floats, window: Floats, n_responses: int
) -> Floats:
    """Return each observation's probability, or density, if the trial is a lapse."""
    between = np.clip(high, 0, window) - np.clip(low, 0, window)
    share = np.where(low == high, (low >= 0) & (low <= window), between) / window
    return np.where(response == NO_RESPONSE, share, share / n_responses)


def sample_lapses(
    window: Floats, n_responses: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the RT and the response of one lapse for each ``window``."""
    rt = window * (1 - rng.random(len(window)))
    return rt, rng.integers(n_responses, size=len(window)).astype(float)
