"""A free parameter on some trials."""

from dataclasses import dataclass

import numpy as np

from ddmx.arrays import Bools, Floats
from ddmx.inference.design.encoding import Recipe
from ddmx.inference.design.formulas import Variables
from ddmx.inference.design.layout import NO_WALL
from ddmx.inference.design.links import Link
from ddmx.inference.design.observed import Observed
from ddmx.inference.design.ranges import Range

_RANK = 1e-10


@dataclass(frozen=True)
class Term:
    """``value = link(matrix @ coefficients)``, within the ``wall`` of a `Layout`.

    ``matrix`` has a row per trial, or is None for a lone intercept without a wall. ``variables``
    holds the values of the formula's expressions.
    """

    names: list[str]
    matrix: Floats | None
    link: Link
    wall: tuple[float, float, float, float]
    variables: Variables

    @classmethod
    def of(cls, recipe: Recipe, observed: Observed) -> "Term":
        wall, matrix, variables = wall_at(recipe.link, recipe.limits), None, {}
        if recipe.formula is not None:
            variables = recipe.formula.variables(observed.frame)
            matrix = recipe.rows(variables)
        elif wall != NO_WALL:
            matrix = np.ones((len(observed.frame), 1))
        return cls(recipe.names, matrix, recipe.link, wall, variables)


def wall_at(link: Link, limits: Range) -> tuple[float, float, float, float]:
    """Return the wall that cuts values at those limits which the link could pass."""
    low, high = link.coefficient(limits).tolist()
    low = low if limits[0] > link.reach[0] else -np.inf
    return low, high if limits[1] < link.reach[1] else np.inf, 0.0, 0.0


def determined(known: Floats, rows: Floats) -> Bools:
    """Mark the ``rows`` of a design that are combinations of the ``known`` ones."""
    size = np.abs(known).max(axis=0, initial=0)
    size[size == 0] = 1.0
    strengths, directions = np.linalg.svd(np.linalg.qr(known / size, mode="r"))[1:]
    unseen = directions[(strengths > _RANK * strengths.max(initial=0)).sum() :]
    rows = rows / size
    return np.linalg.norm(rows @ unseen.T, axis=1) <= 1e-9 * np.linalg.norm(rows, axis=1)
