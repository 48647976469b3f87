"""Evaluate one cell's tabulated dynamics inside compiled code.

The state is ``y``, which runs from 0 at the lower bound to 1 at the upper, wherever they are.
"""

from typing import NamedTuple

from ddmx.solvers.compiled.decorators import inline, routine
from ddmx.solvers.compiled.vectors import Vec, splat
from ddmx.solvers.general.memory import BASIS, DRIFT_LINE, FRAME, NOISE_LINE, SAMPLES
from ddmx.solvers.general.polynomials import SAMPLE_NODES, SAMPLE_SCALES, lagrange
from ddmx.solvers.general.rows import Rows, base

GAP, LOWER_SPEED, GAP_SPEED = range(3)


class Sheet(NamedTuple):
    """Samples on (time, state). An axis of length 1 stands for a constant."""

    rows: Rows
    times: int
    states: int


class Axis(NamedTuple):
    """Panels. Row ``2 i`` is edge ``i``; the next is nonzero if the dynamics are rough there."""

    rows: Rows
    panels: int


class Field(NamedTuple):
    """The dynamics of one cell. ``frame`` has the three columns named above."""

    drift: Sheet
    noise: Sheet
    frame: Sheet
    state: Axis
    time: Axis
    start: Rows
    moving: bool


@inline
def edge(axis: Axis, index: int) -> Vec:
    """Return the position of an edge."""
    return axis.rows[2 * index]


@inline
def is_rough(axis: Axis, index: int) -> bool:
    """Return whether the dynamics have a step or a kink at an edge."""
    return base(axis.rows[2 * index + 1]) > 0


@routine
def find_panel(axis: Axis, position: float) -> int:
    """Return the panel that holds ``position``."""
    panel = 0
    while panel + 1 < axis.panels and base(edge(axis, panel + 1)) <= position:
        panel += 1
    return panel


@routine
def weights_at(axis: Axis, panel: int, position: Vec, out: Rows) -> None:
    """Write the weights that interpolate a panel's samples at ``position``."""
    low = edge(axis, panel)
    lagrange(SAMPLE_NODES, SAMPLE_SCALES, (position - low) / (edge(axis, panel + 1) - low), out)


@inline
def _combine(weights: Rows, samples: Rows, stride: int) -> Vec:
    even, odd = splat(0.0), splat(0.0)
    for j in range(0, SAMPLES, 2):
        even += weights[j] * samples[j * stride]
        odd += weights[j + 1] * samples[(j + 1) * stride]
    return even + odd


@routine
def _slice(sheet: Sheet, panel: int, weights: Rows, out: Rows) -> None:
    samples = sheet.rows + panel * SAMPLES * sheet.states
    for i in range(sheet.states):
        out[i] = sheet.rows[i] if sheet.times == 1 else _combine(weights, samples + i, sheet.states)


@routine
def freeze(field: Field, work: Rows, panel: int, t: Vec) -> None:
    """Set the time to which `coefficients` and ``work[FRAME]`` refer."""
    if field.moving:
        weights_at(field.time, panel, t, work + BASIS)
    _slice(field.drift, panel, work + BASIS, work + DRIFT_LINE)
    _slice(field.noise, panel, work + BASIS, work + NOISE_LINE)
    _slice(field.frame, panel, work + BASIS, work + FRAME)


@inline
def coefficients(field: Field, work: Rows, panel: int, weights: Rows, y: Vec) -> tuple[Vec, Vec]:
    """Return ``m / D`` and ``1 / D``, where ``dy = m dt + sqrt(2 D) dW``."""
    drift, noise = work[DRIFT_LINE], work[NOISE_LINE]
    if field.drift.states > 1:
        drift = _combine(weights, work + (DRIFT_LINE + panel * SAMPLES), 1)
    if field.noise.states > 1:
        noise = _combine(weights, work + (NOISE_LINE + panel * SAMPLES), 1)
    gap = work[FRAME + GAP]
    scale = 2.0 * gap / (noise * noise)
    return (drift - work[FRAME + LOWER_SPEED] - y * work[FRAME + GAP_SPEED]) * scale, gap * scale


@routine
def coefficients_at(field: Field, work: Rows, y: Vec) -> tuple[Vec, Vec]:
    """Return `coefficients` at any state."""
    panel = find_panel(field.state, base(y))
    if field.drift.states > 1 or field.noise.states > 1:
        weights_at(field.state, panel, y, work + BASIS)
    return coefficients(field, work, panel, work + BASIS, y)
