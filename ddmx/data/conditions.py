"""The combinations of discrete columns that label estimates."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ddmx.arrays import Ints
from ddmx.data.levels import level_attrs
from ddmx.limits import check_limit


def group_rows(columns: Sequence[np.ndarray | pd.Series], size: int) -> tuple[Ints, Ints]:
    """Number the distinct combinations in sorted order; also return a row that has each."""
    group = np.zeros(size, dtype=np.int64)
    for column in columns:
        codes, levels = pd.factorize(column, sort=True, use_na_sentinel=False)
        if len(levels) > 1:
            group = pd.factorize(group * len(levels) + codes, sort=True)[0].astype(np.int64)
    example = np.zeros(group.max(initial=-1) + 1, dtype=np.int64)
    example[group[::-1]] = np.arange(size)[::-1]
    return group, example


def combinations(frame: pd.DataFrame, columns: Sequence[str]) -> tuple[Ints, pd.DataFrame]:
    """Return each row's condition, and the table of conditions indexed by their labels."""
    condition, example = group_rows([frame[name] for name in columns], len(frame))
    check_limit("conditions", len(example), "Use fewer factors, or treat one as a covariate.")
    table = frame.iloc[example][list(columns)]
    labels = [
        ", ".join(f"{name}={_text(value)}" for name, value in zip(columns, row, strict=True))
        for row in zip(*(table[name] for name in columns), strict=True)
    ]
    return condition, table.set_axis(pd.Index(labels or ["all"], name="condition"))


def positions(rows: pd.DataFrame, table: pd.DataFrame) -> Ints:
    """Return the row of ``table`` that each of ``rows`` matches on the table's columns, or -1."""
    if table.columns.empty:
        return np.zeros(len(rows), dtype=np.int64)
    index = pd.MultiIndex.from_frame(table)
    return index.get_indexer(pd.MultiIndex.from_frame(rows[table.columns])).astype(np.int64)


def as_array(column: pd.Series | pd.Index) -> np.ndarray:
    """Return a column as numbers or as plain text, either of which netCDF stores."""
    values = np.asarray(column)
    return values if values.dtype.kind in "biuf" else np.array(column.tolist(), str)


def has_levels(column: pd.Series) -> bool:
    """Return whether a column is a factor. A slope over two numbers is the same model as one."""
    return column.dtype.kind not in "iuf" or column.nunique() <= 2


def condition_labels(conditions: pd.DataFrame, taken: Iterable[str]) -> dict[str, xr.Variable]:
    """Return a coordinate for each column. One whose name is taken gets ``_level`` added."""
    labels, taken = {}, set(taken) - {"condition"}
    for column in conditions:
        name = column.replace("/", "_")
        while name in taken or (name != column and name in conditions):
            name += "_level"
        attrs = level_attrs(conditions[column]) | ({} if name == column else {"column": column})
        labels[name] = xr.Variable("condition", as_array(conditions[column]), attrs)
    return labels


def labelled(table: xr.Dataset, column: str) -> xr.DataArray | None:
    """Return the variable that holds a column, under whichever name `condition_labels` gave it."""
    renamed = [name for name in table.coords if table[name].attrs.get("column") == column]
    return table.get(renamed[0] if renamed else column)


def _text(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)
