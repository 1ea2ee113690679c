"""Pools all prompts into one data set, for a leaderboard.

A name is then the same item wherever it appears, and a prompt is only a cluster of votes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from nashduel_service.data.batch import Batch, RankingRows
from nashduel_service.data.hashing import bits, mix
from nashduel_service.data.needs import PREFERENCES, distinct_names, require
from nashduel_service.data.numbering import number_texts
from nashduel_service.data.tally import Grid, tally
from nashduel_service.data.validate import Validated
from nashduel_service.errors import Fault, InputError, shorten
from nashduel_service.limits import MAX_RESPONSES
from nashduel_service.ragged import Floats, Ints, Segments, Texts, changes, equal_segments
from nashduel_service.schemas.options import Unranked
from nashduel_service.schemas.prompts import MATRICES

MAX_VOTES = 2**25
"""On pairs, once rankings are taken apart."""
PAIRS_PER_BLOCK = 2**21
"""Rankings with more pairs than this are taken apart a block at a time, to bound the memory."""
_NO_INTS, _NO_FLOATS = np.zeros(0, np.int64), np.zeros(0)


class PooledVotes(NamedTuple):
    """Votes. `share` is the part of the weight that goes to `a`."""

    a: Ints = _NO_INTS
    b: Ints = _NO_INTS
    share: Floats = _NO_FLOATS
    weight: Floats = _NO_FLOATS
    cluster: Ints = _NO_INTS

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        filled = [part for part in parts if len(part.a)] or [cls()]
        return (
            filled[0] if len(filled) == 1 else cls(*map(np.concatenate, zip(*filled, strict=True)))
        )

    def wins(self, n: int) -> Floats:
        """Shape (n, n). The votes for the row over the column."""
        won = np.bincount(self.a * n + self.b, self.weight * self.share, n * n).astype(float)
        won += np.bincount(self.b * n + self.a, self.weight * (1 - self.share), n * n)
        return won.reshape(n, n)


class Ballots(NamedTuple):
    """Rankings and ratings of two items or more. A higher score is better."""

    segments: Segments = Segments(_NO_INTS)
    item: Ints = _NO_INTS
    score: Floats = _NO_FLOATS
    cluster: Ints = _NO_INTS
    """One for each ballot."""
    source: Ints = _NO_INTS
    """Each ballot's index among all that rate any item."""

    @property
    def pair_count(self) -> int:
        return int(self.segments.lengths @ (self.segments.lengths - 1)) // 2

    def pairs(self) -> PooledVotes:
        """Each ballot's vote on each pair that it lists."""
        return self._take_apart(np.arange(len(self.segments)))

    def blocks(self) -> Iterator[PooledVotes]:
        """`pairs` in blocks of whole clusters, with a cluster's equal votes counted in one row."""
        pairs = self.segments.lengths * (self.segments.lengths - 1) // 2
        sizes = np.bincount(self.cluster, pairs)
        # Sort the clusters by a hash, so that the blocks do not depend on the input's order.
        places = mix(bits(self.score) + (self.item.astype(np.uint64) << np.uint64(32)))
        hashes = np.zeros(len(sizes), np.uint64)
        np.add.at(hashes, self.cluster, mix(np.add.reduceat(places, self.segments.starts)))
        order, large = hashes.argsort(), sizes > PAIRS_PER_BLOCK // 2
        block = np.empty(len(sizes), np.int64)
        block[order] = np.where(large, 0, sizes)[order].cumsum() // (PAIRS_PER_BLOCK // 2)
        block[order[large[order]]] = -1 - np.arange(large.sum())
        block = block[self.cluster]
        for index in np.unique(block):
            chosen = (block == index).nonzero()[0]
            if index < 0:
                yield self._count_cluster(chosen, pairs[chosen])
            else:
                yield _count_equal(self._take_apart(chosen))

    def _count_cluster(self, chosen: Ints, pairs: Ints) -> PooledVotes:
        """`_count_equal` for one cluster's ballots, which have too many `pairs` to hold at once."""
        n = int(self.item.max()) + 1
        counts = np.zeros(3 * n * n, np.int32)
        for some in np.split(chosen, changes(pairs.cumsum() // PAIRS_PER_BLOCK).nonzero()[0][1:]):
            cells = np.ravel_multi_index(_unordered(self._take_apart(some)), (n, n, 3))
            np.add.at(counts, cells, np.int32(1))
        cells = counts.nonzero()[0]
        narrow: list[Any] = [x.astype(np.int32) for x in np.unravel_index(cells, (n, n, 3))]
        a, b, halves = narrow
        cluster = np.broadcast_to(self.cluster[chosen[0]], a.shape)
        return PooledVotes(a, b, halves / 2, counts[cells].astype(float), cluster)

    def _take_apart(self, chosen: Ints) -> PooledVotes:
        parts, lengths = [], self.segments.lengths[chosen]
        for length in np.unique(lengths).tolist():
            ballots = chosen[lengths == length]
            starts = self.segments.starts[ballots, None]
            a, b = ((starts + side).ravel() for side in np.triu_indices(length, 1))
            mine, theirs = self.score[a], self.score[b]
            share = np.add(mine >= theirs, mine > theirs, dtype=float) / 2
            cluster = self.cluster[ballots].repeat(len(a) // len(ballots))
            parts.append(PooledVotes(self.item[a], self.item[b], share, np.ones(len(a)), cluster))
        return PooledVotes.join(parts)


@dataclass(frozen=True)
class Pool:
    """The votes and ballots of all prompts, on one list of items."""

    names: Texts
    pairs: PooledVotes = field(default_factory=PooledVotes)
    ballots: Ballots = field(default_factory=Ballots)
    covariates: Mapping[str, Floats] = field(default_factory=dict)
    """A value for each of `pairs`."""
    clustered_by: str = "vote"
    """`prompt`, `ranking` or a column's name; or `vote`, and then `cluster` means nothing."""
    forms: frozenset[str] = frozenset({"comparisons"})
    dropped_rows: int = 0

    @property
    def is_sampled(self) -> bool:
        """One matrix of probabilities has no sample size."""
        return self.forms != {"probabilities"} or self.clustered_by != "vote"

    @property
    def fits_one_block(self) -> bool:
        return self.ballots.pair_count <= PAIRS_PER_BLOCK

    def blocks(self) -> Iterator[PooledVotes]:
        """All votes on pairs, those within ballots included, in blocks of whole clusters."""
        check_votes(len(self.pairs.a) + self.ballots.pair_count)
        if self.fits_one_block:
            yield PooledVotes.join([self.pairs, self.ballots.pairs()])
            return
        if len(self.pairs.a):
            yield self.pairs
        yield from self.ballots.blocks()

    def appearances(self) -> Floats:
        """The votes and ballots that each item is in."""
        n, (a, b, _, weight, _) = len(self.names), self.pairs
        voted = np.bincount(a, weight, n) + np.bincount(b, weight, n)
        return (voted + np.bincount(self.ballots.item, minlength=n)).astype(np.float64)

    def tidy(self, listed: Ints) -> "Pool":
        """Keep only the `listed` items, sorted by name, and drop self-comparisons and zero weights.

        Sorting makes the items' numbers independent of the order of the input's rows.
        """
        if len(listed) > MAX_RESPONSES:
            message = (
                f"has {len(listed):,} different names, and a leaderboard takes {MAX_RESPONSES:,}; "
                "name the models or systems, and not their responses"
            )
            raise InputError(Fault(message))
        listed = listed[self.names[listed].argsort()]
        number = np.zeros(len(self.names), np.int64)
        number[listed] = np.arange(len(listed))
        counted = (self.pairs.a != self.pairs.b) & (self.pairs.weight > 0)
        kept = slice(None) if counted.all() else counted
        pairs = PooledVotes._make(column[kept] for column in self.pairs)
        return replace(
            self,
            names=self.names[listed],
            pairs=pairs._replace(a=number[pairs.a], b=number[pairs.b]),
            ballots=self.ballots._replace(item=number[self.ballots.item]),
            covariates={name: values[kept] for name, values in self.covariates.items()},
        )


def pool_prompts(
    prompts: Validated, unranked: Unranked, covariates: Mapping[str, Sequence[float]]
) -> Pool:
    """Pool validated prompts, whatever their forms of preferences.

    Args:
        prompts: Each needs preferences, and distinct names.
        unranked: Whether an item that a ranking leaves out is skipped, or ties for last place.
        covariates: For each name, a value for every comparison, in the order of the prompts.
    """
    batch = require(prompts, [PREFERENCES, distinct_names], report=False).batch
    names, item = number_texts(pl.Series(batch.authors.tolist(), dtype=pl.String))
    parts, forms, dropped = [], set(batch.numbers.keys() & MATRICES), 0
    if votes := batch.votes:
        first = batch.responses.segments.starts[votes.prompt]
        a, b = item[first + votes.a], item[first + votes.b]
        parts.append(PooledVotes(a, b, votes.share, votes.weight, votes.prompt))
        dropped += int(np.count_nonzero(a == b))
    _check_lengths(covariates, len(votes.a) if votes else 0)
    parts += (_matrices(batch, form, item) for form in sorted(forms))
    forms |= {"comparisons"} if votes else set()
    forms |= {"rankings"} if batch.ballots else set()
    if covariates and forms - {"comparisons"}:
        raise InputError(Fault("only votes have covariates; give comparisons alone", "covariates"))

    ballots = _ballots(batch, item, unranked)
    clustered_by = "prompt" if len(batch) > 1 else "ranking" if batch.ballots else "vote"
    if clustered_by == "ranking":
        ballots = ballots._replace(cluster=np.arange(len(ballots.segments)))
    dropped += sum(int(np.isnan(ranked.score).sum()) for ranked in batch.ballots)
    values = {name: np.array(column, float) for name, column in covariates.items()}
    pool = Pool(
        names.to_numpy(),
        PooledVotes.join(parts),
        ballots,
        values,
        clustered_by,
        frozenset(forms),
        dropped,
    )
    listed = np.ones(len(names), bool)
    if votes and (a == b).any() and (a != b).any():
        # A prompt of self-comparisons alone has a response, which is no item unless met elsewhere.
        only_self = np.isin(batch.responses.segments.owner, votes.prompt[a == b]) & (
            batch.sizes == 1
        ).repeat(batch.sizes)
        listed = np.bincount(item[~only_self], minlength=len(names)) > 0
    return pool.tidy(listed.nonzero()[0])


def _count_equal(pairs: PooledVotes) -> PooledVotes:
    """One row for a cluster's equal votes, which each weigh 1 and have no sides."""
    shape = int(pairs.cluster.max(initial=0)) + 1, MAX_RESPONSES, MAX_RESPONSES, 3
    keys = np.ravel_multi_index((pairs.cluster, *_unordered(pairs)), shape)
    distinct, counts = np.unique(keys, return_counts=True)
    narrow: list[Any] = [x.astype(np.int32) for x in np.unravel_index(distinct, shape)]
    cluster, a, b, halves = narrow
    return PooledVotes(a, b, halves / 2, counts.astype(float), cluster)


def _unordered(pairs: PooledVotes) -> tuple[Ints, Ints, Ints]:
    """Each vote's lower item, its higher item, and the half votes that the lower one gets."""
    a, b, share = pairs.a, pairs.b, pairs.share
    return np.minimum(a, b), np.maximum(a, b), (2 * np.where(a < b, share, 1 - share)).astype(int)


def check_votes(count: int) -> None:
    if count > MAX_VOTES:
        message = (
            f"this makes {count:,} votes on pairs, and a leaderboard takes {MAX_VOTES:,}; "
            "count the votes into wins, or shorten the rankings"
        )
        raise InputError(Fault(message))


def _check_lengths(covariates: Mapping[str, Sequence[float]], votes: int) -> None:
    for name, values in covariates.items():
        if len(values) != votes:
            message = f"has {len(values):,} values for {votes:,} comparisons; give one for each"
            raise InputError(Fault(message, f"covariates.{shorten(name)}"))


def _matrices(batch: Batch, form: str, item: Ints) -> PooledVotes:
    """A count of wins is so many votes, and a probability is one vote that is split."""
    prompts = batch.has(form).nonzero()[0]
    item, part = item[batch.responses.segments.elements(prompts)], batch.select(prompts)
    grid, wins = Grid.of(part.responses.segments), tally(part, "skip").wins
    if form == "wins":
        cells = wins.nonzero()[0]
        share, weight = np.ones(len(cells)), wins[cells]
    else:
        cells = ((wins + wins[grid.mirror] > 0) & (grid.rows.owner < grid.column)).nonzero()[0]
        share, weight = wins[cells], np.ones(len(cells))
    a, b = item[grid.rows.owner[cells]], item[grid.column[cells]]
    return PooledVotes(a, b, share, weight, prompts[grid.matrices.owner[cells]])


def _ballots(batch: Batch, item: Ints, unranked: Unranked) -> Ballots:
    parts = [listed_ballots(ranked, batch.responses.segments, unranked) for ranked in batch.ballots]
    if not parts:
        return Ballots()
    lengths, response, score, prompt = map(np.concatenate, zip(*parts, strict=True))
    source, kept = (lengths > 1).nonzero()[0], (lengths > 1).repeat(lengths)
    return Ballots(
        Segments(lengths[source]), item[response[kept]], score[kept], prompt[source], source
    )


def listed_ballots(
    ranked: RankingRows, responses: Segments, unranked: Unranked
) -> tuple[np.ndarray, ...]:
    """Each ballot's length, its responses and their scores, and its prompt."""
    rated = ~np.isnan(ranked.score)
    local, score, prompt = ranked.response[rated], ranked.score[rated], ranked.prompt[rated]
    ballots = equal_segments(ranked.ballot[rated])
    owner = prompt[ballots.starts]
    if unranked == "skip":
        return ballots.lengths, responses.starts[prompt] + local, score, owner
    whole = Segments(responses.lengths[owner])
    check_votes(int(whole.lengths.sum()))
    filled = np.full(whole.lengths.sum(), -np.inf)
    filled[whole.starts[ballots.owner] + local] = score
    return whole.lengths, responses.elements(owner), filled, owner
