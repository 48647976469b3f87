"""G²: maximum likelihood of the counts between each response's RT quantiles."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ddmx.arrays import Floats
from ddmx.data.conditions import group_rows, has_levels
from ddmx.errors import DdmxError
from ddmx.inference.design.design import Design
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.cautions import USUAL_LAPSES, Cautions
from ddmx.inference.estimators.point import MaximumLikelihood
from ddmx.inference.likelihood import Likelihood
from ddmx.observation.lapses import lapse_probability
from ddmx.solvers.contract import Observations

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_FEWEST_TRIALS = 5
"""Cells that average fewer trials than this have no quantiles to speak of."""


class GSquare(MaximumLikelihood):
    name = "gsquare"
    binned = True
    seconds_per_trial = 1e-4

    def wording(self, settings: Mapping[str, Any]) -> str:
        return "minimised G² over RT quantiles"

    def objective(self, design: Design, bin_by: Sequence[str]) -> Likelihood:
        return _binned(design, bin_by)

    def conclude(self, objective: Likelihood, found: dict[str, Any], cautions: Cautions) -> None:
        design, count = objective.design, objective.observations.weight
        in_cell = np.add.reduceat(count * np.log(count), objective.layout.begin)
        in_cell -= objective.cutoffs.weight * np.log(objective.cutoffs.weight)
        subject = design.scored.subject[objective.example]
        saturated = np.bincount(subject, in_cell, len(design.subjects))
        found["loglik"], found["observations"] = found.pop("objective"), _digest(objective)
        found["g_squared"] = 2 * (saturated - found["loglik"])
        # Quantiles can hold too little of the RTs for G² to be unbiased.
        errors = design.scored.total(design.scored.erred)
        few = (errors > 0) & (errors < _FEWEST_TRIALS * len(QUANTILES))
        cautions.add(design.usable & few, "few errors for G²: use mle")
        unsure = (found["p_outlier"] > USUAL_LAPSES) & (found["p_outlier_lower"] <= 0)
        cautions.add(unsure.any(axis=1), "G² leaves the lapses open: fix p_outlier or use mle")

    def check(self, design: Design, bin_by: Sequence[str] = ()) -> Space:
        _binned(space := super().check(design), bin_by)  # which refuses too few trials
        return space

    def digest(self, design: Design, bin_by: Sequence[str] = ()) -> str:
        return _digest(_binned(design, bin_by))


def _cuts(times: Floats, merge: bool) -> tuple[Floats, Floats]:
    """Return the inner edges of one response's bins, and the share of its trials below each."""
    few = merge and len(times) <= 10
    shares = np.array(QUANTILES if not few else (0.5,) if len(times) >= 5 else ())
    positions = (np.arange(1, len(times) + 1) - 0.4) / (len(times) + 0.2)  # Cunnane's
    edges = np.interp(shares, positions, np.sort(times))
    # Tied RTs can make quantiles coincide; their bins are joined.
    last = np.diff(edges, append=np.inf) > 0
    return edges[last], shares[last]


def _binned(design: Design, bin_by: Sequence[str]) -> Likelihood:
    """Return the likelihood of the bin counts.

    Bins are formed within every combination of the stimulus sign, the deadline, the design's own
    columns, those of ``bin_by``, and the factors that it requires.
    """
    scored, merge = design.scored, design.spec.sparse_cells == "merge"
    factors = [name for name in scored.rules.require if has_levels(scored.frame[name])]
    columns = scored.frame[list(dict.fromkeys([*design.spec.columns, *bin_by, *factors]))]
    cell, example = design.group([*(column for _, column in columns.items()), scored.deadline])
    if len(cell) < _FEWEST_TRIALS * len(example):
        if numeric := [f"covariate {name}" for name in columns if not has_levels(columns[name])]:
            raise DdmxError(
                f"G² bins trials at each value of the {numeric[0]}, which leaves too few in each. "
                "Use 'mle'."
            )
        if len(np.unique(scored.deadline)) > 2:
            raise DdmxError("G² bins trials, so it needs few distinct deadlines. Use 'mle'.")
    shortest, longest = scored.rules.rt_range or (0, np.inf)
    part, first = group_rows([cell, scored.response], len(cell))
    order = np.argsort(part, kind="stable")
    bins, answered = [], scored.answered
    for trial, rows in zip(first, np.split(order, np.cumsum(np.bincount(part))[:-1]), strict=True):
        response, deadline = scored.response[trial], scored.deadline[trial]
        edges, shares = _cuts(scored.time[rows], merge) if answered[trial] else np.zeros((2, 0))
        inside = (shortest < edges) & (edges < min(deadline, longest))
        edges = np.r_[shortest or -np.inf, edges[inside], min(deadline, longest)]
        edges = edges if answered[trial] else np.array([deadline, np.inf])
        counts = len(rows) * np.diff(np.r_[0, shares[inside], 1])
        bins.append(np.broadcast_arrays(edges[:-1], edges[1:], response, counts, cell[trial]))
    low, high, response, count, owner = np.concatenate(bins, axis=1)
    owner = owner.astype(np.int64)
    window, end = scored.window[example][owner], np.cumsum(np.bincount(owner))
    lapse = lapse_probability(low, high, response, window, scored.n_responses)
    seen = Observations(low, high, response, count, lapse)
    return Likelihood(design, example, end, seen, np.zeros(len(design.subjects)))


def _digest(likelihood: Likelihood) -> str:
    """Identify the trials together with their bins."""
    return likelihood.design.scored.digest(np.sort(likelihood.observations.low).tolist())
