"""Results as columns, and their two renderings: Python rows and a Polars frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nashduel_service.ragged import Runs


@dataclass(frozen=True)
class Lists:
    """A column with a list in each row."""

    items: "Column"
    runs: Runs
    empty_is_null: bool = False


Columns: TypeAlias = Mapping[str, "Column"]
Column: TypeAlias = NDArray[Any] | Lists | Columns


def to_rows(column: Column) -> list[Any]:
    if isinstance(column, np.ndarray):
        values: list[Any] = column.tolist()
        return values
    if isinstance(column, Lists):
        slices = map(slice, column.runs.starts.tolist(), column.runs.ends.tolist())
        lists = map(to_rows(column.items).__getitem__, slices)
        return [items or None for items in lists] if column.empty_is_null else list(lists)
    rows = zip(*map(to_rows, column.values()), strict=True)
    return list(map(dict, map(zip, repeat(tuple(column)), rows)))


def to_frame(columns: Columns) -> pl.DataFrame:
    return pl.DataFrame({name: _to_series(column) for name, column in columns.items()})


def _to_series(column: Column) -> pl.Series:
    if isinstance(column, Lists):
        return _to_lists(column)
    if not isinstance(column, np.ndarray):
        return to_frame(column).to_struct()
    if column.dtype == object:
        return pl.Series(column.tolist(), dtype=pl.String)
    if column.dtype.kind == "f":
        return pl.Series(np.where(np.isfinite(column), column, np.nan), nan_to_null=True)
    return pl.Series(column)


def _to_lists(column: Lists) -> pl.Series:
    items = _to_series(column.items).implode()
    if not len(column.runs):
        return items.clear()
    lists = pl.lit(items).first().list.slice("start", "length")
    if column.empty_is_null:
        lists = pl.when(pl.col("length") > 0).then(lists)
    runs = pl.DataFrame({"start": column.runs.starts, "length": column.runs.lengths})
    return runs.select(lists).to_series()
