"""Integrals of the Wiener density over the start and over time.

One integral serves ``sz``, ``st0``, RT intervals, the CDF and survival. Each dimension is covered
by Gauss-Legendre panels that march outwards from the integrand's peak until the rest is
negligible. A panel's width and order follow from the local slope and curvature of the log
density, so that easy trials take a few points and hard ones stay accurate. The coefficients of
those rules are judgements; the tests hold the result to 1e-6 in the log.
"""

import math
from typing import NamedTuple

import numpy as np

from ddmx.arrays import Floats
from ddmx.solvers.compiled import vectors
from ddmx.solvers.compiled.decorators import inline, routine
from ddmx.solvers.compiled.exp_log import exp, exp_above, log
from ddmx.solvers.compiled.vectors import Vec, Vecs, any_lane, maximum, minimum, splat, sqrt, where
from ddmx.solvers.wiener.density import DECAY, density

_MOST_POINTS = 10
_REACH = 13.0  # that many points integrate exp(x) over this length to 1e-8
_NEGLIGIBLE = 1e-9  # a tenth of that error
_MOST_PANELS = 2000  # only a guard against endless loops
_NOTHING = -1e300  # the exponent of an empty sum
_LEAST_GAP = 1e-9  # keeps a range of starts off the bounds; a judgement
_LEAST_ST0 = 1e-7  # seconds below which st0 counts as 0; a judgement


class Sum(NamedTuple):
    """An integral and its derivatives in t0, st0, z, sz, a, v and sv, over ``exp(exponent)``."""

    exponent: Vec
    factor: Vec
    slopes: Vecs


def _gauss_legendre() -> Floats:
    """Return nodes ``[0, n, :n]`` and weights ``[1, n, :n]`` on [0, 1] for each order ``n``."""
    table = np.zeros((2, _MOST_POINTS + 1, _MOST_POINTS))
    for n in range(1, _MOST_POINTS + 1):
        nodes, weights = np.polynomial.legendre.leggauss(n)
        table[:, n, :n] = (nodes + 1) / 2, weights / 2
    return table


_RULES = _gauss_legendre()


@inline
def _order(reach: Vec) -> int:
    """Return the number of points that the hardest lane needs for an error of 1e-8."""
    most = vectors.largest(maximum(reach, 0.0))
    return min(int(2.45 + 2.0 * math.sqrt(most) + 0.09 * most), _MOST_POINTS) if most > 0 else 1


@inline
def _empty() -> Sum:
    zero = splat(0.0)
    return Sum(splat(_NOTHING), zero, (zero, zero, zero, zero, zero, zero, zero))


@inline
def _add(old: Sum, new: Sum, weight: Vec) -> tuple[Sum, Vec]:
    """Return ``old + weight * new``, and the factor of ``new`` on the scale of the result."""
    rise = where(weight > 0.0, new.exponent - old.exponent, -1.0)
    ratio, higher = exp_above(-abs(rise), -300.0), rise > 0.0
    keep, scale = where(higher, ratio, 1.0), where(higher, 1.0, ratio)
    exponent, take = where(higher, new.exponent, old.exponent), scale * weight
    kept, taken = vectors.scale_each(keep, old.slopes), vectors.scale_each(take, new.slopes)
    result = Sum(exponent, keep * old.factor + take * new.factor, vectors.add_each(kept, taken))
    return result, scale * new.factor


@inline
def _weigh(terms: Sum, height: Vec, d_t0: Vec, d_st0: Vec) -> Sum:
    """Multiply a density by ``height``, whose derivatives in ``t0`` and ``st0`` are given."""
    exponent, f, slopes = terms
    _, _, d_z, d_sz, d_a, d_v, d_sv = vectors.scale_each(height, slopes)
    return Sum(exponent, height * f, (d_t0 * f, d_st0 * f, d_z, d_sz, d_a, d_v, d_sv))


