"""Counts every form of preferences into one matrix of wins for each prompt."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nashduel_service.data.batch import Batch, RankingRows, Votes
from nashduel_service.data.vectors import vector
from nashduel_service.ragged import Flags, Floats, Ints, Ragged, Segments, equal_segments, spans
from nashduel_service.schemas.options import Unranked

_PAIRS_AT_ONCE = 2**17
FROM_REWARDS = "from rewards"
"""A key of `Batch.numbers`: a number for each prompt whose `rewards` serve as its preferences."""


@dataclass(frozen=True)
class Grid:
    """Index arrays for a batch's square matrices, which lie end to end in one flat array.

    A response is numbered over the whole batch here, and owns one row of cells.
    """

    responses: Segments
    """The responses of each prompt."""
    matrices: Segments
    """The cells of each prompt."""
    rows: Segments
    """The cells of each response."""
    mirror: Ints
    """Each cell's place in the transposed matrix."""
    diagonal: Ints

    @classmethod
    def of(cls, responses: Segments) -> Grid:
        matrices, rows = (
            Segments(responses.lengths**2),
            Segments(responses.lengths[responses.owner]),
        )
        # Along a row, the mirror moves down a column: in steps of the row's length.
        top = matrices.starts[responses.owner] + responses.place
        bottom = top + rows.lengths * (rows.lengths - 1)
        steps = rows.lengths.repeat(rows.lengths)
        steps[rows.starts] = top - np.append(0, bottom[:-1])
        return cls(responses, matrices, rows, steps.cumsum(), rows.starts + responses.place)

    @cached_property
    def column(self) -> Ints:
        """The response whose column each cell is in."""
        return spans(self.responses.starts[self.responses.owner], self.rows.lengths)


@dataclass(frozen=True)
class Tally:
    """`wins` holds every prompt's matrix, row after row. The rest have one entry a prompt."""

    wins: Floats
    coverage: Floats
    order_bias: Floats
    could_disagree: Flags
    could_show_cycle: Flags
    dropped_rows: Ints
    ranking_size: Floats
    """For each response, the mean size of the ballots that its votes are from; 2 without any."""


class Evidence:
    """Finds the prompts whose labels could have shown a disagreement or a cycle.

    Take the graph that links each vote or ballot to the responses that it covers. Without a loop in
    it, some order of the responses agrees with every label, whatever the labellers said.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._owner = grid.responses.owner
        self._could_disagree = np.zeros(len(grid.responses), bool)
        self._acyclic = np.zeros(len(grid.responses), bool)

    def add_matrices(self, wins: Floats) -> None:
        cells = wins.nonzero()[0]
        self.add_votes(self._grid.rows.owner[cells], self._grid.column[cells], wins[cells])

    def add_votes(self, a: Ints, b: Ints, weight: Floats) -> None:
        self._could_disagree[self._owner[a[weight > 1]]] = True
        self._could_disagree |= self._has_loop(a, b)

    def add_ballots(self, ballots: Segments, response: Ints, counts: Ints, complete: bool) -> None:
        """`counts` is each prompt's ballots, and `complete` makes each cover its whole prompt."""
        sizes = self._grid.responses.lengths
        prompt = self._owner[response[ballots.starts]]
        whole = prompt[complete | (ballots.lengths == sizes[prompt])]
        if len(whole) == len(prompt):
            self._could_disagree |= (counts > 1) & (sizes > 1)
        else:
            self._could_disagree |= self._has_loop(response, ballots.owner + len(self._owner))
        # One other ballot can level a pair of a complete ballot, but cannot reverse it.
        self._acyclic[whole] |= counts[whole] <= 2

    def could_disagree(self) -> Flags:
        return self._could_disagree

    def could_close_cycle(self, compared: Flags, pairs: Ints) -> Flags:
        """Whether the compared pairs form a loop, which a majority cycle needs."""
        grid = self._grid
        ring = pairs >= grid.responses.lengths
        if not ring.all():
            cells = (compared & ~ring.repeat(grid.matrices.lengths)).nonzero()[0]
            cells = cells[cells < grid.mirror[cells]]
            ring |= self._has_loop(grid.rows.owner[cells], grid.column[cells])
        return ring & ~self._acyclic

    def _has_loop(self, response: Ints, other: Ints) -> Flags:
        """The prompts that still have edges after leaves are removed repeatedly."""
        while True:
            degree = np.bincount(np.concatenate([response, other]))
            held = (degree[response] > 1) & (degree[other] > 1)
            if held.all():
                break
            response, other = response[held], other[held]
        looped = np.zeros(len(self._could_disagree), bool)
        looped[self._owner[response]] = True
        return looped


