"""Follow the probability through time, recording the flux through the bounds at knots.

Step lengths are powers of 2**(1/4), so they stay put as the parameters move a little.
"""

import math
from typing import NamedTuple

from ddmx.solvers.compiled.decorators import routine
from ddmx.solvers.compiled.vectors import Vec, splat
from ddmx.solvers.general import memory as at
from ddmx.solvers.general.levels import STEP_ERROR, STEP_SHARE
from ddmx.solvers.general.memory import DEGREE, MAX_KNOTS, knot_at
from ddmx.solvers.general.pde.elements import assemble, locate_nodes, release
from ddmx.solvers.general.pde.schemes import accept, moving_step, steady_step
from ddmx.solvers.general.rows import Rows, base
from ddmx.solvers.general.tabulation.field import GAP, Field, edge, freeze, is_rough

_NEGLIGIBLE = 1e-8  # the probability left at which a run ends; a judgement
_LONGEST_DECAY = 4.0  # e-folds of decay that a step may span, over `STEP_SHARE`; a judgement
_MOVING_ERROR = 0.035  # the share of `STEP_ERROR` for changing dynamics, tuned together with it
_CLOSING = 0.25  # how much of the gap may close in a step, over `STEP_SHARE`; a judgement


class Run(NamedTuple):
    """The number of knots (0 on failure), the probability left, and whether it has run out."""

    knots: int
    left: Vec
    finished: bool


@routine
def _size(rows: Rows, first: int, end: int) -> float:
    """Return the largest partial sum, which discounts ripples as the bounds do."""
    running, most = 0.0, 0.0
    for i in range(first, end):
        running += base(rows[i])
        most = max(most, abs(running))
    return most if running == running else math.inf


@routine
def _round(h: float) -> float:
    return 2.0 ** (math.floor(4 * math.log2(h) + 1e-6) / 4)


@routine
def _record(work: Rows, last: int, index: int, added: int, t: Vec, h: Vec, since: Vec) -> None:
    """Complete the ``added`` knots of an accepted step."""
    for k in range(added):
        knot = knot_at(work, index + k)
        knot[at.TIME], knot[at.SINCE] = t + h * ((k + 1) / added), since
        for side in range(2):
            before = knot_at(work, index - 1)[at.ABSORBED + side] if index else splat(0.0)
            knot[at.ABSORBED + side] = before + work[at.NEXT + side * last] * ((k + 1) // added)


@routine
def _next_length(h: float, excess: float, age: float, hazard: float, level: int) -> float:
    growth = min(0.9 * (excess + 1e-9) ** -0.22, 2.0)
    share = STEP_SHARE[level]
    return _round(min(h * growth, share * age, _LONGEST_DECAY * share / (hazard + 1e-300)))


@routine
def _ended(work: Rows, last: int, knots: int, finished: bool) -> Run:
    left = splat(0.0)
    for i in range(1, last):
        left += work[at.STATE + i]
    return Run(knots, left, finished)


@routine
def _hazard(work: Rows, index: int, left: float) -> float:
    knot = knot_at(work, index - 1)
    return abs(base(knot[at.FLUX] + knot[at.FLUX + 1])) / (left + 1e-300)


@routine
def _march_steady(work: Rows, elements: int, brief: float, horizon: float, level: int) -> Run:
    last, shortest = elements * DEGREE, _round(0.8 * STEP_SHARE[level] * brief)
    t, h, factored, index, left, hazard = 0.0, shortest, 0.0, 0, 1.0, 0.0
    while index < MAX_KNOTS:
        steady_step(work, elements, splat(h), h == factored, knot_at(work, index))
        factored = h
        excess = _size(work + at.ERROR, 0, last + 1) / (STEP_ERROR[level] * left**0.75)
        if not excess < math.inf:
            break
        if excess > 4 and h > shortest:
            h = max(_round(0.7 * h), shortest)
            continue
        _record(work, last, index, 2, splat(t), splat(h), splat(0.0))
        accept(work, elements, False)
        t, index, left, before = t + h, index + 2, _size(work + at.STATE, 1, last), hazard
        hazard = _hazard(work, index, left)
        # Once one mode is left, the density is exponential for ever.
        one_mode = left < 1e-2 and abs(hazard - before) < STEP_ERROR[level] * hazard
        finished = t > 3 * brief and (left < _NEGLIGIBLE or one_mode)
        if finished or t > 2 * horizon:
            return _ended(work, last, index, finished)
        h = max(_next_length(h, excess, t, hazard, level), shortest)
    return Run(0, splat(0.0), False)


@routine
def _gap(field: Field, work: Rows, panel: int, t: Vec) -> float:
    freeze(field, work, panel, t)
    return base(work[at.FRAME + GAP])


@routine
def _fit_step(field: Field, work: Rows, panel: int, t: Vec, h: float, level: int) -> Vec:
    """Shorten a step to end on the panel's edge, and well before the bounds meet."""
    end = edge(field.time, panel + 1)
    h = min(h, STEP_SHARE[level] * base(end - edge(field.time, panel)))
    least = (1 - _CLOSING * STEP_SHARE[level]) * _gap(field, work, panel, t)
    while h > 1e-300 and not _gap(field, work, panel, splat(min(base(t) + h, base(end)))) > least:
        h *= 0.7
    steps = math.ceil(min(base(end - t) / h, 4.0) - 1e-6)
    return splat(h) if steps > 3 else (end - t) / max(steps, 1)


@routine
def _march_moving(field: Field, work: Rows, elements: int, brief: float, level: int) -> Run:
    last, t, since, panel, index, left = elements * DEGREE, splat(0.0), splat(0.0), 0, 0, 1.0
    shortest = _round(0.5 * STEP_SHARE[level] * brief)
    h, fresh = shortest * STEP_SHARE[level] / 8, True
    for _ in range(4 * MAX_KNOTS):
        step = _fit_step(field, work, panel, t, h, level)
        moving_step(field, work, elements, panel, t, step, fresh, knot_at(work, index))
        allowed = _MOVING_ERROR * STEP_ERROR[level] * left**0.5
        excess = _size(work + at.ERROR, 0, last + 1) / allowed
        if not excess < math.inf or index >= MAX_KNOTS:
            break
        early = base(t - since) < 4 * shortest
        if excess > 4 and not early:
            h = _round(0.6 * base(step))
            continue
        _record(work, last, index, 1, t, step, since)
        accept(work, elements, True)
        t, index, left, fresh = t + step, index + 1, _size(work + at.STATE, 1, last), False
        if left < _NEGLIGIBLE:
            return _ended(work, last, index, True)
        h = _next_length(base(step), excess, base(t - since), _hazard(work, index, left), level)
        h = shortest if early else h
        if base(edge(field.time, panel + 1) - t) < 1e-6 * base(step):
            panel += 1
            if panel == field.time.panels:
                return _ended(work, last, index, False)
            if is_rough(field.time, panel):
                shortest = _round(0.1 * STEP_SHARE[level] ** 2 * min(brief, 0.01))
                since, h, fresh = t, shortest / 4, True
    return Run(0, splat(0.0), False)


@routine
def march(field: Field, work: Rows, elements: int, brief: float, horizon: float, level: int) -> Run:
    """Solve on the current mesh until the probability runs out or the horizon is passed."""
    locate_nodes(field, work, elements)
    release(field, work, elements)
    if field.moving:
        return _march_moving(field, work, elements, brief, level)
    assemble(field, work, elements)
    return _march_steady(work, elements, brief, horizon, level)
