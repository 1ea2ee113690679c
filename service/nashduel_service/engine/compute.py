"""Pads flat columns into chunks, calls kernels on them, and flattens the answers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from nashduel_service.engine.buckets import ChunkPlan
from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.ragged import Flags, Floats, Ints, Segments

Tree = TypeVar("Tree")

_WIDEST = {"b": np.bool_, "i": np.int64, "f": np.float64}


class Chunk(NamedTuple):
    """Prompts padded with zeros to one shape."""

    wins: Floats
    mask: Flags
    vectors: Mapping[str, NDArray[Any]]
    """With any further matrices."""


@dataclass(frozen=True)
class PerPair:
    """Marks an answer as one matrix a prompt. `compute` returns its cells, end to end."""

    values: NDArray[Any]


def compute(
    kernels: Callable[[Chunk], Tree],
    responses: Segments,
    wins: Floats,
    vectors: Mapping[str, NDArray[Any]],
    matrices: Mapping[str, Floats],
    plans: Iterable[ChunkPlan],
) -> Tree:
    """Call `kernels` on every prompt, and return its answers as flat NumPy arrays.

    `kernels` returns any tree of arrays, each with a value for every prompt of the chunk or for
    every response; or, if it has three axes, a table for every prompt, which keeps its shape.
    A matrix over the responses must be marked as `PerPair`.
    `wins`, and any other `matrices`, hold the prompts' matrices end to end.
    """
    squares = Segments(responses.lengths**2)
    columns: list[NDArray[Any]] = []
    for planned in plans:
        stop_if_abandoned()
        places, cells = (_elements(x, planned.prompts) for x in (responses, squares))
        chunk = _pad(
            planned,
            responses,
            wins[cells],
            {name: vector[places] for name, vector in vectors.items()},
            {name: matrix[cells] for name, matrix in matrices.items()},
        )
        full = chunk.mask.all()
        leaves, tree = jax.tree.flatten(kernels(chunk))
        answers = [x if isinstance(x, PerPair) else np.asarray(x) for x in leaves]
        columns = columns or [_blank(answer, responses) for answer in answers]
        for column, answer in zip(columns, answers, strict=True):
            if isinstance(answer, PerPair):
                column[cells] = answer.values[chunk.mask[:, :, None] & chunk.mask[:, None]]
            elif answer.ndim == 2:
                column[places] = answer.ravel() if full else answer[chunk.mask]
            else:
                column[planned.prompts] = answer[: len(planned.prompts)]
    result: Tree = jax.tree.unflatten(tree, columns)
    return result


def _elements(segments: Segments, prompts: Ints) -> Ints | slice:
    """Where ascending `prompts` have their values. Neighbours' values need no index array."""
    if len(prompts) and prompts[-1] - prompts[0] == len(prompts) - 1:
        return slice(segments.starts[prompts[0]], segments.ends[prompts[-1]])
    return segments.elements(prompts)


def _blank(answer: NDArray[Any] | PerPair, responses: Segments) -> NDArray[Any]:
    if isinstance(answer, PerPair):
        return np.empty((responses.lengths**2).sum())
    shape = responses.owner.shape if answer.ndim == 2 else (len(responses), *answer.shape[1:])
    return np.empty(shape, _WIDEST[answer.dtype.kind])


def _pad(
    planned: ChunkPlan,
    responses: Segments,
    wins: Floats,
    vectors: Mapping[str, NDArray[Any]],
    matrices: Mapping[str, Floats],
) -> Chunk:
    mask = np.zeros((planned.rows, planned.width), bool)
    mask[: len(planned.prompts)] = (
        np.arange(planned.width) < responses.lengths[planned.prompts, None]
    )
    pairs = mask[:, :, None] & mask[:, None, :]
    padded = {name: _scatter(vector, mask) for name, vector in vectors.items()}
    padded |= {name: _scatter(matrix, pairs) for name, matrix in matrices.items()}
    return Chunk(_scatter(wins, pairs), mask, padded)


def _scatter(values: NDArray[Any], places: Flags) -> NDArray[Any]:
    padded = np.zeros(places.shape, values.dtype)
    padded[places] = values
    return padded
