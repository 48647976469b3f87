"""Turn items into files in the output folder and blocks of the report."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
import xarray as xr

from ddmx.atomic import Parts
from ddmx.errors import DdmxError
from ddmx.experiments.output.console import Console
from ddmx.experiments.output.folder import Folder
from ddmx.experiments.study import Study
from ddmx.experiments.units import Key
from ddmx.inference.storage.files import as_netcdf
from ddmx.report.export import render, to_csv, to_latex
from ddmx.report.items import Figure, Item, Note, Table
from ddmx.report.page import Block, Picture, file_stem

REPORT, RESULTS = "report.html", "results.nc"


class Outputs:
    """Stages each item's files under a name of its own, and prints the main ones."""

    def __init__(self, folder: Folder, console: Console, formats: Sequence[str]) -> None:
        self._folder, self._console, self._formats = folder, console, formats
        self._taken: dict[type, set[str]] = {Table: set(), Figure: set()}
        self.tables: dict[str, pd.DataFrame] = {}

    def add_all(self, items: Iterable[Item], prefix: str, folded: bool = False) -> list[Block]:
        """Return the blocks for ``items``, whose file names start with ``prefix``."""
        return [self.add(item, prefix, folded) for item in items]

    def add(self, item: Item, prefix: str, folded: bool = False) -> Block:
        """Return the block for one item."""
        if isinstance(item, Note):
            if item.warning:
                self._console.say(item.text, "yellow")
            return Block(item)
        if isinstance(item, Table):
            stem = file_stem(f"{prefix} {item.name}", self._taken[Table])
            self.tables[stem] = item.frame
            if item.main:
                self._console.table(item)
            files = {"csv": to_csv(item), "tex": to_latex(item)}
            return Block(item, self._stage(f"tables/{stem}", files), folded)
        if isinstance(item, Figure):
            stem = file_stem(f"{prefix} {item.name}", self._taken[Figure])
            drawn = render(item, ["svg", *self._formats])
            saved = self._stage(f"figures/{stem}", {kind: drawn[kind] for kind in self._formats})
            return Block(Picture(item.title, item.caption, drawn["svg"]), saved)
        raise DdmxError(f"An analysis must yield Table, Figure or Note; got {type(item).__name__}.")

    def add_results(self, study: Study, stored: dict[Key, Path]) -> None:
        """Stage all fits as one file. The names of their ``stored`` files identify them."""
        study, one_data_set = study.only(list(study.fitted)), len(study.experiment.data) == 1
        groups = {
            f"{data}.{models[0]}" if index else data: (data, models)
            for data in study.data
            for index, models in enumerate(study.same_rows(data))
        }

        def content() -> Parts:
            trees = {name: study.fits(*group) for name, group in groups.items()}
            alone = one_data_set and len(trees) == 1
            return as_netcdf(next(iter(trees.values())) if alone else xr.DataTree(children=trees))

        if groups:
            key = json.dumps([one_data_set, groups, [stored[key].name for key in study]])
            self._folder.stage(RESULTS, content, key)

    def _stage(self, stem: str, files: dict[str, bytes]) -> tuple[str, ...]:
        for suffix, content in files.items():
            self._folder.stage(f"{stem}.{suffix}", content)
        return tuple(f"{stem}.{suffix}" for suffix in files)
