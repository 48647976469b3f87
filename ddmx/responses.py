"""A response is a code in the trials, and an index among N in all that computes with it."""

import numpy as np

from ddmx.arrays import Floats

NO_RESPONSE = -1
"""The index of a trial that ended unanswered."""


def codes_of(n_responses: int) -> Floats:
    """Return the code of each response: -1 and +1 if there are two, and otherwise its index."""
    return np.array([-1.0, 1.0]) if n_responses == 2 else np.arange(n_responses, dtype=float)


def index_of(code: Floats, n_responses: int) -> Floats:
    """Return the index of each code."""
    return 0.5 * code + 0.5 if n_responses == 2 else code
