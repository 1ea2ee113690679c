"""The interface of a format's reader: it takes `ReadOptions` and yields blocks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import msgspec
import numpy as np
import polars as pl

from nashduel_service.ragged import Ints
from nashduel_service.readers.layouts.recognise import Layout, LayoutMatch
from nashduel_service.readers.layouts.reshape import reshape
from nashduel_service.readers.layouts.roles import Selection
from nashduel_service.readers.layouts.suspects import UNUSED
from nashduel_service.readers.table import RoleTable


@dataclass(frozen=True)
class ReadOptions:
    """How to read one file."""

    selection: Selection
    encoding: str = "utf-8"
    sheet: str | None = None
    id: str | None = None
    """For a file that is one prompt among several files."""
    advance: Callable[[float], None] = lambda _: None
    """Takes the share of the file that has been read."""
    partition: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that the file's folders give it, as in `prompt=q1/part-0.parquet`."""
    max_unpacked: float = math.inf
    """The bytes to unpack of gzipped CSV or JSON Lines, of which only the start will be read."""


@dataclass(frozen=True)
class TableBlock:
    """Consecutive rows of a table."""

    layout: Layout
    table: RoleTable
    ignored: Sequence[str] = ()
    """The columns that play no role."""
    shape: str | None = None
    """The published shape that it was read as."""
    warnings: Sequence[str] = ()
    file: int | None = None
    """The number of its file, where no two files may have samples of one prompt."""

    @classmethod
    def of(
        cls,
        match: LayoutMatch,
        names: Sequence[str],
        column: Callable[[str], pl.Series],
        rows: Ints,
    ) -> Self:
        """`column` gives the cells of a role. Rows with none of them filled are left out."""
        headers = {role: names[index] for role, index in match.columns.items()}
        cells = pl.DataFrame({role: column(role) for role in headers})
        used = {role: name for role, name in headers.items() if not role.startswith(UNUSED)}
        filled = cells.select(pl.any_horizontal(pl.col(*used).is_not_null())).to_series().to_numpy()
        ignored = [name for name in names if name and name not in used.values()]
        keeps = match.selection.keeps_labellers
        table = RoleTable(cells, rows, headers, texts=match.texts, keeps_labellers=keeps)
        layout, table, warnings = reshape(match, table.filter(filled))
        return cls(layout, table, ignored, match.shape.name if match.shape else None, warnings)

    def after(self, offset: int, file: int | None) -> Self:
        """The block with its rows numbered on from `offset`, the last row of the files before."""
        return replace(self, table=replace(self.table, rows=self.table.rows + offset), file=file)

    @property
    def last_row(self) -> int:
        return int(self.table.rows.max(initial=0))


@dataclass(frozen=True)
class PromptBlock:
    """Consecutive whole prompts, each as JSON text or as a row of a frame."""

    prompts: Sequence[msgspec.Raw | bytes] | pl.DataFrame
    rows: Ints | None = None
    name: str = "prompts"
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those of a saved request."""
    ignored: Sequence[str] = ()
    """The columns of a frame that are no field of a prompt."""
    file: int | None = None
    """The number of its file, where no two files may have samples of one prompt."""

    @classmethod
    def single(cls, name: str, reading: ReadOptions, **fields: Any) -> Self:
        return cls([msgspec.json.encode({"id": reading.id, **fields})], name=name)

    def after(self, offset: int, file: int | None) -> Self:
        return replace(self, rows=self.numbers + offset, file=file)

    @property
    def numbers(self) -> Ints:
        """Their rows or, in a file without rows, their places from 1."""
        return np.arange(len(self.prompts)) + 1 if self.rows is None else self.rows

    @property
    def last_row(self) -> int:
        return int(self.numbers.max(initial=0))


Block: TypeAlias = TableBlock | PromptBlock
