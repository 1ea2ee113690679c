"""JSON and JSON Lines, which hold a request, prompts, or the rows of a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import polars as pl

from nashduel_service.data.decode import split_request, well_formed
from nashduel_service.errors import Fault, InputError

_RECORD = msgspec.json.Decoder(dict[str, Any], float_hook=str)
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Records(NamedTuple):
    texts: Sequence[msgspec.Raw | bytes]
    rows: Sequence[int] | None
    """Each record's line, or its place in an array. A request's prompts have none."""
    options: dict[str, Any]


def split_records(text: bytes) -> Records:
    if text.lstrip().startswith(b"["):
        with well_formed():
            items = msgspec.json.decode(text, type=list[msgspec.Raw])
        return Records(items, range(1, len(items) + 1), {})

    lines = {row: line for row, line in enumerate(text.split(b"\n"), start=1) if line.strip()}
    first = next(iter(lines.values()), b"").strip()
    if len(lines) != 1 and first.endswith(b"}"):
        return Records(list(lines.values()), list(lines), {})
    if b'"prompts"' not in text:
        return Records([text], [next(iter(lines))], {})
    prompts, options = split_request(text)
    return Records(prompts, None, options)


def first_keys(records: Records) -> list[str]:
    if not records.texts or records.rows is None:
        return []
    with well_formed(row=records.rows[0]):
        return list(_MEMBERS.decode(records.texts[0]))


class Objects:
    """Records as the columns of a table. Numbers stay as they were written."""

    def __init__(self, texts: Sequence[msgspec.Raw | bytes], rows: Sequence[int]) -> None:
        self._rows = rows
        self._objects: list[dict[str, Any]] = []
        try:
            self._objects.extend(map(_RECORD.decode, texts))
        except (ValueError, RecursionError):
            with well_formed(row=rows[len(self._objects)]):
                raise
        self.keys = list({key: None for record in self._objects for key in record})

    def column(self, key: str) -> pl.Series:
        values = [record.get(key) for record in self._objects]
        for row, value in zip(self._rows, values, strict=True):
            if isinstance(value, list | dict):
                raise InputError(Fault("must be a text or a number", key, row=row))
        return pl.Series([None if v is None else str(v) for v in values], dtype=pl.String)
