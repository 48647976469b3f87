"""Import a user's modules as they are on disk now.

Python keeps a module for as long as the process lives, and trusts its cached bytecode after an edit
that leaves the file's size and the second of its last change as they were.
"""

import dis
import importlib
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType
from typing import Any

from ddmx.models.code.libraries import is_library, package_of

COMPUTED_IMPORTS = frozenset(("import_module", "__import__"))
_STARTED = time.time()


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield ``code`` and that of every function and class within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def import_statements(code: CodeType, package: str | None) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield the full name of each module that ``code`` imports, and the names taken from it."""
    for block in nested_code(code):
        steps = [step for step in dis.get_instructions(block) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (package or not level.argval):
                with suppress(ImportError):
                    name = resolve_name("." * level.argval + step.argval, package)
                    yield name, names.argval or ()


class _Loader(SourceFileLoader):
    """Compiles the source itself, and remembers it."""

    source: bytes | None = None

    def get_code(self, fullname: str) -> CodeType:
        self.source = self.get_data(self.path)
        return compile(self.source, self.path, "exec", dont_inherit=True)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        others = (f for f in sys.meta_path if hasattr(f, "find_spec") and type(f) is not _Finder)
        spec = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec and type(spec.loader) is SourceFileLoader and not is_library(name, spec):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


@contextmanager
def from_source() -> Iterator[None]:
    """Make the imports in this block ignore the cached bytecode of the user's own modules."""
    finder = _Finder()
    # New lists, because another thread may be going through the old one.
    sys.meta_path = [finder, *sys.meta_path]
    try:
        yield
    finally:
        sys.meta_path = [other for other in sys.meta_path if other is not finder]


def forget_edited() -> None:
    """Unload the user's packages that have been edited, and those that import them."""
    importlib.invalidate_caches()
    library = cache(is_library)
    specs = {
        name: spec
        for name, module in sys.modules.copy().items()
        if (spec := getattr(module, "__dict__", {}).get("__spec__"))
        and isinstance(getattr(spec, "loader", None), SourceFileLoader)
        and spec.name == name
        and not library(package_of(name))
    }
    stale = {package_of(name) for name, spec in specs.items() if _is_outdated(spec)}
    if not stale:
        return
    needs = [(package_of(name), _needs(spec)) for name, spec in specs.items()]
    while more := {package for package, used in needs if used & (stale | COMPUTED_IMPORTS)} - stale:
        stale |= more
    for name in list(sys.modules):
        if package_of(name) in stale:
            del sys.modules[name]


def _is_outdated(spec: ModuleSpec) -> bool:
    file = Path(str(spec.origin))
    if not file.is_file():
        return True
    if not isinstance(spec.loader, _Loader):
        # What Python read is not known, so any recent change may have come after it.
        return max(file.stat().st_mtime, file.stat().st_ctime) > _STARTED
    package = package_of(spec.name)
    found = PathFinder.find_spec(package)
    home = found and (found.submodule_search_locations or [str(found.origin)])
    shadowed = bool(home) and not any(file.is_relative_to(place) for place in home or ())
    return shadowed or file.read_bytes() != spec.loader.source


def _needs(spec: ModuleSpec) -> set[str]:
    """Return the packages that a module imports, and any of `COMPUTED_IMPORTS` that it uses."""
    try:
        code = compile(Path(str(spec.origin)).read_bytes(), str(spec.origin), "exec")
    except (OSError, SyntaxError, ValueError):
        return set()
    computed = COMPUTED_IMPORTS.intersection(code.co_names)
    return {package_of(name) for name, _ in import_statements(code, spec.parent)} | computed
