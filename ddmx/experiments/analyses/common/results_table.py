"""A table of results that were computed elsewhere, for an analysis to take in place of fits."""

from pathlib import Path
from typing import Any, Self

import pandas as pd
from pydantic import ConfigDict, model_validator

import ddmx.data
from ddmx.data.columns import find_column, is_numeric, require_column
from ddmx.data.options import TableOptions
from ddmx.data.reading.build_trials import SUBJECT_NAMES
from ddmx.errors import DdmxError
from ddmx.experiments.analysis import Analysis
from ddmx.options import Options


class ResultsTable(Options):
    """A file with a row for each fit. Any other key is an option of `ddmx.data.read_table`.

    Parameters
    ----------
    path, published
        The file, relative to the experiment file, or the name of a published one.
    """

    model_config = ConfigDict(extra="allow")

    path: Path | None = None
    published: str | None = None

    @classmethod
    def valid_keys(cls) -> list[str]:
        return [*cls.model_fields, *TableOptions.model_fields]

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.path is None) == (self.published is None):
            raise DdmxError("Give exactly one of path, published.")
        return self

    @property
    def origin(self) -> str:
        """The name of the file."""
        return self.published or str(self.path)

    def read(self, folder: Path) -> pd.DataFrame:
        """Return the rows, indexed by the subject column or else by their number."""
        source = folder / self.path.expanduser() if self.path else ddmx.data.fetch(self.origin)
        frame = ddmx.data.read_table(source, **self.model_extra or {})
        column = find_column(frame, *SUBJECT_NAMES)
        subjects = frame[column] if column else range(1, len(frame) + 1)
        return frame.set_axis(pd.Index(subjects, name="subject"))


def numbers(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return a column of such a table, which must be numeric."""
    column = frame[require_column(frame, name)]
    if not is_numeric(column):
        raise DdmxError(f"Column {name!r} holds text. List what means no value in `missing`.")
    return column.astype(float)


class FitsOrTable(Analysis):
    """The base of analyses that read the study's fits, unless they are given a ``table``."""

    table: Any = None

    @property
    def uses_fits(self) -> bool:  # type: ignore[override]
        return self.table is None

    @model_validator(mode="after")
    def _table_stands_alone(self) -> Self:
        if self.table is not None and (self.data or self.models or self.split):
            raise DdmxError("`table` replaces the fits, so leave out data, models and split.")
        return self
