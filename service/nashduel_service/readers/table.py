"""A user's table, with its columns renamed to the roles that they play."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.ragged import Flags, Ints, Segments, equal_segments

COPIES = "number of copies"
"""A column of `cells`, once equal rows have been merged."""
_MULTIPLIER = 0x9E3779B97F4A7C15
_LONGEST_NAME = 400


class Lookalikes:
    """Warns, once for each kind of name, of two names that may be one typed in two ways."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._warned: set[str] = set()

    def check(self, kind: str, names: pl.Series, uses: tuple[Ints, Ints] | None = None) -> None:
        """Warn of the first two names that differ only in case, spacing, a full stop or Unicode.

        Args:
            kind: What the names are of, such as `prompt`.
            names: Distinct names.
            uses: For texts, which count as alike only within one prompt: each row's prompt, and
                each column's indices into `names`.
        """
        if kind in self._warned:
            return
        look = pl.col("name").str.normalize("NFKC").str.to_lowercase().str.strip_chars(" .\t\r\n")
        alike = (
            names.to_frame("name")
            .with_row_index()
            .filter(pl.col("name").str.len_bytes() <= _LONGEST_NAME)
            .with_columns(look=look, prompt=0)
            .filter(pl.col("look").is_duplicated())
        )
        if len(alike) and uses:
            prompt, columns = uses
            used = pl.DataFrame({"index": columns.ravel(), "prompt": np.tile(prompt, len(columns))})
            alike = (
                alike.drop("prompt")
                .join(used.cast({"index": alike["index"].dtype}).unique(), "index")
                .filter(pl.struct("prompt", "look").is_duplicated())
                .sort("prompt", "index")
            )
        if len(alike):
            pair = alike.filter(look=alike["look"][0], prompt=alike["prompt"][0])["name"].head(2)
            self._warn(" and ".join(map(quote, pair)) + " look alike, and are kept as two names")
            self._warned.add(kind)


@dataclass(frozen=True)
class RoleTable:
    """The columns in use, under their roles' names, with what error messages need to cite them."""

    cells: pl.DataFrame
    """One column a role."""
    rows: Ints
    """The number of each row, as the user sees it."""
    headers: Mapping[str, str]
    """The user's header for each role's column."""
    decimal_point: bool = True
    """False where the file's separator suggests that 1.234 may be a thousand and more."""
    texts: frozenset[str] = frozenset()
    """The roles that hold what a response says, which is exact and may be empty."""
    typed: bool = True
    """False for CSV and sheets, in which an empty text and a missing one look the same."""
    lookalikes: Lookalikes | None = None
    """Checks the names that are read from the table."""
    keeps_labellers: bool = False
    """Whether the batch is to say who voted, and how long the responses are."""

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        """The rows of all. Where shards give a column different types, it takes one for both."""
        tables = [table for table in tables if len(table.rows)] or tables[:1]
        if len(tables) == 1:
            return tables[0]
        try:
            cells = pl.concat((table.cells for table in tables), how="diagonal_relaxed")
        except pl.exceptions.PolarsError:
            raise InputError("a column's type differs between the files; give it one") from None
        rows = np.concatenate([table.rows for table in tables])
        return replace(
            tables[0],
            cells=cells,
            rows=rows,
            decimal_point=all(table.decimal_point for table in tables),
            typed=all(table.typed for table in tables),
        )

    @property
    def copies(self) -> Ints | None:
        return self.cells[COPIES].fill_null(1).to_numpy() if COPIES in self.cells else None

    def filter(self, kept: Flags) -> Self:
        if kept.all():
            return self
        return replace(self, cells=self.cells.filter(kept), rows=self.rows[kept])

    def with_columns(self, *columns: pl.Series, **named: pl.Series | pl.Expr) -> Self:
        """The table with these columns added or replaced. `headers` stays as it is."""
        return replace(self, cells=self.cells.with_columns(*columns, **named))

    def without(self, *roles: str) -> Self:
        """The table without the columns and the headers of those of these roles that it has."""
        headers = {role: name for role, name in self.headers.items() if role not in roles}
        return replace(self, cells=self.cells.drop(roles, strict=False), headers=headers)

    def refuse(self, broken: Flags, message: str) -> None:
        """Raise for the first broken row, if there is one."""
        if broken.any():
            raise InputError(Fault(message, row=int(self.rows[broken.argmax()])))

    def text(self, role: str) -> pl.Series:
        """A role's column as strings, with an empty string for null."""
        column = self.cells[role]
        try:
            if column.dtype.is_float():
                # pandas turns 7 into 7.0 in a column with a gap, and so in some shards only.
                return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0").fill_null("")
            return column.cast(pl.String).fill_null("")
        except pl.exceptions.PolarsError:
            header = quote(self.headers[role])
            raise InputError(f"column {header} holds {column.dtype}; it must hold text") from None


def size_in_memory(frame: pl.DataFrame) -> int:
    """In bytes, once each text is spelt out. Polars counts a text that rows share only once."""
    texts = (
        column.str.len_bytes().cast(pl.Int64).sum() for column in frame.select(pl.col(pl.String))
    )
    return max(int(frame.estimated_size()), int(sum(texts)))


def merge_equal_rows(table: RoleTable) -> RoleTable:
    """The first of each set of equal rows, with its number of copies.

    Rows are known by a 64-bit hash, which is several times faster than comparing their text. Among
    a million distinct rows, the chance that two share one is 3e-8.
    """
    if any(x.is_nested() or x.is_object() for x in table.cells.dtypes):
        return table
    cells = table.cells.drop(COPIES, strict=False)
    columns = (pl.nth(i).hash(seed=i) for i in range(cells.width))
    mixed = reduce(lambda left, right: left * pl.lit(_MULTIPLIER, pl.UInt64) + right, columns)
    hashes = cells.lazy().select(mixed).collect().to_series().to_numpy()
    rows, groups = _group_equal(hashes)
    first, copies = rows[groups.starts], groups.lengths
    if (earlier := table.copies) is not None:
        copies = np.add.reduceat(earlier[rows], groups.starts)
    # A filter reads the frame's chunks where they are; indexing would first join them in a copy.
    kept, counts = np.zeros(len(rows), bool), np.empty_like(rows)
    kept[first], counts[first] = True, copies
    first = kept.nonzero()[0]
    cells = cells.filter(kept).rechunk().with_columns(pl.Series(COPIES, counts[first]))
    return replace(table, cells=cells, rows=table.rows[first])


def _group_equal(hashes: NDArray[np.uint64]) -> tuple[Ints, Segments]:
    """An order of the rows that brings equal hashes together, and the groups in that order.

    Sorting with each place in its hash's low bits is several times faster than `argsort`. Should
    two hashes differ in those bits alone, their rows only merge less.
    """
    low = np.uint64(2 ** len(hashes).bit_length() - 1)
    keys = hashes & ~low
    keys |= np.arange(len(hashes), dtype=np.uint32)
    keys.sort()
    keys &= low
    rows = keys.view(np.int64)
    return rows, equal_segments(hashes[rows])
