"""The probability that a Wiener process has met neither bound yet, and its gradient.

Lengths here are shares of ``a``: time is ``u = t / a²``, and the drift has mean ``mu = v a`` and SD
``sigma = sv a``. Survival is the integral, over positions between the bounds, of the density of
the paths that are left. That is the density without drift, a sum of images or of modes, times a
*tilt* that holds the drift. With ``spread = 1 + sigma² u``, a path that has moved by ``d`` has::

    tilt = exp((sigma² d² + 2 mu d - mu² u) / (2 spread)) / sqrt(spread)

Each method returns *terms*: survival, and its derivatives in u, z, mu and sigma.
"""

import math

import numpy as np

from ddmx.arrays import Floats
from ddmx.solvers.compiled import vectors
from ddmx.solvers.compiled.decorators import inline, routine
from ddmx.solvers.compiled.exp_log import exp_above, normal_tail, sin_cos_pi
from ddmx.solvers.compiled.vectors import Vec, Vecs, any_lane, maximum, minimum, splat, sqrt, where
from ddmx.solvers.contract import T0
from ddmx.solvers.wiener.density import DECAY, SHORTEST
from ddmx.solvers.wiener.likelihood import ROWS, by_row, read

# Seven images below this u, and six modes above it, leave out less than 1e-13.
_SWITCH = 0.14
_MODES = 6
_PAIRS = 6
# Without sv, modes are the cheaper down to this u. They cancel, so the log tilt must be modest.
# Both limits are judgements; the tests hold the result to 1e-12.
_EARLIEST = 0.008
_MOST_TILT = 5.0
_LONGEST = 1e30  # a ceiling on u that keeps products finite
_NEGLIGIBLE = -40.0  # an exponent whose term is lost in rounding
_LEAST = -150.0  # a floor on exponents that keeps products normal


def _lobatto() -> tuple[Floats, Floats]:
    """Return the nodes below 1/2 of a symmetric rule on [0, 1], and each mode's weights there.

    The modes vanish at the bounds, so Lobatto's two outer nodes cost nothing. The weights
    ``[node, :, mode]`` serve the sum of modes and its derivatives in u and z.
    """
    degree = 2 * _PAIRS + 1
    legendre = np.polynomial.Legendre.basis(degree, domain=(0, 1))
    nodes, k = legendre.deriv().roots()[:_PAIRS].astype(float), np.arange(1, _MODES + 1)
    weights = 1 / (degree * (degree + 1) * legendre(nodes) ** 2)
    modes = 2 * weights[:, None] * np.sin(np.pi * k * nodes[:, None])
    return nodes, np.stack([modes, -DECAY * k * k * modes, np.pi * k * modes], axis=1)


_NODES, _WEIGHTS = _lobatto()


@inline
def _height(exponent: Vec) -> Vec:
    """Return the exponential, or 0 where it is negligible."""
    matters = exponent > _NEGLIGIBLE
    if not any_lane(matters):
        return splat(0.0)
    return where(matters, exp_above(exponent, _NEGLIGIBLE), 0.0)


@inline
def _tail(x: Vec, height: Vec) -> Vec:
    """Return a bell's mass beyond ``x``, where it has ``height``, with the sign of ``x``."""
    if not any_lane(height > 0.0):
        return height
    return where(x < 0.0, -height, height) * normal_tail(abs(x))


@inline
def _images(u: Vec, z: Vec, mu: Vec, sigma: Vec) -> Vecs:
    """Return the terms at short times.

    A tilted image at ``c`` from the start is a normal density times ``exp(mu c + sigma² c² / 2)``.
    That factor can overflow, so it is formed only if the peak lies between the bounds, where it
    is at most 1. The tails follow from the image's heights at the bounds. Reflection unfolds the
    line into strips from k to k + 1, an image each, and neighbours share a height.
    """
    variance = sigma * sigma
    spread = 1.0 + variance * u
    inverse_sd = 1.0 / sqrt(u * spread)
    rate = spread * inverse_sd
    half_inverse_u = 0.5 * rate * inverse_sd
    # The bounds at which a strip begins and ends, in SDs from the peak of the start's own image.
    begin, end = (1.0 - z - mu * u) * inverse_sd, (-z - mu * u) * inverse_sd
    mass = flux = d_z = d_mu = second = left = splat(0.0)
    for k in range(-3, 4):
        odd = k & 1
        sign = 1.0 - 2.0 * odd
        c = (odd - sign * k) - (2.0 * odd) * z
        detour = (k + odd) * ((k + 2 - odd) - 2.0 * z) * half_inverse_u
        right = _height(-0.5 * end * end - detour) if k < 3 else splat(0.0)
        x_left, x_right = sign * (begin - c * rate), sign * (end - c * rate)
        inside = (x_left < 0.0) & (x_right >= 0.0)
        part = _height(where(inside, c * (mu + 0.5 * variance * c), _LEAST))
        part = sign * (part + _tail(x_left, left) - _tail(x_right, right))
        # The heights cancel at each bound, so only what varies with c reaches the gradient.
        edges = (right - left) * (1 / math.sqrt(2 * math.pi))
        mass, flux = mass + part, flux + c * edges
        d_mu, second = d_mu + c * part, second + c * c * part
        if odd:
            d_z += 2.0 * (rate * edges - (mu + variance * c) * part)
        begin, end, left = end, begin, right
    flux *= inverse_sd
    return mass, flux * half_inverse_u, d_z, d_mu, sigma * (second - u * flux)


