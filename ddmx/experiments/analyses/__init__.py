"""The built-in analyses. Every module in this folder is found without being listed."""

import pkgutil
from importlib import import_module

from ddmx.experiments.analysis import Analysis, list_analyses


def import_all() -> None:
    """Import every module here, which registers its analyses."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")


def __getattr__(name: str) -> type[Analysis]:
    # Importing on demand keeps the start of a one-off fit short.
    if name[0].isupper():
        for cls in list_analyses().values():
            if cls.__name__ == name:
                return cls
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
