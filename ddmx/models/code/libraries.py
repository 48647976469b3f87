"""Tell libraries from a user's own code, and identify the release of each."""

import hashlib
import os
import sys
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

NUMERICAL = (
    *("numpy", "scipy", "numba", "llvmlite", "pandas", "xarray"),
    *("formulaic", "nutpie", "arviz_stats", "statsmodels"),
)
"""The libraries whose releases can change a result of ddmx. Others only draw, print or store."""
_INSTALLED = frozenset(("site-packages", "dist-packages"))


def package_of(module: str | None) -> str:
    """Return the top-level name of a module."""
    return (module or "builtins").partition(".")[0]


def _places(package: str, spec: ModuleSpec | None = None) -> list[Path]:
    """Return a package's folders or a module's file, without importing it."""
    if (module := sys.modules.get(package)) is not None:
        members = getattr(module, "__dict__", {})
        folders, file = members.get("__path__"), members.get("__file__")
    elif spec := spec or find_spec(package):
        folders, file = spec.submodule_search_locations, spec.has_location and spec.origin
    else:
        return []
    return [Path(place) for place in folders or [file] if place]


def is_library(module: str | None, spec: ModuleSpec | None = None) -> bool:
    """Tell whether a module is part of Python, of ddmx or of an installed package.

    An editable install is the user's own code. ``spec`` locates a module that is being imported.
    """
    package = package_of(module)
    if package == "ddmx" or package in NUMERICAL:
        return True
    if package == "__main__":
        return False
    places = _places(package, spec)
    if package in sys.stdlib_module_names:
        home = Path(os.__file__).parent
        return all(
            place.is_relative_to(home) or place.suffix not in ("", ".py") for place in places
        )
    return any(_INSTALLED.intersection(place.parts) for place in places)


def library_release(module: str | None) -> str:
    """Return a library's name, and a digest of its source unless `environment` covers it.

    A version number would not do: a lab's own package is often installed again under the old one.
    """
    package = package_of(module)
    covered = package == "ddmx" or package in NUMERICAL or package in sys.stdlib_module_names
    return package if covered else f"{package} {_source_digest(*_places(package))}"


@cache
def environment() -> str:
    """Return the digest of ddmx's source, and the versions of Python and of `NUMERICAL`."""
    from importlib.metadata import distributions

    versions = [f"{name} {d.version}" for name in NUMERICAL for d in distributions(name=name)]
    python = "python {}.{}".format(*sys.version_info)
    return ", ".join([f"ddmx {_source_digest(*_places('ddmx'))}", python, *dict.fromkeys(versions)])


@cache
def _source_digest(*places: Path) -> str:
    """Read once, because a process goes on running the library that it has imported."""
    digest = hashlib.sha256()
    for place in places:
        for file in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
            if file.is_file():
                name = file.relative_to(place.parent).as_posix()
                digest.update(name.encode() + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()
