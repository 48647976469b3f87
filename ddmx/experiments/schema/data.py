"""Where an experiment's trials come from."""

import zlib
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import ConfigDict, model_validator

import ddmx.data
from ddmx.errors import DdmxError
from ddmx.experiments.schema.simulation import Simulation
from ddmx.options import Options

SOURCES = ("path", "published", "trials", "simulate")


class Data(Options):
    """One data set. Give one source; any other key is an option of `ddmx.read_trials`.

    Parameters
    ----------
    path
        A file, a pattern or a list of them, relative to the experiment file.
    published
        The name of a published data set.
    trials
        A DataFrame, or trials that were already read.
    simulate
        A `Simulation`.
    label
        What figures and the report call it. By default its name.
    optional
        Whether to skip it, rather than stop, when its files cannot be had.
    """

    model_config = ConfigDict(extra="allow")

    path: Path | list[Path] | None = None
    published: str | None = None
    trials: pd.DataFrame | xr.Dataset | None = None
    simulate: Simulation | None = None
    label: str | None = None
    optional: bool = False

    @classmethod
    def valid_keys(cls) -> list[str]:
        return [*cls.model_fields, *ddmx.data.ReadOptions.model_fields]

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(getattr(self, source) is not None for source in SOURCES) != 1:
            raise DdmxError(f"Give exactly one of {', '.join(SOURCES)}.")
        return self

    @property
    def origin(self) -> str:
        """A few words on the source."""
        if self.simulate:
            return f"simulated from {self.simulate.model}"
        paths = self.path if isinstance(self.path, list) else [self.path or "given in Python"]
        return self.published or ", ".join(map(str, paths))

    def read(self, name: str, folder: Path, seed: int) -> xr.Dataset:
        """Return the trials of the data set called ``name``."""
        options: dict[str, Any] = {"quiet": True} | (self.model_extra or {})
        if not isinstance(self.trials, xr.Dataset):
            return ddmx.data.read_trials(self._source(name, folder, seed), **options)
        filters = {key: options.pop(key) for key in ("keep", "drop") if key in options}
        if unused := options.keys() - {"quiet", "levels"}:
            raise DdmxError(f"These trials are already read, so {min(unused)} cannot apply.")
        trials = ddmx.data.as_trials(self.trials)
        trials = ddmx.data.select(trials, **filters) if filters else trials
        return ddmx.data.read_trials(trials, **options) if "levels" in options else trials

    def _source(self, name: str, folder: Path, seed: int) -> Any:
        if self.simulate:
            own = self.simulate.seed
            entropy = [seed, zlib.crc32(name.encode())] if own is None else own
            return self.simulate.draw(np.random.default_rng(entropy))
        if self.published:
            return ddmx.data.fetch(self.published)
        if self.path is None:
            return self.trials
        if isinstance(self.path, list):
            source: Any = [folder / path.expanduser() for path in self.path]
        else:
            source = folder / self.path.expanduser()
        try:
            ddmx.data.source_files(source)
        except DdmxError as error:
            raise ddmx.data.UnavailableError(str(error)) from None
        return source


def as_data(declared: Any) -> Any:
    """Let a path or trials stand for a `Data` without options."""
    if isinstance(declared, str | Path):
        return Data(path=Path(declared))
    return Data(trials=declared) if isinstance(declared, pd.DataFrame | xr.Dataset) else declared
