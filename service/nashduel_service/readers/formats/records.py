"""JSON and JSON Lines, which hold a request, prompts, or the rows of a table."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from operator import methodcaller
from typing import Any

import msgspec
import numpy as np
import polars as pl

from nashduel_service.errors import Fault, InputError
from nashduel_service.ragged import Ints
from nashduel_service.readers.blocks import Block, PromptBlock, ReadOptions, TableBlock
from nashduel_service.readers.formats.frames import are_prompts
from nashduel_service.readers.formats.unpack import TextReader
from nashduel_service.readers.json_prompts import split_request, well_formed
from nashduel_service.readers.layouts.identity import is_prompt
from nashduel_service.readers.layouts.labelling_tools import is_label_studio_task, label_studio_rows
from nashduel_service.readers.layouts.recognise import recognise, unrecognised
from nashduel_service.readers.layouts.roles import FOR_THE_JUDGE
from nashduel_service.readers.layouts.suspects import UNUSED

_Records = Sequence[msgspec.Raw | bytes]
"""The JSON of each record."""


class _Number(str):
    """A number as it was written, which stays a number within a message or a tool."""


_MAX_DOCUMENT_CHARACTERS = 2**29
_RECORDS_A_BLOCK = 2**16
_REMEDY = "save it as JSON Lines, with one record a line"
_RECORD = msgspec.json.Decoder(dict[str, Any], float_hook=_Number)
_ENCODER = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(number.encode()))
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_LINE_AND_MORE = re.compile(r"\s*+\{[^\n]*\}[^\S\n]*+\n\s*+\S")
_REQUEST = re.compile(r'"prompts"\s*:')


def read_json(text: TextReader, reading: ReadOptions) -> Iterator[Block]:
    # JSON Lines are streamed, unless the first line is too long to be seen in the first block.
    streams = _LINE_AND_MORE.match(text.ahead)
    document = "" if streams else text.whole(_MAX_DOCUMENT_CHARACTERS, _REMEDY)
    if streams or _LINE_AND_MORE.match(document):
        yield from _read_records(_lines(text), reading)
    elif re.match(r"\s*\[", document):
        yield from _read_records(_items(document), reading)
    elif _REQUEST.search(document):
        prompts, options = split_request(document.encode())
        yield PromptBlock(prompts, options=options)
    else:
        row = document.count("\n", 0, len(document) - len(document.lstrip())) + 1
        yield from _read_records(iter([([document.encode()], np.array([row]))]), reading)


def _lines(text: TextReader) -> Iterator[tuple[_Records, Ints]]:
    row = 1
    for block in text.blocks(lambda ahead: ahead.rfind("\n") + 1, _REMEDY):
        lines = block.encode().split(b"\n")
        filled = np.fromiter(map(bool, map(bytes.strip, lines)), bool, len(lines))
        if filled.any():
            yield list(compress(lines, filled)), filled.nonzero()[0] + row
        row += len(lines) - 1


def _items(document: str) -> Iterator[tuple[_Records, Ints]]:
    with well_formed():
        items = msgspec.json.decode(document, type=list[msgspec.Raw])
    for start in range(0, max(1, len(items)), _RECORDS_A_BLOCK):
        texts = items[start : start + _RECORDS_A_BLOCK]
        yield texts, np.arange(len(texts)) + start + 1


def _read_records(blocks: Iterator[tuple[_Records, Ints]], reading: ReadOptions) -> Iterator[Block]:
    first = texts, rows = next(blocks)
    with well_formed(row=int(rows.min(initial=2**62))):
        prompts = not texts or are_prompts(list(_MEMBERS.decode(texts[0])), reading.selection)
    keys: dict[str, None] = {}
    for texts, rows in chain([first], blocks):
        yield PromptBlock(texts, rows) if prompts else _as_table(texts, rows, keys, reading)


def _as_table(
    texts: _Records, rows: Ints, keys: dict[str, None], reading: ReadOptions
) -> TableBlock:
    """Numbers stay as they were written. `keys` gathers those of the file so far."""
    records: list[dict[str, Any]] = []
    try:
        records.extend(map(_RECORD.decode, texts))
    except (ValueError, RecursionError):
        with well_formed(row=int(rows[len(records)])):
            raise
    if records and is_label_studio_task(records[0]):
        records, rows = label_studio_rows(records, rows, reading.selection.named.get("winner"))
    if reading.partition:
        records = [{**reading.partition, **record} for record in records]
    keys |= dict.fromkeys(chain.from_iterable(records))
    names = list(keys)
    match = recognise(names, reading.selection)
    if match is None:
        raise unrecognised([names], reading.selection)

    nested: dict[str, pl.Series] = {}

    def column(role: str) -> pl.Series:
        key = names[match.columns[role]]
        if role in match.paths and key in nested:
            return nested[key]
        values = list(map(methodcaller("get", key), records))
        if {list, dict}.isdisjoint(map(type, values)):
            return pl.Series(values, dtype=pl.String, strict=False)
        structured = role in match.texts or role in match.paths or role in reading.selection.usual
        if not (structured or is_prompt(role) or role.startswith((UNUSED, *FOR_THE_JUDGE))):
            first = next(i for i, value in enumerate(values) if isinstance(value, list | dict))
            raise InputError(Fault("must be a text or a number", key, row=int(rows[first])))
        # As bytes, so that a list is not mistaken for a text that looks like one.
        encoded = [None if value is None else _ENCODER.encode(value) for value in values]
        return nested.setdefault(key, pl.Series(encoded, dtype=pl.Binary))

    return TableBlock.of(match, names, column, rows)
