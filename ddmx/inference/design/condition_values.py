"""Parameter values on their natural scale, for every subject and condition."""

from typing import Any

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.data.conditions import group_rows
from ddmx.inference.design.design import Design
from ddmx.inference.design.layout import expand
from ddmx.inference.design.rank import determined
from ddmx.inference.formulas.expressions import Categories
from ddmx.inference.formulas.formula import Formula, columns_of, with_columns
from ddmx.inference.spec import Free
from ddmx.limits import check_limit


class ConditionValues:
    """Maps coefficients to values by (parameter, problem, condition), with no stimulus sign.

    In every condition, a covariate is held at its mean over all of the subject's trials, or with
    ``group`` over everyone's.
    """

    def __init__(self, design: Design, group: bool = False) -> None:
        self.design, self.group = design, group
        self.shape = len(design.subjects), len(design.conditions)
        size = self.shape[0] * self.shape[1]
        check_limit("bytes in one array", 8 * size * (len(design.names) + 36), "Use fewer factors.")
        varying = [name for name, term in design.terms.items() if term.matrix is not None]
        self.rows = {name: self._rows(name).reshape(size, -1) for name in (*design.given, *varying)}
        subject = np.repeat(np.arange(self.shape[0]), self.shape[1])
        self.layout = design.assemble(self.rows, subject, np.ones(size))

    def __call__(self, coefs: Floats, subjects: Ints) -> Floats:
        values = expand(self.layout, np.ascontiguousarray(coefs), subjects)[0]
        return values.reshape(len(values), len(subjects), self.shape[1])

    def present(self, name: str, pooled: bool) -> Bools:
        """Mark the subjects and conditions for which a parameter has an estimate."""
        columns, role = self._columns(name), self.design.spec.roles[name]
        if isinstance(role, Free) and (pooled or role.shared):
            columns = [column for column in columns if self.is_between(column)]
        present = self.visited(columns) & self.design.usable[:, None]
        if name in self.design.terms and name in self.rows and not self.design.scored.sign.all():
            present &= determined(self.design.evidence(name), self.rows[name]).reshape(self.shape)
        return present

    def levels(self, columns: list[str]) -> tuple[Ints, Ints]:
        """Return each condition's level of some columns, and one condition for each level."""
        return group_rows([self.design.conditions[name] for name in columns], self.shape[1])

    def visited(self, columns: list[str]) -> Bools:
        """Return whether each subject has trials at each condition's level of some columns."""
        level, example = self.levels(columns)
        seen = np.zeros((self.shape[0], len(example)), dtype=bool)
        seen[self.design.scored.subject, level[self.design.condition]] = True
        return seen[:, level]

    def is_between(self, column: str) -> bool:
        """Return whether each subject has only one level of a column."""
        return bool(self.visited([column])[:, self.levels([column])[1]].sum(axis=1).max() <= 1)

    def _columns(self, name: str) -> list[str]:
        return [c for c in self.design.discrete if c in self.design.spec.columns_of(name)]

    def _rows(self, name: str) -> Floats:
        """Return a parameter's design rows by (subject, condition)."""
        design, (level, example) = self.design, self.levels(self._columns(name))
        of_trial, trial = level[design.condition], np.zeros(len(example), dtype=np.int64)
        trial[of_trial] = np.arange(len(of_trial))
        if name in design.given:
            rows = np.tile(design.given[name][trial], (self.shape[0], 1))
            rows[design.scored.subject, of_trial] = design.given[name]
            return rows[:, level]
        term, recipe = design.terms[name], design.encoding.recipes[name]
        if recipe.formula is None or not design.covariates_of(name):
            assert term.matrix is not None
            return np.tile(term.matrix[trial[level]], (self.shape[0], 1, 1))
        held = {n: self._held(recipe.formula, n, v, trial) for n, v in term.variables.items()}
        return recipe.rows(held).reshape(self.shape[0], len(example), -1)[:, level]

    def _held(self, formula: Formula, name: str, value: Any, trial: Ints) -> Any:
        """Return an expression for each subject at the levels of each of some trials."""
        if isinstance(value, Categories):
            return value._replace(data=value.data[np.tile(trial, self.shape[0])])
        frame, used = self.design.scored.frame, formula.syntax.expressions[name].columns
        discrete = [column for column in used if column in self.design.discrete]
        if len(discrete) == len(used):
            return with_columns(value, np.tile(columns_of(value)[trial], (self.shape[0], 1)))
        means = [self._mean(value)] * len(trial)
        for at, row in enumerate(trial if discrete else ()):
            alike = {c: frame[c].array.take(np.full(len(frame), row)) for c in discrete}
            means[at] = self._mean(formula.variable(name, frame.assign(**alike)))
        return with_columns(value, np.stack(means, axis=1).reshape(-1, means[0].shape[1]))

    def _mean(self, value: Any) -> Floats:
        columns, count = columns_of(value), self.design.n_trials[:, None]
        sums = np.column_stack([self.design.scored.total(column) for column in columns.T])
        own = (count > 0) & (not self.group)
        return np.where(own, sums / np.maximum(count, 1), columns.mean(axis=0))
