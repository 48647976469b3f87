"""Trials simulated from the priors of a hierarchical fit."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.data import as_trials
from ddmx.errors import check_count
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.hierarchical.estimator import Hierarchical
from ddmx.inference.estimators.hierarchical.population import Population
from ddmx.inference.fitted.simulation import simulate_design
from ddmx.inference.fitting import build_design
from ddmx.inference.spec import Spec


def simulate_prior(
    spec: Spec | str,
    trials: Any,
    repeats: int = 100,
    seed: int | np.random.Generator | None = None,
) -> xr.Dataset:
    """Answer some trials as studies drawn from the priors of a hierarchical fit would.

    Each repeat draws a population, subjects and items from it, and then their responses.

    Parameters
    ----------
    spec
        A spec, or a model's name.
    trials
        The design. Its RTs serve only to scale the priors as they would in a fit. A DataFrame for
        a model with two responses needs no RTs and responses.
    repeats
        The number of studies.

    Returns
    -------
    xarray.Dataset
        As from `simulate`, on (repeat, subject, trial). RT cut-offs are not applied, so that it
        shows how much of the prior lies beyond them.
    """
    spec = Spec(spec) if isinstance(spec, str) else spec
    if isinstance(trials, pd.DataFrame) and not {"rt", "response"} & set(trials):
        answers = np.random.default_rng(0).choice([-1, 1], len(trials))
        trials = trials.assign(
            rt=min(0.5, spec.deadline if type(spec.deadline) is float else 1), response=answers
        )
    spec = Spec.from_dict(spec.to_dict() | {"model": spec.model, "rt_range": False})
    trials, rng = as_trials(trials), np.random.default_rng(seed)
    space = Space(build_design(spec, trials, Hierarchical.name), sampled=True)
    population, count = Population.of(space), check_count("repeats", repeats, 1)
    coefs = np.array([population.sample(len(space.subjects), rng).coefs for _ in range(count)])
    return simulate_design(space, trials, coefs, count, rng)
