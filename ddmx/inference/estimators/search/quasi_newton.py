"""A bounded quasi-Newton method that climbs many small problems in step.

One call of the objective serves every problem that is still moving, which spreads the cost of
Python, and of a plug-in's NumPy code, over all subjects and starts. A problem's path does not
depend on the others.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ddmx.arrays import Bools, Floats, Ints

Objective = Callable[[Floats, Ints], tuple[Floats, Floats]]
"""Takes points and the indices of their problems; returns values and gradients."""

_LONGEST_STEP = 0.5  # in units of ``width``; a judgement
_ARMIJO = 1e-4  # the textbook value (Nocedal and Wright)


class Climb(NamedTuple):
    """Where each problem ended. ``curvature`` approximates the negative Hessian."""

    x: Floats
    value: Floats
    gradient: Floats
    curvature: Floats

    def take(self, rows: np.ndarray) -> "Climb":
        return Climb(*(field[rows] for field in self))

    def put(self, rows: np.ndarray, other: "Climb") -> None:
        for field, new in zip(self, other, strict=True):
            field[rows] = new


def movable(x: Floats, gradient: Floats, low: Floats, high: Floats) -> Bools:
    """Return which coordinates are not pressed against a limit."""
    return ~(((x <= low) & (gradient <= 0)) | ((x >= high) & (gradient >= 0)))


def restrict(matrix: Floats, free: Bools) -> Floats:
    """Replace the rows and columns that are not free by those of the identity."""
    return np.where(free[:, :, None] & free[:, None, :], matrix, np.eye(free.shape[1]))


def newton_step(at: Climb, low: Floats, high: Floats, width: Floats) -> tuple[Floats, Floats]:
    """Return a step that stays within the limits, and the gain that the model predicts."""
    free = movable(at.x, at.gradient, low, high)
    step = np.zeros_like(at.x)
    for _ in range(3):
        # A coordinate that would cross a limit stops on it, and the others are solved again.
        pinned = np.where(free, 0.0, step)
        pull = at.gradient - np.einsum("bij,bj->bi", at.curvature, pinned)
        solved = np.linalg.solve(restrict(at.curvature, free), np.where(free, pull, 0.0)[..., None])
        step = np.where(free, solved[..., 0], pinned)
        inside = np.clip(step, low - at.x, high - at.x)
        crossing = free & (inside != step)
        step, free = inside, free & ~crossing
        if not crossing.any():
            break
    gain = np.einsum("bi,bi->b", at.gradient, step)
    if (downhill := gain <= 0).any():
        plain = at.gradient / np.diagonal(at.curvature, axis1=1, axis2=2)
        step[downhill] = np.clip(plain, low - at.x, high - at.x)[downhill]
        gain = np.einsum("bi,bi->b", at.gradient, step)
    length = np.abs(step / width).max(axis=1, initial=_LONGEST_STEP)
    return step * (_LONGEST_STEP / length)[:, None], gain / 2


def _bfgs(curvature: Floats, step: Floats, change: Floats) -> Floats:
    """Update the curvature, with Powell's damping to keep it positive definite."""
    expected = np.einsum("bij,bj->bi", curvature, step)
    before = np.einsum("bi,bi->b", step, expected)[:, None]
    seen = np.einsum("bi,bi->b", step, change)[:, None]
    trust = np.where(seen < 0.2 * before, 0.8 * before / np.maximum(before - seen, 1e-300), 1.0)
    change = trust * change + (1 - trust) * expected
    added = change / np.sqrt(trust * seen + (1 - trust) * before + 1e-300)
    removed = expected / np.sqrt(before + 1e-300)
    new = curvature + added[:, :, None] * added[:, None] - removed[:, :, None] * removed[:, None]
    new *= 1 + 1e-10 * np.eye(step.shape[1])
    return np.where(np.isfinite(new).all(axis=(1, 2), keepdims=True), new, curvature)


