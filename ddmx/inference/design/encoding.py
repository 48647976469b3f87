"""All that is learned from the fitted trials and gives the coefficients their meaning.

It is stored with the fit, and never derived again: a subset or new trials get the same one.
"""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ddmx.arrays import Floats
from ddmx.data.conditions import group_rows, has_levels
from ddmx.errors import DdmxError
from ddmx.inference.design import layout
from ddmx.inference.design.ranges import Range, allowed, choose_link
from ddmx.inference.design.rank import independent
from ddmx.inference.design.scored import Rules, ScoredTrials
from ddmx.inference.formulas.formula import Formula, Variables, read_formula
from ddmx.inference.formulas.links import LOGIT, NAMES, Link
from ddmx.inference.spec import Free, Given, Spec
from ddmx.limits import check_limit
from ddmx.models.inspection.signature import require_same, signature


@dataclass(frozen=True)
class Recipe:
    """How a free parameter follows from a trial: ``link(row of the formula @ coefficients)``.

    Values are cut at ``limits``. If the coefficients are not those of the formula's own columns,
    ``basis`` turns them into those.
    """

    names: list[str]
    formula: Formula | None
    link: Link
    limits: Range
    basis: Floats | None = None

    def rows(self, variables: Variables) -> Floats:
        """Return the design matrix, given the values of the formula's expressions."""
        assert self.formula is not None
        matrix = self.formula.matrix(variables)[0]
        return matrix if self.basis is None else matrix @ self.basis


@dataclass(frozen=True)
class Encoding:
    """The ``rules`` for scoring trials, a `Recipe` for each free parameter, the ``discrete``
    columns that label estimates, the ``coupling`` of two parameters in a `Layout`, a
    signature of the ``model``'s dynamics, and the ``items`` of each grouping column."""

    rules: Rules
    recipes: dict[str, Recipe]
    discrete: list[str]
    coupling: int
    model: dict[str, Any] | None
    items: dict[str, list[Any]] = field(default_factory=dict)

    @classmethod
    def learn(cls, spec: Spec, scored: ScoredTrials, sampled: bool) -> "Encoding":
        frame = scored.frame
        recipes = {name: _recipe(spec, name, frame, sampled) for name in spec.free}
        count = sum(len(recipe.names) for recipe in recipes.values())
        check_limit("coefficients per subject", count, "Simplify the formulas.")
        discrete, coupling = _discrete(spec, frame), _coupling(spec, recipes, frame)
        items = {column: _items(frame[column]) for column in spec.groupings}
        return cls(scored.rules, recipes, discrete, coupling, signature(spec.model), items)

    def to_json(self) -> str:
        plain = asdict(self)
        for stored, recipe in zip(plain["recipes"].values(), self.recipes.values(), strict=True):
            stored["link"] = [recipe.link.name, *recipe.link[1:]]
        return json.dumps(plain, default=np.ndarray.tolist)

    @classmethod
    def from_json(cls, text: str, spec: Spec) -> "Encoding":
        """Read a stored encoding, refusing a model that is no longer the one that was fitted."""
        plain = json.loads(text)
        if plain["model"] is not None:
            require_same(spec.model, plain["model"])
        if set(plain["recipes"]) != set(spec.free):
            raise DdmxError(
                f"Model {spec.model.name!r} has other parameters than when it was fitted. Define "
                "it as it was, or fit again."
            )
        rules = Rules(**plain["rules"])
        rules = replace(rules, rt_range=rules.rt_range and tuple(rules.rt_range))  # type: ignore[arg-type]
        recipes = {name: _stored(spec, name, **one) for name, one in plain["recipes"].items()}
        return cls(**plain | {"rules": rules, "recipes": recipes})


def has_a_value_per_cell(count: int, frame: pd.DataFrame, columns: list[str]) -> bool:
    """Return whether ``count`` coefficients are as many as the combinations of some columns."""
    if any(frame[name][: 4 * count + 100].nunique() > count for name in columns):
        return False
    return len(group_rows([frame[name] for name in columns], len(frame))[1]) == count


