"""A digest of what a model computes, for keys of cached results."""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from functools import partial
from types import CodeType
from typing import Any

import numpy as np

from ddmx.models.base import Diffusion


def model_fingerprint(model: Diffusion | type[Diffusion]) -> str:
    """Return a digest of a model's parameters and code, with the helpers and constants it uses.

    It follows the code as loaded, so it also works in a notebook, and it ignores comments and
    unrelated code in the same file. Installed libraries enter by name only.
    """
    cls = model if inspect.isclass(model) else type(model)
    walker = _Walker(cls.__module__.partition(".")[0])
    state = {} if inspect.isclass(model) else vars(model)
    return hashlib.sha256(walker.describe([cls, state]).encode()).hexdigest()


def _names(code: CodeType) -> set[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names, nested))


class _Walker:
    def __init__(self, package: str) -> None:
        self.package = package
        self.seen: dict[int, Any] = {}

    def describe(self, value: Any) -> str:
        """Return text that changes whenever ``value`` would behave differently."""
        match value:
            case None | bool() | int() | float() | complex() | str() | bytes() | np.generic():
                return repr(value)
            case list() | tuple():
                return f"[{','.join(map(self.describe, value))}]"
            case set() | frozenset():
                return f"{{{','.join(sorted(map(self.describe, value)))}}}"
        if id(value) in self.seen:
            return "again"
        self.seen[id(value)] = value
        return self.describe(list(self._parts(value)))

    def _is_library(self, module: str | None) -> bool:
        package = (module or "builtins").partition(".")[0]
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        installed = "site-packages" in file or "dist-packages" in file
        foreign = installed or package in sys.stdlib_module_names or package == "ddmx"
        return foreign and package != self.package

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, dict):
            yield from value.items()
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names)
        elif isinstance(value, partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, property):
            yield value.fget
        elif inspect.ismodule(value):
            yield value.__name__
        elif inspect.isclass(value):
            yield from self._class(value)
        elif inspect.isfunction(value) and not self._is_library(value.__module__):
            yield from self._function(value)
        elif hasattr(value, "__wrapped__") or isinstance(value, np.vectorize):
            yield getattr(value, "pyfunc", None) or value.__wrapped__
        elif inspect.ismethod(value):
            yield from (value.__func__, value.__self__)
        elif inspect.isroutine(value) or isinstance(value, np.ufunc):
            yield value.__name__
        elif hasattr(value, "__dict__") and not self._is_library(type(value).__module__):
            yield from (type(value), vars(value))
        else:
            import joblib

            yield joblib.hash(value)

    def _class(self, cls: type) -> Iterator[Any]:
        if cls is Diffusion or (
            self._is_library(cls.__module__) and not issubclass(cls, Diffusion)
        ):
            yield cls.__qualname__
            return
        yield cls.__bases__
        for name, member in sorted(vars(cls).items()):
            bookkeeping = name.startswith("__") and not inspect.isfunction(member)
            if not bookkeeping and name not in ("name", "_abc_impl"):
                yield name, member

    def _function(self, function: Any) -> Iterator[Any]:
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        yield [cell.cell_contents for cell in function.__closure__ or ()]
        names = sorted(_names(function.__code__))
        for name in names:
            if name in function.__globals__:
                used = function.__globals__[name]
                yield name, used
                if inspect.ismodule(used) and not self._is_library(used.__name__):
                    yield [vars(used)[member] for member in names if member in vars(used)]
