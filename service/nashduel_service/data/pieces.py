"""Reads a request's prompts a piece at a time, which bounds the memory that any body takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from nashduel_service.data.arrow.prompts import read_table
from nashduel_service.data.arrow.table import count_row_values, open_table
from nashduel_service.data.breadth import count_values
from nashduel_service.data.budget import check_values
from nashduel_service.data.prompts import read_prompts
from nashduel_service.data.validate import Validated
from nashduel_service.limits import Limits
from nashduel_service.ragged import Ints, Runs

# A whole number of the engine's chunks, where prompts are of one width.
_PROMPTS = 2048
_VALUES = 2**18


@dataclass(frozen=True)
class Piece:
    start: int
    end: int
    values: int
    """At most this many names, numbers and lists."""
    _read: Callable[[int, int], Validated]

    @property
    def is_modest(self) -> bool:
        """Only a single prompt can be otherwise."""
        return self.values <= _VALUES

    def read(self, admit: Callable[[Validated], Validated]) -> Validated:
        """The prompts that `admit` takes, and all faults, under their places in the request."""
        return admit(self._read(self.start, self.end)).at(np.arange(self.start, self.end))


def json_pieces(texts: Sequence[msgspec.Raw], limits: Limits) -> list[Piece]:
    # A value takes two bytes at least, so only a long prompt needs counting.
    values = np.fromiter(map(len, texts), np.int64, len(texts)) // 2
    for index in (values > limits.prompt_values).nonzero()[0].tolist():
        values[index] = count_values(texts[index])
    check_values(values, limits)
    return _cut(values, lambda start, end: read_prompts(texts[start:end], report=True))


def arrow_pieces(stream: bytes, limits: Limits) -> list[Piece]:
    table = open_table(stream, limits.body_bytes)
    values = count_row_values(table)
    check_values(values, limits)
    return _cut(values, lambda start, end: read_table(table[start:end], report=True))


def _cut(values: Ints, read: Callable[[int, int], Validated]) -> list[Piece]:
    """There is at least one piece."""
    runs, pieces, start = Runs(values), [], 0
    while start < len(runs):
        fitting = int(runs.ends.searchsorted(runs.starts[start] + _VALUES, side="right"))
        end = min(max(fitting, start + 1), start + _PROMPTS)
        pieces.append(Piece(start, end, int(values[start:end].sum()), read))
        start = end
    return pieces or [Piece(0, 0, 0, read)]
