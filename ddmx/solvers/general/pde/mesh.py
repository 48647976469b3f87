"""Place spectral elements where the solution has short waves.

A disturbance of frequency ``w`` at a bound travels inward with the complex wavenumber
``sqrt(u² + i w / D) - |u|``, where ``u`` is the drift over twice the diffusivity ``D``. It needs
resolving as far as it has not died away, and only if it reaches the starts. Layers at the bounds
and round fixed points of the drift add to that. The *need* is the wavenumber to be resolved.
"""

import math

from ddmx.solvers.compiled.decorators import routine
from ddmx.solvers.compiled.exp_log import exp
from ddmx.solvers.compiled.vectors import Vec, lane_numbers, largest, maximum, splat, sqrt
from ddmx.solvers.general import memory as at
from ddmx.solvers.general.levels import EARLIEST, ELEMENTS_PER_RADIAN
from ddmx.solvers.general.memory import MAX_ELEMENTS, MAX_GRID
from ddmx.solvers.general.rows import WIDTH, Rows, base, bracket, doubles
from ddmx.solvers.general.tabulation import field as tabulated
from ddmx.solvers.general.tabulation.field import Field, coefficients_at, edge, is_rough

_SCAN = 12  # intervals on which the drift is first looked at; a judgement
_DAMPING = 14.0  # tuned together with `ELEMENTS_PER_RADIAN`
"""A wave that has decayed by this many e-folds may be resolved one e-fold less finely."""
_TOP_FREQUENCY = 5.0  # the highest resolved, times `brief`; this and those below are judgements
_BOUND_LAYER = 1.0  # weighs the need in a layer at a bound
_FIXED_POINT = 2.0  # weighs the need round a fixed point
_LEAST_NEED = 6.0  # where the solution has no short waves
_GRADING = 0.35  # how fast the inverse of the need may grow with distance


@routine
def _freeze_snapshot(field: Field, work: Rows, index: int) -> None:
    t = work[at.SNAPSHOTS + index]
    tabulated.freeze(field, work, tabulated.find_panel(field.time, base(t)), t)


@routine
def _lay_grid(field: Field, work: Rows, snapshots: int, brief: float) -> int:
    """Lay a grid that shows the finest layers, closer near the bounds. Return its size."""
    finest, steepest = 1.0, 1.0
    for snapshot in range(snapshots):
        _freeze_snapshot(field, work, snapshot)
        before = 0.0
        for i in range(_SCAN + 1):
            peclet, inertia = coefficients_at(field, work, splat(i / _SCAN))
            if i > 0:
                steepest = max(steepest, abs(base(peclet) - before) * _SCAN)
            if i == 0 or i == _SCAN:
                finest = min(finest, math.sqrt(brief / base(inertia)), 1 / abs(base(peclet)))
            before = base(peclet)
    grid, half, y = doubles(work + at.GRID), 0, 0.0
    widest = min(0.06, 1.5 / math.sqrt(steepest))
    while y < 0.5 - 0.3 * widest:
        if 2 * half + 3 > MAX_GRID or not finest > 1e-12:
            return 0
        grid[half] = y
        y += min(0.6 * (y + finest), widest)
        half += 1
    grid[half] = 0.5
    for i in range(half):
        grid[2 * half - i] = 1 - grid[i]
    return 2 * half + 1


@routine
def _add_layers(field: Field, work: Rows, size: int, frequencies: Vec) -> None:
    """Raise the need in layers, and tabulate the waves with their decay from the lower bound."""
    grid, need = doubles(work + at.GRID), doubles(work + at.NEED)
    half_peclet, inertia = doubles(work + at.PECLET), doubles(work + at.INERTIA)
    for i in range(size):
        peclet, per_diffusivity = coefficients_at(field, work, splat(grid[i]))
        half_peclet[i], inertia[i] = 0.5 * base(peclet), base(per_diffusivity)
    decay, before = splat(0.0), splat(0.0)
    for i in range(size):
        left, right = max(i - 1, 0), min(i + 1, size - 1)
        slope = abs(half_peclet[right] - half_peclet[left]) / (grid[right] - grid[left])
        real = half_peclet[i] ** 2 + 0.5 * slope + 1e-9
        need[i] = max(need[i], _FIXED_POINT * slope / math.sqrt(real))
        panel = tabulated.find_panel(field.state, grid[i])
        if i == 0 or i == size - 1 or panel != tabulated.find_panel(field.state, grid[right]):
            need[i] = max(need[i], _BOUND_LAYER * 2 * abs(half_peclet[i]))
        imaginary = frequencies * inertia[i]
        root = sqrt(0.5 * (sqrt(real * real + imaginary * imaginary) + real))
        rate, turn = root - math.sqrt(real), 0.5 * imaginary / root
        decay += 0.5 * (rate + before) * (grid[i] - grid[left])
        work[at.WAVE + i], work[at.DECAY + i], before = sqrt(rate * rate + turn * turn), decay, rate


@routine
def _decay_at(work: Rows, size: int, y: float) -> Vec:
    grid = doubles(work + at.GRID)
    i = bracket(grid, size - 1, y)
    share = (y - grid[i]) / (grid[i + 1] - grid[i])
    return work[at.DECAY + i] * (1 - share) + work[at.DECAY + i + 1] * share


