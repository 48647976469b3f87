"""Sample a model's dynamics on panels of state and time, in the layout that the kernels read."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.errors import DdmxError
from ddmx.solvers.compiled.decorators import kernel
from ddmx.solvers.contract import NOISE, SZ, A, Z
from ddmx.solvers.general.memory import MAX_PANELS, SAMPLES
from ddmx.solvers.general.polynomials import SAMPLE_NODES, interpolation
from ddmx.solvers.general.rows import WIDTH
from ddmx.solvers.general.tabulation.dynamics import Dynamical, Dynamics, evaluate
from ddmx.solvers.general.tabulation.panels import STEP, Panels, Probe, locate, subdivide, uncut

_STATE_CHECKS, _TIME_CHECKS = 128, 512  # judgements; a narrower feature can slip between checks
_MOVING_STATE_PANELS = 24  # a judgement that keeps tables over state and time small
_WHOLE = np.array([0.0, 1.0])
_ZERO = np.zeros((1, 1, 1))
# Round numbers are avoided throughout, because that is where users put their steps.
_FIRST_EDGE = 0.26371
_TEST_STATES = np.array([0.0213, 0.2719, 0.5347, 0.7621, 0.9811])[None, :, None]
_BETWEEN = np.array([0.1371, 0.4913, 0.8719])
_TO_BETWEEN = interpolation(SAMPLE_NODES, _BETWEEN)
_TO_ENDS = interpolation(SAMPLE_NODES, _WHOLE)
_SLOPE = interpolation(SAMPLE_NODES, SAMPLE_NODES, derivative=1)


class Tables(NamedTuple):
    """Float arrays on (solve, time or edge, state or column, lane). See `field` for their use."""

    drift: Floats
    noise: Floats
    frame: Floats
    state_edges: Floats
    time_edges: Floats
    start: Floats
    state_panels: Ints
    time_panels: Ints
    moving: bool


@kernel
def _spread(samples: Floats, solves: int, lanes: int) -> Floats:
    """Move the lanes from the first axis to the last. Spare ones repeat lane 0."""
    sets, rows, columns = samples.shape
    out = np.empty((solves, rows, columns, WIDTH))
    for g in range(solves):
        first = g * lanes if sets > 1 else 0
        for i in range(rows):
            for j in range(columns):
                for lane in range(WIDTH):
                    out[g, i, j, lane] = samples[first, i, j]
                for lane in range(1, lanes if sets > 1 else 0):
                    out[g, i, j, lane] = samples[first + lane, i, j]
    return out


@kernel
def _pack(
    drift: Floats, noise: Floats, frame: Floats, state: Floats, time: Floats, columns: Floats
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
    _, solves, lanes = columns.shape
    start = np.empty((solves * lanes, 1, 2))
    for k in range(solves * lanes):
        z, half = columns[Z, k // lanes, k % lanes], columns[SZ, k // lanes, k % lanes] / 2
        start[k, 0, 0], start[k, 0, 1] = max(z - half, 0.0), min(z + half, 1.0)
    return (
        _spread(drift, solves, lanes),
        _spread(noise, solves, lanes),
        _spread(frame, solves, lanes),
        _spread(state, solves, lanes),
        _spread(time, solves, lanes),
        _spread(start, solves, lanes),
    )


def _features(dynamics: Dynamics, columns: Floats, live: Bools | None = None) -> Floats:
    """Stack, without units, the parts of the dynamics that vary along the last axis."""
    a, noise = columns[A, :, None, None], columns[NOISE, :, None, None]
    units = (noise * noise / a, noise, a, a)
    parts = [part / unit for part, unit in zip(dynamics, units, strict=True) if part.shape[2] > 1]
    if live is not None:
        parts = [np.where(live, part, 0.0) for part in parts]
    features = np.ascontiguousarray(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1))
    return features if np.isfinite(features.sum()) else np.where(np.isfinite(features), features, 0)


def _time_probe(model: Dynamical, columns: Floats, sets: Ints, points: Floats) -> Floats:
    chosen = columns[:, sets]
    return _features(evaluate(model, chosen, _TEST_STATES, points[:, None]), chosen)


def _state_probe(
    model: Dynamical, columns: Floats, times: Floats | None, sets: Ints, points: Floats
) -> Floats:
    chosen, t = columns[:, sets], _ZERO if times is None else times[sets, :, None]
    dynamics = evaluate(model, chosen, points[:, None], t)
    return _features(dynamics, chosen, None if times is None else dynamics.gap > 0)


def _axis(
    probe: Probe, columns: Floats, edges: Floats, checks: int, most: int
) -> tuple[Floats, Panels]:
    """Return (position, kind) of each edge in each lane, and the panels of lane 0.

    Each lane finds its own steps, so that their positions have gradients.
    """
    _, solves, lanes = columns.shape
    panels = subdivide(lambda sets, x: probe(sets * lanes, x), solves, edges, checks, most)
    marks = np.empty((solves * lanes, panels.edges.shape[1], 2))
    marks[..., 0], marks[..., 1] = panels.edges.repeat(lanes, 0), panels.kinds.repeat(lanes, 0)
    if lanes > 1 and panels.kinds.any():
        sets, index = np.nonzero(marks[..., 1] == STEP)
        near = marks[sets, index, 0]
        room = np.minimum(near - marks[sets, index - 1, 0], marks[sets, index + 1, 0] - near)
        reach = np.minimum(1e-4, 0.4 * room)
        found, kinds = locate(probe, sets, near - reach, near + reach)
        marks[sets, index, 0] = np.where(kinds == STEP, found, near)
    return marks, panels


def _points(edges: Floats, unit: Floats) -> Floats:
    """Place ``unit`` points on every panel."""
    low = edges[:, :-1, None]
    return np.asarray(low + (edges[:, 1:, None] - low) * unit).reshape(len(edges), -1)


def _frame(dynamics: Dynamics, time_edges: Floats) -> Floats:
    """Return the gap, the speed of the lower bound and that of the gap, at the sample times."""
    sets, times, _ = dynamics.gap.shape
    frame = np.zeros((len(time_edges) if times > 1 else sets, times, 3))
    frame[..., :1] = dynamics.gap
    for column, position in ((1, dynamics.lower), (2, dynamics.gap)):
        if position.shape[1] > 1:
            slope = np.einsum("ij,kpj->kpi", _SLOPE, position.reshape(len(position), -1, SAMPLES))
            frame[..., column] = (slope / np.diff(time_edges)[..., None]).reshape(len(frame), -1)
    return frame


def _jumps(dynamics: Dynamics, lanes: int) -> Bools:
    """Return which time panels begin with a jump of a bound, which the solver cannot follow."""
    jumps = np.zeros((1, dynamics.gap.shape[1] // SAMPLES), dtype=bool)
    for position in (dynamics.lower[::lanes], dynamics.gap[::lanes]):
        if position.shape[1] > 1:
            ends = np.einsum("ij,kpj->ikp", _TO_ENDS, position.reshape(len(position), -1, SAMPLES))
            change = np.abs(ends[0] - np.roll(ends[1], 1, axis=1))
            change[:, 0] = 0
            jumps = jumps | (change > 2e-5 * dynamics.gap[::lanes, 0])
    return jumps


def _misfits(
    model: Dynamical, columns: Floats, dynamics: Dynamics, state: Panels, time: Panels
) -> Bools:
    """Return which time panels miss the dynamics between samples, as when a kink travels."""
    y, t = _points(state.edges, _BETWEEN), _points(time.edges, _BETWEEN)
    exact = evaluate(model, columns[..., 0], y[:, None], t[..., None])
    _, solves, lanes = columns.shape
    bad = np.zeros((solves, time.edges.shape[1] - 1), dtype=bool)
    units = (exact.noise**2 / exact.gap, exact.noise)
    for samples, truth, unit in zip(dynamics[:2], exact[:2], units, strict=True):
        if min(samples.shape[1:]) > 1:
            blocks = samples[::lanes].reshape(*bad.shape, SAMPLES, -1, SAMPLES)
            across = np.einsum("kpiqj,bj->kpiqb", blocks, _TO_BETWEEN)
            fitted = np.einsum("kpiqb,ai->kpaqb", across, _TO_BETWEEN)
            error = np.abs(fitted.reshape(truth.shape) - truth) / (np.abs(unit) + np.abs(truth))
            error = np.where(exact.gap > 0, error, 0).reshape(fitted.shape).max(axis=(2, 4))
            bad |= (error * np.diff(state.edges)[:, None]).sum(axis=2) > 1e-5
    return bad


def _check_shapes(dynamics: Dynamics, shape: tuple[int, int, int]) -> None:
    """Refuse arrays of the wrong shape, which the kernels would read unchecked."""
    for name, part in zip(dynamics._fields, dynamics, strict=True):
        if part.ndim > 3 or any(n != 1 and n != m for n, m in zip(part.shape, shape, strict=True)):
            raise DdmxError(
                f"The model's {name} has shape {part.shape} for arguments that broadcast to "
                f"{shape}. Combine the arguments element by element."
            )


def _before_first(bad: Bools, counts: Ints) -> Ints:
    return np.minimum(counts, np.where(bad.any(axis=1), bad.argmax(axis=1), counts))


def tabulate(
    model: Dynamical, columns: Floats, by_state: bool, by_time: bool, horizon: float, scrutiny: int
) -> Tables:
    """Tabulate ``columns``, on (parameter, solve, lane), up to at least ``horizon``.

    ``scrutiny`` multiplies the number of points at which narrow features are looked for.
    """
    rows, solves, lanes = columns.shape
    flat = columns.reshape(rows, -1)
    state_marks = time_marks = np.array([[[0.0, 0.0], [1.0, 0.0]]])
    state = time = uncut(solves, _WHOLE)
    y, t, test_times = _ZERO, _ZERO, None
    if by_time:
        edges = np.r_[0, _FIRST_EDGE * 2.0 ** np.arange(np.log2(horizon / _FIRST_EDGE) + 1)]
        probe = partial(_time_probe, model, flat)
        time_marks, time = _axis(probe, columns, edges, scrutiny * _TIME_CHECKS, MAX_PANELS)
        t = _points(time_marks[..., 0], SAMPLE_NODES)[..., None]
        test_times = np.repeat(_points(time.edges, _BETWEEN[::2]), lanes, axis=0)
    if by_state:
        most = _MOVING_STATE_PANELS if by_time else MAX_PANELS
        probe = partial(_state_probe, model, flat, test_times)
        state_marks, state = _axis(probe, columns, _WHOLE, scrutiny * _STATE_CHECKS, most)
        y = _points(state_marks[..., 0], SAMPLE_NODES)[:, None]
    dynamics, time_panels = evaluate(model, flat, y, t), time.counts
    _check_shapes(dynamics, (solves * lanes, t.shape[1], y.shape[2]))
    if dynamics.gap.shape[1] > 1 and time.kinds.any():
        time_panels = _before_first(_jumps(dynamics, lanes), time_panels)
    if by_time and by_state:
        time_panels = _before_first(_misfits(model, columns, dynamics, state, time), time_panels)
    drift, noise = (np.require(part, requirements=["C", "W"]) for part in dynamics[:2])
    frame = _frame(dynamics, time_marks[..., 0])
    state_panels = np.where(state.edges[:, -1] == 1, state.counts, 0)
    packed = _pack(drift, noise, frame, state_marks, time_marks, columns)
    return Tables(*packed, state_panels, time_panels, by_time)
