"""The coefficients of one free parameter: their columns, link, limits and priors."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ddmx.arrays import Bools, Floats
from ddmx.errors import DdmxError
from ddmx.inference.design.conditions import combinations, group_rows
from ddmx.inference.design.formulas import design_matrix
from ddmx.inference.design.links import ABS, IDENTITY, LOG, LOGIT, Link
from ddmx.inference.design.observed import Observed
from ddmx.inference.priors import Prior
from ddmx.inference.spec import Free, Spec
from ddmx.limits import check_limit

WIDTHS = ("sv", "sz", "st0")
"""The likelihood is even in these, so that zero is always a stationary point."""


@dataclass(frozen=True)
class Term:
    """A free parameter: ``value = link(matrix @ coefficients)``.

    ``matrix`` has a row per trial, or is None for a lone intercept. The first ``baseline``
    coefficients are values on the link scale and the others are effects, whose columns have the
    root mean squares ``scale``. ``estimable`` says for each subject which coefficients their
    trials determine. ``boxed`` terms are held within ``bounds`` by the optimiser, not the link.
    """

    parameter: str
    role: Free
    names: list[str]
    matrix: Floats | None
    baseline: int
    scale: Floats
    estimable: Bools
    link: Link
    bounds: tuple[float, float]
    typical: tuple[float, float]
    boxed: bool

    @property
    def shared(self) -> Bools:
        """Which coefficients all subjects have in common, between-subject effects included."""
        return np.full(len(self.names), self.role.shared) | ~self.estimable.any(axis=0)

    @property
    def usual(self) -> Floats:
        """The typical range on the link scale."""
        return self.link.coefficient(self.typical)

    @property
    def wide(self) -> Floats:
        """Twice the typical range on the link scale, or the whole of bounds that the user set."""
        low, high = self.usual
        margin = (high - low) * (10 if self.boxed and self.role.bounds else 0.5)
        limits = self.link.coefficient(self.bounds)
        return np.clip(
            [low - margin, high + margin], *(limits + 0.01 * np.ptp(limits) * np.array([1, -1]))
        )

    @property
    def prior(self) -> Prior:
        """The prior on the baseline, with defaults filled in."""
        given, (low, high) = self.role.prior or Prior(), self.usual.tolist()
        sd = (high - low) / 4
        mean = (low + high) / 2 if given.mean is None else given.mean
        return replace(given, mean=mean, sd=given.sd or sd, spread=given.spread or sd)

    def prior_table(self) -> Floats:
        """Return rows with each coefficient's prior mean, prior SD and prior scale of spread."""
        prior, sd = self.prior, np.ptp(self.usual) / 4 / self.scale
        table = np.array(
            np.broadcast_arrays(0.0, prior.effect_sd or sd, prior.effect_spread or sd / 2)
        )
        table[:, : self.baseline] = np.array([[prior.mean], [prior.sd], [prior.spread]])
        return table

    def box(self) -> Floats:
        """Return rows with each coefficient's lower and upper limit in a search."""
        if self.boxed:
            low, high = self.link.coefficient(self.bounds)
            return np.outer(
                [-high if self.link.kind == ABS else low, high], np.ones(len(self.names))
            )
        # Wide enough to reach any usable value, and narrow enough to keep values finite.
        reach = 12.0 if self.link.kind != IDENTITY else 5 * np.ptp(self.bounds)
        return np.outer([-reach, reach], 1 / self.scale)


def build_term(
    spec: Spec, name: str, observed: Observed, discrete: list[str], sampled: bool
) -> Term:
    """Evaluate a parameter's formula on the trials.

    For point estimates, a formula with as many coefficients as conditions is recoded to one value
    per condition, so that each has the parameter's own bounds and can be missing for a subject.
    """
    role, columns = spec.roles[name], spec.columns_of(name)
    assert isinstance(role, Free)
    has_trials = np.bincount(observed.subject, minlength=len(observed.subjects))[:, None] > 0
    matrix, names, baseline, scale, estimable = None, [name], 1, np.ones(1), has_trials
    boxed = not sampled
    if columns:
        matrix, labels, baseline = design_matrix(role.formula, observed.frame)
        check_limit("coefficients per subject", len(labels), f"Simplify the formula for {name}.")
        names = [name if label == "Intercept" else f"{name}:{label}" for label in labels]
        if baseline and (continuous := [c for c in columns if c not in discrete]):
            matrix = _centred(matrix, observed.frame, [c for c in columns if c not in continuous])
        _require_full_rank(name, role.formula, matrix, labels)
        boxed = boxed and baseline > 0 and set(columns) <= set(discrete)
        if boxed:
            level, levels = combinations(observed.frame, columns)
            boxed = len(levels) == len(names)
        if boxed:
            matrix, baseline = np.eye(len(levels))[level], len(levels)
            names = [f"{name}[{label}]" for label in levels.index]
        scale = matrix.std(axis=0) if baseline else np.sqrt((matrix**2).mean(axis=0))
        scale[:baseline] = 1.0
        estimable = _independent(matrix, observed.subject, len(observed.subjects))
    if not sampled and not role.shared:
        # Without pooling, a between-subject effect is part of each subject's own value.
        keep = estimable.any(axis=0)
        if not keep.all():
            assert matrix is not None
            matrix, scale, estimable = matrix[:, keep], scale[keep], estimable[:, keep]
            names = [names[k] for k in np.flatnonzero(keep)]
    link, bounds, typical = _ranges(spec, name, role, boxed)
    return Term(name, role, names, matrix, baseline, scale, estimable, link, bounds, typical, boxed)


