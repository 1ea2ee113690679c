"""The few shapes that kernels are compiled for, and which prompts go into each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nashduel_service.ragged import Ints

WIDTHS = np.array([8, 16, 32, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048])

_SHORT_CHUNK_CELLS = 2**11
# Padding up to this many cells costs less than a second shape would.
_SPARE_CELLS = 2**13


class Piece(NamedTuple):
    """The prompts of one kernel call, and the shape that they are padded to."""

    prompts: Ints
    rows: int
    width: int


def width_for(responses: int) -> int:
    return int(WIDTHS[WIDTHS.searchsorted(responses)])


def shapes(responses: int, chunk_cells: int) -> list[tuple[int, int]]:
    """Counts and sizes of prompts that between them use every shape up to a size, once each."""
    found = {}
    for width in WIDTHS[: WIDTHS.searchsorted(responses) + 1].tolist():
        for count in (_SPARE_CELLS // width**2 + 1, 1):
            found[_rows(count, width, chunk_cells), width] = count, min(width, responses)
    return [found[shape] for shape in sorted(found, reverse=True)]


def plan(sizes: Ints, chunk_cells: int) -> Iterator[Piece]:
    """Share out prompts with `sizes` responses. A width has at most a short and a long chunk.

    No prompts still make one piece, so that their empty results have the right types.
    """
    widest = width_for(sizes.max(initial=1))
    if len(sizes) * widest**2 <= _SPARE_CELLS:
        yield from _pieces(np.arange(len(sizes)), widest, chunk_cells)
        return
    bucket = WIDTHS.searchsorted(sizes)
    for index in np.unique(bucket):
        yield from _pieces((bucket == index).nonzero()[0], int(WIDTHS[index]), chunk_cells)


def _pieces(prompts: Ints, width: int, chunk_cells: int) -> Iterator[Piece]:
    rows = _rows(len(prompts), width, chunk_cells)
    for start in range(0, max(1, len(prompts)), rows):
        yield Piece(prompts[start : start + rows], rows, width)


def _rows(prompts: int, width: int, chunk_cells: int) -> int:
    # Here one middling shape serves a CPU, since a second would add a third to a service's start.
    if width == 16 and chunk_cells <= 8 * _SPARE_CELLS:
        return _SPARE_CELLS // width**2
    few = prompts * width**2 <= _SPARE_CELLS
    return max(1, (_SHORT_CHUNK_CELLS if few else chunk_cells) // width**2)
