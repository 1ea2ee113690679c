"""Partitions a table's rows into chunks of whole prompts, spilling to disk if there are many.

This is an external sort. Each block is sorted by its prompts' order of first appearance and stored.
A chunk is then one slice of every block. Only a hash and two numbers a prompt stay in memory.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from nashduel_service.data.numbering import number_texts
from nashduel_service.errors import InputError
from nashduel_service.ragged import Ints, changes
from nashduel_service.readers.table import RoleTable, merge_equal_rows, size_in_memory

# Sizes count rows of up to `_BYTES_A_ROW`. Each prompt adds `_ROWS_A_PROMPT`, for its results.
CHUNK_SIZE = 2**18
MAX_IN_MEMORY = 2**21
_BYTES_A_ROW = 128
_ROWS_A_PROMPT = 6
_NUMBER, _ROW = "prompt number", "row number"


class _Block(NamedTuple):
    table: RoleTable
    size: float
    """In short rows: long texts count as more."""

    @classmethod
    def of(cls, table: RoleTable) -> Self:
        return cls(table, max(len(table.rows), size_in_memory(table.cells) / _BYTES_A_ROW))


class _PromptIndex:
    """Numbers prompts as they first appear. Two that share a hash merely share a chunk."""

    def __init__(self) -> None:
        self._hashes = np.zeros(0, np.uint64)
        self._numbers = np.zeros(0, np.int32)
        self.sizes = np.zeros(0, np.float32)

    def add(self, table: RoleTable, size: float) -> Ints:
        """Each row's prompt."""
        ids, index = number_texts(table.text("prompt"))
        hashes, first, of_id = np.unique(ids.hash().to_numpy(), True, True)
        place = self._hashes.searchsorted(hashes)
        new = place == self._hashes.searchsorted(hashes, "right")
        numbers = np.empty(len(hashes), np.int64)
        numbers[~new] = self._numbers[place[~new]]
        numbers[new] = len(self.sizes) + first[new].argsort().argsort()
        self._hashes = np.insert(self._hashes, place[new], hashes[new])
        self._numbers = np.insert(self._numbers, place[new], numbers[new])
        self.sizes = np.append(self.sizes, np.full(new.sum(), _ROWS_A_PROMPT, np.float32))
        self.sizes[numbers] += np.bincount(of_id[index]) * size / len(index)
        found: Ints = numbers[of_id][index]
        return found

    def cuts(self) -> Ints:
        """The first prompt of each chunk, and the end of the last."""
        before = self.sizes.cumsum(dtype=np.float64) - self.sizes
        return np.append(changes(before // CHUNK_SIZE).nonzero()[0], len(before))


@dataclass(frozen=True)
class _SortedBlock:
    """A sorted block, in memory or in a file."""

    frame: pl.DataFrame | Path

    def bounds(self, cuts: Ints) -> Ints:
        """The row at which each chunk starts."""
        bounds: Ints = self._scan().select(_NUMBER).collect()[_NUMBER].to_numpy().searchsorted(cuts)
        return bounds

    def rows(self, start: int, end: int) -> pl.DataFrame:
        return self._scan().slice(start, end - start).drop(_NUMBER).collect()

    def _scan(self) -> pl.LazyFrame:
        if isinstance(self.frame, Path):
            return pl.scan_ipc(self.frame, glob=False)
        return self.frame.lazy()


def partition_rows(
    tables: Iterable[RoleTable], countable: bool, advance: Callable[[float], None]
) -> Iterator[RoleTable]:
    """Yield tables that each hold all the rows of their prompts, in order of first appearance.

    Args:
        tables: The blocks of one input.
        countable: Whether equal rows may be merged into one with more weight.
        advance: Called with the fraction of the rows yielded so far.
    """
    blocks, start, size = chain.from_iterable(map(_slices, tables)), [], 0.0
    for block in blocks:
        start.append(block)
        size += block.size
        if size > CHUNK_SIZE:
            break
    else:
        yield RoleTable.join([block.table for block in start])
        return
    rest, first = chain(start, blocks), start[0].table
    if "prompt" not in first.headers:
        yield _gather((block.table for block in rest), countable)
        return
    try:
        with TemporaryDirectory(prefix="nashduel-") as folder:
            yield from _partition_by_prompt(rest, first, Path(folder), countable, advance)
    except (OSError, pl.exceptions.ComputeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot be sorted in {gettempdir()}: {cause}; set TMPDIR") from None


def _partition_by_prompt(
    blocks: Iterable[_Block],
    like: RoleTable,
    folder: Path,
    countable: bool,
    advance: Callable[[float], None],
) -> Iterator[RoleTable]:
    index, held = _PromptIndex(), 0.0
    stored: list[_SortedBlock] = []
    for table, size in _coalesce(blocks):
        numbers = index.add(table, size)
        frame = table.cells.with_columns(pl.Series(_NUMBER, numbers), pl.Series(_ROW, table.rows))
        if (numbers[1:] < numbers[:-1]).any():
            frame = frame[numbers.argsort(kind="stable")]
        held += size
        path = folder / str(len(stored))
        if held > MAX_IN_MEMORY:
            frame.write_ipc(path, record_batch_size=_rows_a_batch(frame, size))
        stored.append(_SortedBlock(path if held > MAX_IN_MEMORY else frame))

    cuts = index.cuts()
    del index
    bounds = np.array([block.bounds(cuts) for block in stored])
    for starts, ends in pairwise(bounds.T):
        slices = (stored[i].rows(starts[i], ends[i]) for i in (starts < ends).nonzero()[0])
        parts = (
            replace(like, cells=part.drop(_ROW), rows=part[_ROW].to_numpy()) for part in slices
        )
        yield _gather(parts, countable)
        advance(ends.sum() / bounds[:, -1].sum())


def _rows_a_batch(frame: pl.DataFrame, size: float) -> int:
    """Small batches let a slice be read without the rest of its block."""
    return max(1, int(len(frame) / size * CHUNK_SIZE / 32))


def _slices(table: RoleTable) -> Iterator[_Block]:
    """Split a block that is larger than a chunk, as a whole data frame can be."""
    if (whole := _Block.of(table)).size <= CHUNK_SIZE:
        yield whole
        return
    step = max(1, int(len(table.rows) * CHUNK_SIZE / whole.size))
    for start in range(0, len(table.rows), step):
        rows = slice(start, start + step)
        yield _Block.of(replace(table, cells=table.cells[rows], rows=table.rows[rows]))


def _coalesce(blocks: Iterable[_Block]) -> Iterator[_Block]:
    """Join small blocks, since every chunk reads a slice of every block."""
    waiting, size = [], 0.0
    for block in blocks:
        waiting.append(block.table)
        size += block.size
        if size >= 2 * CHUNK_SIZE:
            yield _Block(RoleTable.join(waiting), size)
            waiting, size = [], 0.0
    if size:
        yield _Block(RoleTable.join(waiting), size)


def _gather(tables: Iterable[RoleTable], countable: bool) -> RoleTable:
    """Join tables, merging equal rows on the way: millions of votes have few distinct rows."""
    parts, rows, limit = [], 0, 2 * CHUNK_SIZE
    for table in tables:
        parts.append(table)
        rows += len(table.rows)
        if countable and rows > limit:
            parts = [merge_equal_rows(RoleTable.join(parts))]
            rows = len(parts[0].rows)
            limit = max(limit, 2 * rows)
    return RoleTable.join(parts)
