"""The votes so far on a chunk of prompts, in the form that the planning kernels take."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

import nashduel as nd
from nashduel_service.data.batch import COPIES, Batch
from nashduel_service.data.labellers import number_labellers
from nashduel_service.data.tally import tally
from nashduel_service.engine.compute import Chunk
from nashduel_service.engine.engine import Engine
from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.operations.common.padded import estimate_vectors
from nashduel_service.ragged import Flags, Floats, Ints, Segments, equal_segments, spans
from nashduel_service.schemas.estimates import EstimateOptions
from nashduel_service.schemas.plans import PlanOptions

Result = TypeVar("Result")


class Pairs(NamedTuple):
    """Votes to collect, sorted by prompt. `a` and `b` index their own prompt's responses."""

    prompt: Ints
    a: Ints
    b: Ints

    def take(self, rows: Ints | Flags | slice) -> "Pairs":
        return Pairs(self.prompt[rows], self.a[rows], self.b[rows])

    def of(self, prompts: Ints) -> "Pairs":
        """The pairs of some prompts, with those prompts renumbered from 0."""
        starts = self.prompt.searchsorted(prompts)
        lengths = self.prompt.searchsorted(prompts, side="right") - starts
        return self.take(spans(starts, lengths))._replace(prompt=Segments(lengths).owner)

    def cells(self, sizes: Ints) -> Ints:
        """Each pair's place among the prompts' matrices, which lie end to end."""
        return Segments(sizes**2).starts[self.prompt] + self.a * sizes[self.prompt] + self.b

    def matrices(self, sizes: Ints) -> Floats:
        """Those matrices, with the votes on each pair in both of its cells."""
        cells = np.append(self.cells(sizes), self._replace(a=self.b, b=self.a).cells(sizes))
        return np.bincount(cells, minlength=sizes @ sizes).astype(float)


@dataclass(frozen=True)
class Evidence:
    engine: Engine
    options: PlanOptions
    batch: Batch
    wins: Floats
    vectors: Mapping[str, NDArray[Any]]

    @classmethod
    def of(cls, engine: Engine, options: PlanOptions, batch: Batch) -> Self:
        counted = tally(batch, options.unranked)
        vectors = estimate_vectors(batch, counted, EstimateOptions.parse({"means": options.means}))
        return cls(engine, options, batch, counted.wins, vectors | {"distinct": distinct(batch)})

    def map(
        self,
        solve: Callable[[Chunk, nd.Posterior], Result],
        wins: Floats | None = None,
        vectors: Mapping[str, Floats] = {},
        matrices: Mapping[str, Floats] = {},
    ) -> Result:
        """`Engine.map_prompts`, with the posterior of each chunk. `wins` replaces the votes."""

        def with_posterior(chunk: Chunk) -> Result:
            chunk = chunk._replace(mask=chunk.vectors["distinct"])
            prior = self.options.spread, chunk.vectors["means"], chunk.vectors["ranking_size"]
            call = self.engine.call_batched
            return solve(chunk, call(nd.posterior, *chunk[:2], *prior, uncertainty=True))

        responses, wins = self.batch.responses.segments, self.wins if wins is None else wins
        given = {**self.vectors, **vectors}
        return self.engine.map_prompts(with_posterior, responses, wins, given, matrices)

    def model(self, chunk: Chunk) -> tuple[Any, ...]:
        """The arguments `mask`, `spread` and `ranking_size` of the planning kernels."""
        return chunk.mask, self.options.spread or 1.0, chunk.vectors["ranking_size"]


def distinct(batch: Batch) -> Flags:
    """The responses to plan for. One that repeats an earlier text, and has no votes, is not."""
    responses = batch.responses.segments
    if not (copies := batch.numbers.get(COPIES)):
        return np.ones(len(responses.owner), bool)
    listed = copies.segments.lengths > 0
    found = ~listed[responses.owner] | batch.has("wins", "probabilities")[responses.owner]
    found[responses.elements(listed.nonzero()[0])] |= copies.values == copies.segments.place
    if votes := batch.votes:
        found[responses.starts[votes.prompt] + np.array([votes.a, votes.b])] = True
    for ranked in batch.ballots:
        found[responses.starts[ranked.prompt] + ranked.response] = True
    return found


def voters(batch: Batch, wanted: Flags | None = None) -> pl.DataFrame:
    """Who has voted on which pair: `labeller`, and the `cell` of the pair with a < b.

    `wanted` marks the cells to look at; by default all.
    """
    names, labellers = number_labellers(batch)
    found = [np.zeros(0, np.int64)]
    for pairs, who in _votes_on_pairs(batch, labellers) if len(names) else ():
        ordered = Pairs(pairs.prompt, np.minimum(pairs.a, pairs.b), np.maximum(pairs.a, pairs.b))
        cells = ordered.cells(batch.sizes)
        kept = (who >= 0) & (True if wanted is None else wanted[cells])
        found.append(np.unique(cells[kept] * len(names) + who[kept]))
    cell, who = np.divmod(np.unique(np.concatenate(found)), max(len(names), 1))
    named = pl.Series(names.tolist(), dtype=pl.String)
    return pl.DataFrame({"cell": cell, "labeller": named.gather(who)})


def _votes_on_pairs(batch: Batch, labellers: list[Ints]) -> Iterator[tuple[Pairs, Ints]]:
    """A ranking counts as a vote on each pair that it lists."""
    if votes := batch.votes:
        cast = (votes.weight > 0) & (votes.a != votes.b)
        yield Pairs(votes.prompt, votes.a, votes.b).take(cast), labellers[0][cast]
    for listed, everyone in zip(batch.ballots, labellers[1:], strict=True):
        rated = ~np.isnan(listed.score)
        ranked, who = listed.take(rated), everyone[rated]
        ballots = equal_segments(ranked.ballot)
        later = ballots.lengths[ballots.owner] - ballots.place - 1
        for gap in range(1, later.max(initial=0) + 1):
            stop_if_abandoned()
            rows = np.flatnonzero(later >= gap)
            sides = ranked.response[rows], ranked.response[rows + gap]
            yield Pairs(ranked.prompt[rows], *sides), who[rows]
