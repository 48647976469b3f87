"""Formulas: read once, taught their levels and transforms by some trials, and applied to any."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ddmx.arrays import Floats
from ddmx.errors import DdmxError
from ddmx.inference.formulas.bars import Bar, split_bars
from ddmx.inference.formulas.expressions import Categories, Expression, as_numbers, parse
from ddmx.limits import check_limit

INTERCEPT_ONLY = "~ 1"

Variables = dict[str, Any]
"""The value on each trial of every expression in a formula: `Categories`, or numbers."""


class SubjectTerms(NamedTuple):
    """The ``terms`` of one ``(… | subject)``, which are ``uncorrelated`` under ``||``."""

    terms: list[tuple[str, ...]]
    uncorrelated: bool


class Syntax(NamedTuple):
    """A formula's ``terms``, each a product of some of its ``expressions``."""

    terms: list[tuple[str, ...]]
    expressions: dict[str, Expression]
    lookups: Any
    """The same for formulaic, with every expression a name to be looked up."""
    groupings: tuple[str, ...] = ()
    """The columns whose levels, the items, each have an effect."""
    by_subject: tuple[SubjectTerms, ...] = ()
    """What varies over subjects. If nothing is named, everything does."""

    @property
    def shares_effects(self) -> bool:
        """Whether subjects have items in common, or a term that is part of no subject term."""
        named = [set(term) for bar in self.by_subject for term in bar.terms]
        unnamed = (not any(set(term) <= one for one in named) for term in self.terms)
        return bool(self.groupings or (named and any(unnamed)))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(c for one in self.expressions.values() for c in one.columns))


@cache
def read_formula(text: str) -> Syntax:
    """Parse and check a formula."""
    fixed, bars = split_bars(text)
    syntax = _read_terms(fixed)
    by_subject = [_subject_terms(bar, syntax, text) for bar in bars if bar.group == "subject"]
    bars = [bar for bar in bars if bar.group != "subject"]
    for bar in bars:
        if bar.terms != "1":
            raise DdmxError(
                f"In {text!r}, only the intercept can vary over {bar.group}; got {bar.terms!r}. "
                f"Write (1 | {bar.group}). If these are the subjects, write `subject` instead."
            )
        if bar.group in syntax.columns:
            raise DdmxError(
                f"In {text!r}, {bar.group} is both a term and a grouping. Keep only one of them."
            )
    groupings = tuple(dict.fromkeys(bar.group for bar in bars))
    return syntax._replace(groupings=groupings, by_subject=tuple(by_subject))


def _subject_terms(bar: Bar, fixed: Syntax, text: str) -> SubjectTerms:
    if bar.terms.replace(" ", "") in ("0", "-1"):
        raise DdmxError(f"In {text!r}, nothing varies by subject. Use shared=True for that.")
    named = _read_terms(f"~ {bar.terms}")
    if extra := [name for name in named.expressions if name not in fixed.expressions]:
        raise DdmxError(
            f"In {text!r}, {extra[0]} varies by subject but is not among the other terms. Add it "
            "there too, spelt the same, so that it has a group mean."
        )
    return SubjectTerms(named.terms, bar.uncorrelated)


def _read_terms(text: str) -> Syntax:
    if text == INTERCEPT_ONLY:
        return Syntax([()], {}, None)
    import formulaic
    from formulaic.errors import FormulaicError
    from formulaic.parser.types import Factor, Term

    try:
        parsed = formulaic.Formula(text)
    except (FormulaicError, SyntaxError, RecursionError) as error:
        raise DdmxError(f"Cannot read the formula {text[:200]!r}: {error}") from None
    if not isinstance(parsed, formulaic.SimpleFormula) or not len(parsed):
        raise DdmxError(f"The formula {text!r} must have terms to the right of ~ only.")
    readers: dict[str, Any] = {"lookup": Expression.of_column, "python": parse}
    expressions = {
        factor.expr: readers[factor.eval_method.value](factor.expr)
        for term in parsed
        for factor in term.factors
        if factor.eval_method.value in readers
    }
    if constant := [name for name, expression in expressions.items() if not expression.columns]:
        raise DdmxError(f"In {text!r}, {constant[0]} uses no column. Remove that term.")
    named = {text: Factor(text, eval_method="lookup") for text in expressions}
    lookups = [Term([named.get(f.expr, f) for f in term.factors]) for term in parsed]
    terms = [tuple(f.expr for f in term.factors if f.expr in expressions) for term in parsed]
    return Syntax(terms, expressions, formulaic.SimpleFormula(lookups))