def _items(column: pd.Series) -> list[Any]:
    """Return the ids in order. Whole numbers are floats in trials that had to be padded."""
    ids = pd.factorize(column, sort=True)[1].tolist()
    whole = all(isinstance(one, float) and one.is_integer() for one in ids)
    return [int(one) for one in ids] if whole else ids


def _recipe(spec: Spec, name: str, frame: pd.DataFrame, sampled: bool) -> Recipe:
    role, names, formula, basis = spec.free[name], [name], None, None
    if columns := spec.columns_of(name):
        formula = Formula.learn(role.formula, frame)
        labels = formula.matrix(formula.variables(frame[:2]))[1]
        names = [name if label == "Intercept" else f"{name}:{label}" for label in labels]
        if any(":" in label for label in labels) and all(has_levels(frame[c]) for c in columns):
            basis = _without_empty_cells(formula, labels, frame)
            names = names if basis is None else [names[k] for k in basis.argmax(axis=0)]
    factors = formula is None or set(formula.levels) == set(formula.syntax.expressions)
    by_cell = sampled and factors and has_a_value_per_cell(len(names), frame, columns)
    by_cell = by_cell and not read_formula(role.formula).shares_effects
    return Recipe(names, formula, choose_link(spec, name, by_cell), allowed(spec, name), basis)


def _without_empty_cells(formula: Formula, labels: list[str], frame: pd.DataFrame) -> Floats | None:
    """Select all columns but the interactions that are lost with cells which no one has."""
    cells = frame.iloc[group_rows([frame[c] for c in formula.syntax.columns], len(frame))[1]]
    matrix = formula.matrix(formula.variables(cells))[0]
    keep = independent((matrix.T @ matrix)[None])[0] | [":" not in label for label in labels]
    return None if keep.all() else np.eye(len(keep))[:, keep]


def _coupling(spec: Spec, recipes: dict[str, Recipe], frame: pd.DataFrame) -> int:
    """Choose how a range of shares is kept between 0 and 1, unless its centre or width is fixed."""
    tied = spec.model.share_range()
    both = {tied.centre, tied.width} if tied else set()
    if tied is None or both & set(spec.fixed) or not both & set(recipes):
        return layout.UNCOUPLED

    def can_yield(name: str, other: str) -> bool:
        """Whether the model stays the same with ``name`` as a share of the room left to it."""
        role, columns = spec.roles[name], spec.columns_of(name)
        return (
            isinstance(role, Free)
            and role.bounds is role.link is None
            and (not role.shared or getattr(spec.roles[other], "shared", False))
            and not read_formula(role.formula).shares_effects
            and not spec.groupings_of(other)
            and set(spec.columns_of(other)) <= set(columns)
            and has_a_value_per_cell(len(recipes[name].names), frame, columns)
        )

    if can_yield(tied.centre, tied.width):
        return layout.CENTRE_YIELDS
    return layout.WIDTH_YIELDS if can_yield(tied.width, tied.centre) else layout.WIDTH_AT_WALL


def _stored(
    spec: Spec, name: str, names: list[str], formula: Any, link: Any, limits: Any, basis: Any
) -> Recipe:
    kind, (low, high) = NAMES.index(link[0]), link[1:]
    if low is None:  # The link spans all that the model allows.
        low, high = allowed(spec, name)
        low = high - 1e3 if kind == LOGIT and np.isinf(low) else low
    formula, basis = formula and Formula(**formula), basis and np.array(basis)
    return Recipe(names, formula, Link(kind, low, high), tuple(limits), basis)


def _discrete(spec: Spec, frame: pd.DataFrame) -> list[str]:
    declared = set(spec.conditions)
    for role in spec.roles.values():
        if isinstance(role, Free):
            expressions = read_formula(role.formula).expressions.values()
            declared.update(*(one.columns for one in expressions if one.declares_levels))
        elif isinstance(role, Given):
            declared.update(role.columns)
    return [name for name in spec.columns if name in declared or has_levels(frame[name])]