def _evaluate(objective: Objective, x: Floats, rows: Ints) -> tuple[Floats, Floats]:
    value, gradient = objective(x, rows)
    usable = np.isfinite(value) & np.isfinite(gradient).all(axis=1)
    return np.where(usable, value, -np.inf), np.where(usable[:, None], gradient, 0.0)


@np.errstate(all="ignore")
def climb(
    objective: Objective,
    x: Floats,
    limits: tuple[Floats, Floats],
    width: Floats,
    curvature: Floats,
    tolerance: float,
    hopeless: Callable[[Climb, Floats], Bools] | None = None,
    most_steps: int = 400,
) -> Climb:
    """Maximise each row of ``x`` within its limits, until the gain left is below ``tolerance``.

    ``width`` is each coordinate's typical range, and ``curvature`` a first guess. ``hopeless``
    may name problems to abandon, given the present state and each problem's predicted gain.
    """
    low, high = (np.broadcast_to(limit, x.shape) for limit in limits)
    x = np.clip(x, low, high)
    curvature = np.broadcast_to(curvature, (*x.shape, x.shape[1])).copy()
    at = Climb(x, *_evaluate(objective, x, np.arange(len(x))), curvature)
    step, gain = newton_step(at, low, high, width)
    rows = np.flatnonzero((gain > tolerance) & np.isfinite(at.value))
    for _ in range(most_steps):
        if not rows.size:
            break
        old = at.take(rows)
        trial = np.clip(old.x + step[rows], low[rows], high[rows])
        moved = trial - old.x
        value, gradient = _evaluate(objective, trial, rows)
        slope, rise = np.einsum("bi,bi->b", old.gradient, moved), value - old.value
        good = rise > _ARMIJO * slope

        shrink = np.clip(np.nan_to_num(slope / (2 * (slope - rise))), 0.1, 0.5)
        step[rows] *= shrink[:, None]
        gain[rows] = np.where(slope * shrink > tolerance / 100, gain[rows], 0.0)
        if (won := rows[good]).size:
            change = np.where(low[rows] < high[rows], old.gradient - gradient, 0.0)
            learnt = _bfgs(old.curvature[good], moved[good], change[good])
            new = Climb(trial[good], value[good], gradient[good], learnt)
            at.put(won, new)
            step[won], gain[won] = newton_step(new, low[won], high[won], width)
            # The model may be too stiff, so a problem that is still rising goes on.
            gain[won] = np.where(gain[won] > 0, np.maximum(gain[won], rise[good] / 10), 0.0)
        keep = gain[rows] > tolerance
        if hopeless is not None:
            keep &= ~hopeless(at, gain)[rows]
        rows = rows[keep]
    return at


def measure_curvature(
    objective: Objective, x: Floats, limits: tuple[Floats, Floats], steps: Floats
) -> Floats:
    """Return each problem's negative Hessian, from central differences of the gradient."""
    count, size = x.shape
    low, high = (np.broadcast_to(limit, x.shape)[:, None] for limit in limits)
    shifts = np.eye(size) * np.broadcast_to(steps, x.shape)[:, None]
    points = np.stack([np.clip(x[:, None] + sign * shifts, low, high) for sign in (1, -1)])
    rows = np.tile(np.repeat(np.arange(count), size), 2)
    value, gradient = objective(points.reshape(len(rows), size), rows)
    gradient = np.where(np.isfinite(value)[:, None], gradient, np.nan).reshape(points.shape)
    span = np.diagonal(points[0] - points[1], axis1=1, axis2=2)
    curvature = np.nan_to_num((gradient[1] - gradient[0]) / np.where(span, span, np.inf)[..., None])
    return (curvature + curvature.transpose(0, 2, 1)) / 2


def definite(curvature: Floats, width: Floats, least: float) -> Floats:
    """Return the curvature with eigenvalues, in units of ``width``, of at least ``least``."""
    units = np.outer(width, width)
    values, vectors = np.linalg.eigh(curvature * units)
    return (vectors * np.maximum(np.abs(values), least)[..., None, :]) @ vectors.mT / units
