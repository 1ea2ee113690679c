"""An opened input, which gives its prompts a piece at a time or all at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from nashduel_service.data.files.blocks import Block, Prompts, Rows
from nashduel_service.data.files.cells import Cells
from nashduel_service.data.files.dialogues import as_texts
from nashduel_service.data.files.layouts import Layout
from nashduel_service.data.files.listed import cut, read_listed, to_texts
from nashduel_service.data.files.regroup import regroup
from nashduel_service.data.files.table import Table
from nashduel_service.data.validate import Validated, validate
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.ragged import Ints, changes


class Piece(NamedTuple):
    """Whole prompts, numbered from 0."""

    prompts: Validated
    first_rows: Ints
    """Where each is first in the input."""
    dropped_rows: int = 0
    """Those that never reached the prompts."""


Unread = Callable[[bool], Piece]
"""Validates a piece. Given True, it reports the bad prompts instead of raising."""


class Source:
    """It can be read once: by `pieces`, `whole` or `table`."""

    def __init__(self, blocks: Iterator[Block], files: int = 1) -> None:
        self.files = files
        first = next(blocks)
        self._blocks = chain([first], (_like(first, block) for block in blocks))
        self.layout = _name(first)
        self.columns: Mapping[str, str] = {}
        """The column that plays each role."""
        self.ignored: Sequence[str] = ()
        self.options: Mapping[str, Any] = {}
        """The options of a saved request."""
        self._layout: Layout | None = None
        if isinstance(first, Prompts):
            self.options = first.options
            return
        tables = as_texts(block.table for block in self._blocks if isinstance(block, Rows))
        table = next(tables)
        self._layout, self._tables = first.layout, chain([table], tables)
        self.columns, self.ignored = table.headers, first.ignored

    def pieces(self, advance: Callable[[float], None]) -> Iterator[Unread]:
        """There is at least one. `advance` takes the share handed out, if reading came first."""
        if self._layout is None:
            for block in chain.from_iterable(map(cut, self._listed())):
                yield partial(_read_prompts, block)
            return
        warned: set[str] = set()
        for table in regroup(self._tables, self._layout.is_countable(self.columns), advance):
            yield partial(read_rows, self._layout, table, warned)

    def whole(self, report: bool) -> Piece:
        if whole := self.table():
            return read_rows(*whole, set(), report)
        blocks = list(self._listed())
        if len(blocks) == 1:
            return _read_prompts(blocks[0], report)
        texts = [*chain.from_iterable(map(to_texts, blocks))]
        rows = np.concatenate([block.rows for block in blocks if block.rows is not None])
        return _read_prompts(Prompts(texts, rows), report)

    def table(self) -> tuple[Layout, Table] | None:
        """All of the rows, unless the input lists prompts."""
        return (self._layout, Table.join(list(self._tables))) if self._layout else None

    def _listed(self) -> Iterator[Prompts]:
        return (block for block in self._blocks if isinstance(block, Prompts))


def read_rows(layout: Layout, table: Table, warned: set[str], report: bool) -> Piece:
    cells = Cells(table, report, warned)
    prompts = validate(layout.read(cells), cells.faults)
    # Prompts are numbered as they first appear.
    return Piece(prompts, table.rows[changes(np.maximum.accumulate(cells.prompt))], cells.dropped)


def _read_prompts(block: Prompts, report: bool) -> Piece:
    return Piece(read_listed(block, report), block.numbers)


def _name(block: Block) -> str:
    return block.layout.name if isinstance(block, Rows) else block.name


def _like(first: Block, block: Block) -> Block:
    """A later block, under the first one's headers."""
    if isinstance(first, Prompts) and isinstance(block, Prompts):
        if block.options == first.options:
            return block
        raise _unlike(block, "has other options than the first request; make them the same")
    if isinstance(first, Prompts) or isinstance(block, Prompts) or block.layout != first.layout:
        raise _unlike(block, f"holds {_name(block)}, after {_name(first)}; read them separately")
    if not len(block.table.rows):
        return replace(first, table=first.table.filter(np.zeros(len(first.table.rows), bool)))
    headers = {**block.table.headers, **first.table.headers}
    for role in first.table.headers.keys() ^ block.table.headers.keys():
        message = f"column {quote(headers[role])} is only in part of the input; give it throughout"
        raise _unlike(block, message)
    return block


def _unlike(block: Block, message: str) -> InputError:
    rows = block.table.rows if isinstance(block, Rows) else block.rows
    return InputError(Fault(message, row=int(rows[0]) if rows is not None and len(rows) else None))