@inline
def _fixed_drift(u: Vec, z: Vec, mu: Vec, level: Vec, wave: Vecs) -> Vecs:
    """Return the terms as a sum of modes without ``sv``, where each has a closed integral.

    ``level`` is the log tilt at the lower bound. ``wave`` holds the first mode's decay, and its
    sine and cosine at the start.
    """
    r, sine, cosine = wave
    exponent = level - DECAY * u
    low, high = exp_above(exponent, _LEAST), exp_above(exponent + mu, _LEAST)
    mass = d_u = d_z = d_mu = last_sine = zero = splat(0.0)
    last_cosine, step, damping, ratio, r2 = splat(1.0), 2.0 * cosine, splat(2.0), r, r * r
    # Mode k is exp(-DECAY u (k² - 1)) of the first, so the earliest lane needs the most.
    for k in range(1, 1 + int(math.sqrt(1.0 - _NEGLIGIBLE / DECAY * vectors.largest(1.0 / u)))):
        frequency = math.pi * k
        inverse, ends = 1.0 / (mu * mu + frequency * frequency), low + high
        weight = frequency * damping * inverse
        part = weight * sine * ends
        mass += part
        d_u += frequency * frequency * part
        d_z += frequency * cosine * ends * weight
        d_mu += weight * sine * high - 2.0 * mu * inverse * part
        sine, last_sine = step * sine - last_sine, sine
        cosine, last_cosine = step * cosine - last_cosine, cosine
        # The floors keep lanes that finished long ago from turning subnormal.
        ratio = maximum(ratio * r2, 1e-50)
        damping, high = maximum(damping * ratio, 1e-50), -high
    return mass, -0.5 * (d_u + mu * mu * mass), d_z - mu * mass, d_mu - (z + mu * u) * mass, zero


@inline
def _harmonics(x0: Vec, x1: Vec, cosine: Vec, r: Vec) -> Vecs:
    """Continue the sines or cosines of 0 and 1 times an angle, and damp each by r^(k² - 1)."""
    step = 2.0 * cosine
    x2 = step * x1 - x0
    x3 = step * x2 - x1
    x4 = step * x3 - x2
    x5 = step * x4 - x3
    r3 = r * r * r
    r8 = r3 * r3 * r * r
    r15, r24 = r8 * r3 * r3 * r, r8 * r8 * r8
    return x1, x2 * r3, x3 * r8, x4 * r15, x5 * r24, (step * x5 - x4) * r24 * r8 * r3


@inline
def _fold(modes: Vecs, node: int, kind: int, low: Vec, high: Vec) -> tuple[Vec, Vec]:
    """Return a sum of modes times ``low`` at a node, and times ``high`` at its mirror image."""
    w = _WEIGHTS
    odd = modes[0] * w[node, kind, 0] + modes[2] * w[node, kind, 2] + modes[4] * w[node, kind, 4]
    even = modes[1] * w[node, kind, 1] + modes[3] * w[node, kind, 3] + modes[5] * w[node, kind, 5]
    return (odd + even) * low, (odd - even) * high