@inline
def _start_rate(t: Vec, w: Vec, far: Vec, a: Vec, drift: Vec, sv: Vec) -> Vec:
    """Return how fast the density changes with ``w``, in units of an exponential's rate."""
    inverse_u = a * a / t
    slope = (w * a - drift * t) * a / (t * (1.0 + sv * sv * t))
    clearance = maximum(1.0 - far, 1.0 - w - 4.0 / sqrt(inverse_u))
    image = 2.0 * inverse_u * maximum(1.0 - 0.2 * clearance * inverse_u, 0.0)
    return sqrt(slope * slope + 7.0 * inverse_u + image * image + 15.0)


@routine
def _over_starts(t: Vec, response: Vec, z: Vec, sz: Vec, a: Vec, v: Vec, sv: Vec) -> Sum:
    """Return the density at ``t`` averaged over starts. Its first slope is in t, not t0."""
    drift, point = response * v, sz <= 0.0
    centre = where(response > 0.0, 1.0 - z, z)
    far = centre + 0.5 * sz
    # Positions are shares of the start range, from its end nearer to the bound.
    peak = minimum(maximum((drift * t / a - centre) / sz + 0.5, 0.0), 1.0)
    rate = sz * _start_rate(t, centre + sz * (peak - 0.5), far, a, drift, sv)
    peak = where(rate <= _REACH, 0.0, peak)
    result = _empty()
    for direction in (1.0, -1.0):
        position = peak
        left = 1.0 - peak if direction > 0 else peak
        local = rate
        for _ in range(_MOST_PANELS):
            if not any_lane(left > 0.0):
                break
            width = minimum(_REACH / local, left)
            n, last = _order(width * local), splat(0.0)
            for k in range(n):
                offset = position + direction * width * _RULES[0, n, k] - 0.5
                offset = where(point, 0.0, -response * offset)
                start = z + sz * offset
                exponent, f, d_t, d_z, d_a, d_v, d_sv = density(t, response, start, a, v, sv)
                zero, d_z = splat(0.0), f * d_z
                slopes = f * d_t, zero, d_z, d_z * offset, f * d_a, f * d_v, f * d_sv
                result, last = _add(result, Sum(exponent, f, slopes), width * _RULES[1, n, k])
            position += direction * width
            left = where(last * width > _NEGLIGIBLE * result.factor, left - width, 0.0)
            if any_lane(left > 0.0):
                local = sz * _start_rate(t, centre + sz * (position - 0.5), far, a, drift, sv)
    return result


@inline
def _time_rate(t: Vec, centre: Vec, sz: Vec, a: Vec, drift: Vec, sv: Vec) -> Vec:
    """Return how fast the density changes with ``log t``, judged at the likeliest start."""
    x = minimum(maximum(drift * t, a * (centre - 0.5 * sz)), a * (centre + 0.5 * sz))
    pull = (drift + sv * sv * x) / (1.0 + sv * sv * t)
    early, late = 0.5 * x * x / t, t * (0.5 * pull * pull + DECAY / (a * a))
    rate = sqrt((early - late) * (early - late) + 12.0 * (early + late) + 30.0)
    return minimum(where(sz > 0.0, rate, 1.4 * rate), 1e13)


@inline
def _peak_time(x: Vec, a: Vec, drift: Vec, sv: Vec) -> Vec:
    t = splat(0.0)
    for _ in range(4):
        pull = (drift + sv * sv * x) / (1.0 + sv * sv * t)
        t = x / sqrt(pull * pull + 2.0 * DECAY / (a * a))
    return t


