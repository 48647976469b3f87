"""The hierarchical estimator: it runs chains, and runs them again if they fail their checks."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from ddmx.arrays import Floats
from ddmx.errors import DdmxError, check_count
from ddmx.inference.design.design import Design, joined
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.base import Estimator
from ddmx.inference.estimators.cautions import Cautions
from ddmx.inference.estimators.hierarchical.approximation import approximate
from ddmx.inference.estimators.hierarchical.evidence import marginal_likelihood
from ddmx.inference.estimators.hierarchical.modes import find_modes
from ddmx.inference.estimators.hierarchical.nuts import Settings
from ddmx.inference.estimators.hierarchical.posterior import (
    Posterior,
    Target,
    sample_posterior,
)
from ddmx.inference.estimators.hierarchical.recentring import recentre
from ddmx.inference.estimators.hierarchical.summary import summarise
from ddmx.inference.estimators.reported import report
from ddmx.inference.likelihood import Likelihood
from ddmx.inference.results.gathering import Estimates
from ddmx.limits import check_limit
from ddmx.parallel import Workers
from ddmx.solvers.contract import COARSE, DEFAULT, FINE

_LEAST = {"chains": 1, "draws": 10, "tune": 10}
_GRID_ERROR = 0.1
"""A judgement of the error that a subject's log-likelihood may have from the solver's grid."""
# So short a tuning can end on tiny steps, so the length of a path is capped.
_PILOT = Settings(chains=2, draws=100, tune=80, target_accept=0.8, maxdepth=5)


class Hierarchical(Estimator):
    name = "hierarchical"
    options = MappingProxyType({k: partial(check_count, least=n) for k, n in _LEAST.items()})
    sampled = True
    criteria = ("dic", "waic", "loo")
    seconds_per_trial = 3e-4

    def fit(
        self, design: Design, seed: int, workers: Workers, bin_by: Sequence[str], **options: Any
    ) -> Estimates:
        if not design.usable.all():
            raise DdmxError(
                f"Subject {design.subjects[design.usable.argmin()]} has no usable trials or lacks "
                "a given value, so cannot join a hierarchical fit. Filter that subject out."
            )
        space = Space(design, sampled=True)
        likelihood = Likelihood.of_trials(space)
        settings = _settings(space, likelihood.solver.exact, **options)
        run = _sample(likelihood, settings, not options.get("draws"), seed, workers)
        posterior, target, settings, too_coarse = run
        failure = posterior.diagnostics.failure
        if too_coarse:
            failure = "the solver cannot resolve the posterior draws; narrow the bounds"
        estimates, detail = summarise(space, posterior)
        detail.update(marginal_likelihood(target, posterior, seed, Workers(workers.threads)))
        centre, count = posterior.coefs.mean(axis=(0, 1)), len(design.subjects)
        sampled = target.likelihood.with_items(posterior.item_effects.mean(axis=(0, 1)))
        fine = sampled.at(FINE)
        by_trial = fine.by_trial(centre)
        p_dic = 2 * (sampled(centre, np.arange(count), False)[0].sum() - posterior.loglik.mean())
        estimates["loglik"] = design.scored.total(by_trial)
        cautions = Cautions.of(fine, centre, by_trial, pooled=True)
        cautions.add_limits(space, estimates)
        fitted = report(space, estimates, [failure] * count, cautions, detail)
        fitted.variables |= {
            "observations": design.scored.digest(),
            "dic": 2 * (p_dic - by_trial.sum()),
            "p_dic": p_dic,
            "rhat": posterior.diagnostics.rhat,
            "ess": posterior.diagnostics.ess,
            "divergences": float(posterior.diagnostics.divergences),
        }
        fitted.settings = settings._asdict() | {"time_scale": space.slower}
        return fitted

    def wording(self, settings: Mapping[str, Any]) -> str:
        return (
            "sampled a hierarchical posterior with NUTS ({chains} chains of {draws:,} draws after "
            "{tune:,} tuning steps)"
        ).format(**settings)

    def diagnostics_wording(self, diagnostics: Sequence[Mapping[str, float]]) -> str:
        table = pd.DataFrame(diagnostics)
        divergences = int(table["divergences"].sum())
        return (
            f"The largest R-hat was {table['rhat'].max():.3f} and the smallest effective sample "
            f"size {table['ess'].min() // 1:,.0f}, with {divergences:,} divergent "
            f"transition{'s' * (divergences != 1)}."
        )


def _sample(
    likelihood: Likelihood, settings: Settings, may_lengthen: bool, seed: int, workers: Workers
) -> tuple[Posterior, Target, Settings, bool]:
    """Return the posterior, its density and settings, and whether the grid is too coarse.

    Chains that fail their checks are run once more, in a space adapted to their draws: for
    longer and with shorter steps if they may, and on a finer grid if the solver needs one.
    """
    quiet = Workers(workers.threads)
    fit = approximate(likelihood, seed, quiet)
    modes = find_modes(fit, quiet)
    levels = (likelihood.at(level) for level in (COARSE, DEFAULT))
    enough = (one for one in levels if _grid_error(one, fit.modes.x[None]) < _GRID_ERROR / 3)
    sampled = next(enough, likelihood.at(FINE))

    def run(level: Likelihood, how: Settings) -> tuple[Posterior, Target, bool]:
        posterior = sample_posterior(target := Target(level, fit, modes), how, seed, workers)
        last = joined(posterior.coefs[:, -2:], posterior.item_effects[:, -2:, None])
        return posterior, target, not _grid_error(level, np.concatenate(last)) < _GRID_ERROR

    if not likelihood.solver.exact:
        coarse = likelihood.at(COARSE)
        fit, modes = recentre(fit, modes, run(coarse, _PILOT)[0], coarse, quiet)
    posterior, target, too_coarse = run(sampled, settings)
    if longer := may_lengthen and bool(posterior.diagnostics.failure):
        accept = 1 - (1 - settings.target_accept) / 3
        settings = Settings(settings.chains, 2 * settings.draws, 2 * settings.tune, accept)
    if too_coarse or longer:
        fit, modes = recentre(fit, modes, posterior, sampled, quiet)
        sampled = sampled.at(sampled.level + too_coarse)
        posterior, target, too_coarse = run(sampled, settings)
    return posterior, target, settings, too_coarse


def _settings(
    design: Space, exact: bool, chains: int = 4, draws: int | None = None, tune: int = 200
) -> Settings:
    # Few subjects or trials leave the posterior skewed, which needs shorter steps; each effect
    # between subjects uses up one subject. The wall that t0 has without lapses gets them too, if a
    # second run would be dear. The thresholds, rates and lengths are judgements; `_sample` runs
    # again where they fall short.
    hosts = design.hosts()
    spare = len(design.subjects) - np.bincount(hosts[hosts >= 0]).max(initial=0)
    ample = np.median(design.n_trials) >= 20 * (~design.shared).sum()
    smooth = spare >= 15 and ample and (exact or design.spec.roles["p_outlier"] != 0)
    accept = 0.76 if smooth else 0.85 if spare >= 4 else 0.95
    length = 1000
    if not exact:
        # A solved gradient costs far more, so those chains are shorter, and a rerun dearer.
        length, accept = (500, accept) if smooth else (700, max(accept, 0.92))
    settings = Settings(chains, draws or length, tune, accept)
    total = settings.chains * (settings.draws + settings.tune)
    check_limit("draws over all chains", total, "Ask for fewer.")
    size = (
        8
        * total
        * (max(len(design.subjects), len(design.names)) * len(design.names) + design.n_items)
    )
    check_limit("bytes in one array", size, "Ask for fewer draws, or fit fewer subjects at a time.")
    return settings


def _grid_error(likelihood: Likelihood, draws: Floats) -> float:
    """Return the most that a finer grid changes any subject's log-likelihood at some draws."""
    if likelihood.solver.exact:
        return 0.0
    coefs, subjects = np.concatenate(draws), np.tile(np.arange(draws.shape[1]), len(draws))
    finer = likelihood.at(max(likelihood.level + 1, FINE))
    return np.abs(likelihood(coefs, subjects, False)[0] - finer(coefs, subjects, False)[0]).max()
