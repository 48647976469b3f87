"""The built-in analyses. Every module in this folder is found without being listed."""

import pkgutil
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from ddmx.errors import DdmxError, unknown
from ddmx.experiments.analysis import REGISTERED, Analysis


def list_analyses() -> dict[str, type[Analysis]]:
    """Return all analyses by kind, those of installed plug-in packages included."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    for entry in entry_points(group="ddmx.analyses"):
        entry.load()
    return dict(sorted(REGISTERED.items()))


def as_analysis(declared: Any) -> Any:
    """Build the analysis that a table with a ``kind`` declares; pass anything else through."""
    if not isinstance(declared, dict):
        return declared
    options, known = dict(declared), list_analyses()
    kind = options.pop("kind", None)
    if kind is None:
        raise DdmxError(f"An analysis needs a kind. Choose from: {', '.join(known)}.")
    if not isinstance(kind, str) or kind not in known:
        raise unknown("analysis", kind, known)
    return known[kind](**options)


def __getattr__(name: str) -> type[Analysis]:
    # Importing on demand keeps the start of a one-off fit short.
    if name[0].isupper():
        for cls in list_analyses().values():
            if cls.__name__ == name:
                return cls
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
