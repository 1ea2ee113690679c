"""JSON and JSON Lines, which hold a request, prompts, or the rows of a table."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from operator import methodcaller
from typing import Any

import msgspec
import numpy as np
import polars as pl

from nashduel_service.data.decode import split_request, well_formed
from nashduel_service.data.files.blocks import Block, Prompts, Reading, Rows
from nashduel_service.data.files.dialogues import SPOKEN
from nashduel_service.data.files.frames import are_prompts
from nashduel_service.data.files.recognise import own_names, recognise, unrecognised
from nashduel_service.data.files.unpack import Text
from nashduel_service.errors import Fault, InputError
from nashduel_service.ragged import Ints

Texts = Sequence[msgspec.Raw | bytes]

_MAX_DOCUMENT_CHARACTERS = 2**29
_RECORDS_A_BLOCK = 2**16
_REMEDY = "save it as JSON Lines, with one record a line"
_RECORD = msgspec.json.Decoder(dict[str, Any], float_hook=str)
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_LINE_AND_MORE = re.compile(r"\s*+\{[^\n]*\}[^\S\n]*+\n\s*+\S")
_REQUEST = re.compile(r'"prompts"\s*:')


def read_json(text: Text, reading: Reading) -> Iterator[Block]:
    if _LINE_AND_MORE.match(text.ahead):
        yield from _read_records(_lines(text), reading)
        return
    document = text.whole(_MAX_DOCUMENT_CHARACTERS, _REMEDY)
    if _LINE_AND_MORE.match(document):
        yield from _read_records(_lines(text), reading)
    elif re.match(r"\s*\[", document):
        yield from _read_records(_items(document), reading)
    elif _REQUEST.search(document):
        prompts, options = split_request(document.encode())
        yield Prompts(prompts, options=options)
    else:
        row = document.count("\n", 0, len(document) - len(document.lstrip())) + 1
        yield from _read_records(iter([([document.encode()], np.array([row]))]), reading)


def _lines(text: Text) -> Iterator[tuple[Texts, Ints]]:
    row = 1
    for block in text.blocks(lambda ahead: ahead.rfind("\n") + 1, _REMEDY):
        lines = block.encode().split(b"\n")
        filled = np.fromiter(map(bool, map(bytes.strip, lines)), bool, len(lines))
        if filled.any():
            yield list(compress(lines, filled)), filled.nonzero()[0] + row
        row += len(lines) - 1


def _items(document: str) -> Iterator[tuple[Texts, Ints]]:
    with well_formed():
        items = msgspec.json.decode(document, type=list[msgspec.Raw])
    for start in range(0, max(1, len(items)), _RECORDS_A_BLOCK):
        texts = items[start : start + _RECORDS_A_BLOCK]
        yield texts, np.arange(len(texts)) + start + 1


def _read_records(blocks: Iterator[tuple[Texts, Ints]], reading: Reading) -> Iterator[Block]:
    first = texts, rows = next(blocks)
    with well_formed(row=int(rows.min(initial=2**62))):
        prompts = not texts or are_prompts(list(_MEMBERS.decode(texts[0])), reading.chosen)
    keys: dict[str, None] = {}
    for texts, rows in chain([first], blocks):
        yield Prompts(texts, rows) if prompts else _as_table(texts, rows, keys, reading)


def _as_table(texts: Texts, rows: Ints, keys: dict[str, None], reading: Reading) -> Rows:
    """Numbers stay as they were written. `keys` gathers those of the file so far."""
    records: list[dict[str, Any]] = []
    try:
        records.extend(map(_RECORD.decode, texts))
    except (ValueError, RecursionError):
        with well_formed(row=int(rows[len(records)])):
            raise
    keys |= dict.fromkeys(chain.from_iterable(records))
    names = list(keys)
    match = recognise(names, reading.chosen)
    if match is None:
        raise unrecognised([names], reading.chosen)

    def column(role: str) -> pl.Series:
        key = names[match.columns[role]]
        values = list(map(methodcaller("get", key), records))
        if not {list, dict}.isdisjoint(map(type, values)):
            nested = np.flatnonzero(list(map({list, dict}.__contains__, map(type, values))))
            if role not in (*SPOKEN, *own_names(reading.chosen)):
                raise InputError(Fault("must be a text or a number", key, row=int(rows[nested[0]])))
            for index in nested.tolist():
                values[index] = msgspec.json.encode(values[index]).decode()
        return pl.Series(values, dtype=pl.String, strict=False)

    return Rows.of(match, names, column, rows)
