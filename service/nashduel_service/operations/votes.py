"""What votes on pairs show even where, with one pair a prompt, they cannot show a cycle."""

from functools import partial
from typing import Self

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.data.grid import Grid
from nashduel_service.data.vectors import vector
from nashduel_service.operations.results import Schema
from nashduel_service.operations.totals import Total


class VoteSummary(Schema):
    """Totals over the prompts that are given as `comparisons`. A vote counts by its weight."""

    prompts: int
    one_pair: int
    """The prompts in which only one pair was compared."""
    pairs: int
    duplicated: int
    """The pairs that were given one verdict more than once."""
    both_ways: int
    """The pairs in which each side won a vote."""
    decisive: float
    """The votes that are not ties."""
    first_wins: float
    """Those that side `a` won."""
    unequal_length: float
    """Those whose sides differ in `lengths` or, without it, in the characters of their names."""
    longer_wins: float
    """Of those, the ones that the longer side won."""

    def __add__(self, other: Self) -> Self:
        return self.model_copy(update={name: mine + getattr(other, name) for name, mine in self})


def summarise_votes(batch: Batch) -> Total:
    votes = batch.votes
    if not votes:
        return lambda _: None
    responses, grid = batch.responses.runs, Grid.of(batch.responses.runs)
    weight = votes.weight * (votes.a != votes.b)
    first, second = (weight * (votes.share == share) for share in (1, 0))
    a, b = (responses.starts[votes.prompt] + side for side in (votes.a, votes.b))

    # Both orders of a pair share the cell above the diagonal.
    cell = grid.rows.starts[np.minimum(a, b)] + np.maximum(votes.a, votes.b)
    outcomes = (
        np.where(a < b, first, second),
        np.where(a < b, second, first),
        weight - first - second,
    )
    won, lost, tied = (np.bincount(cell, part, len(grid.mirror)) for part in outcomes)
    pairs = grid.matrices.count(won + lost + tied > 0)

    characters = np.fromiter(map(len, batch.responses.values), np.int64)
    lengths = np.where(batch.has("lengths")[responses.owner], vector(batch, "lengths"), characters)
    longer, shorter = lengths[a] > lengths[b], lengths[a] < lengths[b]
    by_prompt = partial(np.bincount, votes.prompt, minlength=len(batch))
    columns = {
        "prompts": by_prompt() > 0,
        "one_pair": pairs == 1,
        "pairs": pairs,
        "duplicated": grid.matrices.count((won > 1) | (lost > 1) | (tied > 1)),
        "both_ways": grid.matrices.count((won > 0) & (lost > 0)),
        "decisive": by_prompt(first + second),
        "first_wins": by_prompt(first),
        "unequal_length": by_prompt((first + second) * (longer | shorter)),
        "longer_wins": by_prompt(first * longer + second * shorter),
    }
    table = np.array(list(columns.values()), float)

    def total(prompts: slice) -> VoteSummary | None:
        sums = dict(zip(columns, table[:, prompts].sum(axis=1).tolist(), strict=True))
        return VoteSummary.model_validate(sums) if sums["prompts"] else None

    return total
