"""A table of ready embeddings, as `train` reads it, for a model that reads no texts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from nashduel_service.data.batch import NumberLists, RawBatch
from nashduel_service.data.numbering import number_responses
from nashduel_service.models.columns import RESPONSES, EmbeddingColumns
from nashduel_service.ragged import Segments
from nashduel_service.readers.blocks import Block, ReadOptions, TableBlock
from nashduel_service.readers.layouts.cells import Cells
from nashduel_service.readers.layouts.recognise import Layout
from nashduel_service.readers.layouts.roles import EXTRA, TEXT_HEADERS, Selection
from nashduel_service.readers.shards import Shards


def read_embedded(shards: Shards, reading: ReadOptions) -> Iterator[Block]:
    table = _EmbeddedTable(reading.selection)
    return map(table.convert, table.columns.read(shards, reading))


class _EmbeddedTable:
    def __init__(self, selection: Selection) -> None:
        texts = {EXTRA + role: TEXT_HEADERS[role] for role in RESPONSES}
        self.columns = EmbeddingColumns(selection, carried=texts)
        self._names: dict[str, str] = {}
        self._layouts: dict[Layout, Layout] = {}

    def convert(self, block: Block) -> Block:
        """Responses are named by their texts or else their first rows, with embeddings beside."""
        if not isinstance(block, TableBlock):
            return block
        table, layout = block.table, block.layout
        layout = self._layouts.setdefault(layout, replace(layout, read=partial(self._read, layout)))
        if not (roles := self.columns.embedded(table)) or not len(table.rows):
            return replace(block, layout=layout)
        columns, headers = {}, dict(table.headers)
        for role in roles:
            columns[EXTRA + role], headers[EXTRA + role] = table.cells[role], headers[role]
            if EXTRA + role in table.headers:
                columns[role] = table.cells[EXTRA + role]
            else:
                labels = (f"{role} {row}" for row in table.rows.tolist())
                columns[role] = pl.Series(map(self._names.setdefault, table.cells[role], labels))
        if "prompt" not in headers:
            columns["prompt"], headers["prompt"] = pl.Series(table.rows), "(row id)"
        table = replace(table.with_columns(**columns), headers=headers, texts=frozenset(roles))
        return replace(block, layout=layout, table=table)

    def _read(self, layout: Layout, cells: Cells) -> RawBatch:
        raw, prompts = layout.read(cells), np.arange(len(cells.ids))
        if not (roles := self.columns.embedded(cells.table)) or not len(prompts):
            return raw
        found: dict[tuple[int, str], str] = {}
        for role in roles:
            keys = zip(cells.prompt.tolist(), cells.text(role), strict=True)
            found |= zip(keys, cells.text(EXTRA + role), strict=True)
        responses = number_responses(raw).responses
        keys = zip(responses.segments.owner.tolist(), responses.values, strict=True)
        tables = {
            "embeddings": (responses.segments, self.columns.embeddings(found[key] for key in keys)),
            "prompt_embedding": (Segments(np.ones_like(prompts)), self.columns.of_prompts(cells)),
        }
        lines = {
            name: NumberLists(
                prompts, segments, Segments(np.full(len(x), x.shape[1])), x.astype(float).ravel()
            )
            for name, (segments, x) in tables.items()
            if x is not None
        }
        given = {**raw.given, **cells.given(*lines)}
        given.pop("texts", None)
        return replace(raw, given=given, lines={**raw.lines, **lines}, texts={})
