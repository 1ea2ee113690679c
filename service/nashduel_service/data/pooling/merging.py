"""Merges a table's equal rows before they are read. Millions of votes have few distinct rows."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nashduel_service.data.files.table import COPIES, Table

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def merge_equal_rows(table: Table) -> Table:
    """The first of each set of equal rows, with its number of copies.

    Rows are known by a 64-bit hash, which is several times faster than comparing their text. Among
    a million distinct rows, the chance that two share one is 3e-8.
    """
    if COPIES in table.cells or any(x.is_nested() or x.is_object() for x in table.cells.dtypes):
        return table
    columns = table.cells.select(pl.nth(i).hash(seed=i) for i in range(table.cells.width))
    hashes = np.zeros(len(columns), np.uint64)
    for column in columns:
        hashes *= _MULTIPLIER
        hashes += column.to_numpy()
    sizes = np.bincount(_first_equal(hashes), minlength=len(hashes))
    first = sizes > 0
    merged = table.filter(first)
    return replace(merged, cells=merged.cells.with_columns(pl.Series(COPIES, sizes[first])))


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
