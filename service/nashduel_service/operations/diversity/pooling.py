"""Turns samples into a policy that can be audited.

Where the samples are the responses, each class becomes one response, with its members' pooled
preferences. Otherwise seven wordings of one answer would also claim seven shares of the target.
Where they stand beside other responses, each response gets the samples that give it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nashduel_service.data.batch import Batch, RankingRows, Votes
from nashduel_service.data.tally import Grid
from nashduel_service.data.vectors import vector
from nashduel_service.operations.common.columns import Columns, Lists
from nashduel_service.operations.diversity.sets import texts_are_samples
from nashduel_service.ragged import Flags, Floats, Ints, Ragged, Segments, spans
from nashduel_service.schemas.prompts import POLICIES

CLASSES = "classes"
"""A key of `Batch.numbers`, with one number for each prompt whose policy is its samples'."""


def is_pooled(batch: Batch) -> Flags:
    """Which prompts are audited by their classes."""
    # Rewards beside preferences are an audit of the reward model, which needs each response.
    has_preferences = batch.voted | batch.has("probabilities") | batch.for_judge
    as_given = batch.has("policy_logprobs") | (batch.has("rewards") & has_preferences)
    return texts_are_samples(batch) & ~as_given


class ClassPooling:
    """A batch in which some prompts have a response for each class, and the way back from it."""

    def __init__(self, given: Batch, rows: Ints, classes: Ints, audit: bool) -> None:
        """`classes` numbers each response's class from 0, for the prompts at `rows`."""
        self._given, self._classes = given, given.responses.segments.place.copy()
        self._classes[given.responses.segments.elements(rows)] = classes
        others = np.delete(np.arange(len(given)), rows)
        self.batch = _pooled(given.select(rows), classes, audit) if len(rows) else given
        if len(rows) and len(others):
            both = Batch.concatenate([self.batch, given.select(others)])
            self.batch = both.select(np.append(rows, others).argsort())

    def restored(self, columns: Columns) -> Columns:
        """The results of `batch`, with each class's target shared among its samples."""
        responses, target = self._given.responses, columns["target"]
        assert isinstance(target, Lists)
        assert isinstance(target.items, np.ndarray)
        source = self.batch.responses.segments.starts[responses.segments.owner] + self._classes
        shares = target.items[source] / np.bincount(source)[source]
        lists = {"responses": responses.values, "target": shares}
        return {**columns, **{name: Lists(x, responses.segments) for name, x in lists.items()}}


def _pooled(batch: Batch, classes: Ints, audit: bool) -> Batch:
    responses = batch.responses.segments
    segments = Segments(responses.maximum(classes) + 1)
    flat = segments.starts[responses.owner] + classes
    _, firsts, sizes = np.unique(flat, return_index=True, return_counts=True)
    names = Ragged(batch.responses.values[firsts], segments)
    numbers = {
        "counts": Ragged(sizes.astype(float), segments),
        CLASSES: Ragged.of_flags(np.ones(len(batch), bool)),
    }
    if not audit:
        return Batch(batch.index, batch.ids, names, None, (), numbers)

    def add(name: str, values: NDArray[Any], lengths: Ints, *given_as: str) -> None:
        if (has := batch.has(*given_as or [name])).any():
            numbers[name] = Ragged(values[has.repeat(lengths)], Segments(lengths * has))

    add("rewards", np.bincount(flat, vector(batch, "rewards")) / sizes, segments.lengths)
    add("disqualified", np.bincount(flat, vector(batch, "refused")) // sizes, segments.lengths)
    # Copies each repeat their text's probability, which must count once.
    reference, distinct = np.full(len(sizes), -np.inf), vector(batch, "original") == responses.place
    np.logaddexp.at(reference, flat[distinct], vector(batch, "reference")[distinct])
    add("reference_logprobs", reference, segments.lengths, *POLICIES["reference"])
    for name in batch.numbers.keys() & {"wins", "probabilities"}:
        add(name, _pooled_matrices(batch, name, flat, segments), segments.lengths**2)

    votes = batch.votes and _pooled_votes(batch.votes, responses, classes)
    ballots = tuple(_pooled_ballots(ranked, responses, classes) for ranked in batch.ballots)
    return Batch(batch.index, batch.ids, names, votes, ballots, numbers)


def _pooled_matrices(batch: Batch, name: str, flat: Ints, classes: Segments) -> Floats:
    """Wins add up. Probabilities are averaged over the pairs that have one."""
    grid, pooled = Grid.of(batch.responses.segments), Grid.of(classes)
    values = np.full(len(grid.mirror), np.nan)
    values[batch.has(name).repeat(grid.matrices.lengths)] = batch.numbers[name].values
    rows, columns = flat[grid.rows.owner], flat[grid.column]
    known = ~np.isnan(values) & (rows != columns)
    cells = (pooled.rows.starts[rows] + classes.place[columns])[known]
    sums = np.bincount(cells, values[known], len(pooled.mirror)).astype(float)
    with np.errstate(invalid="ignore"):
        return sums if name == "wins" else sums / np.bincount(cells, minlength=len(sums))


def _pooled_votes(votes: Votes, responses: Segments, classes: Ints) -> Votes:
    a, b = (classes[responses.starts[votes.prompt] + side] for side in (votes.a, votes.b))
    # A vote within a class says nothing about the classes, and is no mistake in the data either.
    return replace(votes, a=a, b=b).take((a != b) | (votes.a == votes.b))


def _pooled_ballots(ranked: RankingRows, responses: Segments, classes: Ints) -> RankingRows:
    """In each ballot, a class has the mean score of its members."""
    ranked = ranked.take(~np.isnan(ranked.score))
    ranked = replace(ranked, response=classes[responses.starts[ranked.prompt] + ranked.response])
    keys = ranked.ballot * responses.lengths.max() + ranked.response
    _, firsts, group, sizes = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    scores = np.bincount(group, ranked.score / sizes[group], len(sizes)).astype(float)
    return replace(ranked.take(firsts), score=scores).take(firsts.argsort())


def with_matched_counts(batch: Batch, matches: Ragged) -> Batch:
    """The batch where each prompt with no policy has that of its samples, if most gave a response.

    `matches` has each prompt's samples as indices of its responses, or −1.
    """
    responses, owner = batch.responses.segments, matches.segments.owner
    # The few samples that match are no guide to the many that do not.
    mostly = 2 * matches.segments.count(matches.values >= 0) > matches.segments.lengths
    used = (matches.values >= 0) & (mostly & ~batch.has(*POLICIES["policy"]))[owner]
    if not used.any():
        return batch
    places = responses.starts[owner[used]] + matches.values[used]
    counts = np.bincount(places, minlength=len(responses.owner)).astype(float)
    if own := batch.numbers.get("counts"):
        counts[spans(responses.starts, own.segments.lengths)] = own.values
    sampled = matches.segments.count(used) > 0
    has = sampled | batch.has("counts")
    numbers = {
        "counts": Ragged(counts[has[responses.owner]], Segments(batch.sizes * has)),
        CLASSES: Ragged.of_flags(sampled | batch.has(CLASSES)),
    }
    return replace(batch, numbers={**batch.numbers, **numbers})
