"""The G² objective: the likelihood of the counts between each response's RT quantiles."""

import numpy as np

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.inference.design.conditions import group_rows, has_levels
from ddmx.inference.design.design import Design
from ddmx.inference.likelihood import Likelihood
from ddmx.solvers.contract import Observations

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


def _cuts(times: Floats, merge: bool) -> tuple[Floats, Floats]:
    """Return the inner edges of one response's bins, and the share of its trials below each."""
    few = merge and len(times) <= 10
    shares = np.array(QUANTILES if not few else (0.5,) if len(times) >= 5 else ())
    positions = (np.arange(1, len(times) + 1) - 0.4) / (len(times) + 0.2)  # Cunnane's
    edges = np.interp(shares, positions, np.sort(times))
    # Tied RTs can make quantiles coincide; their bins are joined.
    last = np.diff(edges, append=np.inf) > 0
    return edges[last], shares[last]


def binned_likelihood(design: Design) -> tuple[Likelihood, Floats]:
    """Return the likelihood of the bin counts, and each subject's largest possible value of it.

    Bins are formed within every combination of the stimulus sign and the columns that the design
    uses or requires, so that models fitted together have the same bins.
    """
    observed, merge = design.observed, design.spec.sparse_cells == "merge"
    for name in design.spec.columns:
        if name not in design.discrete:
            raise DdmxError(f"G² bins trials, so it cannot use the covariate {name}. Use 'mle'.")
    if not has_levels(observed.frame.assign(deadline=observed.deadline)["deadline"]):
        raise DdmxError("G² bins trials, so it needs at most a few distinct deadlines. Use 'mle'.")
    others = [observed.frame[name] for name in design.require if has_levels(observed.frame[name])]
    cell, example = design.group([*others, observed.deadline])
    part, first = group_rows([cell, observed.side], len(cell))
    order = np.argsort(part, kind="stable")
    bins = []
    for trial, rows in zip(first, np.split(order, np.cumsum(np.bincount(part))[:-1]), strict=True):
        side, deadline = observed.side[trial], observed.deadline[trial]
        edges, shares = _cuts(observed.time[rows], merge) if side else (np.zeros(0), np.zeros(0))
        if edges.size and edges[-1] >= deadline:
            edges, shares = edges[:-1], shares[:-1]
        edges = np.r_[-np.inf, edges, deadline] if side else np.array([deadline, np.inf])
        counts = len(rows) * np.diff(np.r_[0, shares, 1])
        bins.append(np.broadcast_arrays(edges[:-1], edges[1:], side, counts, cell[trial]))
    low, high, side, count, owner = np.concatenate(bins, axis=1)
    lapse = observed.lapse_between(low, high) * np.where(side == 0, 1.0, 0.5)

    owner = owner.astype(np.int64)
    end = np.cumsum(np.bincount(owner))
    layout = design.layout(example, np.r_[0, end[:-1]], end)
    subjects = len(design.subjects)
    saturated = count * np.log(count / np.bincount(cell)[owner])
    ceiling = np.bincount(observed.subject[example][owner], saturated, subjects)
    events = Observations(low, high, side, count, lapse)
    return Likelihood(design, layout, events, np.zeros(subjects)), ceiling.astype(float)
