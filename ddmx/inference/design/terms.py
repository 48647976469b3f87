"""A free parameter on some trials."""

from dataclasses import dataclass

import numpy as np

from ddmx.arrays import Floats
from ddmx.inference.design.encoding import Recipe
from ddmx.inference.design.layout import NO_WALL, Wall
from ddmx.inference.design.ranges import Range
from ddmx.inference.design.scored import ScoredTrials
from ddmx.inference.formulas.formula import Variables
from ddmx.inference.formulas.links import Link


@dataclass(frozen=True)
class Term:
    """``value = link(matrix @ coefficients)``, within the ``wall`` of a `Layout`.

    ``matrix`` has a row per trial, or is None for a lone intercept without a wall. ``variables``
    holds the values of the formula's expressions.
    """

    names: list[str]
    matrix: Floats | None
    link: Link
    wall: Wall
    variables: Variables

    @classmethod
    def of(cls, recipe: Recipe, scored: ScoredTrials) -> "Term":
        wall, matrix, variables = wall_at(recipe.link, recipe.limits), None, {}
        if recipe.formula is not None:
            variables = recipe.formula.variables(scored.frame)
            matrix = recipe.rows(variables)
        elif wall != NO_WALL:
            matrix = np.ones((len(scored.frame), 1))
        return cls(recipe.names, matrix, recipe.link, wall, variables)


def wall_at(link: Link, limits: Range) -> Wall:
    """Return the wall that cuts values at those limits which the link could pass."""
    low, high = link.coefficient(limits).tolist()
    low = low if limits[0] > link.reach[0] else -np.inf
    return low, high if limits[1] < link.reach[1] else np.inf, 0.0, 0.0
