"""A spec laid over trials by an encoding: its coefficients, its cells and its conditions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ddmx.arrays import Bools, Floats, Ints
from ddmx.data.conditions import combinations, group_rows, positions
from ddmx.errors import DdmxError
from ddmx.inference.design.encoding import Encoding, Recipe
from ddmx.inference.design.layout import CENTRE_YIELDS, NO_WALL, WIDTH_YIELDS, Layout, Wall
from ddmx.inference.design.scored import ScoredTrials
from ddmx.inference.formulas.formula import Variables
from ddmx.inference.formulas.links import Link
from ddmx.inference.spec import Given, Spec


@dataclass(frozen=True)
class Term:
    """A free parameter: ``value = link(matrix @ coefficients)``, within a `Layout`'s ``wall``.

    ``matrix`` has a row per trial, or is None for a lone intercept without a wall or items.
    ``variables`` holds the values of the formula's expressions.
    """

    names: list[str]
    matrix: Floats | None
    link: Link
    wall: Wall
    variables: Variables

    @classmethod
    def of(cls, recipe: Recipe, scored: ScoredTrials, has_items: bool) -> "Term":
        link, (low, high) = recipe.link, recipe.link.coefficient(recipe.limits).tolist()
        # Values are cut only at those limits which the link could pass.
        low = low if recipe.limits[0] > link.reach[0] else -np.inf
        high = high if recipe.limits[1] < link.reach[1] else np.inf
        wall, matrix, variables = (low, high, 0.0, 0.0), None, {}
        if recipe.formula is not None:
            variables = recipe.formula.variables(scored.frame)
            matrix = recipe.rows(variables)
        elif wall != NO_WALL or has_items:
            matrix = np.ones((len(scored.frame), 1))
        return cls(recipe.names, matrix, link, wall, variables)


@dataclass(frozen=True)
class Items:
    """The effects of a grouping ``column``'s ``levels`` on a ``parameter``'s link scale.

    ``index`` is each trial's place among the levels, or -1 for an average item, whose effect is 0.
    ``span`` is where these effects lie among all.
    """

    parameter: str
    column: str
    levels: list[Any]
    index: Ints
    span: slice


def joined(coefs: Floats, effects: Floats) -> Floats:
    """Return coefficients with item effects, which broadcast, as further columns."""
    shape = (*coefs.shape[:-1], effects.shape[-1])
    return np.concatenate([coefs, np.broadcast_to(effects, shape)], axis=-1)


class Design:
    """Everything about a fit on some trials that does not depend on the estimates."""

    coupling_wall = NO_WALL

    def __init__(self, spec: Spec, encoding: Encoding, scored: ScoredTrials) -> None:
        self.spec, self.encoding, self.scored = spec, encoding, scored
        self.subjects, self.discrete = scored.subjects, encoding.discrete
        self.n_trials = np.bincount(scored.subject, minlength=len(self.subjects))
        self.condition, self.conditions = combinations(scored.frame, self.discrete)
        self.items, self.n_items = list[Items](), 0
        for name in encoding.recipes:
            for column in spec.groupings_of(name):
                levels = encoding.items[column]
                span = slice(self.n_items, self.n_items + len(levels))
                self.items.append(Items(name, column, levels, self._item_index(column), span))
                self.n_items = span.stop
        self.terms = {
            name: Term.of(recipe, scored, bool(spec.groupings_of(name)))
            for name, recipe in encoding.recipes.items()
        }
        given = {name: role for name, role in spec.roles.items() if isinstance(role, Given)}
        self.given = {name: self._look_up(name, role) for name, role in given.items()}

    def take(self, rows: Bools) -> "Design":
        """Return the design of some of these trials."""
        return Design(self.spec, self.encoding, self.scored.take(rows))

    @property
    def names(self) -> list[str]:
        """The names of the coefficients."""
        return [name for term in self.terms.values() for name in term.names]

    @cached_property
    def first(self) -> Ints:
        """Where each parameter's coefficients begin among all, and where the last ones end."""
        counts = (len(self.terms[n].names) if n in self.terms else 0 for n in self.spec.roles)
        return np.cumsum([0, *counts])

    @property
    def windows(self) -> Floats:
        """Each subject's lapse window."""
        windows = np.full(len(self.subjects), self.scored.window.min())
        windows[self.scored.subject] = self.scored.window
        return windows

    @property
    def options(self) -> dict[str, Any]:
        """The spec's options as resolved for these trials, and the trials left out by reason."""
        rules, windows = self.scored.rules, np.unique(self.windows).tolist()
        return {
            "coding": rules.coding,
            "outlier_window": windows[0] if len(windows) == 1 else [windows[0], windows[-1]],
            "rt_resolution": rules.resolution,
            "rt_range": rules.rt_range and list(rules.rt_range),
            "deadline": self.spec.deadline,
            "left_out": self.scored.left_out,
        }

    def span(self, parameter: str) -> slice:
        """Return where a parameter's coefficients lie among all."""
        row = list(self.spec.roles).index(parameter)
        return slice(*self.first[row : row + 2].tolist())

    def join(self, parts: Iterable[np.ndarray], *leading: int) -> np.ndarray:
        """Join arrays whose last axis runs over the coefficients of each term."""
        return np.concatenate([np.zeros((*leading, 0), dtype=bool), *parts], axis=-1)

    @cached_property
    def usable(self) -> Bools:
        """Which subjects have trials, and a value for every given parameter."""
        usable = self.n_trials > 0
        for values in self.given.values():
            usable[self.scored.subject[np.isnan(values)]] = False
        return usable

    def evidence(self, name: str) -> Floats:
        """Return a term's matrix, with zeros where a stimulus of 0 cancels the parameter."""
        matrix = self.terms[name].matrix
        matrix = np.ones((len(self.scored.sign), 1)) if matrix is None else matrix
        silent = self.spec.declared[name].signed and not self.scored.sign.all()
        return matrix * np.abs(self.scored.sign[:, None]) if silent else matrix

    def depends_on(self, parameter: str) -> list[str]:
        """Return the discrete columns along which a parameter's value can vary."""
        yielding = {CENTRE_YIELDS: self._coupled[0], WIDTH_YIELDS: self._coupled[1]}
        names = self._coupled if yielding.get(self.encoding.coupling) == parameter else [parameter]
        used = {column for name in names for column in self.spec.columns_of(name)}
        return [column for column in self.discrete if column in used]

    def covariates_of(self, parameter: str) -> list[str]:
        """Return the columns of a parameter's formula that are not discrete."""
        return [name for name in self.spec.columns_of(parameter) if name not in self.discrete]

    def group(self, extra: Sequence[np.ndarray | pd.Series] = ()) -> tuple[Ints, Ints]:
        """Return each trial's cell, and one trial of each cell. Cells are ordered by subject."""
        scored = self.scored
        covariates = [scored.frame[c] for c in self.spec.columns if c not in self.discrete]
        items = [one.index for one in self.items]
        keys = [scored.subject, self.condition, scored.sign, *covariates, *items, *extra]
        return group_rows(keys, len(scored.frame))

    def layout(self, trial: Ints) -> Layout:
        """Return the layout of cells that have the parameters of the given trials."""
        rows = {name: values[trial, None] for name, values in self.given.items()}
        rows |= {n: t.matrix[trial] for n, t in self.terms.items() if t.matrix is not None}
        layout = self.assemble(rows, self.scored.subject[trial], self.scored.sign[trial])
        for row, one in zip(layout.item, self.items, strict=True):
            row[:] = np.where(one.index[trial] < 0, -1, one.span.start + one.index[trial])
        return layout

    def assemble(self, rows: dict[str, Floats], subject: Ints, sign: Floats) -> Layout:
        """Return a layout of average items, given each cell's rows for the parameters that vary."""
        offsets = np.cumsum([0, *(block.shape[1] for block in rows.values())])
        row = dict(zip(rows, offsets.tolist(), strict=False))
        terms, fixed, order = self.terms, self.spec.fixed, list(self.spec.roles)
        links = [terms[n].link if n in terms else Link(0, fixed.get(n, 0)) for n in order]
        walls = [terms[name].wall if name in terms else NO_WALL for name in order]
        none = np.zeros(len(subject), dtype=np.int64)
        return Layout(
            matrix=np.ascontiguousarray(np.hstack([np.zeros((len(subject), 0)), *rows.values()]).T),
            sign=np.array(sign, dtype=float),
            start=np.searchsorted(subject, np.arange(len(self.subjects) + 1)).astype(np.int64),
            begin=none,
            end=none,
            first=self.first.astype(np.int64),
            row=np.array([row.get(name, -1) for name in self.spec.roles], dtype=np.int64),
            link=np.array([link.kind for link in links], dtype=np.int64),
            limits=np.array([link[1:] for link in links], dtype=float),
            walls=np.array([*walls, self.coupling_wall], dtype=float),
            signed=np.array([parameter.signed for parameter in self.spec.declared.values()]),
            coupling=self.encoding.coupling,
            coupled=(order.index(self._coupled[0]), order.index(self._coupled[1])),
            item=np.full((len(self.items), len(subject)), -1, dtype=np.int64),
            item_target=np.array([order.index(i.parameter) for i in self.items], dtype=np.int64),
            item_effects=np.zeros(self.n_items),
        )

    @property
    def _coupled(self) -> tuple[str, str]:
        """The two parameters that a coupling would tie; any two, if the model has none."""
        tied = self.spec.model.share_range() or self.spec.model.varies_over_trials[0]
        return tied.centre, tied.width

    def _item_index(self, column: str) -> Ints:
        frame, levels = self.scored.frame, self.encoding.items[column]
        if column not in frame:
            return np.full(len(frame), -1)
        index = pd.Index(levels).get_indexer(frame[column])
        if (index < 0).any():
            raise DdmxError(
                f"{column} has the item {frame[column].tolist()[index.argmin()]!r}, which is not "
                f"among the {len(levels)} that were fitted. Filter those trials out, or drop the "
                "column, so that every trial stands for an average item."
            )
        return index

    def _look_up(self, name: str, role: Given) -> Floats:
        table, frame = pd.DataFrame(role.table), self.scored.frame
        keys = table.drop(columns="value").set_axis(role.keys, axis="columns")
        if keys.duplicated().any():
            raise DdmxError(f"The given values of {name} list a subject and condition twice.")
        found = positions(frame, keys)
        if (found < 0).any():
            missing = frame.iloc[int(found.argmin())][list(keys)].to_dict()
            raise DdmxError(f"There is no given value of {name} for {missing}. Add one.")
        return table["value"].to_numpy(dtype=float, na_value=np.nan)[found]
