"""Read formulas without running arbitrary code, and turn them into design matrices."""

import ast
import re
from functools import cache

import numpy as np
import pandas as pd

from ddmx.arrays import Floats
from ddmx.errors import DdmxError, unknown

INTERCEPT_ONLY = "~ 1"
_FUNCTIONS = ("C", "I", "abs", "bs", "center", "exp", "log", "poly", "scale", "sign", "sqrt")
_CODINGS = ("Diff", "Helmert", "Poly", "Sum", "Treatment")
_SYNTAX = (
    *(ast.Expression, ast.Call, ast.Name, ast.Constant, ast.List, ast.keyword, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)


@cache
def read_formula(formula: str) -> dict[str, bool]:
    """Return the columns that ``formula`` uses, each with whether it is wrapped in ``C()``."""
    if formula == INTERCEPT_ONLY:
        return {}
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    try:
        parsed = Formula(formula)
    except (FormulaicError, SyntaxError) as error:
        raise DdmxError(f"Cannot read the formula {formula!r}: {error}") from None
    if not isinstance(parsed, SimpleFormula) or not len(parsed):
        raise DdmxError(f"The formula {formula!r} must have terms to the right of ~ only.")
    columns: dict[str, bool] = {}
    for factor in (factor for term in parsed for factor in term.factors):
        if factor.eval_method.value == "lookup":
            columns.setdefault(factor.expr, False)
        elif factor.eval_method.value == "python":
            for name in _columns_in(factor.expr):
                columns[name] = columns.get(name, False) or factor.expr.startswith("C(")
    return columns


def _columns_in(expression: str) -> list[str]:
    """Return the columns in an expression that may hold only arithmetic and known functions."""
    quoted: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        quoted[name := f"_quoted{len(quoted)}"] = match[1]
        return name

    text = re.sub(r"""'[^'\\]*'|"[^"\\]*"|`([^`]*)`""", stand_in, expression)
    refusal = DdmxError(
        f"A formula may hold columns, arithmetic and {', '.join(_FUNCTIONS)}; got {expression!r}. "
        "Put a column name with dots or spaces in `backticks`."
    )
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval")))
    except SyntaxError:
        raise refusal from None
    if "\\" in text or not all(isinstance(node, _SYNTAX) for node in nodes):
        raise refusal
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    for function in called:
        if getattr(function, "id", None) not in _FUNCTIONS + _CODINGS:
            raise unknown("formula function", ast.unparse(function), _FUNCTIONS + _CODINGS)
    names = [node.id for node in nodes if isinstance(node, ast.Name) and node not in called]
    return [quoted.get(name, name) for name in names if name not in _CODINGS]


def design_matrix(formula: str, frame: pd.DataFrame) -> tuple[Floats, list[str], int]:
    """Return the matrix, its column names, and how many leading columns form the baseline.

    The baseline is the intercept, or the levels of the first factor where there is no intercept.
    """
    from formulaic import model_matrix
    from formulaic.errors import FormulaicError

    context = {"abs": np.abs, "sign": np.sign, "sqrt": np.sqrt}
    try:
        with np.errstate(all="ignore"):
            built = model_matrix(
                formula, frame, context=context, output="numpy", na_action="ignore"
            )
    except FormulaicError as error:
        raise DdmxError(f"Cannot evaluate the formula {formula!r}: {error}") from None
    matrix, names = np.asarray(built, dtype=float), list(built.model_spec.column_names)
    if (bad := ~np.isfinite(matrix).all(axis=0)).any():
        raise DdmxError(
            f"In {formula!r}, {names[bad.argmax()]} is not finite on every trial. "
            "Change the term or filter those trials out."
        )
    first = matrix[:, next(iter(built.model_spec.term_indices.values()))]
    is_baseline = ((first == 0) | (first == 1)).all() and (first.sum(axis=1) == 1).all()
    return matrix, names, first.shape[1] if is_baseline else 0
