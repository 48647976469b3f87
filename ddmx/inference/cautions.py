"""Reasons to distrust a subject's estimates although the fit converged."""

import numpy as np

from ddmx.arrays import Floats
from ddmx.inference.design.design import Design

_TRIALS_PER_COEFFICIENT = 10
_FASTEST_DECISION = 0.15


def cautions(design: Design, by_trial: Floats, p_outlier: Floats) -> list[list[str]]:
    """Return remarks for each subject, given each trial's log-likelihood and lapse rates."""
    observed, trials = design.observed, design.n_trials

    def share(marks: np.ndarray) -> Floats:
        return np.bincount(observed.subject, marks, len(trials)) / np.maximum(trials, 1)

    answered = observed.side != 0
    lapse = p_outlier[observed.subject] * 0.5 / observed.window * np.exp(-by_trial.clip(-500))
    lapses = share(np.where(answered, np.nan_to_num(lapse).clip(0, 1), 0.0))
    upper, lower = share(observed.side > 0), share(observed.side < 0)
    errors = share(observed.side * observed.sign < 0)
    hasty = share(answered & (observed.time < _FASTEST_DECISION))
    few = trials < _TRIALS_PER_COEFFICIENT * design.own.sum(axis=1)
    remarks: list[list[str]] = [[] for _ in trials]
    for s in np.flatnonzero(design.usable):
        if few[s] and not design.sampled:
            remarks[s].append(f"only {trials[s]} trials")
        if upper[s] == 0 or lower[s] == 0:
            remarks[s].append("all responses at one bound")
        elif errors[s] == 0:
            remarks[s].append("no errors")
        if hasty[s] > max(p_outlier[s], 0.02):
            remarks[s].append(
                f"{hasty[s]:.0%} of RTs are under {_FASTEST_DECISION} s: fast guesses?"
            )
        if lapses[s] > p_outlier[s] + 0.03 + 1 / np.sqrt(trials[s]):
            remarks[s].append(f"{lapses[s]:.0%} of trials fit only as lapses")
    return remarks
