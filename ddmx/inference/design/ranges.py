"""Where a free parameter may go, where it usually lies, and through which link."""

import math

import numpy as np
import pandas as pd

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.inference.design.scored import ScoredTrials
from ddmx.inference.formulas.links import ABS, IDENTITY, LOG, LOGIT, SQUARE, Link
from ddmx.inference.spec import Spec

Range = tuple[float, float]

_EDGE = 1e-9
"""How far the centre of a range of shares keeps from 0 and 1, where a model is undefined."""
_USUAL_MEDIANS = (0.2, 2.0)
"""The median RTs, in seconds, that the models' declared ranges are meant for."""


def time_scales(scored: ScoredTrials) -> Floats:
    """Return how many times slower each subject is than those that declared ranges suit."""
    medians = pd.Series(scored.time).groupby(scored.subject).median()
    medians = medians.reindex(range(len(scored.subjects))).to_numpy()
    return medians / np.clip(medians, *_USUAL_MEDIANS)


def allowed(spec: Spec, name: str) -> Range:
    """Return the range that a free parameter must never leave."""
    return _within_room(spec, name, spec.free[name].bounds or spec.declared[name].valid)


def choose_link(spec: Spec, name: str, drawn_by_cell: bool) -> Link:
    """Return the link of a parameter's formula.

    It follows from the parameter's domain alone, so that bounds cannot bend a formula. The one
    exception has no shape to bend: values for each condition that are drawn from a population
    (``drawn_by_cell``), which has to lie within the bounds.
    """
    role, parameter = spec.free[name], spec.declared[name]
    usual = Link.onto(*parameter.domain) if parameter.domain else Link(IDENTITY)
    if _is_centre_of_shares(spec, name):
        usual = Link(LOGIT, _EDGE, 1 - _EDGE)
    if drawn_by_cell and parameter.domain:
        usual = Link.onto(*_within_room(spec, name, parameter.domain))
    if role.link is None:
        bounded = role.bounds or not parameter.domain
        return Link(LOGIT, *allowed(spec, name)) if drawn_by_cell and bounded else usual
    low, high = allowed(spec, name)
    if role.link == "logit" and usual.kind != LOGIT and not math.isfinite(high - low):
        raise DdmxError(f"link='logit' needs a finite range, which {name} lacks. Give `bounds`.")
    if role.link == "log" and high <= 0:
        raise DdmxError(f"link='log' gives positive values, but {name} is at most {high:g}.")
    others = {"identity": Link(IDENTITY), "log": Link(LOG), "logit": Link(LOGIT, low, high)}
    return usual if role.link == usual.name else others[role.link]


def search_link(spec: Spec, name: str, bounds: Range) -> Link:
    """Return the scale on which a single value is best searched between its bounds."""
    low, high = bounds
    if name == "p_outlier":
        # The root of a rate has the same curvature everywhere, down to no lapses at all.
        return Link(SQUARE, low)
    if low == 0 and any(name == one.width for one in spec.model.varies_over_trials):
        return Link(ABS)
    return Link(LOG if 0 < 20 * low <= high and not _is_centre_of_shares(spec, name) else IDENTITY)


def ranges(spec: Spec, name: str, link: Link, slower: float) -> tuple[Range, Range]:
    """Return the range to search and that of usual values, in a task ``slower`` times as slow."""
    role, parameter = spec.free[name], spec.declared[name]
    unit = slower ** parameter.dimension[0]
    if not role.bounds:
        unit *= spec.fixed.get(spec.model.scale_parameter or "", 1.0) ** parameter.dimension[1]
    ends = np.clip([*parameter.bounds, *np.multiply(parameter.bounds, unit)], *parameter.valid)
    low, high = _within_room(spec, name, role.bounds or (ends.min(), ends.max()))
    low, high = max(low, link.reach[0]), min(high, link.reach[1])
    margin = 0.05 * (high - low)
    typical = low + margin, high - margin
    if parameter.typical:
        least, most = (unit * value for value in parameter.typical)
        inner = max(least, low + margin / 5), min(most, high - margin / 5)
        if low < least and most < high:
            typical = least, most
        elif inner[1] - inner[0] > 0.2 * min(most - least, high - low):
            typical = inner
    return (low, high), typical


def _is_centre_of_shares(spec: Spec, name: str) -> bool:
    shares = spec.model.share_range()
    return shares is not None and name == shares.centre


def _within_room(spec: Spec, name: str, wanted: Range) -> Range:
    """Narrow a range to what fixed values of other parameters leave to ``name``."""
    rooms = [wanted, *(one.room(name, spec.fixed) for one in spec.model.varies_over_trials)]
    if _is_centre_of_shares(spec, name):
        rooms.append((_EDGE, 1 - _EDGE))
    if wanted[0] == 0 < spec.declared[name].valid[0]:
        rooms.append((1e-6, math.inf))  # Zero stands for the open end of a positive range.
    low, high = float(max(room[0] for room in rooms)), float(min(room[1] for room in rooms))
    if low >= high:
        raise DdmxError(f"The other parameters leave {name} no room in its bounds. Fix it instead.")
    return low, high
