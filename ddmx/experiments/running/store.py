"""Finished work on disk, under a digest of everything that it depends on."""

import json
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BaseModel

import ddmx
from ddmx.atomic import verified, with_checksum
from ddmx.errors import DdmxError
from ddmx.experiments.output.folder import Folder
from ddmx.inference.storage.files import as_netcdf
from ddmx.models.code.fingerprint import fingerprint, is_model
from ddmx.models.code.libraries import environment
from ddmx.models.registry import plugin_models


class Store:
    """The results in an output folder. Each ends in a checksum, and none is a pickle."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def path(self, key: str, suffix: str = ".nc") -> Path:
        """Return the file for a result."""
        return self._folder.private / "store" / f"{key}{suffix}"

    def get(self, key: str) -> Any:
        """Return a stored result, or None if it is absent or damaged and must be made again."""
        table, other = self.path(key, ".parquet"), self.path(key)
        try:
            if table.exists() and (content := verified(table.read_bytes())):
                return pd.read_parquet(BytesIO(content))
            return ddmx.load(other) if verified(other.read_bytes()) else None
        except (OSError, ValueError):
            return None

    def put(self, key: str, result: object) -> None:
        """Store fits, a Dataset or a DataFrame atomically."""
        if isinstance(result, pd.DataFrame):
            self._folder.write(self.path(key, ".parquet"), with_checksum(result.to_parquet()))
        elif isinstance(result, xr.DataTree | xr.Dataset):
            self._folder.write(self.path(key), as_netcdf(result))
        else:
            raise DdmxError(
                f"A job must return a DataFrame, a Dataset or fits; got {type(result).__name__}."
            )


class Keys:
    """Digests of content that are the same in every process. Each object is digested once."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, str]] = {}
        self._models = plugin_models()

    def __call__(self, *parts: Any) -> str:
        """Return the key of ``parts`` under this source of ddmx and its libraries."""
        return self._digest([ddmx.__version__, environment(), *parts])[:32]

    def _digest(self, value: Any) -> str:
        if id(value) not in self._seen:
            parts = _parts(value)
            content = value if parts is None else (type(value).__name__, *map(self._digest, parts))
            # Holding the value keeps its id from being reused.
            self._seen[id(value)] = value, fingerprint(content, self._models)
        return self._seen[id(value)][1]


def _parts(value: Any) -> Any:
    """Return what data are made of, alike after saving, or None for what `fingerprint` takes."""
    if callable(value) or is_model(type(value)):
        return None
    match value:
        case np.generic():
            return [value.item()]
        case None | int() | float() | bytes() | str():
            return None
        case np.ndarray():
            return None if value.dtype.kind in "biuf" else [str(value.tolist())]
        case list() | tuple() | range():
            return value
        case dict():
            return value.items()
        case xr.Variable():
            return value.dims, value.shape, value.to_numpy()
        case xr.Dataset():
            # As text, because a number comes back from a file as another type.
            attrs = sorted((k, str(v)) for k, v in value.attrs.items() if k != "format_version")
            return sorted(value.variables.items(), key=lambda item: str(item[0])), attrs
        case xr.DataArray():
            return [value.to_dataset(name="values")]
        case xr.DataTree():
            return sorted((node.path, node.to_dataset()) for node in value.subtree)
        case pd.DataFrame():
            return list(value.columns), pd.util.hash_pandas_object(value).to_numpy()
        case ddmx.Spec():
            return json.dumps(value.to_dict(), sort_keys=True), value.model
        case BaseModel():
            return type(value), dict(value)
    raise DdmxError(
        f"A job cannot take a {type(value).__name__}. Pass a plain function, and numbers, text, "
        "arrays, tables, trials, specs or fits."
    )
