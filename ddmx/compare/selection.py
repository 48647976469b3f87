"""Random-effects model selection, in which subjects may follow different models."""

import numpy as np
import xarray as xr
from scipy import special

from ddmx.arrays import Floats
from ddmx.compare.criteria import information_criteria
from ddmx.compare.estimates import Fits, warn_unconverged
from ddmx.errors import DdmxError, require_known

_MOST_STEPS = 100_000  # Only a guard against an endless loop.


def model_selection(fits: Fits | xr.DataArray, criterion: str = "bic") -> xr.Dataset:
    """Estimate how common each model is among subjects.

    The frequencies have a uniform Dirichlet prior and a variational posterior.

    Parameters
    ----------
    fits
        Point fits of two or more models, or log evidences on (model, subject). Subjects are left
        out unless all their fits converged.
    criterion
        "bic" or "aic"; minus half of it stands for a fit's log evidence.

    Returns
    -------
    xarray.Dataset
        By model: ``frequency``; ``exceedance``, the probability of being the commonest;
        ``protected_exceedance``, which allows for all being equally common; and the Dirichlet's
        ``alpha``. Also ``probability`` by (model, subject), ``omnibus_risk`` (the probability that
        all are equally common) and ``n``.
    """
    evidence = _log_evidence(fits, criterion).transpose("model", "subject")
    evidence = evidence.isel(subject=np.isfinite(evidence.to_numpy()).all(axis=0))
    models, subjects = evidence.shape
    if models < 2 or subjects < 1:
        raise DdmxError(
            "Model selection needs two models and a subject for whom all converged; there are "
            f"{models} and {subjects}."
        )
    logs = special.log_softmax(evidence.to_numpy(), axis=0)
    alpha, probability, free_energy = _variational(logs)
    risk = special.expit(-subjects * np.log(models) - free_energy)
    exceedance = _exceedance(alpha)
    variables = {
        "frequency": ("model", alpha / alpha.sum()),
        "exceedance": ("model", exceedance),
        "protected_exceedance": ("model", (1 - risk) * exceedance + risk / models),
        "alpha": ("model", alpha),
        "probability": (("model", "subject"), probability),
        "omnibus_risk": risk,
        "n": subjects,
    }
    return xr.Dataset(variables, evidence.coords)


def _log_evidence(fits: Fits | xr.DataArray, criterion: str) -> xr.DataArray:
    if isinstance(fits, xr.DataArray):
        return fits
    require_known("criterion", [criterion], ("bic", "aic"))
    table = information_criteria(fits, per_subject=True)
    warn_unconverged(table["converged"], "those subjects are left out of the model selection")
    return -table[criterion].where(table["converged"]) / 2


def _variational(logs: Floats) -> tuple[Floats, Floats, float]:
    """Return the Dirichlet's parameters, each subject's model, and the bound on the evidence."""
    alpha = np.ones(len(logs))
    for _ in range(_MOST_STEPS):
        probability = special.softmax(logs + special.digamma(alpha)[:, None], axis=0)
        before, alpha = alpha, 1 + probability.sum(axis=1)
        if np.abs(alpha - before).max() < 1e-10:
            break
    fit = (probability * logs).sum() + special.entr(probability).sum()
    volume = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())
    return alpha, probability, float(fit + volume + special.gammaln(len(alpha)))


def _exceedance(alpha: Floats) -> Floats:
    """Return the chance that each of independent gamma variables is the largest.

    The sum runs over all but 1e-14 of each tail of the likeliest one, on a grid even in log x.
    """
    top = alpha.max()
    low, high = special.gammaincinv(top, 1e-14), special.gammainccinv(top, 1e-14)
    x = np.geomspace(low, high, 1024)
    shape = alpha[:, None]
    below = special.gammainc(shape, x)
    density = np.exp(shape * np.log(x) - x - special.gammaln(shape))
    chances = (density * below.prod(axis=0) / below).sum(axis=1)
    return chances / chances.sum()
