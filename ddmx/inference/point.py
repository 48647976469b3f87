"""Point estimates, by maximum likelihood or G², with standard errors and a status."""

import numpy as np
import xarray as xr

from ddmx.arrays import Bools, Floats
from ddmx.errors import DdmxError
from ddmx.inference.cautions import cautions
from ddmx.inference.design.design import Design
from ddmx.inference.design.natural import Natural
from ddmx.inference.gsquare import binned_likelihood
from ddmx.inference.likelihood import Likelihood
from ddmx.inference.optima import Optima, covariance, find_optima
from ddmx.inference.parallel import Workers
from ddmx.inference.results import Fitted, coefficient_table
from ddmx.inference.search import Search
from ddmx.solvers.contract import FINE

_Z95 = 1.959963984540054
# A standard error of this many typical ranges means that the data say nothing.
_UNDETERMINED = 3.0


def fit_point(design: Design, gsquare: bool, seed: int, workers: Workers) -> Fitted:
    """Estimate every subject's parameters."""
    if not design.usable.any():
        raise DdmxError("No subject has a value for every given parameter, so none can be fitted.")
    trialwise = Likelihood.of_trials(design)
    likelihood, ceiling = binned_likelihood(design) if gsquare else (trialwise, None)
    search = Search(likelihood, seed)
    optima = find_optima(search, workers)
    found = np.isfinite(optima.value)
    subjects = optima.subjects[found]

    def for_all(values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        full = np.full((len(design.subjects), *values.shape[1:]), fill, dtype=values.dtype)
        full[subjects] = values[found]
        return full

    coefs, spread = for_all(optima.x), for_all(covariance(search, optima))
    at_limit = for_all(optima.at_limit, False) & (design.own | design.shared)
    se = np.sqrt(np.diagonal(spread, axis1=1, axis2=2))
    vague = se > _UNDETERMINED * search.width
    estimates = _estimates(design, coefs, spread, at_limit, vague, search.width)

    by_trial = trialwise.at(FINE).by_trial(coefs)
    loglik = np.bincount(design.observed.subject, by_trial, len(design.subjects))
    by_subject = {"loglik": np.where(design.usable, loglik, np.nan)}
    if ceiling is not None:
        by_subject["loglik"] = for_all(optima.value)
        by_subject["g_squared"] = 2 * (ceiling - by_subject["loglik"])
    failures = _failures(design, optima, by_subject["loglik"])
    remarks = cautions(design, by_trial, np.nan_to_num(estimates["p_outlier"]).max(axis=1))
    for s in np.flatnonzero(vague.any(axis=1)):
        remarks[s].append(
            "not determined by the data: " + ", ".join(np.array(design.names)[vague[s]])
        )
    held = ~(design.own | design.shared)
    table = coefficient_table(design, coefs, np.where(held | at_limit | vague, np.nan, se))
    table["estimated"] = ("subject", "coefficient"), ~held
    bins = None if ceiling is None else np.sort(likelihood.observations.low).tolist()
    scalars = {"observations": design.observed.digest(bins)}
    return Fitted.of(design, estimates, by_subject, scalars, failures, remarks, xr.DataTree(table))


def _failures(design: Design, optima: Optima, loglik: Floats) -> list[str]:
    """Return why each subject's fit cannot be used, or nothing."""
    failures = np.where(design.n_trials > 0, "no value for a given parameter", "no trials").tolist()
    counts = design.own.sum(axis=1)
    answered = np.bincount(design.observed.subject, design.observed.side != 0, len(counts))
    for row, s in enumerate(optima.subjects):
        if answered[s] <= counts[s]:
            failures[s] = f"{answered[s]:.0f} answered trials cannot fix {counts[s]} parameters"
        elif not np.isfinite(optima.value[row]):
            failures[s] = "no values within the bounds can produce these trials; allow lapses"
        elif not optima.resolved[row] or np.isnan(loglik[s]):
            failures[s] = "the solver cannot resolve the optimum; narrow the bounds"
        else:
            failures[s] = "" if optima.settled[row] else "the search did not converge"
    return failures


def _estimates(
    design: Design, coefs: Floats, spread: Floats, at_limit: Bools, vague: Bools, width: Floats
) -> dict[str, np.ndarray]:
    """Return each parameter by subject and condition, with errors by the delta method."""
    natural, everyone = Natural(design), np.arange(len(coefs))
    values = natural(coefs, everyone)
    slopes = np.zeros((len(width), *values.shape))
    for k, step in enumerate(np.diag(1e-7 * width)):
        slopes[k] = (natural(coefs + step, everyone) - values) / step[k]
    failed = np.isnan(coefs).any(axis=1, keepdims=True)
    estimates: dict[str, np.ndarray] = {}
    for p, (name, parameter) in enumerate(design.spec.declared.items()):
        slope, span = slopes[:, p].transpose(1, 2, 0), design.span(name)
        uses = np.abs(slope[..., span] * width[span]) > 1e-7
        limited = (uses & at_limit[:, None, span]).any(axis=2)
        value = np.where(natural.present[name] & ~failed, values[p], np.nan)
        se = np.sqrt(np.maximum((slope @ spread * slope).sum(axis=2), 0))
        low, high = parameter.valid
        if term := design.terms.get(name):
            low, high = term.bounds if term.boxed or term.role.bounds else (low, high)
            # A link never reaches its limits, so being very near one counts.
            near = 1e-4 * np.ptp(term.typical)
            limited |= (value <= low + near) | (value >= high - near)
        unknown = limited | (uses & vague[:, None, span]).any(axis=2) | np.isnan(value)
        se = np.where(unknown | (term is None), np.nan, se)
        estimates |= {
            name: value,
            f"{name}_se": se,
            f"{name}_lower": np.maximum(value - _Z95 * se, parameter.valid[0]),
            f"{name}_upper": np.minimum(value + _Z95 * se, parameter.valid[1]),
            f"{name}_at_limit": limited & ~np.isnan(value),
        }
    return estimates
