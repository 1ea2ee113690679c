"""Lists of unequal length, held as one flat array and their offsets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Texts = NDArray[np.object_]


class Segments:
    """A flat array cut into consecutive segments of the given lengths."""

    def __init__(self, lengths: Ints) -> None:
        self.lengths = lengths
        self.ends: Ints = lengths.cumsum()
        self.starts: Ints = self.ends - lengths

    @classmethod
    def whole(cls, length: int) -> Segments:
        """One segment of everything."""
        return cls(np.array([length]))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def owner(self) -> Ints:
        """The segment that each element is in."""
        return np.arange(len(self)).repeat(self.lengths)

    @cached_property
    def place(self) -> Ints:
        """Each element's index within its segment."""
        starts = self.starts.repeat(self.lengths)
        return np.arange(len(starts)) - starts

    def slices(self) -> Iterator[slice]:
        return map(slice, self.starts.tolist(), self.ends.tolist())

    def elements(self, segments: Ints) -> Ints:
        """The flat indices of the elements of some segments."""
        return spans(self.starts[segments], self.lengths[segments])

    def count(self, flags: Flags) -> Ints:
        """How many elements of each segment are flagged."""
        return np.bincount(self.owner[flags], minlength=len(self))

    def maximum(self, values: NDArray[Any]) -> NDArray[Any]:
        """The largest value of each segment. No segment may be empty."""
        return np.maximum.reduceat(values, self.starts)


@dataclass(frozen=True)
class Ragged:
    """One list of values for each segment."""

    values: NDArray[Any]
    segments: Segments

    @classmethod
    def concatenate(cls, parts: Sequence[Ragged | None], counts: Ints) -> Ragged:
        """`counts` has each part's number of lists. For None they are all empty."""
        lengths = [
            part.segments.lengths if part else np.zeros(count, np.int64)
            for part, count in zip(parts, counts, strict=True)
        ]
        values = np.concatenate([part.values for part in parts if part])
        return cls(values, Segments(np.concatenate(lengths)))

    @classmethod
    def of_flags(cls, flags: Flags) -> Ragged:
        """A list with one value for each true flag, and an empty one for each false."""
        return cls(np.ones(flags.sum()), Segments(flags.astype(np.int64)))

    def select(self, segments: Ints) -> Ragged:
        return Ragged(
            self.values[self.segments.elements(segments)], Segments(self.segments.lengths[segments])
        )


def lengths_of(items: Iterable[Sized]) -> Ints:
    """The length of each text or list."""
    return np.fromiter(map(len, items), np.int64)


def is_none(texts: Texts) -> Flags:
    return np.asarray(texts == np.array(None))


def coalesce(first: Texts, *others: Texts | str) -> Texts:
    """Each element from the first argument in which it is not None.

    >>> coalesce(np.array(["a", None, None]), np.array(["x", "y", None]), "").tolist()
    ['a', 'y', '']
    """
    for other in others:
        first = np.where(is_none(first), other, first)
    return first


def spans(starts: Ints, lengths: Ints) -> Ints:
    """The ranges from each start, of each length, end to end.

    >>> spans(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    shifts: Ints = (starts + lengths - lengths.cumsum()).repeat(lengths)
    return shifts + np.arange(len(shifts))


def changes(values: NDArray[Any]) -> Flags:
    """Which elements differ from the one before. The first does."""
    differs = np.ones(len(values), bool)
    differs[1:] = values[1:] != values[:-1]
    return differs


def equal_segments(values: NDArray[Any]) -> Segments:
    """The segments of equal neighbours."""
    starts = changes(values).nonzero()[0]
    return Segments(np.concatenate([starts[1:], [len(values)]])[: len(starts)] - starts)
