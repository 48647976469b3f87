"""A design in the coordinates that an estimator moves, with their ranges and priors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.data.conditions import combinations, group_rows
from ddmx.errors import DdmxError
from ddmx.inference.design.basis import SHARED, Basis, Projection, build_basis
from ddmx.inference.design.design import Design, Term
from ddmx.inference.design.encoding import has_a_value_per_cell
from ddmx.inference.design.layout import NO_WALL, Wall
from ddmx.inference.design.ranges import Range, ranges, search_link, time_scales
from ddmx.inference.design.rank import determined, independent
from ddmx.inference.design.scored import ScoredTrials
from ddmx.inference.formulas.formula import read_formula
from ddmx.inference.formulas.links import IDENTITY, Link
from ddmx.inference.priors import Prior
from ddmx.inference.spec import Free

# The depth, as a share of the typical range, at which a wall costs half a log unit. A search
# crosses the first by less than its margin; the second is soft enough for the sampler's steps.
_HARD_WALL, _SOFT_WALL = 3e-5, 2e-2
_ALL_BUT = 0.99
"""A judgement: an effect is between subjects if their own terms explain this share of it."""
_EFFECT_SIZES = {False: 1 / 3, True: 1 / 2}
"""The prior SD of an effect over that of a value; docs/priors.md sets them beside measured effects.
A signed parameter carries the stimulus's strength, which experiments vary the most."""


@dataclass(frozen=True)
class Coordinates(Term):
    """A free parameter in the coordinates of a `Basis`.

    ``estimable`` says for each subject which coordinates their trials determine. If they are
    ``per_condition``, each is a value that the optimiser holds within ``bounds``; their ``link``
    then suits the search, and ``reported`` is that of the coefficients.
    """

    role: Free
    basis: Basis
    estimable: Bools
    bounds: Range
    typical: Range
    per_condition: bool
    reported: Link
    effect_size: float

    @property
    def baseline(self) -> int:
        return self.basis.baseline

    @property
    def shared(self) -> Bools:
        """Which coordinates all subjects have in common, between-subject effects included."""
        block = self.basis.block
        if self.per_condition and not self.role.shared:
            return np.zeros(len(block), dtype=bool)
        return self.role.shared | (np.bincount(block, self.estimable.any(axis=0)) == 0)[block]

    @property
    def sets(self) -> Ints:
        """Number the sets of coordinates that the role keeps uncorrelated with all else, from 1."""
        sets, each = np.maximum(self.basis.sets, 0), np.arange(len(self.names))
        pooled = (each < self.baseline) & self.prior.pool_spread
        return np.where(pooled, sets.max() + 1 + each, sets)

    @property
    def usual(self) -> Floats:
        """The typical range on the link scale."""
        return self.link.coefficient(self.typical)

    @property
    def wide(self) -> Floats:
        """Twice the typical range on the link scale, or the whole of bounds that the user set."""
        low, high = self.usual
        margin = (high - low) * (10 if self.per_condition and self.role.bounds else 0.5)
        limits = self.link.coefficient(self.bounds)
        inside = limits + 0.01 * np.ptp(limits) * np.array([1, -1])
        return np.clip([low - margin, high + margin], *inside)

    @property
    def prior(self) -> Prior:
        """The prior on the baseline, with defaults filled in."""
        given, (low, high) = self.role.prior or Prior(), self.usual.tolist()
        sd = (high - low) / 4
        mean = (low + high) / 2 if given.mean is None else given.mean
        spread, by_item = given.spread or sd, given.item_spread or sd / 2
        return replace(given, mean=mean, sd=given.sd or sd, spread=spread, item_spread=by_item)

    def prior_table(self) -> Floats:
        """Return rows with each coordinate's prior mean, prior SD and prior scale of spread."""
        prior, sd, unit = self.prior, np.ptp(self.usual) / 4, self.basis.unit
        # Without an intercept, a slope carries the whole of the value.
        table, effect = np.zeros((3, len(unit))), sd * (self.effect_size if self.baseline else 1)
        table[1] = prior.effect_sd / unit if prior.effect_sd else effect
        table[2] = prior.effect_spread / unit if prior.effect_spread else min(effect, sd / 2)
        table[:, : self.baseline] = np.array([[prior.mean], [prior.sd], [prior.spread]])
        return table

    def box(self) -> Floats:
        """Return rows with each coordinate's lower and upper limit in a search."""
        if self.per_condition:
            low, high = self.link.coefficient(self.bounds)
            low = -high if self.link.even else low
        else:
            # Wide enough to reach any usable value, and narrow enough to keep values finite.
            high = 12.0 if self.link.kind != IDENTITY else 5 * np.abs(self.bounds).sum()
            low = -high
        return np.outer([low, high], np.ones(len(self.names)))

    def coefficients(self, x: Floats) -> Floats:
        """Turn coordinates on (…, subject, coordinate) into the formula's coefficients."""
        if self.per_condition:
            x = self.reported.coefficient(self.link.value(x))
        if len(maps := self.basis.to_subject) == 1:
            return x @ maps[0].T
        return np.einsum("spk,...sk->...sp", maps, x)

    @property
    def makes_up(self) -> Bools:
        """Mark, by (coefficient, coordinate), what each coefficient is made of."""
        size = np.abs(self.basis.to_subject).max(axis=0)
        return size > 1e-7 * size.max(axis=1, keepdims=True)


