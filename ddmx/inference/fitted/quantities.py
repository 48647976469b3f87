"""Read quantities such as ``v[stim=WL] - v[stim=LL]`` as weights on a design's coefficients."""

import re

import numpy as np
import pandas as pd

from ddmx.arrays import Bools, Floats
from ddmx.data.columns import label, matches
from ddmx.errors import DdmxError, require_known, unknown
from ddmx.inference.design.condition_values import ConditionValues
from ddmx.inference.design.design import Design

_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_SUMMAND = re.compile(
    rf"""\s*(?P<sign>[-+−]?)\s*(?:(?P<factor>\d+\.?\d*|\.\d+)\s*\*\s*)?
    (?:`(?P<coefficient>[^`]+)`
      |(?P<parameter>[^\W\d]\w*)\s*(?:\[(?P<levels>(?:{_QUOTED}|[^]'"`])*)\])?)\s*""",
    re.VERBOSE,
)
_LEVEL = re.compile(rf"\s*({_QUOTED}|[^=,]+)\s*=\s*({_QUOTED}|[^,]+)\s*(?:,|$)")


def quantity_weights(design: Design, text: str) -> Floats:
    """Return the weight of each coefficient in a quantity, or in a sum of multiples of them.

    A quantity is a parameter on its link scale at some levels, averaged equally over the other
    conditions and with covariates at everyone's mean, or else a coefficient in backticks.
    """
    weights, at = np.zeros(len(design.names)), 0
    while not at or at < len(text):
        match = _SUMMAND.match(text, at) if isinstance(text, str) else None
        if match is None or (at and not match["sign"]):
            raise _unreadable(text)
        factor = float(match["factor"] or 1) * (1 if match["sign"] in "+" else -1)
        if name := match["coefficient"]:
            require_known("coefficient", [name], design.names)
            weights[design.names.index(name)] += factor
        else:
            row = _average_row(design, match["parameter"], _levels(match["levels"] or "", text))
            weights[design.span(match["parameter"])] += factor * row
        at = match.end()
    return weights


def _unreadable(text: object) -> DdmxError:
    return DdmxError(
        f"Cannot read the quantity {text!r:.200}. Write a parameter, as in v or v[stim=WL, dbs=1], "
        "a coefficient in backticks, as in `a:theta`, or a sum or difference of these. Put a level "
        "in quotes if it has a comma, a bracket or a quote."
    )


def _levels(inside: str, text: str) -> dict[str, str]:
    """Return the level of each column that is named between brackets."""
    levels, at = dict[str, str](), 0
    while inside[at:].strip():
        if (match := _LEVEL.match(inside, at)) is None:
            raise _unreadable(text)
        parts = (part.strip() for part in match.groups())
        column, level = (part[1:-1] if re.fullmatch(_QUOTED, part) else part for part in parts)
        if column in levels:
            raise DdmxError(f"{text!r} gives {column} two levels in one bracket. Keep one.")
        levels[column], at = level, match.end()
    return levels


def _average_row(design: Design, name: str, levels: dict[str, str]) -> Floats:
    """Return the mean of a parameter's design rows over its conditions that have these levels."""
    require_known("estimated parameter", [name], design.terms)
    columns = [column for column in design.discrete if column in design.spec.columns_of(name)]
    for column in levels:
        if column in design.covariates_of(name):
            raise DdmxError(
                f"{name} has a slope on {column}, which has no levels. Name that coefficient in "
                f"backticks, or fit with Spec(conditions={column!r})."
            )
        require_known(f"discrete column of {name}", [column], columns)
    if design.terms[name].matrix is None:
        return np.ones(1)
    values = ConditionValues(design, group=True)
    chosen = values.levels(columns)[1]
    for column, level in levels.items():
        chosen = chosen[_has_level(design.conditions[column], level)[chosen]]
    if not len(chosen):
        named = ", ".join(f"{column}={level}" for column, level in levels.items())
        raise DdmxError(f"No trial has {named}. Name levels that occur together.")
    return values.rows[name][chosen].mean(axis=0)


def _has_level(column: pd.Series, level: str) -> Bools:
    plain = pd.Series(column.tolist())
    if not (found := matches(plain, [level]) | (plain.astype(str) == level).to_numpy()).any():
        raise unknown(f"level of {column.name}", level, map(label, plain.unique()))
    return found
