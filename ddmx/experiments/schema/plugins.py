"""Import the Python files and modules that an experiment brings with it."""

import hashlib
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

import cloudpickle

from ddmx.errors import DdmxError
from ddmx.models.code.imports import forget_edited, from_source

_FOLDERS: set[str] = set()
"""The folders that were added to ``sys.path`` for the files in them."""


def load_plugin(plugin: str, folder: Path = Path()) -> None:
    """Import a ``.py`` file, relative to ``folder``, or an installed module."""
    if not plugin.endswith(".py"):
        forget_edited()
        with _blaming(plugin), from_source():
            import_module(plugin)
    elif (folder / plugin).is_file():
        import_file(folder / plugin)
    else:
        raise DdmxError(f"There is no plug-in file {folder / plugin}.")


def import_file(path: Path) -> ModuleType:
    """Run a file as a module whose classes reach workers by value, so they need no copy of it."""
    path = path.resolve()
    module = ModuleType(f"_ddmx_{hashlib.sha256(bytes(path)).hexdigest()[:8]}_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    cloudpickle.register_pickle_by_value(module)
    _search(str(path.parent))
    forget_edited()
    linecache.checkcache(str(path))
    # The import system would reuse its bytecode after an edit within the same second.
    with _blaming(str(path)), from_source():
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _search(folder: str) -> None:
    """Look for modules in ``folder`` after installed ones, and before those of earlier plug-ins."""
    if folder in _FOLDERS or folder not in sys.path:
        _FOLDERS.add(folder)
        earlier = [entry for entry in sys.path if entry in _FOLDERS and entry != folder]
        sys.path[:] = [*(entry for entry in sys.path if entry not in _FOLDERS), folder, *earlier]


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == source]
        kind = "" if isinstance(error, DdmxError) else f"{type(error).__name__}: "
        raise DdmxError(f"{source}{lines[-1] if lines else ''}: {kind}{error}") from error