@routine
def _over_times(begin: Vec, end: Vec, ramp: Vecs, response: Vec, p: Vecs, earlier: Sum) -> Sum:
    """Add the integral over ``[begin, end]`` of the density times a linear weight.

    ``ramp`` holds a time, the weight there, its slope, and ``c`` and ``d`` such that the weight's
    derivative in ``st0`` is ``c + d * weight``.
    """
    z, sz, a, v, sv = p
    drift, centre = response * v, where(response > 0.0, 1.0 - z, z)
    live = (end > begin) & (end > 1e-30)
    begin, end = where(live, maximum(begin, 1e-30), 1.0), where(live, minimum(end, 1e30), 1.0)
    peak = minimum(maximum(_peak_time(centre * a, a, drift, sv), begin), end)
    rate = _time_rate(peak, centre, sz, a, drift, sv)
    peak = where(rate * log(end / begin) <= _REACH, end, peak)
    result = _empty()
    for direction in (1.0, -1.0):
        t, local = peak, rate
        left = log(end / peak if direction > 0 else peak / begin)
        for _ in range(_MOST_PANELS):
            if not any_lane(left > 0.0):
                break
            width = minimum(_REACH / local, left)
            n, last = _order(width * local), splat(0.0)
            for k in range(n):
                node = t * exp(direction * width * _RULES[0, n, k])
                height = maximum(ramp[1] + ramp[2] * (node - ramp[0]), 0.0)
                terms = _over_starts(node, response, z, sz, a, v, sv)
                terms = _weigh(terms, height, ramp[2], ramp[3] + ramp[4] * height)
                result, last = _add(result, terms, node * width * _RULES[1, n, k])
                last *= node
            t *= exp(direction * width)
            left = where(last * width > _NEGLIGIBLE * result.factor, left - width, 0.0)
            local = _time_rate(t, centre, sz, a, drift, sv)
    return _add(earlier, result, where(live, 1.0, 0.0))[0]


@routine
def _one_bound(low: Vec, high: Vec, response: Vec, st0: Vec, p: Vecs) -> Sum:
    """Return the probability that decision time plus jitter lies in ``[low, high]``.

    As a function of decision time, the chance of that is a trapezoid.
    """
    zero, half, point = splat(0.0), 0.5 * st0, low == high
    jitter, narrow = st0 > 0.0, high - low < st0
    slope = where(jitter, 1.0 / st0, 0.0)
    rise, fall = minimum(low + half, high - half), maximum(low + half, high - half)
    height = where(point, slope, where(narrow, (high - low) * slope, 1.0))
    plateau = zero, height, zero, zero, where(narrow, -slope, 0.0)
    result = _over_times(rise, fall, plateau, response, p, _empty())
    box = point | ~jitter
    for sign in (1.0, -1.0):
        edge, foot = (rise, low - half) if sign > 0 else (fall, high + half)
        ramped = ~box & (abs(foot) < 1e30)
        if any_lane(ramped):
            edge_, foot_ = where(ramped, edge, 0.0), where(ramped, foot, 0.0)
            ramp = foot_, zero, sign * slope, 0.5 * slope, -slope
            begin, end = minimum(foot_, edge_), maximum(foot_, edge_)
            result = _over_times(begin, end, ramp, response, p, result)
        # The edges of a box carry its derivatives, and a box without width is the density itself.
        sharp = box & (edge > 0.0) & (edge < 1e30)
        if any_lane(sharp):
            terms = _over_starts(where(sharp, edge, 1.0), response, p[0], p[1], p[2], p[3], p[4])
            bare = point & ~jitter
            d_t0 = where(bare, -0.5 * terms.slopes[0] / terms.factor, sign * height)
            terms = _weigh(terms, where(bare, 0.5, 0.0), d_t0, where(jitter, 0.5 * height, 0.0))
            result = _add(result, terms, where(sharp, 1.0, 0.0))[0]
    return result


@routine
def probability(low: Vec, high: Vec, response: Vec, st0: Vec, p: Vecs) -> tuple[Vec, Vec, Vecs]:
    """Return exponent, factor, and the log's derivatives in t0, st0, z, sz, a, v and sv.

    ``low`` and ``high`` are RTs less ``t0``, and ``p`` holds z, sz, a, v and sv.
    """
    z, sz, a, v, sv = p
    p = z, minimum(sz, 2.0 * minimum(z, 1.0 - z) * (1.0 - _LEAST_GAP)), a, v, sv
    st0, either = where(st0 < _LEAST_ST0, 0.0, st0), response == 0.0
    result = _one_bound(low, high, where(either, 1.0, response), st0, p)
    if any_lane(either):
        low, high = where(either, low, -1e30), where(either, high, -1e30)
        other = _one_bound(low, high, splat(-1.0), st0, p)
        result = _add(result, other, where(either, 1.0, 0.0))[0]
    possible = result.factor > 0.0
    slopes = vectors.scale_each(where(possible, 1.0 / result.factor, 0.0), result.slopes)
    return where(possible, result.exponent, -math.inf), where(possible, result.factor, 1.0), slopes
