"""Specs that are special cases of others. This needs no fit, so it can be asked before one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.errors import DdmxError
from ddmx.inference.design.ranges import choose_link
from ddmx.inference.design.scored import Rules, trial_table
from ddmx.inference.formulas.bars import split_bars
from ddmx.inference.formulas.formula import Formula, read_formula
from ddmx.inference.spec import Free, Spec


def require_nested(
    names: Sequence[str], specs: Sequence[Spec], trials: xr.Dataset, options: Sequence[str] = ()
) -> None:
    """Refuse unless the first spec is a special case of the second, and no options differ."""
    (null, full), (small, large), faults = names, specs, list(options)
    if small.model.name != large.model.name:
        faults = ["model"]
    else:
        frame = trial_table(trials, [*small.columns, *large.columns], Rules.learn(large, trials))
        frame = frame.dropna(subset=[*small.columns, *large.columns])
        faults += [name for name in small.roles if not _contains(large, small, name, frame)]
    if faults:
        raise DdmxError(
            f"{null!r} is not a special case of {full!r}: see {', '.join(faults)}. Name the "
            "smaller model first, or compare them with information_criteria."
        )


def fixed_on_an_edge(small: Spec, large: Spec) -> list[Free]:
    """Return the plain roles of ``large`` that ``small`` fixes at an end of their range."""
    edges = []
    for name, role in large.roles.items():
        value = small.roles[name]
        if isinstance(role, Free) and isinstance(value, float) and not large.columns_of(name):
            low, high = _bounds(large, name)
            edges += [] if low < value != high else [role]
    return edges


def without_bars(formula: str) -> str:
    """Take the terms for subjects and items out."""
    return split_bars(formula)[0]


def without_columns(formula: str, columns: set[str]) -> str:
    """Take the factors that use only these columns out of every term, and drop the bars."""
    syntax = read_formula(formula)
    spelt = {
        name: f"`{name}`" if expression.is_column else f"{{{name}}}"
        for name, expression in syntax.expressions.items()
        if set(expression.columns) - columns
    }
    terms = (
        ":".join(spelt[name] for name in term if name in spelt) or "1" for term in syntax.terms
    )
    return "~ 0 + " + " + ".join(dict.fromkeys(terms))


def _bounds(spec: Spec, name: str) -> tuple[float, float]:
    return getattr(spec.roles[name], "bounds", None) or spec.declared[name].bounds


def _contains(large: Spec, small: Spec, name: str, frame: pd.DataFrame) -> bool:
    """Say whether ``large`` can give a parameter all the values that ``small`` can."""
    wide, narrow = large.roles[name], small.roles[name]
    if not isinstance(wide, Free) or not isinstance(narrow, Free | float):
        return wide == narrow
    if not set(small.groupings_of(name)) <= set(large.groupings_of(name)):
        return False
    low, high = _bounds(large, name)
    least, most = _bounds(small, name) if isinstance(narrow, Free) else (narrow, narrow)
    if (
        any(large.declared[name].dimension)
        and not wide.bounds
        and not getattr(narrow, "bounds", None)
    ):
        least = most = low  # Default ranges widen with the RTs.
    # A search range may stop just short of the end of a parameter's domain.
    margin = 1e-3 * (high - low)
    if least < low - margin or most > high + margin:
        return False
    if isinstance(narrow, Free) and wide.shared and not narrow.shared:
        return False
    if narrow == 0 and choose_link(large, name, False).name == "identity":
        return True
    basis, target = (_matrix(spec, name, frame) for spec in (large, small))
    if isinstance(narrow, Free) and choose_link(large, name, False) != choose_link(
        small, name, False
    ):
        # On another link, only a value for each condition is sure to be within reach.
        condition = np.unique(target, axis=0, return_inverse=True)[1].ravel()
        if condition.max() >= basis.shape[1]:
            return False
        target = np.eye(condition.max() + 1)[condition]
    residual = target - basis @ np.linalg.lstsq(basis, target)[0]
    return bool(np.abs(residual).max() <= 1e-8 * np.abs(target).max())


def _matrix(spec: Spec, name: str, frame: pd.DataFrame) -> np.ndarray:
    role = spec.roles[name]
    if isinstance(role, Free) and spec.columns_of(name):
        formula = Formula.learn(role.formula, frame)
        return formula.matrix(formula.variables(frame))[0]
    return np.ones((len(frame), 1))
