"""Loops over cells and observations that turn Wiener probabilities into log-likelihoods.

Passing None for an output, or for ``integrate``, removes that code when numba compiles.
"""

import math

import numpy as np

from ddmx.arrays import Floats
from ddmx.solvers.compiled.decorators import inline, kernel
from ddmx.solvers.compiled.exp_log import LN2, exp_above, log
from ddmx.solvers.compiled.vectors import (
    LANES,
    Vec,
    any_lane,
    lane_numbers,
    load,
    minimum,
    splat,
    split,
    store,
    total,
    where,
)
from ddmx.solvers.contract import (
    DIFFUSION_ROWS,
    NOISE,
    P_OUTLIER,
    ST0,
    SZ,
    T0,
    A,
    Cells,
    Observations,
    Z,
)
from ddmx.solvers.wiener.density import density
from ddmx.solvers.wiener.quadrature import probability

V, V_BIAS, SV = range(len(DIFFUSION_ROWS), len(DIFFUSION_ROWS) + 3)
ROWS = SV + 1
Lanes = tuple[Vec, ...]


@inline
def read(values: Floats, cell: int, count: int | None) -> Lanes:
    """Return the parameters at unit noise: of one cell, or of ``count`` cells side by side."""

    def row(index: int) -> Vec:
        if count is None:
            return splat(values[index, cell])
        return load(values, index * values.shape[1] + cell, count)

    scale = 1.0 / row(NOISE)
    a, v, sv = row(A) * scale, (row(V) + row(V_BIAS)) * scale, row(SV) * scale
    return row(P_OUTLIER), row(T0), row(ST0), row(Z), row(SZ), a, v, sv, scale


@inline
def _likelihood(seen: Lanes, live: Vec, p: Lanes, integrate: bool | None) -> tuple[Vec, Vec, Lanes]:
    """Return the likelihood with lapses as exponent and factor, and the log's gradient."""
    low, high, response, _, lapse = seen
    p_outlier, t0, st0, z, sz, a, v, sv, _ = p
    t, zero = low - t0, splat(0.0)
    if integrate is not None and any_lane(live & ((st0 + sz > 0.0) | (high > low))):
        begin, end = where(live, t, -1e30), where(live, high - t0, -1e30)
        exponent, f, d_t0, d_st0, d_z, d_sz, d_a, d_v, d_sv = probability(
            begin, end, response, st0, (z, sz, a, v, sv)
        )
        possible = exponent > -math.inf
    else:
        possible = (t > 0.0) & (t < math.inf)
        t = where(possible, t, 1.0)
        exponent, f, d_t, d_z, d_a, d_v, d_sv = density(t, response, z, a, v, sv)
        exponent, d_t0, d_st0, d_sz = where(possible, exponent, -math.inf), -d_t, zero, zero

    # Above a floor of lapses the exponent can be spent; without one it stays in log space.
    floor = p_outlier * lapse
    floored = floor > 0.0
    if any_lane(floored):
        f = where(floored, where(possible, f * exp_above(exponent, -300.0), 0.0), f)
    own = (1.0 - p_outlier) * f
    mixed = own + floor
    inverse = where(live, 1.0 / mixed, 0.0)
    share = where(possible, own * inverse, 0.0)
    gradient = (
        (where(floored, lapse, 0.0) - f) * inverse,
        share,
        d_t0,
        d_st0,
        d_z,
        d_sz,
        d_a,
        d_v,
        d_sv,
    )
    return where(live & ~floored, exponent, 0.0), where(live, mixed, 1.0), gradient


@inline
def _accumulate(sums: Lanes, gradient: Lanes, weight: Vec) -> Lanes:
    share = weight * gradient[1]
    return (
        sums[0] + weight * gradient[0],
        sums[1] + share * gradient[2],
        sums[2] + share * gradient[3],
        sums[3] + share * gradient[4],
        sums[4] + share * gradient[5],
        sums[5] + share * gradient[6],
        sums[6] + share * gradient[7],
        sums[7] + share * gradient[8],
    )


@inline
def _zeros() -> Lanes:
    zero = splat(0.0)
    return zero, zero, zero, zero, zero, zero, zero, zero


