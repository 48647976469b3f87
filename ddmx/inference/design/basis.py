"""Coordinates for a formula's coefficients that do not depend on labels, origins or units.

Searches and priors work in these. The formula is split into *blocks*, as in an analysis of
variance: each is a product of covariates and of contrasts between levels.

- A factor's contrasts are orthogonal and of one length (Rouder et al. 2012), so that a prior with
  one SD for the block treats all levels alike.
- A covariate is centred and scaled, and freed of the lower terms in the same columns.
- A covariate that varies within subjects is centred within each. Where subjects are pooled, their
  means get a block of their own (Mundlak 1978).

A product is centred only if the formula holds the terms that this needs, so the model stays the one
that was written. For the same reason, one that a subject term names is centred only on terms that
vary and correlate with it.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import combinations, count
from math import prod
from typing import NamedTuple

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.errors import DdmxError
from ddmx.inference.design.scored import ScoredTrials
from ddmx.inference.formulas.expressions import Categories
from ddmx.inference.formulas.formula import Formula, Variables, columns_of

# What is left of a column, as a share of its size, below which it counts as rounding error.
_NOTHING = 1e-10
Names = tuple[str, ...]
SHARED = -1


class Basis(NamedTuple):
    """Columns of coordinates, and how they turn into the formula's coefficients.

    Attributes
    ----------
    matrix
        A row for each trial.
    baseline
        How many leading coordinates are values, not effects: the mean over levels, or the value at
        each level if the formula has no intercept.
    unit
        The change in a slope, or in a difference between levels, for a step in each coordinate.
    block, spread
        Each coordinate's block, and a number that those with one SD over subjects have in common.
    sets
        `SHARED` where the subject terms leave a coordinate out. Those that they keep apart from
        all others have a positive number in common, and the rest have 0.
    is_mean
        Marks the effects of subjects' means.
    to_subject, to_group, to_between
        Maps to the coefficients of each subject, to those of a subject with average covariates,
        and to the slopes between subjects. The first has one subject if it is the same for all.
    """

    matrix: Floats | None
    names: list[str]
    baseline: int
    unit: Floats
    block: Ints
    spread: Ints
    sets: Ints
    is_mean: Bools
    to_subject: Floats
    to_group: Floats
    to_between: Floats

    @classmethod
    def of_cells(cls, matrix: Floats | None, names: list[str], inverse: Floats) -> "Basis":
        """Return a basis with a value for each cell."""
        each, none = np.arange(len(names)), np.zeros(len(names), dtype=bool)
        maps = inverse[None], inverse, 0 * inverse
        return cls(matrix, names, len(names), 1.0 + none, each, each, 0 * each, none, *maps)


class _Key(NamedTuple):
    """A block: the product of covariates that vary ``within`` subjects, others, and contrasts."""

    within: Names
    others: Names
    factors: Names


_CONSTANT = _Key((), (), ())


class _Block(NamedTuple):
    """The columns ``(covariates - offsets) ⊗ modifiers``, with ``offsets`` by subject.

    If it is ``raw``, its own columns keep their origin, and only the means' block has the offsets.
    """

    label: str
    covariates: Floats
    offsets: Floats
    modifiers: Floats
    unit: Floats
    spread: Ints
    sets: Ints
    raw: bool = False


class Projection:
    """Expresses columns in a design matrix, which must have full rank."""

    def __init__(self, matrix: Floats, names: list[str], formula: str) -> None:
        self._size = np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
        self._q, self._r = np.linalg.qr(matrix / self._size)
        left = np.abs(np.r_[np.diag(self._r), np.zeros(len(names) - len(self._r))])
        if not (left > _NOTHING).all():
            raise DdmxError(
                f"The formula {formula!r} is collinear: in these trials, "
                f"{names[(left > _NOTHING).argmin()]} is constant or follows from the other terms. "
                "Remove a term."
            )

    def __call__(self, columns: Floats) -> Floats:
        weights = np.linalg.solve(self._r, self._q.T @ columns)
        # Without rounding errors, coefficients that share no coordinate have exactly no covariance.
        weights[np.abs(weights) < 1e-12 * np.abs(weights).max(axis=0)] = 0.0
        return weights / self._size[:, None]


def build_basis(
    formula: Formula,
    variables: Variables,
    project: Projection,
    scored: ScoredTrials,
    within: bool,
    means: bool,
) -> Basis:
    """Return the basis of a formula, perhaps ``within`` subjects and with their ``means``.

    Without the means, subjects are not pooled, so subject terms must name every term.
    """
    splitter = _Splitter(formula, variables, scored, within, means)
    blocks = [block for block in splitter.blocks() if block.unit.size]
    parts: list[tuple] = []
    for block in blocks:
        plain = project(_product(block.covariates, block.modifiers))
        if not block.offsets.any():
            columns = _product(block.covariates, block.modifiers)
            parts.append((block, False, columns, plain[None], plain, 0 * plain))
            continue
        offsets = block.offsets[scored.subject]
        shift = np.einsum("pq,sj->spjq", project(block.modifiers), block.offsets)
        shift = shift.reshape(len(shift), *plain.shape)
        if block.raw:
            # The means then have only the effect by which the two slopes differ.
            columns = _product(block.covariates, block.modifiers)
            parts.append((block, False, columns, plain[None], plain, plain))
        else:
            columns = _product(block.covariates - offsets, block.modifiers)
            parts.append((block, False, columns, plain - shift, plain, 0 * plain))
        if means:
            # Scaled by the total SD, so that means which hardly differ have hardly any effect.
            share = np.repeat((1 + (offsets**2).mean(axis=0)) ** -0.5, block.modifiers.shape[1])
            block = block._replace(label=f"mean({block.label})", unit=block.unit * share)
            columns = _product(offsets, block.modifiers) * share
            parts.append((block, True, columns, shift * share, 0 * plain, plain * share))
    return _join(sorted(parts, key=lambda part: part[1]), splitter.baseline)


def _join(parts: list[tuple], baseline: int) -> Basis:
    blocks, is_mean, columns, to_subject, to_group, to_between = zip(*parts, strict=True)
    sizes = [len(block.unit) for block in blocks]
    first, subjects = np.cumsum([0, *sizes]), max(map(len, to_subject))
    return Basis(
        matrix=np.hstack(columns),
        names=[block.label for block, size in zip(blocks, sizes, strict=True) for _ in range(size)],
        baseline=baseline,
        unit=np.concatenate([block.unit for block in blocks]),
        block=np.repeat(np.arange(len(blocks)), sizes),
        spread=np.concatenate([b.spread + at for b, at in zip(blocks, first, strict=False)]),
        sets=np.concatenate([block.sets for block in blocks]),
        is_mean=np.repeat(is_mean, sizes),
        to_subject=np.dstack([np.broadcast_to(m, (subjects, *m.shape[1:])) for m in to_subject]),
        to_group=np.hstack(to_group),
        to_between=np.hstack(to_between),
    )


class _Splitter:
    def __init__(
        self,
        formula: Formula,
        variables: Variables,
        scored: ScoredTrials,
        within: bool,
        pooled: bool,
    ) -> None:
        self.syntax, self.scored = formula.syntax, scored
        self.ones = np.ones((len(scored.subject), 1))
        self.codes: dict[str, Ints] = {}
        self.numbers: dict[str, Floats] = {}
        for name, value in variables.items():
            if not isinstance(value, Categories):
                self.numbers[name] = columns_of(value)
            elif isinstance(value.contrasts, list):
                self.numbers[name] = np.array(value.contrasts, dtype=float)[value.data.codes]
            else:
                self.codes[name] = value.data.codes.astype(np.int64)
        self.gaps, factors = dict.fromkeys(self.codes, 1.0), set(self.codes)
        self.cells: Names = ()
        if () not in self.syntax.terms:
            whole = (t for t in self.syntax.terms if set(t) <= set(self.codes))
            self.cells = next(whole, ())
        self.varying = {name for name in self.numbers if within and self._varies(name)}
        self._take_pairs_as_factors()
        self.keys = self._keys()
        self.named = self._named(formula.text, factors)
        if not pooled:
            self._require_all_named(formula.text)
            self.named = {}
        self.new_set = count(len(self.syntax.by_subject) + 1)
        if not self._cells_vary_alike():
            self.cells = ()
        constant = _CONSTANT in self.keys
        self.baseline = prod(self.codes[name].max() + 1 for name in self.cells) * constant

    def blocks(self) -> Iterator[_Block]:
        none = np.zeros((1, 1))
        if self.cells:
            dummies = [np.eye(self.codes[n].max() + 1)[self.codes[n]] for n in self.cells]
            each = np.arange(self.baseline)
            label, sets = ":".join(self.cells), self._sets(_CONSTANT, len(each), each=True)
            yield _Block(label, self.ones, none, self._all(dummies), each**0.0, each, sets)
        for key in self.keys:
            if not self.cells or key.within or key.others or set(key.factors) - set(self.cells):
                yield self._block(key)

    def _varies(self, name: str) -> bool:
        same_subject = np.diff(self.scored.subject) == 0
        values = self.numbers[name] if name in self.numbers else self.codes[name][:, None]
        return bool((np.diff(values, axis=0).any(axis=1) & same_subject).any())

    def _take_pairs_as_factors(self) -> None:
        """A slope over two numbers is a factor's contrast, if the formula has its margins."""
        for name, column in list(self.numbers.items()):
            low, high = column.min(), column.max()
            if column.shape[1] == 1 and low < high and ((column == low) | (column == high)).all():
                before = len(self._keys())
                self.codes[name], self.gaps[name] = (column[:, 0] == high) * 1, high - low
                if len(self._keys()) > before:
                    del self.codes[name]

    def _key(self, term: Iterable[str]) -> _Key:
        factors = tuple(sorted(name for name in term if name in self.codes))
        rest = sorted(name for name in term if name not in factors)
        within = tuple(name for name in rest if name in self.varying)
        return _Key(within, tuple(name for name in rest if name not in within), factors)

    def _keys(self) -> list[_Key]:
        keys = [one for term in self.syntax.terms for one in _margins(self._key(term))]

        def order(key: _Key) -> tuple[int, int]:
            derived = [not self.syntax.expressions[n].is_column for n in key.within + key.others]
            return sum(map(len, key)), sum(derived)

        return sorted(dict.fromkeys(keys), key=order)

    def _named(self, text: str, factors: set[str]) -> dict[_Key, int]:
        """Return the blocks that the subject terms span, each with the number of its bar."""
        named: dict[_Key, int] = {}
        for number, bar in enumerate(self.syntax.by_subject):
            for term in bar.terms:
                if constant := [name for name in term if not self._varies(name)]:
                    raise DdmxError(
                        f"In {text!r}, {constant[0]} is constant within each subject, so its "
                        "effect cannot vary by subject. Take it out of the subject term."
                    )
                # A factor spans its margins, but a column of two numbers does not.
                whole = self._key(term)
                for key in _margins(whole, kept=set(whole.factors) - factors):
                    label = ":".join(sum(key, ())) or "the intercept"
                    if key not in self.keys:
                        raise DdmxError(
                            f"In {text!r}, {label} varies by subject but is not among the other "
                            "terms. Add it there, or take it out of the subject term; "
                            "(0 + x | subject) has no intercept."
                        )
                    if named.setdefault(key, number) != number:
                        raise DdmxError(
                            f"In {text!r}, two subject terms hold {label}; a factor brings the "
                            "intercept with it. Join them, with || if they are not to correlate."
                        )
        return named

    def _require_all_named(self, text: str) -> None:
        if self.named and (left := [key for key in self.keys if key not in self.named]):
            raise DdmxError(
                f"In {text!r}, {':'.join(sum(left[0], ())) or 'the intercept'} is the same for all "
                "subjects while other terms vary, which point estimates do not allow. Use "
                "method='hierarchical', or remove the subject term so that every term varies."
            )

    def _cells_vary_alike(self) -> bool:
        """Whether the subject terms treat a formula's cells as cells, not as mean and contrasts."""
        numbers = {self.named.get(key) for key in _margins(self._key(self.cells))}
        if len(numbers) > 1 or (number := numbers.pop()) is None:
            return not numbers
        bar = self.syntax.by_subject[number]
        return not bar.uncorrelated or {*bar.terms[0]} == {*self.cells}

    def _sets(self, key: _Key, size: int, each: bool) -> Ints:
        """Return `Basis.sets` for a block. Under ``||``, it may have a set for ``each`` column."""
        if key not in self.named:
            return np.full(size, SHARED if self.named else 0)
        bars, number = self.syntax.by_subject, self.named[key]
        if not bars[number].uncorrelated:
            return np.full(size, number + 1 if len(bars) > 1 else 0)
        return np.resize([next(self.new_set) for _ in range(size if each else 1)], size)

    def _is_raw(self, key: _Key, lower: list[Names]) -> bool:
        """Whether centring a block on ``lower`` products would change what varies by subject."""
        if (number := self.named.get(key)) is None:
            return False
        products = (key._replace(within=names) for names in (*lower, key.within))
        used = (one for product in products for one in _margins(product))
        apart = self.syntax.by_subject[number].uncorrelated
        return apart or any(self.named.get(one) != number for one in used)

    def _lower(self, key: _Key, part: str) -> list[Names]:
        """Return the earlier products, in the same columns, that could replace part of a key."""

        def columns(names: Names) -> set[str]:
            return {column for name in names for column in self.syntax.expressions[name].columns}

        own, earlier = getattr(key, part), self.keys[: self.keys.index(key)]
        alike = (other for other in earlier if other._replace(**{part: own}) == key)
        return [getattr(o, part) for o in alike if columns(getattr(o, part)) <= columns(own)]

    def _block(self, key: _Key) -> _Block:
        margins = self._lower(key, "others")
        lower = [
            names
            for names in self._lower(key, "within")
            if all(_Key(names, others, key.factors) in self.keys for others in margins)
        ]
        # Subjects' means belong to the term without the covariates, which must vary by subject.
        host = self._key([name for name in key.factors if self.named and self._varies(name)])
        by_subject = not self.named or all(one in self.named for one in _margins(host))
        raw = self._is_raw(key, lower)
        covariates, offsets, unit = self._standardised(key.within, lower, by_subject, raw)
        others, _, other_unit = self._standardised(key.others, margins, by_subject=False)
        contrasts = self._all([self._contrasts(name, raw) for name in key.factors])
        unit = np.outer(unit, other_unit).ravel() * prod(2 / self.gaps[n] for n in key.factors)
        label = ":".join(n for n in self.syntax.expressions if n in (*key[0], *key[1], *key[2]))
        spread = np.repeat(np.arange(len(unit)), contrasts.shape[1])
        sets, modifiers = (
            self._sets(key, len(spread), bool(key.factors)),
            _product(others, contrasts),
        )
        return _Block(label, covariates, offsets, modifiers, unit[spread], spread, sets, raw)

    def _contrasts(self, name: str, raw: bool) -> Floats:
        if raw and name in self.numbers:
            return 2 * self.numbers[name] / self.gaps[name]
        return _helmert(self.codes[name])

    def _standardised(
        self, names: Names, lower: list[Names], by_subject: bool, raw: bool = False
    ) -> tuple[Floats, Floats, Floats]:
        """Return a product freed of the lower ones, its subjects' means, and its units.

        A ``raw`` product is only scaled, by as much as it would be otherwise.
        """
        products = [self._all([self.numbers[n] for n in one]) for one in (*lower, names) if one]
        columns, subjects = np.hstack(products or [self.ones]), len(self.scored.subjects)
        size, means = np.sqrt((columns**2).mean(axis=0)), np.zeros((subjects, columns.shape[1]))
        if () in lower:
            columns = columns - columns.mean(axis=0)
            if by_subject:
                trials = np.maximum(self.scored.total(self.ones[:, 0]), 1)
                means = np.column_stack([self.scored.total(x) / trials for x in columns.T])
        own = (products or [self.ones])[-1].shape[1]
        weights = _orthonormal(columns - means[self.scored.subject], size)[:, -own:]
        unit = np.diag(weights[-own:])
        if raw and names:
            columns, means, weights = products[-1], means[:, -own:], weights[-own:]
        weights, offsets = weights[:, unit > 0], means @ weights[:, unit > 0]
        return columns @ weights, offsets * (np.abs(offsets).max() > 1e-8), unit[unit > 0]

    def _all(self, matrices: list[Floats]) -> Floats:
        return reduce(_product, matrices, self.ones)


