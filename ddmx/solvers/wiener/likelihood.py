"""Loops over cells and observations that turn Wiener probabilities into log-likelihoods.

Passing None for an output, or for ``integrate``, removes that code when numba compiles.
"""

import math

import numpy as np

from ddmx.arrays import Floats
from ddmx.solvers.compiled import vectors
from ddmx.solvers.compiled.decorators import inline, kernel
from ddmx.solvers.compiled.exp_log import LN2, exp_above, log
from ddmx.solvers.compiled.vectors import LANES, Vec, Vecs, any_lane, load, splat, store, where
from ddmx.solvers.contract import NOISE, P_OUTLIER, ST0, SZ, T0, A, Cells, Observations, Z
from ddmx.solvers.wiener.density import density
from ddmx.solvers.wiener.quadrature import probability

# The DDM's own rows follow the last of those that every diffusion has.
V, V_BIAS, SV = range(NOISE + 1, NOISE + 4)
ROWS = SV + 1


@inline
def read(values: Floats, cell: int, count: int | None) -> Vecs:
    """Return the parameters at unit noise: of one cell, or of ``count`` cells side by side."""

    def row(index: int) -> Vec:
        if count is None:
            return splat(values[index, cell])
        return load(values, index * values.shape[1] + cell, count)

    scale = 1.0 / row(NOISE)
    a, v, sv = row(A) * scale, (row(V) + row(V_BIAS)) * scale, row(SV) * scale
    return row(P_OUTLIER), row(T0), row(ST0), row(Z), row(SZ), a, v, sv, scale


@inline
def _likelihood(
    seen: Vecs, live: Vec, p: Vecs, integrate: bool | None
) -> tuple[Vec, Vec, Vec, Vec, Vecs]:
    """Return the likelihood with lapses as exponent and factor, and the parts of its gradient.

    Those are the log's derivative in ``p_outlier``, the share of the likelihood that is not from
    lapses, and the derivatives of the log without lapses, ordered as by `probability`.
    """
    low, high, response, _, lapse = seen
    p_outlier, t0, st0, z, sz, a, v, sv, _ = p
    t, zero = low - t0, splat(0.0)
    if integrate is not None and any_lane(live & ((st0 + sz > 0.0) | (high > low))):
        begin, end = where(live, t, -1e30), where(live, high - t0, -1e30)
        exponent, f, slopes = probability(begin, end, response, st0, (z, sz, a, v, sv))
        possible = exponent > -math.inf
    else:
        possible = (t > 0.0) & (t < math.inf)
        t = where(possible, t, 1.0)
        exponent, f, d_t, d_z, d_a, d_v, d_sv = density(t, response, z, a, v, sv)
        exponent = where(possible, exponent, -math.inf)
        slopes = -d_t, zero, d_z, zero, d_a, d_v, d_sv

    # Lapses keep the likelihood from underflowing. Without them the exponent stays in log space.
    floor = p_outlier * lapse
    floored = floor > 0.0
    if any_lane(floored):
        f = where(floored, where(possible, f * exp_above(exponent, -300.0), 0.0), f)
    own = (1.0 - p_outlier) * f
    mixed = own + floor
    inverse = where(live, 1.0 / mixed, 0.0)
    share = where(possible, own * inverse, 0.0)
    d_p = (where(floored, lapse, 0.0) - f) * inverse
    return where(live & ~floored, exponent, 0.0), where(live, mixed, 1.0), d_p, share, slopes


@inline
def by_row(d_p: Vec, slopes: Vecs, p: Vecs) -> Vecs:
    """Undo the scaling to unit noise, and order the derivatives like the rows of ``values``."""
    d_t0, d_st0, d_z, d_sz, d_a, d_v, d_sv = slopes
    a, v, sv, scale = p[5], p[6], p[7], p[8]
    d_a, d_v, d_sv = d_a * scale, d_v * scale, d_sv * scale
    return d_p, d_t0, d_st0, d_z, d_sz, d_a, -(a * d_a + v * d_v + sv * d_sv), d_v, d_v, d_sv


@inline
def _load(seen: Observations, start: int, count: int, integrate: bool | None) -> Vecs:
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
    written, size, zero = 0, seen.low.size, splat(0.0)
    for cell in range(cells.begin.size):
        p, end = read(values, cell, None), cells.end[cell]
        sum_d_p, sums = zero, (zero, zero, zero, zero, zero, zero, zero)
        # A running product, kept in range, spares a logarithm per observation.
        logs, product = zero, splat(1.0)
        for start in range(cells.begin[cell], end, LANES):
            lanes = _load(seen, start, size - start, integrate)
            live = vectors.lane_numbers() < end - start
            exponent, factor, d_p, share, slopes = _likelihood(lanes, live, p, integrate)
            if gradient is None:
                store(out, written, end - start, exponent + log(factor))
                written += min(end - start, LANES)
                continue
            weight = where(live, lanes[3], 0.0)
            sum_d_p += weight * d_p
            sums = vectors.add_each(sums, vectors.scale_each(weight * share, slopes))
            if integrate is None:
                product, doublings = vectors.split(product * factor)
                logs += exponent + LN2 * doublings
            else:
                logs += where(live, lanes[3] * (exponent + log(factor)), 0.0)
        if gradient is not None:
            out[cell] = vectors.total(logs + log(product))
            rows = by_row(sum_d_p, sums, p)
            for row in range(ROWS):
                gradient[row, cell] = vectors.total(rows[row])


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
        live = vectors.lane_numbers() < count
        p = read(values, cell, count)
        # Spare lanes load as 1, which would put their start on the bound.
        z = vectors.minimum(p[3], where(live, 1.0, 0.5))
        p = p[0], p[1], p[2], z, p[4], p[5], p[6], p[7], p[8]
        exponent, factor, d_p, share, slopes = _likelihood(lanes, live, p, integrate)
        if gradient is None:
            store(out, cell, count, exponent + log(factor))
            continue
        store(out, cell, count, lanes[3] * (exponent + log(factor)))
        rows = by_row(lanes[3] * d_p, vectors.scale_each(lanes[3] * share, slopes), p)
        for row in range(ROWS):
            store(gradient, row * gradient.shape[1] + cell, count, rows[row])
