"""A digest of what a model or a function computes, for keys of stored results."""

import dis
import hashlib
import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ddmx.models.code.imports import COMPUTED_IMPORTS, from_source, import_statements, nested_code
from ddmx.models.code.libraries import is_library, library_release, package_of

_ATOMS = (type(None), bool, int, float, complex, bytes)
_GLOBAL_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


def fingerprint(value: Any, models: Mapping[str, type] | None = None) -> str:
    """Return a digest of ``value``, and of all the code and constants that it can reach.

    It follows the code as loaded, so it describes what would run, also in a notebook, and ignores
    comments and unrelated code in the same file. Modules that a function imports when it is called
    are imported now. A library enters by `library_release`, and each of ``models`` wherever its
    name appears, by itself or as a string in JSON.
    """
    return _Walker(models or {}).digest(value)


def is_model(cls: type) -> bool:
    """Say whether a class is a model: it derives from one of ddmx's and declares ``parameters``."""
    derived = any(package_of(base.__module__) == "ddmx" for base in cls.__mro__)
    return derived and isinstance(getattr(cls, "parameters", None), dict)


def state_of(instance: Any) -> dict[str, Any]:
    """Return an object's attributes, the same before and after its cached properties are used."""
    for cls in type(instance).__mro__:
        for name, member in vars(cls).items():
            if isinstance(member, cached_property):
                # One that fails is left out, and fails again for whoever needs it.
                with suppress(Exception):
                    getattr(instance, name)
    return dict(sorted(vars(instance).items()))


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _order(value: Any) -> str:
    """Sort a set's members by something other than their address."""
    return str(getattr(value, "__qualname__", None) or repr(value))


