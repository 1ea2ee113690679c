"""Merges a table's equal rows before they are read. Millions of votes have few distinct rows."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nashduel_service.data.files.table import Table
from nashduel_service.ragged import Ints

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def merge_equal_rows(table: Table) -> tuple[Table, Ints | None]:
    """The first of each set of equal rows, and the sizes of the sets.

    Rows are known by a 64-bit hash, which is several times faster than comparing their text. Among
    a million distinct rows, the chance that two share one is 3e-8.
    """
    if any(dtype.is_nested() or dtype.is_object() for dtype in table.cells.dtypes):
        return table, None
    columns = table.cells.select(pl.nth(i).hash(seed=i) for i in range(table.cells.width))
    hashes = np.zeros(len(columns), np.uint64)
    for column in columns:
        hashes *= _MULTIPLIER
        hashes += column.to_numpy()
    sizes = np.bincount(_first_equal(hashes), minlength=len(hashes))
    first = sizes > 0
    return replace(table, cells=table.cells.filter(first), rows=table.rows[first]), sizes[first]


def _first_equal(hashes: NDArray[np.uint64]) -> NDArray[np.int32]:
    """The first place of each hash. Those that lose their slot in a hash table try another."""
    bits = max(1, len(hashes).bit_length() - 1)
    slot = (hashes >> np.uint64(64 - bits)).view(np.int64)
    owner = np.full(2**bits, len(hashes), np.int32)
    np.minimum.at(owner, slot, np.arange(len(hashes), dtype=np.int32))
    first = owner[slot]
    if len(displaced := (hashes[first] != hashes).nonzero()[0]):
        first[displaced] = displaced[_first_equal(hashes[displaced] * _MULTIPLIER)]
    return first