@inline
def _varying_drift(u: Vec, z: Vec, mu: Vec, sigma: Vec, wave: Vecs) -> Vecs:
    """Return the terms at long times with ``sv``.

    A tilted mode integrates to a complex error function. A fixed rule is cheaper, and as good:
    the tilt's log curves by less than ``1 / u``, and is steep only where survival is negligible.
    """
    r, sine, cosine = wave
    sines = _harmonics(splat(0.0), sine, cosine, r)
    cosines = _harmonics(splat(1.0), cosine, cosine, r)
    variance = sigma * sigma
    inverse = 1.0 / (1.0 + variance * u)
    level = -u * (0.5 * mu * mu * inverse + DECAY)
    slope, curve = mu * inverse, 0.5 * variance * inverse
    mass = d_u = d_z = first = second = splat(0.0)
    for node in range(_PAIRS):
        down, up = _NODES[node] - z, (1.0 - _NODES[node]) - z
        tilt_down = exp_above(level + down * (slope + curve * down), _LEAST)
        tilt_up = exp_above(level + up * (slope + curve * up), _LEAST)
        low, high = _fold(sines, node, 1, tilt_down, tilt_up)
        d_u += low + high
        low, high = _fold(cosines, node, 2, tilt_down, tilt_up)
        d_z += low + high
        low, high = _fold(sines, node, 0, tilt_down, tilt_up)
        mass += low + high
        # The tilt's derivatives follow from two moments of its log's slope in mu.
        down, up = (down - mu * u) * inverse, (up - mu * u) * inverse
        first += low * down + high * up
        second += low * down * down + high * up * up
    norm = sqrt(inverse)
    pull = mu * mass + variance * first
    d_u -= 0.5 * (mu * pull + variance * (mu * first + variance * second + inverse * mass))
    d_sigma = sigma * (second - u * inverse * mass)
    return norm * mass, norm * d_u, norm * (d_z - pull), norm * first, norm * d_sigma


@inline
def _survival(t: Vec, live: Vec, settled: Vec, p: Vecs) -> tuple[Vec, Vecs]:
    """Return survival, which is ``settled`` in lanes that are not live, and its gradient."""
    z, a, v, sv = p[3], p[5], p[6], p[7]
    inverse_a, zero = 1.0 / a, splat(0.0)
    u = minimum(maximum(t * inverse_a * inverse_a, SHORTEST), _LONGEST)
    mu, sigma = v * a, sv * a
    # The floors would turn a NaN into a plausible number.
    live = live & (abs(z + mu + sigma) < math.inf)
    level = -mu * (z + 0.5 * mu * u)
    fixed = live & (sigma == 0.0) & (u > _EARLIEST) & (level + maximum(mu, 0.0) < _MOST_TILT)
    short, long = live & ~fixed & (u < _SWITCH), live & ~fixed & (u >= _SWITCH)
    terms: Vecs = settled, zero, zero, zero, zero
    if any_lane(short):
        # Other lanes get a time at which they ask for no further images.
        terms = vectors.where_each(short, _images(where(short, u, SHORTEST), z, mu, sigma), terms)
    if any_lane(fixed | long):
        # At its floor, the first mode's decay leaves the second below rounding.
        sine, cosine = sin_cos_pi(z)
        wave = exp_above(-DECAY * u, _NEGLIGIBLE / 3), sine, cosine
        if any_lane(fixed):
            modes = _fixed_drift(where(fixed, u, 1e3), z, mu, level, wave)
            terms = vectors.where_each(fixed, modes, terms)
        if any_lane(long):
            terms = vectors.where_each(long, _varying_drift(u, z, mu, sigma, wave), terms)
    mass, d_u, d_z, d_mu, d_sigma = terms
    d_t0, d_a = -d_u * inverse_a * inverse_a, v * d_mu + sv * d_sigma - 2.0 * u * inverse_a * d_u
    slopes = d_t0, zero, d_z, zero, d_a, a * d_mu, a * d_sigma
    return minimum(1.0, maximum(0.0, mass)), by_row(zero, slopes, p)


@routine
def survivals(values: Floats, times: Floats, count: int, out: Floats, gradient: Floats) -> None:
    """Fill ``out`` and ``gradient`` with the chance of no response by the RT in ``times``.

    Only the first ``count`` cells are read or written. Lapses, ``sz`` and ``st0`` are ignored.
    """
    width, zero = values.shape[1], splat(0.0)
    for cell in range(0, count, vectors.LANES):
        # Spare lanes load as 1, so their decision time is 0.
        left = count - cell
        t = vectors.load(times, cell, left) - vectors.load(values, T0 * width + cell, left)
        live = (t > 0.0) & (t < math.inf)
        survival = where(t <= 0.0, 1.0, where(t == math.inf, 0.0, math.nan))
        rows: Vecs = zero, zero, zero, zero, zero, zero, zero, zero, zero, zero
        if any_lane(live):
            survival, rows = _survival(t, live, survival, read(values, cell, left))
        vectors.store(out, cell, left, survival)
        for row in range(ROWS):
            vectors.store(gradient, row * width + cell, left, rows[row])