def tally(batch: Batch, unranked: Unranked) -> Tally:
    """Count each prompt's votes, rankings, scores and matrices into its matrix of wins.

    Args:
        batch: Valid prompts.
        unranked: Whether a response that a ranking leaves out is skipped, or ties for last place.

    Returns:
        The flat matrices, with statistics on how each prompt was labelled.
    """
    grid = Grid.of(batch.responses.segments)
    evidence = Evidence(grid)
    wins = np.zeros(len(grid.mirror))
    order_bias = np.zeros(len(batch))
    dropped = np.zeros(len(batch), np.int64)
    ranking_size = np.full(len(grid.rows), 2.0)

    if counts := batch.numbers.get("wins"):
        wins += _off_diagonal(grid, counts, 0.0)
    if probabilities := batch.numbers.get("probabilities"):
        order_bias = _add_probabilities(wins, grid, _off_diagonal(grid, probabilities, np.nan))
    if counts or probabilities:
        evidence.add_matrices(wins)
    if FROM_REWARDS in batch.numbers:
        _add_rewards(wins, grid, batch)
    if batch.votes:
        dropped += _add_votes(wins, grid, batch.votes, evidence)
    for ranked in batch.ballots:
        counted, sizes = _count_ballots(grid, ranked, unranked, evidence)
        wins += counted
        ranking_size = np.fmax(ranking_size, sizes)
        dropped += np.bincount(ranked.prompt[np.isnan(ranked.score)], minlength=len(batch))
    wins[grid.diagonal] = 0

    compared = wins + wins[grid.mirror] > 0
    pairs = batch.sizes * (batch.sizes - 1)
    covered = np.add.reduceat(compared, grid.matrices.starts, dtype=np.int64)
    coverage = np.divide(covered, pairs, out=np.ones(len(batch)), where=pairs > 0)
    could_disagree = evidence.could_disagree()
    could_show_cycle = could_disagree & evidence.could_close_cycle(compared, covered // 2)
    if "disqualified" in batch.numbers:
        _rank_last(wins, grid, vector(batch, "refused"))
    return Tally(
        wins, coverage, order_bias, could_disagree, could_show_cycle, dropped, ranking_size
    )


def _rank_last(wins: Floats, grid: Grid, disqualified: Flags) -> None:
    """Make each disqualified response lose to all the others, and tie with its like."""
    row = disqualified[grid.rows.owner]
    column = row[grid.mirror]
    wins[row | column] = ((1.0 - row + column) / 2)[row | column]
    wins[grid.diagonal] = 0


def _off_diagonal(grid: Grid, matrices: Ragged, absent: float) -> Floats:
    cells = np.full(len(grid.mirror), absent)
    cells[(matrices.segments.lengths > 0).repeat(grid.matrices.lengths)] = matrices.values
    cells[grid.diagonal] = absent
    return cells


def _add_probabilities(wins: Floats, grid: Grid, p: Floats) -> Floats:
    """Add one vote a pair, averaged over both orders, and return each prompt's order bias."""
    # Subtracting first keeps 4e-18 against 1.0 positive; (p + 1 - pᵀ) would round it to zero.
    implied = 1 - p[grid.mirror]
    stated = np.where(np.isnan(p), implied, p)
    mean = (stated + np.where(np.isnan(implied), stated, implied)) / 2
    wins += np.fmax(mean, 0)
    excess: Floats = p + p[grid.mirror] - 1
    return grid.matrices.maximum(np.where(np.isnan(excess), 0, abs(excess)))


def _add_rewards(wins: Floats, grid: Grid, batch: Batch) -> None:
    """Add one vote a pair, shared as the Bradley–Terry model says. No cycle can show in them."""
    rewards, cells = vector(batch, "rewards"), batch.has(FROM_REWARDS)[grid.matrices.owner]
    deficit = rewards[grid.column[cells]] - rewards[grid.rows.owner[cells]]
    wins[cells] = np.exp(-np.logaddexp(0, deficit))


def _add_votes(wins: Floats, grid: Grid, votes: Votes, evidence: Evidence) -> Ints:
    """Add the votes, and return how many of each prompt's set a response against itself."""
    first = grid.responses.starts[votes.prompt]
    a, b = first + votes.a, first + votes.b
    np.add.at(wins, grid.rows.starts[a] + votes.b, votes.weight * votes.share)
    np.add.at(wins, grid.rows.starts[b] + votes.a, votes.weight * (1 - votes.share))
    counted = (a != b) & (votes.weight > 0)
    evidence.add_votes(a[counted], b[counted], votes.weight[counted])
    return np.bincount(votes.prompt[a == b], minlength=len(grid.responses))


def _count_ballots(
    grid: Grid, ranked: RankingRows, unranked: Unranked, evidence: Evidence
) -> tuple[Floats, Floats]:
    """The wins, and each response's `ranking_size`, which is NaN if it has no votes here."""
    if np.isnan(ranked.score).any():
        ranked = ranked.take(~np.isnan(ranked.score))
    ballots = equal_segments(ranked.ballot)
    if ((ranked.score[1:] > ranked.score[:-1]) & (ranked.ballot[1:] == ranked.ballot[:-1])).any():
        ranked = ranked.take(np.lexsort((-ranked.score, ballots.owner)))
    response = grid.responses.starts[ranked.prompt] + ranked.response
    wins = _count_pairs(grid, ballots, grid.rows.starts[response], ranked)

    counts = np.bincount(ranked.prompt[ballots.starts], minlength=len(grid.responses))
    evidence.add_ballots(ballots, response, counts, complete=unranked == "last")
    if unranked == "last":
        sizes = np.where(counts > 0, grid.responses.lengths, np.nan)[grid.responses.owner]
        listed = np.bincount(response, minlength=len(grid.rows))
        return wins + _unranked_last(grid, wins, listed, counts), sizes
    others = (ballots.lengths - 1.0).repeat(ballots.lengths)
    votes, squares = (np.bincount(response, x, len(grid.rows)) for x in (others, others**2))
    with np.errstate(invalid="ignore"):
        return wins, 1 + squares / votes


def _count_pairs(grid: Grid, ballots: Segments, row_start: Ints, ranked: RankingRows) -> Floats:
    """The wins from ballots that each list their best response first."""
    wins, score = np.zeros(len(grid.mirror)), ranked.score
    for length in np.bincount(ballots.lengths).nonzero()[0].tolist():
        starts = ballots.starts[ballots.lengths == length]
        better, worse = (np.arange(length)[:, None] < np.arange(length)).nonzero()
        step = max(1, _PAIRS_AT_ONCE // length**2)
        for begin in range(0, len(starts), step):
            rows = starts[None, begin : begin + step] + np.arange(length)[:, None]
            cells, scores = row_start[rows][better] + ranked.response[rows][worse], score[rows]
            np.add.at(wins, cells.ravel(), 1.0)
            if (scores[1:] == scores[:-1]).any():
                tied = cells[scores[better] == scores[worse]]
                np.add.at(wins, tied, -0.5)
                np.add.at(wins, grid.mirror[tied], 0.5)
    return wins


def _unranked_last(grid: Grid, wins: Floats, listed: Ints, ballots: Ints) -> Floats:
    """The wins that ballots gain when all that they leave out ties for last place.

    `listed` counts the ballots that list each response, and `ballots` those of each prompt.
    """
    both = wins + wins[grid.mirror]
    row_alone = listed[grid.rows.owner] - both
    column_alone = row_alone[grid.mirror]
    neither = ballots[grid.matrices.owner] - both - row_alone - column_alone
    gained: Floats = row_alone + neither / 2
    return gained
