"""Reads a request's prompts a chunk at a time, which bounds the memory that any body takes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from nashduel_service.data.budget import check_values
from nashduel_service.data.validate import Validated
from nashduel_service.ragged import Ints, Segments, lengths_of
from nashduel_service.readers.arrow_prompts import count_row_values, open_table, read_table
from nashduel_service.readers.json_bulk import read_many_prompts
from nashduel_service.readers.json_prompts import count_values
from nashduel_service.schemas.settings import Limits

# A whole number of the engine's chunks, where prompts are of one width.
_PROMPTS = 2048
_VALUES = 2**18


class Chunks(NamedTuple):
    reads: list[Callable[[], Validated]]
    """Each parses and validates some prompts. There is at least one."""
    parallel: bool
    """Whether all are small enough to be read side by side. Only a lone prompt can be larger."""


def json_chunks(texts: Sequence[msgspec.Raw], limits: Limits) -> Chunks:
    # A value takes two bytes at least, so only a long prompt needs counting.
    values = lengths_of(texts) // 2
    for index in (values > limits.prompt_values).nonzero()[0].tolist():
        values[index] = count_values(texts[index])
    check_values(values, limits)
    return _cut(values, lambda start, end: read_many_prompts(texts[start:end]))


def arrow_chunks(stream: bytes, limits: Limits) -> Chunks:
    table = open_table(stream, limits.body_bytes)
    values = count_row_values(table)
    check_values(values, limits)
    return _cut(values, lambda start, end: read_table(table[start:end], report=True))


def _cut(values: Ints, read: Callable[[int, int], Validated]) -> Chunks:
    reads: list[Callable[[], Validated]] = []
    segments, start = Segments(values), 0
    while start < len(segments) or not reads:
        fitting = segments.ends.searchsorted(values[:start].sum() + _VALUES, side="right")
        end = min(max(int(fitting), start + 1), start + _PROMPTS)
        reads.append(partial(read, start, end))
        start = end
    return Chunks(reads, bool(values.max(initial=0) <= _VALUES))
