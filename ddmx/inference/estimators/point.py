"""Point estimates, by maximum likelihood, with standard errors and a status."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ddmx.arrays import Bools, Floats, Ints
from ddmx.errors import DdmxError
from ddmx.inference.design.condition_values import ConditionValues
from ddmx.inference.design.design import Design
from ddmx.inference.design.ranges import time_scales
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.base import Estimator
from ddmx.inference.estimators.cautions import Cautions
from ddmx.inference.estimators.reported import coefficient_table, report
from ddmx.inference.estimators.search.all_subjects import Optima, covariance, find_optima
from ddmx.inference.estimators.search.local import Search
from ddmx.inference.likelihood import Likelihood
from ddmx.inference.results.gathering import Estimates
from ddmx.parallel import Workers
from ddmx.solvers.contract import FINE

_Z95 = 1.959963984540054
_UNDETERMINED = 3.0
"""A judgement: a standard error of this many typical ranges means that the data say nothing."""
_STEP = 1e-5
"""In typical ranges; the usual step of a central difference, near the cube root of rounding."""
_UNRESOLVED = "the solver cannot resolve the optimum; narrow the bounds"


class MaximumLikelihood(Estimator):
    """Maximises each subject's likelihood apart, unless parameters are shared."""

    name = "mle"
    seconds_per_trial = 1e-5

    def wording(self, settings: Mapping[str, Any]) -> str:
        return "maximised the likelihood"

    def objective(self, design: Design, bin_by: Sequence[str]) -> Likelihood:
        """Return what is to be maximised."""
        return Likelihood.of_trials(design)

    def conclude(self, objective: Likelihood, found: dict[str, Any], cautions: Cautions) -> None:
        """Add to what was ``found``, in which ``loglik`` is that of the single trials."""
        found["observations"] = objective.design.scored.digest()

    def fit(
        self, design: Design, seed: int, workers: Workers, bin_by: Sequence[str], **options: Any
    ) -> Estimates:
        if not design.usable.any():
            raise DdmxError(
                "No subject has a value for every given parameter, so none can be fitted."
            )
        by_condition, found = ConditionValues(design), dict[str, Any]()
        for slower, subjects in _by_time_scale(design):
            space = Space(design, sampled=False, slower=slower)
            likelihood = self.objective(space, bin_by)
            part = _estimate(Search(likelihood, seed), by_condition, subjects, workers)
            for name, values in part.items():
                found.setdefault(name, values)[subjects] = values[subjects]

        coefs, fine = found.pop("solution"), Likelihood.of_trials(design).at(FINE)
        by_trial = fine.by_trial(coefs)
        found["loglik"] = np.where(design.usable, design.scored.total(by_trial), np.nan)
        cautions = Cautions.of(fine, coefs, by_trial, pooled=False)
        for s, vague in enumerate(found.pop("vague")):
            if vague.any():
                names = ", ".join(np.array(design.names)[vague])
                cautions.by_subject[s].append(f"not determined by the data: {names}")
        determined = space.determined()
        table = coefficient_table(space, coefs, np.where(determined, found.pop("coef_se"), np.nan))
        table["estimated"] = ("subject", "coefficient"), determined
        table["coef"] = table["coef"].where(determined)
        cautions.add_limits(space, found)
        self.conclude(likelihood, found, cautions)
        failures = found.pop("failure")
        failures[np.isnan(found["loglik"]) & (failures == "")] = _UNRESOLVED
        return report(space, found, list(failures), cautions, xr.DataTree(table))


def _by_time_scale(design: Design) -> list[tuple[float | None, Ints]]:
    """Group the subjects who are searched over the same ranges. Unless they share parameters, a
    subject's ranges follow from their own RTs alone, in steps of a factor of two."""
    subjects = np.flatnonzero(design.usable)
    if any(role.shared for role in design.spec.free.values()):
        return [(None, subjects)]
    slower = 2 ** np.log2(time_scales(design.scored)[subjects]).round()
    return [(scale, subjects[slower == scale]) for scale in np.unique(slower).tolist()]


