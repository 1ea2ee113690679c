"""The misfit test's input: each prompt's vote counts or ballots, in a canonical order.

Prompts, responses and ballots are sorted by their content. A seed then gives the same result for
any order of the input's rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nashduel_service.data.batch import Batch, RankingRows, Votes
from nashduel_service.data.hashing import Hashes
from nashduel_service.data.tally import Grid, tally
from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.ragged import (
    Flags,
    Floats,
    Ints,
    Ragged,
    Segments,
    Texts,
    changes,
    equal_segments,
)
from nashduel_service.schemas.options import Unranked

_CELLS_PER_READ = 2**18
_CELLS_PER_REPLICATE_BATCH = 2**20
# With `unranked="last"`, a prompt whose completed ballots would be longer than this is left out.
_MAX_PLACES = 2**25


@dataclass(frozen=True)
class Observations:
    """Prompts of different sizes, as flat columns. A ballot is one ranking or list of scores."""

    sizes: Ints
    """Each prompt's number of responses."""
    wins: Floats
    """The prompts' matrices, flattened and concatenated. A tie is half a win for each side."""
    ties: Floats
    """The tied votes, laid out like `wins`. The ties of ballots are in `tier` instead."""
    ballots: Ints
    """Each prompt's number of ballots, which is 0 if it has pairwise votes."""
    lengths: Ints
    """Each ballot's number of places."""
    response: Ints
    """The response in each place of each ballot, best first."""
    tier: Ints
    """Each place's dense rank within its ballot. Tied places share one."""

    def __len__(self) -> int:
        return len(self.sizes)

    @classmethod
    def join(cls, parts: Sequence[Observations]) -> Observations:
        columns = ([getattr(data, field.name) for data in parts] for field in fields(cls))
        return cls(*map(np.concatenate, columns))

    @cached_property
    def responses(self) -> Segments:
        return Segments(self.sizes)

    @cached_property
    def matrices(self) -> Segments:
        return Segments(self.sizes**2)

    @cached_property
    def places(self) -> Segments:
        """The places of each ballot."""
        return Segments(self.lengths)

    @cached_property
    def prompt_of_ballot(self) -> Ints:
        return Segments(self.ballots).owner

    @cached_property
    def ranked(self) -> Flags:
        """Which prompts have ballots, and not votes on pairs."""
        return self.ballots > 0

    @cached_property
    def listed(self) -> Floats:
        """Each prompt's places, over all of its ballots."""
        return np.asarray(np.bincount(self.prompt_of_ballot, self.lengths, len(self)))

    @cached_property
    def votes(self) -> Floats:
        """Each prompt's votes. A ballot is one vote on each of its pairs."""
        return self.total(self.wins)

    @cached_property
    def votes_per_pair(self) -> Floats:
        """The mean over the compared pairs. The deviance is 2 × this × the misspecification."""
        compared = self.total(self.wins + self.transposed(self.wins) > 0)
        return 2 * self.votes / np.maximum(compared, 1)

    def total(self, cells: NDArray[Any]) -> Floats:
        """The sum of each prompt's matrix."""
        totals: Floats = np.add.reduceat(cells, self.matrices.starts, dtype=float)
        return totals

    def transposed(self, cells: Floats) -> Floats:
        if (self.sizes == self.sizes[0]).all():
            return cells.reshape(-1, self.sizes[0], self.sizes[0]).swapaxes(1, 2).ravel()
        return cells[Grid.of(self.responses).mirror]

    def redrawn_wins(self, p: Floats | float, rng: np.random.Generator) -> Floats:
        """`wins` with the decisive votes drawn again: the row wins each with probability `p`."""
        grid, decisive = Grid.of(self.responses), self.wins - self.ties / 2
        votes = (decisive + self.transposed(decisive)) * (grid.rows.owner < grid.column)
        won = rng.binomial(votes.clip(max=2**62).astype(np.int64), p)
        return won + self.transposed(votes - won) + self.ties / 2

    def where(self, mask: Flags) -> Observations:
        return self if mask.all() else self.select(mask.nonzero()[0])

    def select(self, prompts: Ints) -> Observations:
        cells, ballots = self.matrices.elements(prompts), Segments(self.ballots).elements(prompts)
        places = self.places.elements(ballots)
        return Observations(
            self.sizes[prompts],
            self.wins[cells],
            self.ties[cells],
            self.ballots[prompts],
            self.lengths[ballots],
            self.response[places],
            self.tier[places],
        )

    def copies(self, count: int) -> Iterator[tuple[Observations, Ints]]:
        """`count` consecutive copies of each prompt, in batches, with each copy's original."""
        prompts = np.arange(len(self)).repeat(count)
        batch = (self.sizes**2 + self.listed)[prompts].cumsum() // _CELLS_PER_REPLICATE_BATCH
        for rows in equal_segments(batch).slices():
            stop_if_abandoned()
            yield self.select(prompts[rows]), prompts[rows]

    def with_responses(self, response: Ints) -> Observations:
        """The same ballots, with other responses in their places."""
        ballot = self.places.owner
        rankings = RankingRows(
            self.prompt_of_ballot[ballot], ballot, ballot, response, -self.tier.astype(float)
        )
        index = np.arange(len(self))
        nameless = Ragged(self.responses.place, self.responses)
        batch = Batch(index, index.astype(object), nameless, None, (rankings,), {})
        return replace(self, response=response, wins=tally(batch, "skip").wins)


