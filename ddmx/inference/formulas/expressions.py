"""Evaluate the expressions in a formula, such as ``log(x + 1)`` or ``C(dose, Poly)``.

Formulas arrive in experiment files and stored results, so none of their text reaches ``eval``. Each
expression is parsed once, and the tree that is checked is the one that is walked.
"""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ddmx.arrays import Floats
from ddmx.errors import DdmxError, unknown
from ddmx.limits import check_limit

_ELEMENTWISE = {"abs": np.abs, "exp": np.exp, "log": np.log, "sign": np.sign, "sqrt": np.sqrt}
_LEARNING = ("bs", "center", "poly", "scale")
_FUNCTIONS = tuple(sorted(("C", "I", *_ELEMENTWISE, *_LEARNING)))
_CODINGS = ("Diff", "Helmert", "Poly", "Sum", "Treatment")
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide},
    **{ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or},
    **{ast.UAdd: np.positive, ast.USub: np.negative, ast.Invert: np.logical_not},
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
}
_SYNTAX = (
    *(ast.Call, ast.Name, ast.Constant, ast.List, ast.keyword, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, *_ARITHMETIC, *_COMPARISONS),
)
_MOST_NODES = 300


class Categories(NamedTuple):
    """The arguments of ``C()``: values to be treated as levels, and how to code them."""

    data: Any
    contrasts: Any = None
    levels: list[Any] | None = None


@dataclass(frozen=True)
class Expression:
    """A checked tree, whose column names are in ``columns``."""

    text: str
    tree: ast.expr
    columns: tuple[str, ...]

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        return cls(name, ast.Name(name), (name,))

    @property
    def is_column(self) -> bool:
        return isinstance(self.tree, ast.Name)

    @property
    def declares_levels(self) -> bool:
        """Whether it is wrapped in ``C()``."""
        return isinstance(self.tree, ast.Call) and getattr(self.tree.func, "id", "") == "C"

    def evaluate(self, frame: pd.DataFrame, learned: dict[str, Any]) -> Any:
        """Return its values. Means, knots and the like come from ``learned``, or are put there."""
        try:
            with np.errstate(all="ignore"):
                return _Walk(frame, learned, self.columns).value(self.tree)
        except DdmxError:
            raise
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise DdmxError(f"Cannot evaluate {self.text!r} on these trials: {error}") from None


@cache
def parse(text: str) -> Expression:
    """Check that ``text`` holds only columns, arithmetic and known functions."""
    quoted: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        quoted[name := f"_quoted{len(quoted)}"] = match[1]
        return name

    plain = re.sub(r"""'[^'\\]*'|"[^"\\]*"|`([^`]*)`""", stand_in, text)
    refusal = DdmxError(
        f"A formula may hold columns, arithmetic and {', '.join(_FUNCTIONS)}; got {text[:200]!r}. "
        "Write ** for a power, and put a column name with dots or spaces in `backticks`."
    )
    try:
        tree = ast.parse(plain, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        raise refusal from None
    nodes = list(ast.walk(tree))
    if len(nodes) > _MOST_NODES or not all(isinstance(node, _SYNTAX) for node in nodes):
        raise refusal
    if any((n.arg or "_").startswith("_") for n in nodes if isinstance(n, ast.keyword)):
        raise refusal
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    for function in called:
        if getattr(function, "id", None) not in _FUNCTIONS + _CODINGS:
            raise unknown("formula function", ast.unparse(function), _FUNCTIONS + _CODINGS)
    names = [n for n in nodes if isinstance(n, ast.Name) and n not in called]
    names = [node for node in names if node.id not in _CODINGS]
    for node in names:
        node.id = quoted.get(node.id, node.id)
    return Expression(text, tree, tuple(dict.fromkeys(node.id for node in names)))


def as_numbers(value: Any) -> Floats:
    """Return floats, so that no power of whole numbers can grow without limit."""
    values = np.asarray(value)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{getattr(value, 'name', value)!r} is not a number")
    return values.astype(float)


class _Walk(NamedTuple):
    frame: pd.DataFrame
    learned: dict[str, Any]
    columns: tuple[str, ...]

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name):
                return self.frame[name] if name in self.columns else _library(name)()
            case ast.List(elts=items):
                return [self.value(item) for item in items]
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return -number
            case ast.UnaryOp(op=op, operand=operand):
                return _ARITHMETIC[type(op)](as_numbers(self.value(operand)))
            case ast.BinOp(left=left, op=op, right=right):
                return _ARITHMETIC[type(op)](*(as_numbers(self.value(n)) for n in (left, right)))
            case ast.Compare(left=left, ops=ops, comparators=others):
                sides = [self.value(side) for side in (left, *others)]
                tests = (_COMPARISONS[type(op)](*sides[i : i + 2]) for i, op in enumerate(ops))
                return reduce(np.logical_and, tests)
        assert isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        return self._call(node.func.id, node)

    def _call(self, name: str, node: ast.Call) -> Any:
        arguments = [self.value(argument) for argument in node.args]
        options = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        if name in ("C", *_CODINGS):
            return (Categories if name == "C" else _library(name))(*arguments, **options)
        if not arguments or (name not in _LEARNING and (arguments[1:] or options)):
            raise TypeError(f"{name}() takes a column" + " and nothing else" * bool(arguments))
        if name not in _LEARNING:
            return arguments[0] if name == "I" else _ELEMENTWISE[name](as_numbers(arguments[0]))
        if name in ("bs", "poly"):
            sizes = [*arguments[1:], options.get("df"), options.get("degree")]
            most = max((size for size in sizes if type(size) is int), default=0)
            check_limit("coefficients per subject", most, f"Give {name}() a lower degree.")
        state = self.learned.setdefault(ast.unparse(node), {})
        return _library(name)(as_numbers(arguments[0]), *arguments[1:], **options, _state=state)


def _library(name: str) -> Any:
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS[name]
