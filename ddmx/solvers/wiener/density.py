"""The first-passage density of a Wiener process with unit noise, and its gradient.

With ``u = t / a²`` and ``w`` the start's distance from the bound as a share of ``a``, the density
is a factor that holds the drift, with ``sv`` integrated out, times a series in ``u`` and ``w``.
It is returned as ``factor * exp(exponent)``, so that it never underflows.
"""

import math

from ddmx.solvers.compiled.decorators import inline
from ddmx.solvers.compiled.exp_log import exp_above, expm1, sin_cos_pi
from ddmx.solvers.compiled.vectors import Vec, any_lane, maximum, minimum, splat, sqrt, where

DECAY = math.pi**2 / 2
SHORTEST = 1e-60  # far below any RT, and the cube of its inverse is still finite
# Either side of this u, the first term left out is below 1e-12 of the sum.
_SWITCH = 0.19


@inline
def _images(inverse_u: Vec, w: Vec, gap: Vec, ratio: Vec) -> tuple[Vec, Vec, Vec]:
    """Return the small-time series over its first exponential, and its slopes in w and u.

    The images cancel in pairs as the ``gap`` to the nearer bound closes, so each pair is written
    with ``expm1``.
    """
    near = w <= 0.5
    q1 = expm1(-2.0 * gap * inverse_u)
    q = 1.0 + q1
    q_power1 = q1 * where(near, 2.0 + q1, 3.0 + q1 * (3.0 + q1))
    pair = ratio * (2.0 * gap + where(near, 2.0 + gap, 3.0 + gap) * q_power1)
    series = where(near, gap + pair, -(2.0 * gap + (1.0 + gap) * q1 + pair))

    last = ratio + ratio * q_power1
    e1, e2, e3 = where(near, ratio, q), where(near, last, ratio), where(near, 0.0, last)
    x1, x2, x3 = w - 2.0, w + 2.0, w - 4.0
    s0, s1, s2, s3 = w * w, x1 * x1 * e1, x2 * x2 * e2, x3 * x3 * e3
    d_w = 1.0 + e1 + e2 + e3 - (s0 + s1 + s2 + s3) * inverse_u
    d_u = (w * s0 + x1 * s1 + x2 * s2 + x3 * s3) * (0.5 * inverse_u * inverse_u)
    return series, d_w, d_u - 1.5 * inverse_u * series


@inline
def _modes(z: Vec, r: Vec) -> tuple[Vec, Vec, Vec]:
    """Return the large-time series over its first exponential, and its slopes in z and u.

    ``r`` is that exponential, negated for the upper bound, which mirrors ``z``.
    """
    s1, c1 = sin_cos_pi(z)
    step = 2.0 * c1
    s2, c2 = step * s1, step * c1 - 1.0
    s3, c3 = step * s2 - s1, step * c2 - c1
    s4, c4 = step * s3 - s2, step * c3 - c2
    s5, c5 = step * s4 - s3, step * c4 - c3
    r2 = r * r
    r3, r4 = r2 * r, r2 * r2
    r8 = r4 * r4
    r15, r24 = r8 * (r4 * r3), r8 * r8 * r8
    series = s1 + 2.0 * s2 * r3 + 3.0 * s3 * r8 + 4.0 * s4 * r15 + 5.0 * s5 * r24
    d_z = c1 + 4.0 * c2 * r3 + 9.0 * c3 * r8 + 16.0 * c4 * r15 + 25.0 * c5 * r24
    d_u = s1 + 8.0 * s2 * r3 + 27.0 * s3 * r8 + 64.0 * s4 * r15 + 125.0 * s5 * r24
    return series, math.pi * d_z, -DECAY * d_u


@inline
def density(t: Vec, response: Vec, z: Vec, a: Vec, v: Vec, sv: Vec) -> tuple[Vec, ...]:
    """Return exponent, factor, and the log density's derivatives in t, z, a, v and sv.

    Times below ``SHORTEST`` are treated as ``SHORTEST``.
    """
    t = maximum(t, SHORTEST)
    inverse_a = 1.0 / a
    inverse_a2 = inverse_a * inverse_a
    u, variance = t * inverse_a2, sv * sv
    spread = 1.0 + variance * t
    inverse = 1.0 / (u * spread)
    inverse_u, inverse_spread = inverse * spread, inverse * u
    w, gap = where(response > 0.0, 1.0 - z, z), minimum(z, 1.0 - z)

    small = u < _SWITCH
    second_image = (2.0 * gap - where(w <= 0.5, 2.0, 4.0)) * inverse_u
    ratio = exp_above(where(small, second_image, maximum(-DECAY * u, -25.0)), -60.0)
    series = d_z = d_u = splat(1.0)
    if any_lane(~small):
        series, d_z, d_u = _modes(z, -response * where(small, 0.0, ratio))
    if any_lane(small):
        images, images_w, images_u = _images(inverse_u, w, gap, ratio)
        series = where(small, images, series)
        d_z, d_u = where(small, -response * images_w, d_z), where(small, images_u, d_u)
    inverse_series = 1.0 / series
    d_z, d_u = d_z * inverse_series, d_u * inverse_series

    x, drift = w * a, response * v
    d_drift, d_x = (x - drift * t) * inverse_spread, (drift + variance * x) * inverse_spread
    exponent = 0.5 * (x * d_x + drift * d_drift) - where(small, 0.5 * w * w * inverse_u, DECAY * u)
    norm = where(small, inverse_u * inverse_u * inverse_u * (0.5 / math.pi), math.pi**2)
    factor = series * inverse_a2 * sqrt(norm * inverse_spread)
    d_t = d_u * inverse_a2 - 0.5 * (d_x * d_x + variance * inverse_spread)
    d_a = d_x * w - 2.0 * inverse_a * (u * d_u + 1.0)
    d_sv = sv * (d_drift * d_drift - t * inverse_spread)
    return exponent, factor, d_t, d_z - response * d_x * a, d_a, response * d_drift, d_sv