class TestablePrompts(NamedTuple):
    data: Observations
    prompts: Ints
    """Each prompt's index in the batch."""
    unsized: int
    """How many were left out for having probabilities or fractional weights, not counts."""


def read_prompts(batch: Batch, unranked: Unranked, rng: np.random.Generator) -> TestablePrompts:
    """The prompts that could show a cycle and have a sample size, in a random order."""
    parts, kept, sized = zip(
        *(_read(part, unranked) for part in batch.split(_CELLS_PER_READ)),
        strict=True,
    )
    data, prompts = Observations.join(parts), np.concatenate(kept).nonzero()[0]
    cells = _hash(data.matrices.place, data.wins.view(np.uint64), data.ties.view(np.uint64))
    content = np.add.reduceat(cells, data.matrices.starts)
    np.add.at(content, data.prompt_of_ballot, _hash_ballots(data))
    ids = batch.ids[prompts]
    order = np.lexsort((_alphabetical(ids), content))[rng.permutation(len(prompts))]
    return TestablePrompts(data.select(order), prompts[order], int((~np.concatenate(sized)).sum()))


def read_table(wins: Floats, ties: Floats | None) -> tuple[Observations, int]:
    """A table as one prompt, or none if it cannot be tested; and 1 if it has no sample size."""
    halves = _implied_ties(wins) * _implied_ties(wins).T
    ties = halves if ties is None else ties + halves
    off_diagonal = ~np.eye(len(wins), dtype=bool)
    decisive, ties = (wins - halves / 2) * off_diagonal, ties * off_diagonal
    sized = not (np.rint(decisive) != decisive).any() and not (np.rint(ties) != ties).any()
    none = np.zeros(0, np.int64)
    cells = (decisive + ties / 2).ravel(), ties.ravel()
    data = Observations(np.array([len(wins)]), *cells, np.array([0]), none, none, none)
    has_three_pairs = np.count_nonzero(decisive + decisive.T + ties) >= 6
    return data if sized and has_three_pairs else data.select(none), int(not sized)


def _implied_ties(decisive: Floats) -> Floats:
    """A count that ends in .5 must include one tie."""
    return np.where(decisive % 1 == 0.5, 1.0, 0.0)


