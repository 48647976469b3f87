"""The compiled entry points. One serves every task, so that the solver is compiled once."""

import math
from typing import NamedTuple

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.solvers.compiled.decorators import kernel, routine
from ddmx.solvers.contract import Cells, Observations
from ddmx.solvers.general.density.integrals import FOREVER
from ddmx.solvers.general.events import accumulate, log_likelihood, quantile
from ddmx.solvers.general.memory import KNOTS
from ddmx.solvers.general.rows import Rows, base, doubles, rows_of
from ddmx.solvers.general.solution import Solution, solve
from ddmx.solvers.general.tabulation.field import Axis, Field, Sheet
from ddmx.solvers.general.tabulation.tabulate import Tables

SUM, EACH, SAMPLE = range(3)


class Job(NamedTuple):
    """What to compute for each cell. ``timing`` holds lapse rate, ``t0`` and ``st0`` in lanes.

    ``SUM`` writes a row of lanes per cell. ``EACH`` and ``SAMPLE`` write a column per observation,
    from ``offsets[cell]`` on; ``SAMPLE`` reads its uniform numbers from ``observations.low``.
    """

    task: int
    observations: Observations
    cells: Cells
    offsets: Ints
    horizons: Floats
    timing: Floats
    out: Floats


class Solves(NamedTuple):
    """Solve ``g`` serves the cells ``order[begins[g]:ends[g]]``."""

    order: Ints
    begins: Ints
    ends: Ints
    level: int
    verify: bool


@routine
def _sheet(array: Floats, g: int) -> Sheet:
    _, times, states, _ = array.shape
    return Sheet(rows_of(array) + g * times * states, times, states)


@routine
def _field(tables: Tables, g: int) -> Field:
    return Field(
        _sheet(tables.drift, g),
        _sheet(tables.noise, g),
        _sheet(tables.frame, g),
        Axis(_sheet(tables.state_edges, g).rows, tables.state_panels[g]),
        Axis(_sheet(tables.time_edges, g).rows, tables.time_panels[g]),
        _sheet(tables.start, g).rows,
        tables.moving,
    )


@routine
def _serve(job: Job, solution: Solution, cell: int, work: Rows) -> bool:
    """Do the task for one cell, and return whether the solution reached far enough."""
    begin, end, offset = job.cells.begin[cell], job.cells.end[cell], job.offsets[cell]
    out = job.out
    if job.task == SAMPLE:
        if solution.reach < FOREVER or base(solution.left) > 1e-6:
            return False
        running = doubles(work + KNOTS)
        count = accumulate(solution, running)
        for i in range(end - begin):
            share = job.observations.low[begin + i]
            out[0, offset + i], out[1, offset + i] = quantile(solution, running, count, share)
        return True
    timing, summed, reached = rows_of(job.timing) + 3 * cell, job.task == SUM, True
    for i in range(1 if summed else end - begin):
        stop = end if summed else begin + i + 1
        value = log_likelihood(solution, timing, job.observations, begin + i, stop, summed)
        reached &= not math.isnan(base(value))
        if summed:
            rows_of(out)[cell] = value
        else:
            out[0, offset + i] = base(value)
    return reached


@kernel
def run(tables: Tables, solves: Solves, job: Job, memory: Floats) -> Bools:
    """Fill ``job.out``, and return which solves fell short of the times that their cells need."""
    work, short = rows_of(memory), np.zeros(len(solves.begins), dtype=np.bool_)
    for g in range(len(short)):
        if tables.state_panels[g] == 0 or tables.time_panels[g] == 0:
            continue
        horizon = job.horizons[solves.order[solves.begins[g]]]
        solution = solve(_field(tables, g), work, horizon, solves.level, solves.verify)
        for position in range(solves.begins[g], solves.ends[g] if solution.reach > 0 else 0):
            short[g] |= not _serve(job, solution, solves.order[position], work)
    return short
