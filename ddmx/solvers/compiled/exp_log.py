"""Elementary functions on vectors, good to about 1e-14."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ddmx.arrays import Floats
from ddmx.solvers.compiled.decorators import inline
from ddmx.solvers.compiled.vectors import Vec, maximum, minimum, shift_bits, splat, split, where

LN2 = math.log(2)
_LN2_HEAD = math.floor(LN2 * 2**32) / 2**32
_LN2_TAIL = 1.9082149292705877e-10
# Adding this rounds to a whole number k and leaves k + 1023 in the lowest bits.
_ROUND = 1.5 * 2**52 + 1023
_E = tuple(1 / math.factorial(k) for k in range(12))
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10))


@inline
def _reduce(x: Vec) -> tuple[Vec, Vec]:
    """Return ``s`` and ``p`` with ``exp(x) = s * (1 + p)``."""
    rounded = x * (1 / LN2) + _ROUND
    k = rounded - _ROUND
    r = x - k * _LN2_HEAD - k * _LN2_TAIL
    r2 = r * r
    even = _E[2] + r2 * (_E[4] + r2 * (_E[6] + r2 * (_E[8] + r2 * _E[10])))
    odd = _E[3] + r2 * (_E[5] + r2 * (_E[7] + r2 * (_E[9] + r2 * _E[11])))
    return shift_bits(rounded), r + r2 * (even + r * odd)


@inline
def exp_above(x: Vec, least: float) -> Vec:
    """Return ``exp(max(x, least))`` for ``x`` below 709. A floor keeps products normal."""
    scale, p = _reduce(maximum(x, least))
    return scale + scale * p


@inline
def exp(x: Vec) -> Vec:
    """Return ``exp(x)`` for ``x`` below 709, and about 1e-304 where that is more."""
    return exp_above(x, -700.0)


@inline
def expm1(x: Vec) -> Vec:
    """Return ``exp(x) - 1`` for ``x`` below 709."""
    scale, p = _reduce(maximum(x, -40.0))
    return (scale - 1.0) + scale * p


@inline
def log(x: Vec) -> Vec:
    """Return the logarithm of positive, finite, normal ``x``."""
    m, e = split(x)
    high = m > math.sqrt(2.0)
    m, e = where(high, 0.5 * m, m), where(high, e + 1.0, e)
    s = (m - 1.0) / (m + 1.0)
    y = s * s
    y2 = y * y
    even = 2 + y2 * (2 / 5 + y2 * (2 / 9 + y2 * (2 / 13 + y2 * (2 / 17))))
    odd = 2 / 3 + y2 * (2 / 7 + y2 * (2 / 11 + y2 * (2 / 15)))
    return e * LN2 + s * (even + y * odd)


@inline
def _sine(x: Vec) -> Vec:
    y = x * x
    y2 = y * y
    even = _SINE[0] + y2 * (_SINE[2] + y2 * (_SINE[4] + y2 * (_SINE[6] + y2 * _SINE[8])))
    odd = _SINE[1] + y2 * (_SINE[3] + y2 * (_SINE[5] + y2 * (_SINE[7] + y2 * _SINE[9])))
    return x * (even + y * odd)


@inline
def sin_cos_pi(x: Vec) -> tuple[Vec, Vec]:
    """Return the sine and cosine of ``pi * x`` for ``x`` in [0, 1]."""
    return _sine(minimum(x, 1.0 - x)), _sine(0.5 - x)


def _tail_series() -> Floats:
    """Return ``(x + shift) * normal_tail(x)`` as a polynomial in ``(x - shift) / (x + shift)``.

    That product is smooth and nearly flat out to infinity, so one interpolant serves every ``x``.
    """

    def product(y: float) -> float:
        x = fraction = _TAIL_SHIFT * (1 + y) / (1 - y)
        if x < 3:
            return (x + _TAIL_SHIFT) * math.exp(x * x / 2) * math.erfc(x / math.sqrt(2)) / 2
        for k in range(80, 0, -1):  # Laplace's continued fraction, which cannot overflow
            fraction = x + k / fraction
        return (x + _TAIL_SHIFT) / (fraction * math.sqrt(2 * math.pi))

    series = Chebyshev.interpolate(np.vectorize(product), 19)
    return series.convert(kind=Polynomial).coef.astype(float)


_TAIL_SHIFT = 6.0  # a judgement, like the degree; the tests hold the result to 1e-13
_TAIL = _tail_series()


@inline
def normal_tail(x: Vec) -> Vec:
    """Return ``exp(x² / 2)`` times the chance that a standard normal exceeds ``x`` >= 0."""
    inverse = 1.0 / (x + _TAIL_SHIFT)
    y = (x - _TAIL_SHIFT) * inverse
    y2, even, odd = y * y, splat(_TAIL[18]), splat(_TAIL[19])
    for k in range(16, -1, -2):
        even, odd = _TAIL[k] + y2 * even, _TAIL[k + 1] + y2 * odd
    return (even + y * odd) * inverse
