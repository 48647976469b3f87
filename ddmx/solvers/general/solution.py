"""Solve one cell: mesh, march, interpolate, and refine until the result can be trusted."""

import math
from typing import NamedTuple

from ddmx.solvers.compiled.decorators import routine
from ddmx.solvers.compiled.vectors import Vec, splat
from ddmx.solvers.general import memory as at
from ddmx.solvers.general.density import integrals
from ddmx.solvers.general.density.approach import approach
from ddmx.solvers.general.density.curve import Curve, build_curve, log_density
from ddmx.solvers.general.density.integrals import FOREVER, integrate
from ddmx.solvers.general.levels import DEEPEST_DIP, LEVELS
from ddmx.solvers.general.memory import KNOT, MAX_SNAPSHOTS, PIECE, knot_at
from ddmx.solvers.general.pde.mesh import build_mesh
from ddmx.solvers.general.pde.stepping import Run, march
from ddmx.solvers.general.rows import Rows, base
from ddmx.solvers.general.tabulation.field import GAP, Field

CDF_TOLERANCE = 2e-5  # how closely two levels must agree; both tolerances are judgements
DENSITY_TOLERANCE = 3e-4
"""For density × time since the start or the last rough time; relative where that exceeds 1."""


class Solution(NamedTuple):
    """The lower and upper curves, valid up to ``reach``, which is 0 on failure."""

    curves: tuple[Curve, Curve]
    reach: float
    left: Vec
    """The probability of not having ended by ``reach``."""


@routine
def _choose_snapshots(work: Rows, knots: int) -> int:
    """Pick times that span the life of a run, and the stretches between rough times."""
    count, target = 1, 0.7
    for k in range(knots - 1):
        knot = knot_at(work, k)
        left = 1 - base(knot[at.ABSORBED] + knot[at.ABSORBED + 1])
        due = left < target or k == knots - 2 or base(knot[KNOT + at.SINCE] - knot[at.SINCE]) > 0
        if due and left > 1e-3 and count < MAX_SNAPSHOTS:
            work[at.SNAPSHOTS + count] = knot[at.TIME] * (1 - 1e-7)
            count, target = count + 1, min(target, 0.3 * left)
    return count


@routine
def _run(field: Field, work: Rows, brief: float, horizon: float, level: int) -> Run:
    """March on a mesh for time zero, and again if changing dynamics turn out to need more."""
    work[at.SNAPSHOTS] = 0.0
    run, snapshots, used = Run(0, splat(0.0), False), 1, 0
    for _ in range(2 if field.moving else 1):
        elements = build_mesh(field, work, snapshots, brief, level)
        if elements == 0:
            return Run(0, splat(0.0), False)
        if elements > used:
            run, used = march(field, work, elements, brief, horizon, level), elements
            snapshots = _choose_snapshots(work, run.knots) if field.moving else 1
    return run


@routine
def _solve_at(field: Field, work: Rows, horizon: float, level: int, slot: int) -> Solution:
    ways = approach(field, work, 0, level), approach(field, work, 1, level)
    gap, rows = base(work[at.FRAME + GAP]), work + (at.CURVES + 2 * slot * at.CURVE)
    failure = Solution((Curve(rows, 0), Curve(rows, 0)), 0.0, splat(0.0))
    brief, slower = min(ways[0].brief, ways[1].brief), max(ways[0].onset, ways[1].onset)
    if not (gap > 0 and 0 < brief <= slower < math.inf):
        return failure
    run = _run(field, work, brief, max(horizon, 16 * slower), level)
    if run.knots == 0:
        return failure
    lower, lower_dip = build_curve(work, rows, run.knots, 0, ways[0], level)
    upper, upper_dip = build_curve(work, rows + at.CURVE, run.knots, 1, ways[1], level)
    if not max(lower_dip, upper_dip) < DEEPEST_DIP[level]:
        return failure
    knot = knot_at(work, run.knots - 1)
    for side in range(2 if field.moving else 0):
        # With one knot a step, the steps' own totals are more accurate than the curves'.
        integrals.rescale(upper if side else lower, knot[at.TIME], knot[at.ABSORBED + side])
    if run.finished:
        return Solution((lower, upper), FOREVER, splat(0.0))
    t = base(knot[at.TIME])
    # Bounds that recede can outrun the process for good.
    escaped = t > 30 and base(work[at.FRAME + GAP]) > 4 * gap
    escaped &= abs(base(knot[at.FLUX] + knot[at.FLUX + 1])) * t < 1e-7
    return Solution((lower, upper), FOREVER if escaped else t, run.left)


@routine
def _agree(coarse: Solution, fine: Solution, horizon: float) -> bool:
    """Compare CDFs and densities at the finer knots."""
    until = min(coarse.reach, fine.reach, horizon)
    for side in range(2):
        one, other = coarse.curves[side], fine.curves[side]
        low, difference, guess = splat(0.0), 0.0, 0
        for index in range(other.last + 1):
            high = splat(min(base(integrals.piece_end(other, index)), until))
            masses = integrate(one, low, high, guess)[0], integrate(other, low, high, index)[0]
            difference += base(masses[0] - masses[1])
            if not abs(difference) < CDF_TOLERANCE:
                return False
            if base(high) >= until:
                break
            t = 0.5 * (low + high)
            guess = integrals.find_piece(one, base(t), guess)
            age = base(t - other.rows[index * PIECE + at.ORIGIN] if index < other.last else t)
            height = math.exp(base(log_density(other, index, t))) * age
            error = math.exp(base(log_density(one, guess, t))) * age - height
            if not abs(error) < DENSITY_TOLERANCE * max(height, 1.0):
                return False
            low = high
    return True


@routine
def solve(field: Field, work: Rows, horizon: float, level: int, verify: bool) -> Solution:
    """Return the first solution found from ``level`` up; to verify, one that the next confirms."""
    nothing = Solution((Curve(work, 0), Curve(work, 0)), 0.0, splat(0.0))
    previous = nothing
    for attempt in range(level, LEVELS if verify else min(level + 3, LEVELS)):
        solution = _solve_at(field, work, horizon, attempt, attempt % 2)
        if solution.reach > 0 and not verify:
            return solution
        if min(solution.reach, previous.reach) > 0 and _agree(previous, solution, horizon):
            return previous
        previous = solution
    return nothing