def _centred(matrix: Floats, frame: pd.DataFrame, discrete: list[str]) -> Floats:
    """Centre the covariates, so that the baseline holds at their means and not at zero.

    The centring stays within the span of the discrete terms, so it changes no slope.
    """
    level, example = group_rows([frame[name] for name in discrete], len(frame))
    covariate = (matrix != matrix[example][level]).any(axis=0)
    steady, centred = matrix[:, ~covariate], matrix.copy()
    centred[:, covariate] -= steady @ np.linalg.lstsq(steady, matrix[:, covariate])[0]
    return centred


def _independent(matrix: Floats, group: np.ndarray, groups: int) -> Bools:
    """Return, for each group of rows, which columns are not combinations of earlier ones."""
    edges = np.searchsorted(group, np.arange(groups + 1))
    gram = np.stack([block.T @ block for block in np.split(matrix, edges[1:-1])])
    size = np.diagonal(gram, axis1=1, axis2=2).copy()
    independent = np.zeros(size.shape, dtype=bool)
    for j in range(matrix.shape[1]):
        independent[:, j] = gram[:, j, j] > 1e-9 * size[:, j]
        pivot = np.where(independent[:, j], gram[:, j, j], np.inf)
        gram -= gram[:, :, j, None] * gram[:, None, j, :] / pivot[:, None, None]
    return independent


def _require_full_rank(name: str, formula: str, matrix: Floats, labels: list[str]) -> None:
    independent = _independent(matrix, np.zeros(len(matrix), dtype=int), 1)[0]
    independent &= np.abs(matrix).max(axis=0) > 1e-12
    if not independent.all():
        redundant = ", ".join(np.array(labels)[~independent])
        raise DdmxError(
            f"The formula {formula!r} for {name} is collinear: in these trials, {redundant} is "
            "constant or follows from the other terms. Remove a term."
        )


def _ranges(
    spec: Spec, name: str, role: Free, boxed: bool
) -> tuple[Link, tuple[float, float], tuple[float, float]]:
    """Return a parameter's link, its bounds and its typical range."""
    parameter = spec.declared[name]
    least, most = _room(spec, name, role)
    low, high = role.bounds or parameter.bounds
    low, high = max(low, least), min(high, most)
    if low >= high:
        raise DdmxError(f"The other parameters leave {name} no room in its bounds. Fix it instead.")
    margin = 0.05 * (high - low)
    typical = parameter.typical or (low + margin, high - margin)
    if typical[0] <= low or typical[1] >= high:
        inner = max(typical[0], low + margin / 5), min(typical[1], high - margin / 5)
        wide_enough = inner[1] - inner[0] > 0.2 * min(np.ptp(typical), high - low)
        typical = inner if wide_enough else (low + margin, high - margin)
    if not boxed:
        valid = max(parameter.valid[0], least), min(parameter.valid[1], most)
        link = Link.onto(*valid) if role.bounds is None else Link(LOGIT, low, high)
    elif name in WIDTHS and low == 0:
        link = Link(ABS)
    else:
        link = Link(LOG if name != "z" and 0 < 20 * low <= high else IDENTITY)
    return link, (low, high), typical


def _room(spec: Spec, name: str, role: Free) -> tuple[float, float]:
    """Return the range that fixed values of other parameters leave to ``name``."""
    z, sz, t0, st0 = (spec.roles[other] for other in ("z", "sz", "t0", "st0"))
    if name == "z":
        edge = sz / 2 if isinstance(sz, float) else 0.0
        return max(edge, 1e-9), 1 - max(edge, 1e-9)
    if name == "sz" and isinstance(z, float):
        return 0.0, 2 * min(z, 1 - z)
    if name == "t0" and isinstance(st0, float):
        return st0 / 2, np.inf
    if name == "st0" and isinstance(t0, float):
        return 0.0, 2 * t0
    return (1e-6 if name in ("a", "noise") and role.bounds else -np.inf), np.inf