def _read(batch: Batch, unranked: Unranked) -> tuple[Observations, Flags, Flags]:
    """The testable prompts, a mask of which they are, and a mask of those with a sample size."""
    counted, grid = tally(batch, unranked), Grid.of(batch.responses.segments)
    wins, ties, sized = counted.wins, np.zeros_like(counted.wins), ~batch.has("probabilities")
    if batch.votes:
        sized[_add_ties(ties, grid, batch.votes)] = False
    halves = _implied_ties(wins - ties / 2)
    ties += halves * halves[grid.mirror]
    sized &= grid.matrices.count((wins - ties / 2) % 1 != 0) == 0

    # Sort the responses by their wins and losses. Names only break ties.
    won, lost = (np.add.reduceat(x, grid.rows.starts) for x in (wins, wins[grid.mirror]))
    order = np.lexsort((_alphabetical(batch.responses.values), lost, won, grid.responses.owner))
    cells = grid.rows.starts[order][grid.rows.owner] + grid.responses.place[order][grid.column]
    label = np.empty_like(order)
    label[order] = grid.responses.place

    kept = sized & counted.could_show_cycle
    prompt, lengths, response, tier = _read_ballots(batch, kept, label, unranked)
    ballots = np.bincount(prompt, minlength=len(batch))
    for rankings in batch.ballots:
        kept[rankings.prompt] &= ballots[rankings.prompt] > 0
    data = Observations(batch.sizes, wins[cells], ties[cells], ballots, lengths, response, tier)
    return _sort_ballots(data, prompt).select(kept.nonzero()[0]), kept, sized


def _add_ties(ties: Floats, grid: Grid, votes: Votes) -> Ints:
    """Add the ties, and return the prompts with votes that are not whole wins or ties."""
    tied = (votes.share == 0.5) & (votes.a != votes.b)
    cells = grid.rows.starts[grid.responses.starts[votes.prompt] + votes.a] + votes.b
    ties += np.bincount(cells[tied], votes.weight[tied], len(ties))
    ties += ties[grid.mirror]
    fractional: Flags = (votes.share % 0.5 != 0) | (tied & (votes.weight % 1 != 0))
    return votes.prompt[fractional]


def _read_ballots(
    batch: Batch, kept: Flags, label: Ints, unranked: Unranked
) -> tuple[Ints, Ints, Ints, Ints]:
    """Each ballot's prompt and length, and each place's response and tier."""
    none = np.zeros(0, np.int64)
    read = [(none, none, none, none)]
    for rankings in batch.ballots:
        prompt, places, local, score = _places(rankings, kept, batch.sizes, unranked)
        response = label[batch.responses.segments.starts[prompt][places.owner] + local]
        order = np.lexsort((response, -score, places.owner))
        steps = changes(score[order]).cumsum()
        read.append(
            (prompt, places.lengths, response[order], steps - steps[places.starts][places.owner])
        )
    prompt, lengths, response, tier = map(np.concatenate, zip(*read, strict=True))
    return prompt, lengths, response, tier


def _places(
    rankings: RankingRows, kept: Flags, sizes: Ints, unranked: Unranked
) -> tuple[Ints, Segments, Ints, Floats]:
    """Each ballot's prompt, its places, and each place's response and score."""
    rows = (kept[rankings.prompt] & ~np.isnan(rankings.score)).nonzero()[0]
    places = equal_segments(rankings.ballot[rows])
    prompt = rankings.prompt[rows][places.starts]
    if unranked == "skip":
        return prompt, places, rankings.response[rows], rankings.score[rows]
    too_many = np.bincount(prompt, minlength=len(sizes)) * sizes > _MAX_PLACES
    if too_many.any():
        return _places(rankings, kept & ~too_many, sizes, unranked)
    whole = Segments(sizes[prompt])
    score = np.full(len(whole.place), -np.inf)
    score[whole.starts[places.owner] + rankings.response[rows]] = rankings.score[rows]
    return prompt, whole, whole.place, score


def _sort_ballots(data: Observations, prompt: Ints) -> Observations:
    """Sort the ballots by `prompt`, and then by a hash of their content."""
    order = np.lexsort((_hash_ballots(data), prompt))
    places = data.places.elements(order)
    return replace(
        data,
        lengths=data.lengths[order],
        response=data.response[places],
        tier=data.tier[places],
    )


def _hash_ballots(data: Observations) -> Hashes:
    places = _hash(data.places.place, data.response, data.tier)
    return _hash(np.add.reduceat(places, data.places.starts))


def _hash(*columns: NDArray[Any]) -> Hashes:
    hashes = np.ones(len(columns[0]), np.uint64)
    for column in columns:
        hashes = (hashes + column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _alphabetical(names: Texts) -> Ints:
    ranks = pl.Series(names.tolist(), dtype=pl.String).rank("dense").fill_null(0)
    return ranks.to_numpy().astype(np.int64)
