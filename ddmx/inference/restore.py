"""Rebuild a fitted model from its stored result."""

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.inference.design.design import Design
from ddmx.inference.likelihood import Likelihood
from ddmx.inference.results import detail, model_name, settings_of, spec_of, trials_of
from ddmx.solvers.contract import FINE


def restore(fits: xr.DataTree, model: str | None = None) -> tuple[Design, Floats]:
    """Return a model's design, and its coefficients by subject: NaN where the fit found none."""
    name = model_name(fits, model)
    settings, node = settings_of(fits, name), detail(fits, name)
    sampled = settings["method"] == "hierarchical"
    design = Design(spec_of(fits, name), trials_of(fits), sampled, settings["require"])
    links = [term.link.name for term in design.terms.values() for _ in term.names]
    if (design.names, links) != (list(node["coefficient"].data), list(node["link"].data)):
        raise DdmxError(
            f"The coefficients of {name!r} no longer match its model and trials. Predict from the "
            "whole result, with the model defined as it was in the fit."
        )
    return design, np.where(design.usable[:, None], node["coef"].data, np.nan)


def coefficient_draws(fits: xr.DataTree, model: str | None = None) -> np.ndarray:
    """Return a hierarchical fit's coefficients by (chain, draw, subject, coefficient)."""
    node = detail(fits, model)
    if "posterior" not in node.children:
        raise DdmxError("This needs posterior draws. Fit with method='hierarchical'.")
    return node["posterior"]["coef"].data


def pointwise_loglik(fits: xr.DataTree, model: str | None = None) -> xr.DataArray:
    """Return each trial's log-likelihood at the estimates, NaN for trials that were left out.

    Lapses, deadlines and the RT resolution count as in the fit, so the sum over ``trial`` is the
    ``loglik`` of a maximum-likelihood or hierarchical fit.
    """
    design, coefs = restore(fits, model)
    out = xr.full_like(trials_of(fits)["rt"], np.nan).rename("loglik")
    where = design.observed.subject, design.observed.frame["trial"].to_numpy()
    out.values[where] = Likelihood.of_trials(design).at(FINE).by_trial(coefs)
    return out
