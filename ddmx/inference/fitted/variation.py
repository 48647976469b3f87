"""How a hierarchical model lets quantities vary over subjects, with each other or with a column."""

import re
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Bools, Floats
from ddmx.data import is_trial, to_frame
from ddmx.data.columns import is_numeric, listed
from ddmx.errors import DdmxError, unknown
from ddmx.inference.design.design import Design
from ddmx.inference.design.encoding import Encoding
from ddmx.inference.design.scored import score_trials
from ddmx.inference.design.space import Space
from ddmx.inference.fitted.quantities import quantity_weights
from ddmx.inference.fitting import build_design
from ddmx.inference.formulas.expressions import Categories
from ddmx.inference.formulas.formula import columns_of, read_formula
from ddmx.inference.priors import Prior
from ddmx.inference.spec import Spec

_NOTHING = 1e-8
"""The share of a number's size below which what is left of it counts as rounding error."""
_FEWEST_SUBJECTS = 4
"""A line through three points leaves one degree of freedom for the scatter around it."""
_WIDE = 3
"""The prior SD of a column's effect, per SD of the column, over the prior scale of the SD between
subjects. The effect cannot exceed that SD, so this leaves the prior nearly flat; a judgement."""


class Variation:
    """The population behind a ``design`` of some ``trials``. It needs no fit."""

    def __init__(self, design: Design, trials: xr.Dataset) -> None:
        self.design, self.trials, self.space = design, trials, Space(design, sampled=True)

    @classmethod
    def planned(cls, spec: Spec, trials: xr.Dataset, method: str, require: Any = ()) -> "Variation":
        """Return the population that a fit would have."""
        return cls(build_design(spec, trials, method, require), trials)

    def column_named(self, text: str) -> str | None:
        """Return the column of the trials that a text names, or None if it is a quantity."""
        if not isinstance(text, str):
            raise DdmxError(
                f"Name a quantity or a column in text; got a {type(text).__name__}. Add an outside "
                "measure to the trials as a column before fitting."
            )
        name = text.strip().strip("`")
        if name in (*self.design.terms, *self.design.names):
            return None
        if name not in self.trials.data_vars and re.fullmatch(r"[\w .]+", name):
            valid = [*self.design.terms, *self.trials.data_vars]
            raise unknown("estimated parameter or column", name, valid)
        return name if name in self.trials.data_vars else None

    def require_correlated(self, x: str, y: str) -> None:
        """Refuse two quantities whose correlation the model fixes, or the trials cannot give."""
        first, second = self._varying(x), self._varying(y)
        self._require_linked((first != 0) | (second != 0), f"{x} and {y}")
        if _solve(first[:, None], second[:, None]) is not None:
            raise DdmxError(
                f"In this model, {x} and {y} differ by the same amount for all subjects, or in "
                "proportion, so they correlate perfectly. Let their difference vary by subject."
            )

    def measure(self, column: str) -> pd.Series:
        """Return a column by subject, for those who have a value. Two levels become 0 and 1."""
        frame = to_frame(self.trials, [column])[["subject", column]].dropna().drop_duplicates()
        if (twice := frame["subject"].duplicated()).any():
            raise DdmxError(
                f"A correlation needs one value of {column} for each subject, but subject "
                f"{frame['subject'][twice].iloc[0]} has several. Add a column of their means."
            )
        values = frame.set_index("subject")[column]
        codes, levels = pd.factorize(values, sort=True)
        if not is_numeric(values) and len(levels) > 2:
            raise DdmxError(
                f"{column} has the levels {listed(levels)}, and a correlation needs numbers or two "
                "levels. Recode it; if some text means no value, list that in `missing`."
            )
        values = (
            values.astype(float) if is_numeric(values) else pd.Series(1.0 * codes, values.index)
        )
        if len(values) < _FEWEST_SUBJECTS or len(levels) < 2 or np.isinf(values).any():
            raise DdmxError(
                f"A correlation needs finite values of {column} that differ, for at least "
                f"{_FEWEST_SUBJECTS} subjects; {len(values)} have one: {listed(levels)}."
            )
        return values

    def slope(self, x: str, column: str) -> Floats | None:
        """Return the weights of the coefficients in the slope of a quantity on a `measure`.

        There is none unless the column acts on all that correlates with the quantity: an effect
        that is left out of one part would bias those of the others.
        """
        linked, weights = self._linked_to(x), quantity_weights(self.design, x)
        slope = np.zeros_like(weights)
        for name, term in self.space.terms.items():
            if (own := linked[self.space.span(name)]).any():
                if column not in self.design.spec.columns_of(name):
                    return None
                span, (change, shift) = self.design.span(name), self._per_unit(name, column)
                matrix = np.asarray(self.design.terms[name].matrix)
                if _solve(change, matrix @ term.basis.to_group[:, own]) is None:
                    return None
                slope[span] = weights[span] @ shift
        return slope

    def scatter(self, x: str, column: str) -> tuple[float, int]:
        """Return a `measure`'s sum of squares and its degrees of freedom, apart from the other
        differences between subjects that the formulas of a quantity allow for."""
        values = self.measure(column).loc[self.design.subjects].to_numpy()
        weights, others = quantity_weights(self.design, x), [np.ones((len(values), 1))]
        for name in self.design.terms:
            if weights[self.design.span(name)].any():
                others += self._between_subjects(name, column)
        matrix, values = np.hstack(others), values - values.mean()
        matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
        slopes, _, rank, _ = np.linalg.lstsq(matrix, values, rcond=_NOTHING)
        return float(((values - matrix @ slopes) ** 2).sum()), len(values) - int(rank)

    def with_column(self, x: str, column: str) -> "Variation":
        """Return the model in which a quantity has a `slope` on a column, under a wide prior.

        It is that of the subjects who have a value.
        """
        values, linked, spec = self.measure(column), self._linked_to(x), self.design.spec
        trials = self.trials.sel(subject=values.index.to_numpy())
        if column not in spec.columns:
            scores = xr.DataArray(((values - values.mean()) / values.std()).values, dims="subject")
            trials = trials.assign(
                {column: (scores * xr.ones_like(trials["rt"])).where(is_trial(trials))}
            )
        roles = {
            name: replace(role, formula=self._crossed(name, linked, column))
            for name, role in spec.free.items()
            if linked[self.space.span(name)].any()
        }
        for name, term in self._respecified(roles, trials).space.terms.items():
            if name in roles:
                # One setting covers all effects, so it is the widest that any of them needs.
                sd = np.maximum(term.prior_table()[1], _WIDE * (term.prior.spread or 0))
                widest = float((sd * term.basis.unit)[term.baseline :].max())
                prior = replace(term.role.prior or Prior(), effect_sd=widest)
                roles[name] = replace(roles[name], prior=prior)
        crossed = self._respecified(roles, trials)
        if crossed.slope(x, column) is None:
            raise self._no_plain_slope(column)
        return crossed

    def _varying(self, text: str) -> Floats:
        """Return a quantity's weights on the coordinates that vary over subjects."""
        weights, parts = quantity_weights(self.design, text), []
        for name, term in self.space.terms.items():
            own, to_group = weights[self.design.span(name)], term.basis.to_group
            size = np.abs(own) @ np.abs(to_group).max(axis=1)
            parts.append(own @ to_group * (np.abs(own @ to_group) > _NOTHING * size))
        if not (varying := self.space.join(parts) * ~self.space.shared).any():
            raise DdmxError(
                f"{text} does not vary over subjects in this model, so it has no correlation. Fit "
                "a model in which each subject has their own."
            )
        return varying

    def _linked_to(self, text: str) -> Bools:
        """Mark the coordinates that correlate with any part of a quantity."""
        space, parts = self.space, self._varying(text) != 0
        self._require_linked(parts, text)
        return np.isin(space.correlated, space.correlated[parts]) & ~space.shared

    def _require_linked(self, parts: Bools, what: str) -> None:
        if len(np.unique(self.space.correlated[parts])) > 1:
            raise DdmxError(
                f"This model takes coefficients behind {what} as independent over subjects, so it "
                'cannot estimate that correlation. Fit it with population="full", at most one '
                "subject term in a formula, no || and no pool_spread."
            )
        seen = self.space.own[:, parts & self.space.own.any(axis=0)]
        if not (seen.T @ seen).all():
            raise DdmxError(
                f"No subject has trials in all the conditions of {what}. Name one group, as in "
                "v[group=A], or give the formula an intercept."
            )

    def _per_unit(self, name: str, column: str) -> tuple[Floats, Floats]:
        """Return what a unit of a `measure` adds to a parameter's design matrix, and the matrix
        that turns its coefficients into the same change of those that the column is no part of."""
        recipe, frame = self.design.encoding.recipes[name], self.design.scored.frame
        values = self.measure(column).loc[frame["subject"]].to_numpy()
        matrix, ends = self.design.terms[name].matrix, []
        assert recipe.formula is not None
        assert matrix is not None
        for row in (values.argmin(), values.argmax()):
            alike = frame.assign(**{column: frame[column].array.take(np.full(len(frame), row))})
            ends.append(recipe.rows(recipe.formula.variables(alike)))
        change = (ends[1] - ends[0]) / np.ptp(values)
        line, apart = ends[0] + (values - values.min())[:, None] * change, ~change.any(axis=0)
        straight = np.abs(line - matrix) <= _NOTHING * np.abs(matrix).max(axis=0)
        if (found := _solve(matrix[:, apart], change)) is None or not straight.all():
            raise self._no_plain_slope(column)
        return change, np.eye(len(apart))[:, apart] @ found

    def _no_plain_slope(self, column: str) -> DdmxError:
        return DdmxError(
            f"The formulas use {column} other than as a slope added to their own terms, so it has "
            f"no one correlation. Fit the model without {column}, or as in '~ x * {column}'. For a "
            "transform, add a column that holds it."
        )

    def _between_subjects(self, name: str, column: str) -> list[Floats]:
        """Return by subject what each term of a formula tells subjects apart by, but a column."""
        design, syntax = self.design, read_formula(self.design.spec.free[name].formula)
        constant, found = {}, []
        for text, value in design.terms[name].variables.items():
            if column not in syntax.expressions[text].columns:
                numbers = pd.get_dummies(value.data) if isinstance(value, Categories) else value
                by_subject = pd.DataFrame(columns_of(numbers) * 1.0).groupby(design.scored.subject)
                if (by_subject.nunique() == 1).all(axis=None):
                    constant[text] = by_subject.first().to_numpy()
                elif f"mean({text})" in self.space.terms[name].basis.names:
                    found.append(by_subject.mean().to_numpy())
        for term in syntax.terms:
            product = np.ones((len(design.subjects), 1))
            for text in (text for text in term if text in constant):
                product = (product[:, :, None] * constant[text][:, None]).reshape(len(product), -1)
            found.append(product)
        return found

    def _crossed(self, name: str, linked: Bools, column: str) -> str:
        """Return a parameter's formula with a column's effect on each of its linked blocks."""
        term = self.space.terms[name]
        syntax = read_formula(term.role.formula)
        spelt = {n: f"`{n}`" if e.is_column else f"{{{n}}}" for n, e in syntax.expressions.items()}
        own = (spelt[n] for n, e in syntax.expressions.items() if column in e.columns)
        regressor = next(own, f"`{column}`")
        labels = np.array(term.basis.names)[linked[self.space.span(name)]]
        blocks = [sorted(label.split(":")) for label in labels]
        added = [
            ":".join([*(spelt[text] for text in some), regressor])
            for whole in syntax.terms
            for size in range(len(whole) + 1)
            for some in combinations(whole, size)
            if sorted(":".join(some).split(":")) in blocks
        ]
        return " + ".join([term.role.formula, *dict.fromkeys(added)])

    def _respecified(self, roles: dict[str, Any], trials: xr.Dataset) -> "Variation":
        """Return the model with other formulas. Each parameter keeps the scale that it had."""
        spec, old = Spec.from_dict(self.design.spec.to_dict() | roles), self.design.encoding
        windows = self.design.windows[self.design.subjects.get_indexer(trials.indexes["subject"])]
        scored = score_trials(spec, trials, old.rules, windows)
        new = Encoding.learn(spec, scored, sampled=True)
        recipes = {n: replace(one, link=old.recipes[n].link) for n, one in new.recipes.items()}
        encoding = replace(new, recipes=recipes, coupling=old.coupling)
        return Variation(Design(spec, encoding, scored), trials)


def _solve(matrix: Floats, columns: Floats) -> Floats | None:
    """Express some columns in those of a matrix, or return None if that cannot be done exactly."""
    size = np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    weights = np.linalg.lstsq(matrix / size, columns)[0] / size[:, None]
    left = np.linalg.norm(columns - matrix @ weights, axis=0)
    return weights if (left <= 100 * _NOTHING * np.linalg.norm(columns, axis=0)).all() else None