@dataclass(frozen=True)
class Formula:
    """A formula with the ``levels`` of its factors and the state of its ``transforms``."""

    text: str
    levels: dict[str, list[Any]] = field(default_factory=dict)
    transforms: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def learn(cls, text: str, frame: pd.DataFrame, strict: bool = True) -> "Formula":
        """Learn from trials. Unless ``strict``, levels that ``C()`` leaves out come last."""
        formula = cls(text)
        for name, expression in formula.syntax.expressions.items():
            value = _typed(expression.evaluate(frame, formula.transforms))
            if isinstance(value, Categories):
                seen = pd.factorize(pd.Series(value.data), sort=True)[1].tolist()
                listed = [level for level in value.levels or seen if level in seen]
                unlisted = [level for level in seen if level not in set(listed)] * (not strict)
                formula.levels[name] = listed + unlisted
        terms = formula.syntax.terms
        widths = (prod(len(formula.levels.get(n, "ab")) - 1 for n in t) for t in terms)
        check_limit("coefficients per subject", sum(widths), f"Simplify the formula {text!r}.")
        return cls(text, formula.levels, _plain(formula.transforms))

    @property
    def syntax(self) -> Syntax:
        return read_formula(self.text)

    def variables(self, frame: pd.DataFrame) -> Variables:
        """Evaluate each expression on some trials."""
        return {name: self.variable(name, frame) for name in self.syntax.expressions}

    def variable(self, name: str, frame: pd.DataFrame) -> Any:
        """Evaluate one expression, refusing a level or a type that was not learned."""
        value = _typed(self.syntax.expressions[name].evaluate(frame, deepcopy(self.transforms)))
        if name in self.levels:
            value = value if isinstance(value, Categories) else Categories(value)
            data, levels = pd.Series(value.data), self.levels[name]
            codes = pd.Index(levels).get_indexer(data)
            if (codes < 0).any():
                raise DdmxError(
                    f"{name} has the level {data.tolist()[codes.argmin()]!r}, which is not among "
                    f"{levels[:20]}. List it in `levels`, or filter those trials out."
                )
            return value._replace(data=pd.Categorical.from_codes(codes, levels))
        if isinstance(value, Categories):
            value = value.data
            try:
                value = as_numbers(value)
            except TypeError:
                raise DdmxError(f"{name} must hold numbers, as it did in the fit.") from None
        if not np.isfinite(columns_of(value)).all():
            raise DdmxError(
                f"In {self.text!r}, {name} is not finite on every trial. "
                "Change the term or filter those trials out."
            )
        return value

    def matrix(self, variables: Variables) -> tuple[Floats, list[str]]:
        """Return the design matrix as R would make it, and the names of its columns."""
        from formulaic import model_matrix
        from formulaic.errors import FormulaicError
        from formulaic.transforms import C

        first = next(iter(variables.values()))
        size = len(first.data if isinstance(first, Categories) else columns_of(first))
        factors = {n: v for n, v in variables.items() if isinstance(v, Categories)}
        context = variables | {n: C(pd.Series(v.data), v.contrasts) for n, v in factors.items()}
        rows, options = pd.DataFrame(index=range(size)), {"output": "numpy", "na_action": "ignore"}
        try:
            built = model_matrix(self.syntax.lookups, rows, context=context, **options)
        except (FormulaicError, TypeError, ValueError) as error:
            raise DdmxError(f"Cannot evaluate the formula {self.text!r}: {error}") from None
        return np.array(built, dtype=float), list(built.model_spec.column_names)


def columns_of(numbers: Any) -> Floats:
    """Return a numeric variable as a matrix. A spline or polynomial has several columns."""
    if isinstance(numbers, Mapping):
        return np.column_stack(list(numbers.values()))
    return np.asarray(numbers).reshape(len(numbers), -1)


def with_columns(numbers: Any, columns: Floats) -> Any:
    """Return a numeric variable with other values, under the same column names."""
    from formulaic import FactorValues

    values: Any = columns[:, 0] if np.ndim(numbers) == 1 else columns
    if isinstance(numbers, Mapping):
        values = dict(zip(numbers, columns.T, strict=True))
    return FactorValues(values, getattr(numbers, "__formulaic_metadata__", None))


def _typed(value: Any) -> Any:
    """Return text and declared levels as `Categories`, and all else as numbers."""
    if isinstance(value, Categories) or hasattr(value, "__formulaic_metadata__"):
        return value
    if isinstance(value, pd.Series) and value.dtype.kind not in "biuf":
        return Categories(value)
    try:
        return as_numbers(value)
    except TypeError as error:
        raise DdmxError(f"A term of a formula must be numbers or levels: {error}.") from None


def _plain(state: Any) -> Any:
    """Return a transform's state as JSON holds it. ``poly`` keys its own by position."""
    if not isinstance(state, dict):
        return np.asarray(state).tolist()
    if state and set(state) == set(range(len(state))):
        return [_plain(state[position]) for position in range(len(state))]
    return {key: _plain(value) for key, value in state.items()}
