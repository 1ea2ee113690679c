"""Embeds texts of any length, by cutting each into windows that the encoder reads whole."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain
from typing import Any, Generic, TypeVar
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.ragged import Ints, Segments, lengths_of

Vectors = NDArray[np.float32]
Window = TypeVar("Window", str, tuple[int, ...])
Item = TypeVar("Item", bound=Hashable)

# Saved models depend on this text and on `_pool`. Changing either needs a new format version.
PROBE = "Which do 3 of 5 people prefer, Tea or café au lait? Rock beats scissors; paper beats rock."
_GROWTH = 0.1
_TEXTS_AT_ONCE = 4096


class Encoder(ABC, Generic[Window]):
    def __init__(self, name: str, tokens: int) -> None:
        self.name = name
        self.tokens = tokens
        """The window length in tokens."""
        [(_, vectors)] = self._embed_windows(self._cut([PROBE])[0][:1])
        self.probe: Vectors = unit(vectors)[0]
        """Its embedding of a fixed text, which serves as the encoder's fingerprint."""

    @abstractmethod
    def _cut(self, texts: Sequence[str]) -> list[list[Window]]:
        """Each text's windows. An empty text has none."""

    @abstractmethod
    def _embed_windows(self, windows: Sequence[Window]) -> Iterator[tuple[Ints, Vectors]]:
        """Batches in any order, each as the places of its windows and their embeddings."""

    def embed(
        self, texts: Sequence[str], advance: Callable[[float], None] = lambda _: None
    ) -> Vectors:
        """One row a text, and zeros for an empty one. `advance` takes the share that is done."""
        # Files are read in this form, so requests must be too.
        distinct, index = number([normalize("NFC", text) for text in texts])
        vectors = np.empty((len(distinct), len(self.probe)), np.float32)
        for start in range(0, len(distinct), _TEXTS_AT_ONCE):
            cut = self._cut(distinct[start : start + _TEXTS_AT_ONCE])
            windows, which = number(list(chain.from_iterable(cut)))
            lengths = lengths_of(windows)
            found, done = np.empty((len(windows), len(self.probe)), np.float32), 0
            for places, batch in self._embed_windows(windows):
                stop_if_abandoned()
                found[places] = unit(batch)
                done += int(lengths[places].sum())
                advance((start + len(cut) * done / lengths.sum()) / len(distinct))
            segments = Segments(lengths_of(cut))
            vectors[start : start + len(cut)] = _pool(found[which], lengths[which], segments)
        return vectors[index]


def number(items: Sequence[Item]) -> tuple[list[Item], Ints]:
    """The distinct items in order of first appearance, and each item's index among them."""
    seen: dict[Item, int] = {}
    index = np.array([seen.setdefault(item, len(seen)) for item in items], np.int64)
    return list(seen), index


def number_rows(vectors: NDArray[Any]) -> Ints:
    return number([row.tobytes() for row in vectors])[1]


def _pool(vectors: Vectors, lengths: Ints, texts: Segments) -> Vectors:
    """The mean of each text's windows. A text of one window keeps that window's embedding.

    A plain mean would forget the order of the windows, and how often they repeat. So later windows
    weigh up to twice as much, and the result grows slowly with their number.
    """
    weights = lengths * (1 + texts.place / texts.lengths[texts.owner])
    sums = np.zeros((len(texts), vectors.shape[1]))
    np.add.at(sums, texts.owner, weights[:, None] * vectors)
    growth = 1 + _GROWTH * np.log(np.maximum(texts.lengths, 1))
    return np.asarray(unit(sums) * growth[:, None], np.float32)


def unit(vectors: NDArray[np.floating]) -> Vectors:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(norms > 0, norms, 1), np.float32)