def _margins(key: _Key, kept: Iterable[str] = ()) -> list[_Key]:
    """Return a block without each subset of its factors, apart from those that are ``kept``."""
    sizes = range(len(key.factors) + 1)
    subsets = (some for size in sizes for some in combinations(key.factors, size))
    return [key._replace(factors=some) for some in subsets if set(kept) <= set(some)]


def _helmert(codes: Ints) -> Floats:
    """Return Helmert's contrasts, scaled so that any two levels lie 2 apart."""
    level, step = np.ogrid[: codes.max() + 1, 1 : codes.max() + 1]
    return ((step * (level == step) - (level < step)) * np.sqrt(2 / (step * (step + 1))))[codes]


def _product(left: Floats, right: Floats) -> Floats:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def _orthonormal(columns: Floats, size: Floats) -> Floats:
    """Return Gram and Schmidt's weights, which are zero for a column that adds nothing."""
    rest, weights = columns.copy(), np.eye(len(size))
    for j in range(len(size)):
        length = np.sqrt((rest[:, j] ** 2).mean())
        for matrix in (rest, weights):
            matrix[:, j] *= 1 / length if length > _NOTHING * size[j] else 0.0
        overlap = rest[:, j] @ rest[:, j + 1 :] / len(rest)
        for matrix in (rest, weights):
            matrix[:, j + 1 :] -= np.outer(matrix[:, j], overlap)
    return weights