class _Walker:
    """Goes through a graph of objects breadth first, and numbers each when it first meets it."""

    def __init__(self, models: Mapping[str, type]) -> None:
        self.models = models
        self.numbers: dict[int, tuple[int, Any]] = {}
        self.queue: deque[Any] = deque()
        self.own: set[str] = set()
        """Installed packages that define a model, and are followed like the user's own code."""
        self.modules: list[ModuleType] = []
        self.names: set[str] = set()
        self.texts: set[str] = set()
        self.tried: set[str] = set()

    def digest(self, root: Any) -> str:
        digest = hashlib.sha256(self._describe(root).encode())
        while self.queue:
            while self.queue:
                digest.update(self._describe(tuple(self._parts(self.queue.popleft()))).encode())
            for found in list(self._modules_by_name()):
                digest.update(self._describe(found).encode())
        return digest.hexdigest()

    def _describe(self, value: Any) -> str:
        if type(value) in _ATOMS or isinstance(value, np.generic | np.dtype):
            return repr(value)
        if type(value) is str:
            self.texts.add(value)
            named = (name for name in sorted(self.models) if name == value or f'"{name}"' in value)
            return repr(value) + "".join(self._describe(self.models[name]) for name in named)
        if type(value) is tuple:
            return f"({','.join(map(self._describe, value))})"
        if type(value) in (set, frozenset):
            return "set" + self._describe(tuple(sorted(value, key=_order)))
        if isinstance(value, CodeType):
            self.names.update(value.co_names)
            layout = value.co_names, value.co_varnames, value.co_argcount, value.co_kwonlyargcount
            flow = value.co_code, value.co_exceptiontable
            return repr((flow, layout)) + self._describe(value.co_consts)
        if id(value) not in self.numbers:
            # Holding the value keeps its id from being reused.
            self.numbers[id(value)] = len(self.numbers), value
            self.queue.append(value)
        return f"#{self.numbers[id(value)][0]}"

    def _is_library(self, module: str | None) -> bool:
        return package_of(module) not in self.own and is_library(module)

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) is list:
            return b"list", *value
        if type(value) in (dict, MappingProxyType):
            # SciPy's distributions hold NumPy's global generator, which differs in every process.
            return b"dict", *(item for item in value.items() if item[0] != "_random_state")
        if type(value) is np.ndarray:
            raw = not value.dtype.hasobject
            content = hashlib.sha256(value.tobytes()).digest() if raw else value.tolist()
            return value.dtype, value.shape, content
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        return type(value), *self._contents(value)

    def _contents(self, value: Any) -> Iterable[Any]:
        """Return what an instance holds."""
        if inspect.ismethod(value):
            return value.__func__, value.__self__
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, WeakKeyDictionary):
            # A cache, such as that of functools.singledispatch, which fills as the code runs.
            return ()
        if isinstance(value, np.vectorize):
            return value.pyfunc, value.otypes
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        library = self._is_library(type(value).__module__)
        if library and "__wrapped__" in getattr(value, "__dict__", ()):
            return [value.__wrapped__]
        if is_model(type(value)):
            return state_of(value).items()
        if not library and hasattr(value, "__dict__"):
            state_of(value)
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:
            # A lock, an open file or a connection: like a file's content, it does not count.
            return () if library else getattr(value, "__dict__", {}).items()
        if isinstance(recipe, str):
            return [recipe]
        return [tuple(part) if isinstance(part, Iterator) else part for part in recipe]

    def _module(self, module: ModuleType) -> Iterator[Any]:
        if self._is_library(module.__name__):
            yield from (module.__name__.encode(), library_release(module.__name__).encode())
            return
        self.modules.append(module)
        for name, member in sorted(vars(module).items()):
            # Which submodules a package holds depends on what else has been imported.
            inner = inspect.ismodule(member) and member.__name__ == f"{module.__name__}.{name}"
            if not inner and (not _is_dunder(name) or inspect.isfunction(member)):
                yield name.encode(), member

    def _class(self, cls: type) -> Iterator[Any]:
        if is_model(cls) and package_of(cls.__module__) != "ddmx":
            self.own.add(package_of(cls.__module__))
        yield cls.__name__.encode()
        if self._is_library(cls.__module__):
            yield from (cls.__module__.encode(), library_release(cls.__module__).encode())
            return
        yield cls.__bases__
        for name, member in sorted(vars(cls).items()):
            bookkeeping = name == "_abc_impl" or (name == "name" and is_model(cls))
            if not bookkeeping and (not _is_dunder(name) or inspect.isroutine(member)):
                yield name.encode(), member

    def _function(self, function: FunctionType) -> Iterator[Any]:
        # A decorator's wrapper takes on the module and name of the function that it wraps.
        home = function.__globals__.get("__name__", "__main__")
        if self._is_library(home):
            yield from (f"{home}.{function.__qualname__}".encode(), library_release(home).encode())
            if self._is_library(function.__module__) and "<locals>" not in function.__qualname__:
                self.names.add(function.__name__)
                return
        else:
            yield function.__code__
            yield from self._globals(function)
            package = function.__globals__.get("__package__")
            for name, taken in import_statements(function.__code__, package):
                self.names.update(name.split("."))
                yield self._import(name, taken)
        yield from (function.__defaults__, tuple((function.__kwdefaults__ or {}).items()))
        yield tuple(sorted(vars(function).items()))
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents

    def _globals(self, function: FunctionType) -> Iterator[Any]:
        steps = (s for code in nested_code(function.__code__) for s in dis.get_instructions(code))
        names = {step.argval for step in steps if step.opname in _GLOBAL_READS}
        if names & {"globals", "eval"}:
            names |= {name for name in function.__globals__ if not _is_dunder(name)}
        for name in sorted(names & function.__globals__.keys()):
            yield name.encode(), function.__globals__[name]

    def _import(self, name: str, taken: tuple[str, ...] = ()) -> Any:
        """Return what an import gives, or None if it fails, as an optional one may."""
        if self._is_library(name):
            return library_release(name).encode()
        try:
            with from_source():
                return __import__(name, fromlist=taken)
        except Exception:
            return None

    def _modules_by_name(self) -> Iterator[Any]:
        """Yield the submodules, and the modules imported by a computed name, that may be used."""
        if self.names & COMPUTED_IMPORTS:
            texts = {text.strip(".") for text in self.texts}
            dotted = {text for text in texts if all(map(str.isidentifier, text.split(".")))}
            packages = [module.__name__ for module in self.modules if "__path__" in vars(module)]
            dotted |= {f"{package}.{text}" for package in packages for text in dotted}
            for name in sorted(dotted - self.tried):
                if found := self._import(name, ("__name__",)):
                    yield name.encode(), found
            self.tried |= dotted
        for module in self.modules:
            for name in sorted((self.names | self.texts) & vars(module).keys()):
                member = vars(module)[name]
                if inspect.ismodule(member) and id(member) not in self.numbers:
                    yield name.encode(), member
