"""Simulated trials on the design of a fit."""

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.inference.design.design import Design, joined
from ddmx.inference.design.layout import expand
from ddmx.limits import check_limit
from ddmx.models.base import require_resolved
from ddmx.observation.model import ObservationModel
from ddmx.responses import codes_of
from ddmx.solvers.contract import P_OUTLIER


def simulate_design(
    design: Design,
    trials: xr.Dataset,
    coefs: Floats,
    count: int | None,
    rng: np.random.Generator,
    lapses: bool = True,
    item_effects: Floats | None = None,
) -> xr.Dataset:
    """Simulate from coefficients by subject, or by (repeat, subject), once or ``count`` times.

    Item effects may follow the coefficients, or be given apart, by repeat.
    """
    repeats = count or 1
    scored, shape = design.scored, (repeats, *trials["rt"].shape)
    check_limit("bytes in one array", 8 * int(np.prod(shape)), "Ask for fewer repeats.")
    rt, response, omitted = np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape, bool)
    cell, example = design.group([scored.deadline] * scored.truncated)
    layout, sizes = design.layout(example), np.bincount(cell)
    order = np.argsort(cell, kind="stable")
    edges, position = np.r_[0, np.cumsum(sizes)], scored.position
    model = ObservationModel(design.spec.model.solver())
    sets = coefs if coefs.ndim == 3 else coefs[None]
    for s in np.flatnonzero(design.usable & np.isfinite(sets).all(axis=(0, 2))):
        c0, c1 = layout.start[s : s + 2]
        rows = order[edges[c0] : edges[c1]]
        own = sets[:, s] if item_effects is None else joined(sets[:, s], item_effects)
        values = expand(layout, np.ascontiguousarray(own), np.full(len(sets), s))[0]
        counts = np.tile(sizes[c0:c1], len(sets)) * (repeats // len(sets))
        values[P_OUTLIER] *= lapses
        cutoffs = scored.cutoffs(np.tile(example[c0:c1], len(sets)), counts)
        if (sampled := model.sample_recorded(values, counts, rng, cutoffs)) is None:
            raise DdmxError(
                f"Subject {design.subjects[s]}'s estimates give almost no RTs within the "
                "cut-offs. Check that fit, or leave the subject out."
            )
        require_resolved(design.spec.model, sampled[0])
        # With one set of coefficients, the repeats of a trial were drawn one after another.
        time, index = (
            a.reshape(-1, repeats).T if len(sets) == 1 else a.reshape(repeats, -1) for a in sampled
        )
        late = ~((time <= scored.deadline[rows]) & np.isfinite(time))
        rt[:, s, position[rows]] = np.where(late, np.nan, np.maximum(time, 1e-6))
        code = codes_of(scored.n_responses)[scored.flipped(index, rows).astype(int)]
        response[:, s, position[rows]] = np.where(late, np.nan, code)
        omitted[:, s, position[rows]] = late
    answers, dims = {"rt": rt, "response": response, "omitted": omitted}, ("subject", "trial")
    if count is None:
        return trials.assign({name: (dims, values[0]) for name, values in answers.items()})
    trials = trials.rename({"repeat": "repeat_original"} if "repeat" in trials else {})
    return trials.assign({name: (("repeat", *dims), values) for name, values in answers.items()})