class Space(Design):
    """A design whose terms are `Coordinates`. ``design`` is the one that it was made from.

    Parameters
    ----------
    sampled
        Whether the coordinates serve a hierarchical fit rather than point estimates.
    slower
        How many times slower the task is than those that the model's ranges are meant for. By
        default that of the median subject.
    """

    terms: dict[str, Coordinates]  # type: ignore[assignment]

    def __init__(self, design: Design, sampled: bool, slower: float | None = None) -> None:
        vars(self).update({name: value for name, value in vars(design).items() if name != "first"})
        self.design, self.sampled = design, sampled
        self.slower = slower or float(np.nanmedian(time_scales(design.scored)))
        self.terms = {name: self._coordinates(name) for name in design.terms}
        self.coupling_wall = self._stiffened(NO_WALL, 0.5)

    @cached_property
    def shared(self) -> Bools:
        """Which coordinates all subjects have in common."""
        # A level that a stimulus of 0 cancels for everyone is no parameter of a point fit.
        idle = (t.per_condition & (t.estimable.sum(axis=0) == 0) for t in self.terms.values())
        return self.join(term.shared for term in self.terms.values()) & ~self.join(idle)

    @cached_property
    def correlated(self) -> Ints:
        """A label for each coordinate. Those that vary over subjects correlate if theirs agree."""
        if self.spec.population == "independent":
            return np.arange(len(self.names))
        sets = self.join(term.sets for term in self.terms.values())
        parameter = np.repeat(np.arange(1, len(self.first)), np.diff(self.first))
        apart = (sets > 0) | (self.spec.population == "parameter")
        return group_rows([parameter * apart, sets], len(sets))[0]

    @cached_property
    def estimable(self) -> Bools:
        """For each subject, the coordinates that their trials determine."""
        return self.join((term.estimable for term in self.terms.values()), len(self.subjects))

    @cached_property
    def own(self) -> Bools:
        """For each subject, the coordinates of their own that their trials determine."""
        return self.estimable & ~self.shared

    def coefficients(self, x: Floats) -> Floats:
        """Turn coordinates on (…, subject, coordinate) into the design's coefficients."""
        parts = (term.coefficients(x[..., self.span(n)]) for n, term in self.terms.items())
        return self.join(parts, *x.shape[:-1]).astype(float)

    def across(self, blocks: list[np.ndarray]) -> np.ndarray:
        """Join each term's array by (coefficient, coordinate) into one for the whole design."""
        whole = np.zeros((len(self.design.names), len(self.names)))
        for name, block in zip(self.terms, blocks, strict=True):
            whole[self.design.span(name), self.span(name)] = block
        return whole

    @cached_property
    def makes_up(self) -> Bools:
        """Mark, by (coefficient, coordinate), what each coefficient is made of."""
        return self.across([term.makes_up for term in self.terms.values()]) > 0

    def hosts(self) -> Ints:
        """Return for each effect between subjects the own coordinate that it explains, else -1."""
        hosts = np.full(len(self.names), -1)
        for name, term in self.terms.items():
            if term.matrix is not None and term.shared.any() and not term.shared.all():
                gram = _grams(term.matrix, self.scored)
                size = np.maximum(np.diagonal(gram, axis1=1, axis2=2), 1e-12)
                alike = (gram**2 / size[:, None] / size[:, :, None]).sum(axis=0) * ~term.shared
                span, between = self.span(name), term.shared & _explained(gram, ~term.shared)
                hosts[span] = np.where(between, span.start + alike.argmax(axis=1), -1)
        return hosts

    def determined(self) -> Bools:
        """Mark, by subject, the coefficients that a fit without pooling can give."""
        marks = np.tile(self.usable[:, None], len(self.design.names))
        for name, own in self.terms.items():
            evidence, each = self.design.evidence(name), np.eye(len(self.design.terms[name].names))
            lacking, span = ~own.estimable.all(axis=1) & self.usable, self.design.span(name)
            if own.role.shared:
                marks[:, span] &= determined(evidence, each)
            elif lacking.any():
                rows = self.scored.by_subject(evidence)
                marks[lacking, span] = [determined(rows[s], each) for s in np.flatnonzero(lacking)]
        return marks

    def at_wall(self, x: Floats) -> dict[str, Bools]:
        """Return, for each parameter with a wall, the subjects whose coordinates ``x`` touch it."""
        touching = {}
        for name, term in self.terms.items():
            if term.matrix is not None and term.wall[3]:
                eta = (term.matrix * x[self.scored.subject, self.span(name)]).sum(axis=1)
                room = np.minimum(eta - term.wall[0], term.wall[1] - eta)
                close = (room < 1.5 * term.wall[3] ** -0.5) & term.matrix.any(axis=1)
                touching[name] = self.scored.total(close) > 0
        return touching

    def _coordinates(self, name: str) -> Coordinates:
        term, role, scored = self.design.terms[name], self.spec.free[name], self.scored
        columns, count = self.spec.columns_of(name), len(term.names)
        per_condition = not self.sampled and has_a_value_per_cell(count, scored.frame, columns)
        basis = self._basis(name, role, per_condition)
        bounds, typical = ranges(self.spec, name, term.link, self.slower)
        link, wall = search_link(self.spec, name, bounds), NO_WALL
        if not per_condition:
            link, wall = term.link, term.wall
        if wall != NO_WALL:
            wall = self._stiffened(wall, np.ptp(link.coefficient(typical)))
        estimable = (self.n_trials > 0)[:, None]
        if basis.matrix is not None:
            heard = basis.matrix * self.design.evidence(name).any(axis=1, keepdims=True)
            heard = heard * (basis.sets != SHARED)
            estimable = independent(_grams(heard, scored)) & ~basis.is_mean
        names = [f"{name}:{label}" if label else name for label in basis.names]
        rest = (
            role,
            basis,
            estimable,
            bounds,
            typical,
            per_condition,
            term.link,
            _EFFECT_SIZES[self.spec.declared[name].signed],
        )
        coordinates = Coordinates(names, basis.matrix, link, wall, term.variables, *rest)
        if not self.sampled and not role.shared:
            _require_within_subjects(name, coordinates, columns, scored)
        elif read_formula(role.formula).by_subject:
            _require_named_terms_to_vary(name, coordinates)
        return coordinates

    def _stiffened(self, wall: Wall, width: float) -> Wall:
        depth = width * (_SOFT_WALL if self.sampled else _HARD_WALL)
        return *wall[:2], 0.0 if self.sampled else depth, depth**-2

    def _basis(self, name: str, role: Free, per_condition: bool) -> Basis:
        term, formula = self.design.terms[name], self.encoding.recipes[name].formula
        bars = read_formula(role.formula).by_subject
        if formula is None or term.matrix is None:
            basis = Basis.of_cells(None if per_condition else term.matrix, [""], np.ones((1, 1)))
            return basis._replace(sets=basis.sets + any(bar.uncorrelated for bar in bars))
        project = Projection(term.matrix, term.names, formula.text)
        parts = formula, term.variables, project, self.scored, not role.shared, self.sampled
        if per_condition:
            if bars:
                build_basis(*parts)  # which refuses subject terms that leave a term out
            cell, cells = combinations(self.scored.frame, self.spec.columns_of(name))
            dummies = np.eye(len(cells))[cell]
            return Basis.of_cells(dummies, list(cells.index), project(dummies))
        basis = build_basis(*parts)
        if (~basis.is_mean).sum() < len(term.names):
            raise DdmxError(
                f"The terms of {formula.text!r} cannot be told apart within subjects. Simplify the "
                f"formula for {name}."
            )
        return basis


