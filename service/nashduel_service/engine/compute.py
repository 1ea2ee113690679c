"""Pads flat columns into chunks, calls kernels on them, and flattens the answers."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from nashduel_service.engine.buckets import Piece, plan
from nashduel_service.engine.device import Device, default_device, narrow_wins
from nashduel_service.ragged import Flags, Floats, Runs

Tree = TypeVar("Tree")

_WIDEST = {"b": np.bool_, "i": np.int64, "f": np.float64}


class Chunk(NamedTuple):
    """Prompts padded with zeros to one shape."""

    wins: NDArray[np.floating]
    mask: Flags
    vectors: Mapping[str, NDArray[np.floating]]


def compute(
    kernels: Callable[[Chunk], Tree],
    responses: Runs,
    wins: Floats,
    vectors: Mapping[str, Floats],
    device: Device | None = None,
) -> Tree:
    """Call `kernels` on every prompt, and return its answers as flat NumPy arrays.

    `kernels` returns any tree of arrays, each with a value for every prompt of the chunk or for
    every response. `wins` holds the prompts' matrices end to end.
    """
    device = device or default_device()
    matrices = Runs(responses.lengths**2)
    lengths = {1: len(responses), 2: len(responses.owner)}
    columns: list[NDArray[Any]] = []
    # The precision is local to the thread, so it is entered here and nowhere else.
    with jax.enable_x64(device.float64):
        for piece in plan(responses.lengths, device.chunk_cells):
            places = responses.elements(piece.prompts)
            chunk = _pad(
                piece,
                responses,
                wins[matrices.elements(piece.prompts)],
                {name: vector[places] for name, vector in vectors.items()},
            )
            leaves, tree = jax.tree.flatten(kernels(chunk if device.float64 else _narrow(chunk)))
            answers = [np.asarray(leaf) for leaf in leaves]
            columns = columns or [
                np.empty(lengths[answer.ndim], _WIDEST[answer.dtype.kind]) for answer in answers
            ]
            for column, answer in zip(columns, answers, strict=True):
                if answer.ndim == 1:
                    column[piece.prompts] = answer[: len(piece.prompts)]
                else:
                    column[places] = answer[chunk.mask]
    result: Tree = jax.tree.unflatten(tree, columns)
    return result


def _pad(piece: Piece, responses: Runs, wins: Floats, vectors: Mapping[str, Floats]) -> Chunk:
    mask = np.zeros((piece.rows, piece.width), bool)
    mask[: len(piece.prompts)] = np.arange(piece.width) < responses.lengths[piece.prompts, None]
    return Chunk(
        _scatter(wins, mask[:, :, None] & mask[:, None, :]),
        mask,
        {name: _scatter(vector, mask) for name, vector in vectors.items()},
    )


def _scatter(values: Floats, places: Flags) -> Floats:
    padded = np.zeros(places.shape)
    padded[places] = values
    return padded


def _narrow(chunk: Chunk) -> Chunk:
    vectors = {name: vector.astype(np.float32) for name, vector in chunk.vectors.items()}
    return Chunk(narrow_wins(np.asarray(chunk.wins, float)), chunk.mask, vectors)
