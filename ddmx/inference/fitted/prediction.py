"""Distributions that a fit predicts, computed by the solver."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Floats, Ints
from ddmx.data.conditions import as_array, combinations, condition_labels
from ddmx.errors import DdmxError
from ddmx.inference.design.design import Design
from ddmx.inference.design.layout import expand
from ddmx.inference.design.scored import trial_table
from ddmx.limits import check_limit
from ddmx.models.base import require_resolved
from ddmx.observation.lapses import lapse_probability
from ddmx.observation.model import ObservationModel
from ddmx.observation.nondecision import earliest
from ddmx.responses import codes_of
from ddmx.solvers.contract import P_OUTLIER, Cells, Observations

_STEPS = np.linspace(0, 1, 601) ** 3  # a judgement: about 1 ms apart where the density rises
_CELLS_AT_ONCE = 256  # which bounds the memory in use


class _Mixture(NamedTuple):
    """One subject's cells, and the ``weights`` with which they make up each condition."""

    design: Design
    values: Floats
    trial: Ints
    weights: Floats

    def __call__(self, low: Floats, high: Floats) -> Floats:
        """Return probabilities (densities if ``low is high``) by condition, response and time."""
        chunks = np.array_split(np.arange(len(self.trial)), -(-len(self.trial) // _CELLS_AT_ONCE))
        parts = [np.tensordot(self.weights[:, c], self._solve(c, low, high), 1) for c in chunks]
        return np.sum(parts, axis=0)

    def _solve(self, cells: Ints, low: Floats, high: Floats) -> Floats:
        scored, model = self.design.scored, self.design.spec.model
        trial, values = self.trial[cells], np.ascontiguousarray(self.values[:, cells])
        shortest, longest = scored.rules.rt_range or (0, np.inf)
        first, last = shortest or -np.inf, np.minimum(scored.deadline[trial, None, None], longest)
        each = np.arange(model.n_responses, dtype=float)
        response = scored.flipped(each[:, None], trial[:, None, None])
        kept = (low < last) & (high >= first if low is high else high > first)
        begin = np.where(kept, np.maximum(low, first), low)
        end = np.where(kept, np.minimum(high, last), high)
        begin, end, response = (a.flatten() for a in np.broadcast_arrays(begin, end, response))
        end = begin if low is high else end
        lapse = lapse_probability(begin, end, response, scored.window[trial[0]], len(each))
        seen = Observations(begin, end, response, np.ones(end.size), lapse)
        parts = Cells.of_sizes(np.full(len(cells), len(each) * len(low)))
        cutoffs = scored.cutoffs(trial, cells) if scored.truncated else None
        log = ObservationModel(model.solver()).pointwise(values, seen, parts, cutoffs)
        require_resolved(model, log)
        return np.exp(log).reshape(len(cells), len(each), -1) * kept


def predict_design(
    design: Design,
    trials: xr.Dataset,
    coefs: Floats,
    times: Floats,
    horizon: float,
    by: Sequence[str] | str = (),
    quantiles: Sequence[float] = (),
    lapses: bool = True,
) -> xr.Dataset:
    """Do the work of `ddmx.predict`. Decisions that outlast ``horizon`` are not told apart."""
    scored, columns = design.scored, [by] if isinstance(by, str) else list(by)
    if not all(0 < q < 1 for q in quantiles):
        raise DdmxError(f"quantiles must lie between 0 and 1; got {list(quantiles)}.")
    frame = trial_table(trials, columns, scored.rules)
    places = pd.MultiIndex.from_arrays([design.subjects.get_indexer(frame["subject"]), frame.index])
    wanted = pd.MultiIndex.from_arrays([scored.subject, scored.position])
    frame = frame.iloc[places.get_indexer(wanted)]
    labelled = frame[columns].notna().all(axis=1).to_numpy()
    condition = np.full(len(frame), -1)
    condition[labelled], conditions = combinations(frame[labelled], columns)
    cell, example = design.group([condition, scored.flip, scored.deadline])
    layout, sizes = design.layout(example), np.bincount(cell)

    shape = len(design.subjects), len(conditions), scored.n_responses
    check_limit("bytes in one array", 8 * int(np.prod(shape)) * len(times), "Use fewer times.")
    extra = {"probability": (), "mean_rt": (), "rt_quantile": (len(quantiles),)}
    extra |= dict.fromkeys(("density", "cdf"), times.shape)
    out = {name: np.full((*shape, *more), np.nan) for name, more in extra.items()}
    n_trials = np.zeros(shape[:2], dtype=int)
    np.add.at(n_trials, (scored.subject[labelled], condition[labelled]), 1)
    for s in np.flatnonzero(design.usable & np.isfinite(coefs).all(axis=1)):
        cells, seen = slice(*layout.start[s : s + 2]), np.flatnonzero(n_trials[s])
        values = expand(layout, coefs[s : s + 1].copy(), np.array([s]))[0]
        values[P_OUTLIER] *= lapses
        weights = (condition[example[cells]] == seen[:, None]) * sizes[cells]
        mixture = _Mixture(design, values, example[cells], weights / n_trials[s, seen, None])
        for name, result in _summaries(mixture, times, quantiles, horizon).items():
            out[name][s, seen] = result

    dims, last = ("subject", "condition", "response"), {"rt_quantile": "quantile"}
    variables = {n: ((*dims, last.get(n, "time"))[: a.ndim], a) for n, a in out.items()}
    coords = {"subject": as_array(design.subjects), "condition": as_array(conditions.index)}
    coords |= {
        "response": codes_of(shape[2]),
        "time": times,
        "quantile": np.array(quantiles, float),
    }
    labels = condition_labels(conditions, [*coords, *variables, "n_trials"])
    return xr.Dataset({**variables, "n_trials": (dims[:2], n_trials)}, {**coords, **labels})


def _summaries(
    mixture: _Mixture, times: Floats, quantiles: Sequence[float], horizon: float
) -> dict[str, Floats]:
    """Sum the probabilities of short intervals, which crowd where the density rises."""
    scored, values = mixture.design.scored, mixture.values
    onset, window = earliest(values).min(), scored.window[mixture.trial[0]]
    ends = [0, window, *np.unique(scored.deadline[mixture.trial])[:20], *times]
    ends += scored.rules.rt_range or ()
    grid = np.unique(np.r_[onset + horizon * _STEPS, ends])
    grid = grid[np.isfinite(grid)]
    mass = mixture(np.r_[-np.inf, grid], np.r_[grid, np.inf])
    cdf, middles = np.cumsum(mass, axis=2), np.r_[grid[0], (grid[1:] + grid[:-1]) / 2, grid[-1]]
    probability = cdf[..., -1]
    rows = cdf.reshape(-1, cdf.shape[2])
    inverted = [np.interp(np.multiply(quantiles, row[-1]), row[:-1], grid) for row in rows]
    return {
        "probability": probability,
        "mean_rt": mass @ middles / np.where(probability > 0, probability, np.nan),
        "rt_quantile": np.reshape(inverted, (*probability.shape, len(quantiles))),
        "density": mixture(times, times),
        "cdf": cdf[..., np.searchsorted(grid, times)],
    }