def _grams(matrix: Floats, scored: ScoredTrials) -> Floats:
    return np.stack([block.T @ block for block in scored.by_subject(matrix)])


def _explained(gram: Floats, own: Bools) -> Bools:
    """Mark the columns that, within every subject, are all but combinations of the ``own`` ones."""
    weights = np.linalg.pinv(gram[:, own][:, :, own], 1e-10, hermitian=True) @ gram[:, own]
    return (weights * gram[:, own]).sum(axis=(0, 1)) >= _ALL_BUT * np.einsum("skk->k", gram)


def _require_named_terms_to_vary(name: str, term: Coordinates) -> None:
    if (lost := term.shared & (term.basis.sets != SHARED) & ~term.basis.is_mean).any():
        raise DdmxError(
            f"In the formula {term.role.formula!r} for {name}, {term.basis.names[lost.argmax()]} "
            "does not vary within any subject apart from the other subject terms. Take it out of "
            "the subject term."
        )


def _require_within_subjects(
    name: str, term: Coordinates, columns: list[str], scored: ScoredTrials
) -> None:
    """Refuse a term that no subject's own trials say anything about."""
    lost = [label for label, shared in zip(term.basis.names, term.shared, strict=True) if shared]
    if term.per_condition:
        factors = [scored.frame[column] for column in columns]
        each = (c for c in factors if c.nunique() > 1)
        lost = [str(c.name) for c in each if c.groupby(scored.subject).nunique().max() == 1]
    if lost:
        raise DdmxError(
            f"In the formula {term.role.formula!r} for {name}, {lost[0]} does not vary within any "
            "subject apart from the other terms, so fits of single subjects cannot estimate it. "
            "Use method='hierarchical', or leave it out and compare the subjects' estimates."
        )
