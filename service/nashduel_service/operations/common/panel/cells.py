"""The flat matrices of judged prompts, in which equal texts are one response."""

from typing import Any

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.data.tally import Grid
from nashduel_service.data.vectors import vector
from nashduel_service.ragged import Flags, Floats, Ints, Segments

# A weighted mean that is ½ to so many decimals is a tie.
DECIMALS = 12


class MatrixCells:
    """Indices into a batch's matrices, which lie end to end."""

    def __init__(self, batch: Batch) -> None:
        self.responses = responses = batch.responses.segments
        self.grid = grid = Grid.of(responses)
        self.row, self.column, self.prompt = grid.rows.owner, grid.column, grid.matrices.owner
        self.first: Ints = responses.starts[responses.owner] + vector(batch, "original")
        """For each response, the first copy of its text."""
        self.is_first: Flags = self.first == np.arange(len(self.first))
        self.same: Flags = self.first[self.row] == self.first[self.column]
        self.distinct: Flags = self.is_first[self.row] & self.is_first[self.column] & ~self.same
        """The cells of two different texts, each at its first copy."""

    def of(self, row: Ints, column: Ints) -> Ints:
        """The cell of the first copies of these responses."""
        return self.grid.rows.starts[self.first[row]] + self.responses.place[self.first[column]]

    def touch(self, responses: Flags) -> Flags:
        """The cells whose row or column is one of these responses."""
        return responses[self.row] | responses[self.column]

    def both_orders(self, stated: Floats) -> Floats:
        """The mean of both orders, in which any position bias cancels."""
        return np.round((stated + 1 - stated[self.grid.mirror]) / 2, DECIMALS)

    def mean(self, values: Any) -> Floats:
        """Each prompt's mean over its pairs of different texts, or NaN if none has a value."""
        return mean_of(np.where(self.distinct, values, np.nan), self.grid.matrices)


def mean_of(values: Floats, segments: Segments) -> Floats:
    """Each segment's mean, without its NaNs."""
    known = ~np.isnan(values)
    sums = np.bincount(segments.owner[known], values[known], len(segments))
    return ratio(sums, segments.count(known))


def ratio(sums: Any, counts: Any) -> Floats:
    return np.asarray(np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0))