class _Solved(NamedTuple):
    """Coordinates by subject, with their covariance and the marks of those that have no error."""

    x: Floats
    spread: Floats
    at_limit: Bools
    vague: Bools
    width: Floats

    def propagate(self, function: Callable[[Floats], Floats]) -> tuple[Floats, Floats, Bools]:
        """Return a function's values by (subject, …), their errors by the delta method, and which
        coordinates they use."""
        values = function(self.x)
        slopes = np.zeros((*values.shape, len(self.width)))
        for k, step in enumerate(np.diag(_STEP * self.width)):
            slopes[..., k] = (function(self.x + step) - function(self.x - step)) / (2 * step[k])
        variance = np.einsum("s...k,skl,s...l->s...", slopes, self.spread, slopes, optimize=True)
        se = np.sqrt(np.maximum(variance, 0))
        return values, se, np.abs(slopes * self.width) > 1e-7


def _estimate(
    search: Search, by_condition: ConditionValues, subjects: Ints, workers: Workers
) -> dict[str, np.ndarray]:
    """Fit some subjects, and return arrays with a row for each of all."""
    space, optima = search.design, find_optima(search, workers, subjects)
    found = np.isfinite(optima.value)

    def for_all(values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        full = np.full((len(space.subjects), *values.shape[1:]), fill, dtype=values.dtype)
        full[subjects[found]] = values[found]
        return full

    x, spread = for_all(optima.x), for_all(covariance(search, optima))
    at_limit = for_all(optima.at_limit, False) & (space.own | space.shared)
    for name, touching in space.at_wall(x).items():
        at_limit[touching, space.span(name)] = True
    vague = np.diagonal(spread, axis1=1, axis2=2) > (_UNDETERMINED * search.width) ** 2
    solved = _Solved(x, spread, at_limit, vague, search.width)
    coefs, se, _ = solved.propagate(space.coefficients)
    estimates = _estimates(space, by_condition, solved)
    if search.likelihood.order is None:
        bare, value = search.likelihood.without_penalty().at(FINE), optima.value.copy()
        if found.any():
            value[found] = bare(optima.x[found], subjects[found], gradient=False)[0]
        estimates["objective"] = for_all(value)
    return estimates | {
        "solution": coefs,
        "coef_se": np.where((at_limit | vague) @ space.makes_up.T, np.nan, se),
        "vague": vague @ space.makes_up.T,
        "failure": _failures(space, optima),
    }


def _failures(space: Space, optima: Optima) -> np.ndarray:
    """Return why each subject's fit cannot be used, or nothing."""
    failures = np.where(space.n_trials > 0, "no value for a given parameter", "no trials")
    failures, counts = failures.astype(object), space.own.sum(axis=1)
    answered = space.scored.total(space.scored.answered)
    for row, s in enumerate(optima.subjects):
        if answered[s] <= counts[s]:
            failures[s] = f"{answered[s]:.0f} answered trials cannot fix {counts[s]} parameters"
        elif not np.isfinite(optima.value[row]):
            failures[s] = "no values within the bounds can produce these trials; allow lapses"
        elif not optima.resolved[row]:
            failures[s] = _UNRESOLVED
        else:
            failures[s] = "" if optima.settled[row] else "the search did not converge"
    return failures


def _estimates(
    space: Space, by_condition: ConditionValues, solved: _Solved
) -> dict[str, np.ndarray]:
    """Return each parameter by subject and condition, with its error, interval and flag."""
    everyone, failed = np.arange(len(solved.x)), np.isnan(solved.x).any(axis=1, keepdims=True)
    values, errors, uses = solved.propagate(
        lambda x: by_condition(space.coefficients(x), everyone).transpose(1, 0, 2)
    )
    estimates: dict[str, np.ndarray] = {}
    for p, (name, parameter) in enumerate(space.spec.declared.items()):
        span, term = space.span(name), space.terms.get(name)
        limited, vague = (
            (uses[:, p, :, span] & marks[:, None, span]).any(axis=2)
            for marks in (solved.at_limit, solved.vague)
        )
        value = np.where(by_condition.present(name, pooled=False) & ~failed, values[:, p], np.nan)
        if term:
            # A link never reaches its limits, so being very near one counts.
            for end in term.bounds if term.per_condition or term.role.bounds else parameter.valid:
                limited |= np.abs(value - end) <= 1e-4 * np.ptp(term.typical)
                value = np.where(np.abs(value - end) < 1e-8, end, value)
        se = np.where(limited | vague | np.isnan(value) | (term is None), np.nan, errors[:, p])
        estimates |= {
            name: value,
            f"{name}_se": se,
            f"{name}_lower": np.maximum(value - _Z95 * se, parameter.valid[0]),
            f"{name}_upper": np.minimum(value + _Z95 * se, parameter.valid[1]),
            f"{name}_at_limit": limited & ~np.isnan(value),
        }
    return estimates
