"""A table for a judge, in which the names of prompts and responses are their texts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from nashduel_service.data.batch import Batch
from nashduel_service.data.files.blocks import Block, Reading, Rows
from nashduel_service.data.files.dialogues import IMPLICIT, SIDES, as_texts
from nashduel_service.data.files.layouts import ROLES, plain
from nashduel_service.data.files.recognise import Vocabulary, check_roles
from nashduel_service.data.files.shards import Shards
from nashduel_service.data.files.table import Table
from nashduel_service.data.texts import by_prompt
from nashduel_service.errors import InputError, quote

# The usual columns of these roles include ids and models' names, which no judge should read.
OF_TEXTS: Mapping[str, tuple[str, ...]] = {
    "prompt": ("prompt", "question", "instruction"),
    "response": ("response", "completion"),
    "a": ("response_a", "response_1"),
    "b": ("response_b", "response_2"),
}


def read_spoken(shards: Shards, reading: Reading) -> Iterator[Block]:
    """A table's columns of texts come before its columns of ids and names."""
    check_roles(reading.chosen)
    usual = {role: (*names, *ROLES[role]) for role, names in OF_TEXTS.items()}
    for block in shards.blocks(replace(reading, chosen=Vocabulary(reading.chosen, usual))):
        yield (
            replace(block, table=spell_out_chats(block.table)) if isinstance(block, Rows) else block
        )


def spell_out_chats(table: Table) -> Table:
    """Any responses that are messages are read as chosen and rejected would be."""
    roles = ("a", "b") if "a" in table.headers else ("response", "response")
    if roles[0] not in table.headers or not _holds_chats(table.cells[roles[0]]):
        return table
    sides = dict(zip(SIDES, roles, strict=True))
    headers = {**table.headers, **{side: table.headers[role] for side, role in sides.items()}}
    [read] = as_texts([replace(table, cells=table.cells.with_columns(**sides), headers=headers)])
    cells = read.cells.with_columns(**dict(zip(roles, SIDES, strict=True))).drop(SIDES)
    return replace(read, cells=cells, headers={role: read.headers[role] for role in cells.columns})


def _holds_chats(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_nested()
    return bool(len(column)) and column.str.contains(r"^\[\s*\{").all()


def check_spoken(found: Mapping[str, str], chosen: Mapping[str, str]) -> None:
    if "prompt" not in found:
        raise InputError("a judge needs each prompt's text; add --column prompt=NAME")
    for role, names in OF_TEXTS.items():
        # A prompt that chosen and rejected imply has no column.
        usual = map(plain, (*names, IMPLICIT))
        if role in found and role not in chosen and plain(found[role]) not in usual:
            raise InputError(
                f"a judge reads texts, and column {quote(found[role])} seems to hold names; "
                f"name the column of texts with --column {role}=NAME"
            )


def names_as_texts(batch: Batch) -> Batch:
    """A table that brings embeddings is judged by those."""
    if "embeddings" in batch.numbers:
        return batch
    prompts = by_prompt(batch.ids, np.arange(len(batch)), 1, len(batch))
    return replace(batch, texts={"prompt": prompts, "texts": batch.responses})
