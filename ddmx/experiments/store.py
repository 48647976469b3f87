"""Finished work on disk, under a digest of everything that it depends on."""

import hashlib
import inspect
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BaseModel

import ddmx
from ddmx.errors import DdmxError
from ddmx.experiments.folder import Folder


class Store:
    """The results in an output folder. None is a pickle, which could run code when it is read."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def path(self, key: str, suffix: str = ".nc") -> Path:
        """Return the file for a result."""
        return self._folder.private / "store" / f"{key}{suffix}"

    def get(self, key: str) -> Any:
        """Return a stored result, or None if it is absent or unreadable and must be made again."""
        table = self.path(key, ".parquet")
        try:
            if table.exists():
                return pd.read_parquet(table)
            return ddmx.load(self.path(key))
        except (OSError, ValueError):
            return None

    def put(self, key: str, result: object) -> None:
        """Store fits, a Dataset or a DataFrame atomically."""
        if isinstance(result, pd.DataFrame):
            self._folder.write(self.path(key, ".parquet"), result.to_parquet)
        elif isinstance(result, xr.DataTree | xr.Dataset):
            self._folder.write(self.path(key), lambda path: ddmx.save(result, path))
        else:
            raise DdmxError(
                f"A job must return a DataFrame, a Dataset or fits; got {type(result).__name__}."
            )


class Keys:
    """Digests of content that are the same in every process. Each object is digested once."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, str]] = {}

    def __call__(self, *parts: Any) -> str:
        """Return the key of ``parts`` under this version of ddmx."""
        return self._digest([ddmx.__version__, *parts])[:32]

    def _digest(self, value: Any) -> str:
        if id(value) not in self._seen:
            content = self._content(value)
            if not isinstance(content, bytes):
                content = json.dumps(content).encode()
            digest = hashlib.sha256(type(value).__name__.encode() + content).hexdigest()
            # Holding the value keeps its id from being reused.
            self._seen[id(value)] = value, digest
        return self._seen[id(value)][1]

    def _content(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float | bytes):
            return value
        if isinstance(value, np.ndarray):
            plain = value.dtype.kind in "biuf"
            return value.tobytes() + value.dtype.str.encode() if plain else str(value.tolist())
        return [self._digest(part) for part in _parts(value)]


def _parts(value: Any) -> Any:
    """Return what ``value`` is made of."""
    from ddmx.models.registry import model_fingerprint

    match value:
        case list() | tuple() | range():
            return value
        case dict():
            return value.items()
        case np.generic():
            return [value.item()]
        case xr.Variable():
            return value.dims, value.shape, value.to_numpy()
        case xr.Dataset():
            return sorted(value.variables.items(), key=lambda item: str(item[0]))
        case xr.DataArray():
            return [value.to_dataset(name="values")]
        case xr.DataTree():
            return sorted(
                (node.path, node.to_dataset(), node.attrs.get("spec")) for node in value.subtree
            )
        case pd.DataFrame():
            return list(value.columns), pd.util.hash_pandas_object(value).to_numpy()
        case ddmx.Spec():
            return json.dumps(value.to_dict(), sort_keys=True), value.model
        case ddmx.Diffusion():
            return [model_fingerprint(value)]
        case BaseModel():
            return type(value), dict(value)
    if inspect.isfunction(value) or inspect.isclass(value):
        return _code(value)
    raise DdmxError(
        f"A job cannot take a {type(value).__name__}. Pass a plain function, and numbers, text, "
        "arrays, tables, trials, specs or fits."
    )


def _code(value: Any) -> list[Any]:
    """Identify a function or class by the whole text of its file and what it has captured."""
    captured = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
    try:
        source, line = inspect.findsource(value)
    except (OSError, TypeError):
        import cloudpickle

        return [cloudpickle.dumps(value)]
    return [value.__qualname__, "".join(source), line, captured]
