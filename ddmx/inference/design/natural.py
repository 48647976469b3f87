"""Parameter values on their natural scale, for every subject and condition."""

import numpy as np

from ddmx.arrays import Bools, Floats, Ints
from ddmx.inference.design.conditions import group_rows
from ddmx.inference.design.design import Design
from ddmx.inference.design.layout import expand
from ddmx.limits import check_limit


class Natural:
    """Maps coefficients to values by (parameter, problem, condition), with no stimulus sign.

    A covariate is held at the subject's mean in that condition, or with ``group`` at everyone's.
    ``present`` marks, for each
    parameter, the subjects and conditions for which it has an estimate.
    """

    def __init__(self, design: Design, group: bool = False) -> None:
        self.design, self.group = design, group
        self.shape = len(design.subjects), len(design.conditions)
        size = self.shape[0] * self.shape[1]
        check_limit("bytes in one array", 8 * size * (len(design.names) + 12), "Use fewer factors.")
        self.present = {
            name: np.outer(design.usable, np.ones(self.shape[1], bool))
            for name in design.spec.roles
        }
        matrices = {name: values[:, None] for name, values in design.given.items()}
        matrices |= {n: term.matrix for n, term in design.terms.items() if term.matrix is not None}
        rows = {name: self._mean_rows(name, matrix) for name, matrix in matrices.items()}
        subject = np.repeat(np.arange(self.shape[0]), self.shape[1])
        self.layout = design.assemble(rows, subject, np.ones(size))

    def __call__(self, coefs: Floats, subjects: Ints) -> Floats:
        values = expand(self.layout, np.ascontiguousarray(coefs), subjects)[0]
        return values.reshape(len(values), len(subjects), self.shape[1])

    def levels(self, columns: list[str]) -> tuple[Ints, Ints]:
        """Return each condition's level of some columns, and one condition for each level."""
        return group_rows([self.design.conditions[name] for name in columns], self.shape[1])

    def visited(self, columns: list[str]) -> Bools:
        """Return whether each subject has trials at each condition's level of some columns."""
        level, example = self.levels(columns)
        seen = np.zeros((self.shape[0], len(example)), dtype=bool)
        seen[self.design.observed.subject, level[self.design.condition]] = True
        return seen[:, level]

    def is_between(self, column: str) -> bool:
        """Return whether each subject has only one level of a column."""
        return bool(self.visited([column])[:, self.levels([column])[1]].sum(axis=1).max() <= 1)

    def _mean_rows(self, name: str, matrix: Floats) -> Floats:
        design = self.design
        columns = [column for column in design.discrete if column in design.spec.columns_of(name)]
        level, example = self.levels(columns)
        cell = design.observed.subject * len(example) + level[design.condition]
        shape = self.shape[0], len(example), -1
        count = np.bincount(cell, minlength=shape[0] * shape[1]).reshape(shape)
        sums = np.stack([np.bincount(cell, x, count.size) for x in matrix.T], axis=1).reshape(shape)
        overall = sums.sum(axis=0) / count.sum(axis=0)
        rows = np.where((count > 0) & (not self.group), sums / np.maximum(count, 1), overall)
        if name in design.terms and (design.sampled or design.terms[name].role.shared):
            columns = [column for column in columns if self.is_between(column)]
        self.present[name] &= self.visited(columns)
        return rows[:, level].reshape(-1, matrix.shape[1])
