"""The few shapes that kernels are compiled for, and which prompts go into each."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nashduel_service.ragged import Ints

WIDTHS = np.array([8, 16, 32, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048])
NARROWER = {8: 4, 16: 12, 32: 24, 64: 48, 128: 96, 256: 192}
"""For many prompts that would leave much of a width empty."""
COMPILATION_CELLS = 2**20
"""Quick programs solve about this many cells in the time that one more width takes to compile."""

_SHORT_CHUNK_CELLS = 2**11
# Padding up to this many cells costs less than a second shape would.
_SPARE_CELLS = 2**13


class ChunkPlan(NamedTuple):
    """The prompts of one kernel call, and the shape that they are padded to."""

    prompts: Ints
    rows: int
    width: int


def width_for(responses: int) -> int:
    return int(WIDTHS[WIDTHS.searchsorted(responses)])


def widths_for(responses: Ints) -> Ints:
    return np.asarray(WIDTHS[WIDTHS.searchsorted(responses)])


def shapes(responses: int, plan: Callable[[Ints], Iterator[ChunkPlan]]) -> list[tuple[int, int]]:
    """Counts and sizes of prompts that between them use every shape up to a size, once each."""
    found = {}
    for size in np.minimum([*WIDTHS, *NARROWER.values()], responses).tolist():
        for count in (_SPARE_CELLS // width_for(size) ** 2 + 1, 1):
            planned = next(plan(np.full(count, size)))
            found[planned.rows, planned.width] = count, size
    return [found[shape] for shape in sorted(found, reverse=True)]


def plan(
    sizes: Ints,
    chunk_cells: int,
    shards: int = 1,
    job_width: int = 0,
    narrow: bool = True,
) -> Iterator[ChunkPlan]:
    """Group prompts with `sizes` responses into chunks. A width has a short and a long chunk.

    No prompts still make one chunk, so that their empty results have the right types.

    Args:
        sizes: Each prompt's number of responses.
        chunk_cells: About how many matrix cells a long chunk has.
        shards: How many devices share a long chunk.
        job_width: For a modest job, its widest prompt's width. Prompts are then padded to that,
            unless a narrower width saves more time than it takes to compile.
        narrow: Whether the widths in `NARROWER` may be used.
    """
    for prompts, width in _by_width(sizes, chunk_cells, job_width, narrow):
        if len(prompts) * width**2 <= _SPARE_CELLS:
            yield from _cut(prompts, max(1, _SHORT_CHUNK_CELLS // width**2), width)
        else:
            rows = max(1, chunk_cells // width**2)
            # Small matrices go through a vector unit eight at a time.
            multiple = shards * (8 if width <= 128 else 1)
            yield from _cut(prompts, rows + -rows % multiple, width)


def _by_width(
    sizes: Ints, chunk_cells: int, job_width: int, narrow: bool
) -> Iterator[tuple[Ints, int]]:
    widest = max(job_width, width_for(int(sizes.max(initial=1))))
    if len(sizes) * widest**2 <= _SPARE_CELLS or not len(sizes):
        yield np.arange(len(sizes)), widest
        return
    options = _worth_compiling(sizes, widest) if job_width else WIDTHS
    widths = options[options.searchsorted(sizes)]
    for width in np.unique(widths).tolist():
        prompts = (widths == width).nonzero()[0]
        if narrow and not job_width and len(prompts) * width**2 > _SPARE_CELLS:
            yield from _narrowed(prompts, sizes[prompts], width, chunk_cells)
        else:
            yield prompts, width


def _worth_compiling(sizes: Ints, widest: int) -> Ints:
    widths = [widest]
    for width in sorted([*WIDTHS.tolist(), *NARROWER.values()], reverse=True):
        if np.count_nonzero(sizes <= width) * (widths[0] ** 2 - width**2) > COMPILATION_CELLS:
            widths.insert(0, width)
    return np.array(widths)


def _narrowed(prompts: Ints, sizes: Ints, width: int, chunk_cells: int) -> list[tuple[Ints, int]]:
    """The narrower width is used if it takes the place of the other, or earns its compilation."""
    narrower = NARROWER.get(width, width)
    fits = sizes <= narrower
    if fits.all():
        return [(prompts, narrower)]
    if fits.sum() * narrower**2 < chunk_cells:
        return [(prompts, width)]
    return [(prompts[fits], narrower), (prompts[~fits], width)]


def _cut(prompts: Ints, rows: int, width: int) -> Iterator[ChunkPlan]:
    for start in range(0, max(1, len(prompts)), rows):
        yield ChunkPlan(prompts[start : start + rows], rows, width)
