"""Summaries of posterior draws."""

from typing import Any

import numpy as np


def summarise_draws(draws: Any) -> dict[str, Any]:
    """Summarise draws on their first two axes, chain and draw, as `group_contrast` describes."""
    draws, both = np.asarray(draws), (0, 1)
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=both)
    above, below = (draws > 0).mean(both), (draws < 0).mean(both)
    moments = {"mean": draws.mean(both), "sd": draws.std(both, ddof=1)}
    tails = {"p_above": above, "p_below": below, "p_two_sided": 2 * np.minimum(above, below)}
    return {**moments, "lower": lower, "upper": upper, **tails}