@inline
def by_row(sums: Lanes, p: Lanes) -> Lanes:
    """Undo the scaling to unit noise, and order the derivatives like the rows of ``values``."""
    d_p, d_t0, d_st0, d_z, d_sz, d_a, d_v, d_sv = sums
    a, v, sv, scale = p[5], p[6], p[7], p[8]
    d_a, d_v, d_sv = d_a * scale, d_v * scale, d_sv * scale
    return d_p, d_t0, d_st0, d_z, d_sz, d_a, -(a * d_a + v * d_v + sv * d_sv), d_v, d_v, d_sv


@inline
def _load(seen: Observations, start: int, count: int, integrate: bool | None) -> Lanes:
    """Return observations, with the response as a side: -1, +1, or 0 for none."""
    low, side = load(seen.low, start, count), 2.0 * load(seen.response, start, count) - 1.0
    high, weight = low, splat(1.0)
    if integrate is not None:
        high, weight = load(seen.high, start, count), load(seen.weight, start, count)
        side = where(side < -1.0, 0.0, side)
    return low, high, side, weight, load(seen.lapse, start, count)


@kernel
def by_cell(
    values: Floats,
    seen: Observations,
    cells: Cells,
    integrate: bool | None,
    out: Floats,
    gradient: Floats | None,
) -> None:
    """Fill ``out`` and ``gradient`` per cell or, without a gradient, ``out`` per observation."""
    written, size = 0, seen.low.size
    for cell in range(cells.begin.size):
        p, sums, end = read(values, cell, None), _zeros(), cells.end[cell]
        # A running product, kept in range, spares a logarithm per observation.
        logs, product = splat(0.0), splat(1.0)
        for start in range(cells.begin[cell], end, LANES):
            lanes = _load(seen, start, size - start, integrate)
            live = lane_numbers() < end - start
            exponent, factor, slopes = _likelihood(lanes, live, p, integrate)
            if gradient is None:
                store(out, written, end - start, exponent + log(factor))
                written += min(end - start, LANES)
                continue
            sums = _accumulate(sums, slopes, where(live, lanes[3], 0.0))
            if integrate is None:
                product, doublings = split(product * factor)
                logs += exponent + LN2 * doublings
            else:
                logs += where(live, lanes[3] * (exponent + log(factor)), 0.0)
        if gradient is not None:
            out[cell] = total(logs + log(product))
            rows = by_row(sums, p)
            for row in range(ROWS):
                gradient[row, cell] = total(rows[row])


@kernel
def by_trial(
    values: Floats,
    seen: Observations,
    cells: Cells,
    integrate: bool | None,
    out: Floats,
    gradient: Floats | None,
) -> None:
    """Do the work of `by_cell` for cells of one observation each, a cell to a lane."""
    size, buffer = cells.begin.size, np.ones((5, LANES))
    gathered = Observations(buffer[0], buffer[1], buffer[2], buffer[3], buffer[4])
    for cell in range(0, size, LANES):
        count, first, gaps = min(size - cell, LANES), cells.begin[cell], 0
        for lane in range(count):
            gaps |= cells.begin[cell + lane] - first - lane
        if gaps:
            for lane in range(count):
                for field in range(5):
                    buffer[field, lane] = seen[field][cells.begin[cell + lane]]
            lanes = _load(gathered, 0, count, integrate)
        else:
            lanes = _load(seen, first, count, integrate)
        live = lane_numbers() < count
        p = read(values, cell, count)
        p = p[0], p[1], p[2], minimum(p[3], where(live, 1.0, 0.5)), p[4], p[5], p[6], p[7], p[8]
        exponent, factor, slopes = _likelihood(lanes, live, p, integrate)
        if gradient is None:
            store(out, cell, count, exponent + log(factor))
            continue
        store(out, cell, count, lanes[3] * (exponent + log(factor)))
        rows = by_row(_accumulate(_zeros(), slopes, lanes[3]), p)
        for row in range(ROWS):
            store(gradient, row * gradient.shape[1] + cell, count, rows[row])
