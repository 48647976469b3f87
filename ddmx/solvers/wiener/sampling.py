"""Exact first-passage times of the Wiener process, without time steps.

The response is drawn from its closed-form probability. Given the response, the time has the law
of a process that drifts towards that bound, so an inverse Gaussian passage to a lone bound is
proposed, and kept with the probability that the other bound was not met first. That takes at
most two proposals a trial on average.
"""

import math

import numpy as np

from ddmx.arrays import Floats, Ints
from ddmx.solvers.compiled.decorators import kernel, routine
from ddmx.solvers.contract import NOISE, SZ, A, Z
from ddmx.solvers.wiener.likelihood import SV, V_BIAS, V


@routine
def _p_upper(z: float, pull: float) -> float:
    """Return the chance of the upper bound, where ``pull`` is drift times separation."""
    if abs(pull) < 1e-12:
        return z
    toward = math.expm1(-2 * abs(pull) * (z if pull > 0 else 1 - z)) / math.expm1(-2 * abs(pull))
    return toward if pull > 0 else 1 - toward


@routine
def _came_first(u: float, w: float, uniform: float) -> bool:
    """Decide whether a path that ends at time ``u`` stayed clear of the other bound."""
    if u > 10:  # the chance is below 1e-18
        return False
    level, series, k = uniform * w, w, 1
    while True:
        # Once the images shrink, the partial sums bracket the limit.
        settled = (2 * k - w) ** 2 > u
        series -= (2 * k - w) * math.exp(-2 * k * (k - w) / u)
        if settled and level <= series:
            return True
        series += (2 * k + w) * math.exp(-2 * k * (k + w) / u)
        if settled and level >= series:
            return False
        k += 1


@routine
def _passage(w: float, pull: float, rng: np.random.Generator) -> float:
    """Return the time, over ``a²``, at which a path ends at the bound ``w`` away."""
    while True:
        chi, reach = rng.standard_normal() ** 2, 2 * w * pull
        u = 2 * w * w / (reach + chi + math.sqrt(chi * (chi + 2 * reach)))
        if rng.random() * (w + pull * u) > w:
            u = (w / pull) ** 2 / u
        if u == 0 or _came_first(u, w, rng.random()):
            return u


@kernel
def sample(values: Floats, counts: Ints, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return decision times and responses, ``counts[c]`` for each cell."""
    times, responses, trial = np.empty(counts.sum()), np.empty(counts.sum()), 0
    for cell in range(counts.size):
        noise, z, sz = values[NOISE, cell], values[Z, cell], values[SZ, cell]
        a, sv = values[A, cell] / noise, values[SV, cell] / noise
        v = (values[V, cell] + values[V_BIAS, cell]) / noise
        if not math.isfinite(a + v + sv + z + sz):
            times[trial : trial + counts[cell]] = responses[trial : trial + counts[cell]] = np.nan
            trial += counts[cell]
            continue
        start, pull = z, v * a
        p_upper = _p_upper(start, pull)
        for _ in range(counts[cell]):
            if sv > 0 or sz > 0:
                start = min(max(z + sz * (rng.random() - 0.5), 0.0), 1.0)
                pull = (v + sv * rng.standard_normal()) * a
                p_upper = _p_upper(start, pull)
            upper = rng.random() < p_upper
            times[trial] = a * a * _passage(1 - start if upper else start, abs(pull), rng)
            responses[trial] = 1.0 if upper else 0.0
            trial += 1
    return times, responses
