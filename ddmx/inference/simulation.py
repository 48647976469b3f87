"""Simulated trials on the design of a fit."""

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.inference.design.design import Design
from ddmx.inference.design.layout import expand
from ddmx.inference.restore import coefficient_draws, restore
from ddmx.inference.results import trials_of
from ddmx.limits import check_limit
from ddmx.models.distribution import draw
from ddmx.solvers.contract import P_OUTLIER


def simulate(
    fits: xr.DataTree,
    model: str | None = None,
    repeats: int | None = None,
    seed: int | np.random.Generator | None = None,
    posterior: bool = False,
    lapses: bool = True,
) -> xr.Dataset:
    """Answer each fitted trial again, as the fitted model would.

    Parameters
    ----------
    fits
        The result of `fit` or `load`.
    model
        The spec's name, if there are several.
    repeats
        The number of times to simulate every trial, along a new ``repeat`` dimension.
    posterior
        Whether each repeat takes its parameters from another posterior draw.
    lapses
        Whether to include the model's share of lapses.

    Returns
    -------
    xarray.Dataset
        The trials, with new ``rt``, ``response`` and ``omitted``. Other columns, history columns
        included, are as observed. Trials that the fit left out are NaN.
    """
    if repeats is not None and not (isinstance(repeats, int | np.integer) and repeats > 0):
        raise DdmxError(f"repeats must be a positive whole number; got {repeats!r}.")
    design, coefs = restore(fits, model)
    rng, count = np.random.default_rng(seed), repeats or 1
    if posterior:
        draws = coefficient_draws(fits, model).reshape(-1, *coefs.shape)
        coefs = draws[rng.choice(len(draws), count, replace=count > len(draws))].astype(float)
    simulated = simulate_design(design, trials_of(fits), coefs, count, rng, lapses)
    return simulated if repeats else simulated.isel(repeat=0)


def simulate_design(
    design: Design,
    trials: xr.Dataset,
    coefs: Floats,
    repeats: int,
    rng: np.random.Generator,
    lapses: bool = True,
) -> xr.Dataset:
    """Simulate from coefficients by subject, or by (repeat, subject)."""
    observed, shape = design.observed, (repeats, *trials["rt"].shape)
    check_limit("bytes in one array", 8 * int(np.prod(shape)), "Ask for fewer repeats.")
    rt, response, omitted = np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape, bool)
    cell, example = design.group()
    layout, order, sizes = (
        design.layout(example),
        np.argsort(cell, kind="stable"),
        np.bincount(cell),
    )
    edges, position = np.r_[0, np.cumsum(sizes)], observed.frame["trial"].to_numpy()
    sets = coefs.reshape(-1, *coefs.shape[-2:])
    for s in np.flatnonzero(design.usable & np.isfinite(sets).all(axis=(0, 2))):
        c0, c1 = layout.start[s : s + 2]
        rows = order[edges[c0] : edges[c1]]
        values = expand(layout, np.ascontiguousarray(sets[:, s]), np.full(len(sets), s))[0]
        counts = np.tile(sizes[c0:c1], len(sets)) * (repeats // len(sets))
        time, side = draw(design.spec.model, values, counts, rng)
        if lapses:
            lapse = np.flatnonzero(rng.random(time.size) < np.repeat(values[P_OUTLIER], counts))
            time[lapse] = observed.window * (1 - rng.random(lapse.size))
            side[lapse] = rng.choice([-1.0, 1.0], lapse.size)
        # With one set of coefficients, the repeats of a trial were drawn one after another.
        time, side = (
            a.reshape(-1, repeats).T if len(sets) == 1 else a.reshape(repeats, -1)
            for a in (time, side)
        )
        late = ~((time <= observed.deadline[rows]) & np.isfinite(time))
        rt[:, s, position[rows]] = np.where(late, np.nan, np.maximum(time, 1e-6))
        response[:, s, position[rows]] = np.where(late, np.nan, side * observed.flip[rows])
        omitted[:, s, position[rows]] = late
    dims = "repeat", "subject", "trial"
    return trials.assign(rt=(dims, rt), response=(dims, response), omitted=(dims, omitted))