@routine
def _add_waves(work: Rows, size: int, low: float, high: float) -> None:
    need, whole = doubles(work + at.NEED), work[at.DECAY + size - 1]
    to_low, to_high = _decay_at(work, size, low), whole - _decay_at(work, size, high)
    for i in range(size):
        decay = work[at.DECAY + i]
        least = maximum(-maximum(decay, to_low), -maximum(whole - decay, to_high))
        need[i] = max(need[i], largest(work[at.WAVE + i] * exp(least * (1 / _DAMPING))))


@routine
def _accumulate(field: Field, work: Rows, size: int) -> None:
    """Smooth the need, and replace it with its running integral."""
    grid, need = doubles(work + at.GRID), doubles(work + at.NEED)
    for panel in range(field.state.panels if field.state.panels > 1 else 0):
        low, high = base(edge(field.state, panel)), base(edge(field.state, panel + 1))
        for i in range(size - 1):
            if grid[i] < high and grid[i + 1] > low:
                wanted = 4 / max(high - low, 0.3 * (grid[i + 1] - grid[i]))
                need[i], need[i + 1] = max(need[i], wanted), max(need[i + 1], wanted)
    for i in range(size):
        need[i] = 1 / need[i]
    for i in range(1, size):
        need[i] = min(need[i], need[i - 1] + _GRADING * (grid[i] - grid[i - 1]))
    for i in range(size - 2, -1, -1):
        need[i] = min(need[i], need[i + 1] + _GRADING * (grid[i + 1] - grid[i]))
    running, before = 0.0, need[0]
    for i in range(size):
        running += 2 * (grid[i] - grid[max(i - 1, 0)]) / (need[i] + before)
        before, need[i] = need[i], running


@routine
def _look_up(xs: Rows, ys: Rows, size: int, x: float) -> float:
    i = bracket(xs, size - 1, x)
    return ys[i] + (ys[i + 1] - ys[i]) * (x - xs[i]) / (xs[i + 1] - xs[i])


@routine
def _pin(work: Rows, count: int, y: Vec, room: float) -> int:
    """Insert ``y`` among the fixed vertices, unless one is within ``room`` of it."""
    for i in range(count):
        if abs(base(work[at.FIXED + i] - y)) < room:
            return count
    i = count
    while i > 0 and base(work[at.FIXED + i - 1]) > base(y):
        work[at.FIXED + i] = work[at.FIXED + i - 1]
        i -= 1
    work[at.FIXED + i] = y
    return count + 1


@routine
def _fix_vertices(field: Field, work: Rows) -> int:
    """List the bounds, the rough points and the start, where the solution is most accurate."""
    count = 0
    for i in range(field.state.panels + 1):
        if i == 0 or i == field.state.panels or is_rough(field.state, i):
            count = _pin(work, count, edge(field.state, i), 1e-9)
    low, high = field.start[0], field.start[1]
    middle = 0.5 * (low + high)
    scale = min(base(middle), 1 - base(middle))
    if base(high - low) < 0.02 * scale:
        return _pin(work, count, middle, 1e-3 * scale)
    return _pin(work, _pin(work, count, low, 2e-3 * scale), high, 2e-3 * scale)


@routine
def _place_vertices(field: Field, work: Rows, size: int, density: float) -> int:
    grid, need = doubles(work + at.GRID), doubles(work + at.NEED)
    elements = 0
    for i in range(_fix_vertices(field, work) - 1):
        low, high = work[at.FIXED + i], work[at.FIXED + i + 1]
        first = _look_up(grid, need, size, base(low))
        span = _look_up(grid, need, size, base(high)) - first
        if not elements + span * density + 1 < MAX_ELEMENTS:
            return 0
        count = max(math.ceil(span * density), 1)
        work[at.VERTEX + elements] = low
        for j in range(1, count):
            y = _look_up(need, grid, size, first + span * j / count)
            share = (y - base(low)) / base(high - low)
            work[at.VERTEX + elements + j] = low + (high - low) * share
        elements += count
    work[at.VERTEX + elements] = 1.0
    return elements


@routine
def build_mesh(field: Field, work: Rows, snapshots: int, brief: float, level: int) -> int:
    """Mesh for the dynamics at the snapshot times, and for features that last ``brief`` seconds.

    Return the number of elements, or 0 if too many are needed.
    """
    low, high = base(field.start[0]), base(field.start[1])
    for index in range(1, field.time.panels):
        if is_rough(field.time, index) and snapshots > 1:
            # A sudden change meets probability that is already next to the bounds.
            low, high, brief = 0.0, 1.0, min(brief, 3 * EARLIEST[level])
    size = _lay_grid(field, work, snapshots, brief)
    if size == 0:
        return 0
    need = doubles(work + at.NEED)
    for i in range(size):
        need[i] = _LEAST_NEED
    for snapshot in range(snapshots):
        _freeze_snapshot(field, work, snapshot)
        slowest = 20 / base(coefficients_at(field, work, splat(0.5))[1])
        span = max(math.log(_TOP_FREQUENCY / brief / slowest), 1.0)
        _add_layers(field, work, size, slowest * exp(lane_numbers() * (span / (WIDTH - 1))))
        _add_waves(work, size, low, high)
    _accumulate(field, work, size)
    # A narrow pulse gathers error over every element that it crosses.
    length = max(need[size - 1] - 20, 0.0) * (1 - high + low)
    density = ELEMENTS_PER_RADIAN[level] * min(1 + length / 150, 1.4)
    return _place_vertices(field, work, size, density)
