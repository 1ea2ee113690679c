"""Turns prompts into one table of who voted on what, and that into the kernels' padded arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import polars as pl

from nashduel import labellers as kernels
from nashduel_service.data.batch import Batch
from nashduel_service.data.hashing import mix
from nashduel_service.data.labellers import number_labellers
from nashduel_service.data.pool import listed_ballots
from nashduel_service.data.tally import Grid, tally
from nashduel_service.engine.padding import bucket, pad
from nashduel_service.errors import InputError, quote, shorten
from nashduel_service.ragged import Flags, Floats, Ints, Segments, Texts, changes, equal_segments
from nashduel_service.schemas.labellers import MAX_JUDGES, UNNAMED_JUDGE
from nashduel_service.schemas.options import Unranked, refuse

MAX_VOTES, MAX_RESPONSES, MAX_LABELLERS = 2**22, 2**20, 2**18
_ROW_SIZES = (2**12, 2**14, 2**16, 2**18, 2**20, 2**21, MAX_VOTES)
_RESPONSE_SIZES = (2**10, 2**12, 2**14, 2**16, 2**18, 2**19, 3 * 2**18, MAX_RESPONSES)
_LABELLER_SIZES = (2**8, 2**12, 2**14, 2**16, MAX_LABELLERS)
# A text four times as long as the other is as long as any.
_MAX_DOUBLINGS = 2


class PairVotes(NamedTuple):
    """Votes on pairs, with rankings taken apart."""

    a: Ints
    b: Ints
    labeller: Ints
    """−1 where nobody is named."""
    share: Floats
    ranked: Ints
    """The length of the ranking that the pair is from, or 0 for a vote."""
    sided: Flags
    """Whether `a` was shown first."""
    task: Ints
    """Where each row of a table has several labellers' votes, the row's number. Otherwise 0."""

    @classmethod
    def without_sides(
        cls, a: Any, b: Any, labeller: Any, share: Any, ranked: int = 0
    ) -> "PairVotes":
        return cls(a, b, labeller, share, np.full(len(a), ranked), np.zeros(len(a), bool), 0 * a)

    def take(self, rows: Ints | Flags) -> "PairVotes":
        return PairVotes._make(column[rows] for column in self)

    @classmethod
    def join(cls, parts: Sequence["PairVotes"]) -> "PairVotes":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class CrowdTable:
    """Labellers, prompts and responses are numbered by name, so the input's order has no effect."""

    labellers: Texts
    is_judge: Flags
    prompt_names: Texts
    responses: Texts
    prompt: Ints
    """Of each response."""
    lengths: Floats
    """Of each response, or NaN."""
    rows: PairVotes
    anonymous: int
    """The prompts' votes on pairs that name no labeller, which are left out."""
    unmatched: int
    """Likewise the judge's verdicts on responses that the people's prompts lack."""

    @property
    def counted(self) -> Flags:
        """For each labeller, with padding, whether they are a person."""
        return pad(~self.is_judge, (bucket(len(self.labellers), _LABELLER_SIZES),))

    @property
    def padded_responses(self) -> int:
        return bucket(len(self.responses), _RESPONSE_SIZES)

    def votes(self, seed: int) -> kernels.Votes:
        """A labeller's repeats of a vote count once, since they are not independent."""
        rows, same, _ = _sorted(self.rows, self.rows.a * MAX_RESPONSES + self.rows.b)
        share = np.add.reduceat(rows.share, same.starts) / same.lengths
        ranked, sided = same.maximum(rows.ranked), same.maximum(rows.sided)
        a, b, labeller = (x[same.starts] for x in rows[:3])
        # This weight gives the pairs of a random ranking the variance of independent votes.
        weight = 3 / (np.maximum(ranked, 2) + 1)
        doublings = np.diff(np.log2(np.maximum(self.lengths, 1))[[b, a]], axis=0)[0]
        length = np.nan_to_num(doublings).clip(-_MAX_DOUBLINGS, _MAX_DOUBLINGS)
        # A labeller's ranking, or their votes on one pair, are held out together.
        held_together = np.where(ranked > 0, self.prompt[a], _pair_key(a, b))
        hashes = mix(mix((held_together * MAX_LABELLERS + labeller).astype(np.uint64)) + seed)
        *indices, part = (x.astype(np.int32) for x in (a, b, labeller, hashes % kernels.PARTS))
        return kernels.Votes(*_padded(*indices, share, weight, sided * 1.0, length, part))

    def opinions(self, by_task: bool) -> tuple[kernels.Opinions, Ints]:
        """With `by_task`, a pair counts anew in each row of a table that has all labellers' votes.

        Also returns each pair's two responses, in shape (2, pairs).
        """
        keys = _pair_key(self.rows.a, self.rows.b) * MAX_VOTES + self.rows.task * by_task
        rows, same, pairs = _sorted(self.rows, keys)
        in_order = rows.a < rows.b
        outcome = (1 + np.sign(0.5 - rows.share) * np.where(in_order, 1, -1)).astype(int)
        outcomes = np.bincount(3 * same.owner + outcome, minlength=3 * len(same)).reshape(-1, 3)
        by_people = ~self.is_judge[rows.labeller]
        first = np.add.reduceat(np.where(rows.sided, in_order, 0.5) * by_people, pairs.starts)
        first /= np.maximum(pairs.count(by_people), 1)
        ends = np.sort([rows.a[pairs.starts], rows.b[pairs.starts]], axis=0)
        prompts = equal_segments(self.prompt[ends[0]])
        cluster = prompts.owner if len(prompts) > 1 else np.arange(len(pairs))
        by_row = pairs.owner[same.starts], rows.labeller[same.starts]
        columns = _padded(*by_row, outcomes / same.lengths[:, None], cluster, first)
        return kernels.Opinions(*columns), ends

    def ballots(self) -> Ints:
        """Each labeller's votes and rankings."""
        pairs = np.maximum(self.rows.ranked * (self.rows.ranked - 1) // 2, 1)
        ballots = np.bincount(self.rows.labeller, 1 / pairs, len(self.labellers))
        return ballots.round().astype(np.int64)


def crowd_table(
    batch: Batch, unranked: Unranked, judges: Sequence[str] = (), verdicts: Batch | None = None
) -> CrowdTable:
    """The table of a whole input.

    Args:
        batch: The people's prompts.
        unranked: Whether a response that a ranking leaves out is skipped, or ties for last place.
        judges: Those of its labellers that are models.
        verdicts: A model's preferences on the same prompts, which are matched by id.

    Raises:
        InputError: If no vote names a labeller, no verdict matches, or the input is too large.
    """
    names, rows = _pair_votes(batch, unranked)
    anonymous = np.count_nonzero(rows.labeller < 0)
    rows, is_judge = rows.take(rows.labeller >= 0), _find_judges(names, judges)
    if is_judge[rows.labeller].all():
        raise InputError(
            "no vote names the person who gave it; in a table, name their column, as with "
            "--column labeller=NAME, and in JSON give each comparison a labeller"
        )
    listed, unmatched = _responses(batch), 0
    if verdicts is not None:
        models, theirs, unmatched = _match_verdicts(verdicts, listed, unranked)
        rows = PairVotes.join([rows, theirs._replace(labeller=theirs.labeller + len(names))])
        names, is_judge = np.append(names, models), np.append(is_judge, [True] * len(models))
        _check_size(len(rows.a), MAX_VOTES, "votes on pairs")

    voters = np.bincount(rows.labeller, minlength=len(names)).nonzero()[0]
    voters = voters[pl.Series(names[voters].tolist()).arg_sort().to_numpy()]
    # With the judges last, they do not change which of the people's votes are held out.
    voters = voters[is_judge[voters].argsort(kind="stable")]
    used = np.bincount(np.append(rows.a, rows.b), minlength=len(listed)) > 0
    listed = listed.filter(used).sort("prompt_name", "prompt", "response")
    _check_size(len(voters), MAX_LABELLERS, "labellers")
    _check_size(len(listed), MAX_RESPONSES, "responses")
    order, prompts = listed["index"].to_numpy(), equal_segments(listed["prompt"].to_numpy())
    response, labeller = _new_numbers(order, len(used)), _new_numbers(voters, len(names))
    return CrowdTable(
        names[voters],
        is_judge[voters],
        listed["prompt_name"].gather(prompts.starts).to_numpy(),
        batch.responses.values[order],
        prompts.owner,
        batch.response_lengths[order],
        rows._replace(a=response[rows.a], b=response[rows.b], labeller=labeller[rows.labeller]),
        int(anonymous),
        unmatched,
    )


def _pair_votes(batch: Batch, unranked: Unranked) -> tuple[Texts, PairVotes]:
    """The labellers' names, and their votes on responses that are numbered across the prompts."""
    names, (voters, *rankers) = number_labellers(batch)
    segments = batch.responses.segments
    none = np.zeros(0, np.int64)
    parts = [PairVotes.without_sides(none, none, none, np.zeros(0))]
    if votes := batch.votes:
        first = segments.starts[votes.prompt]
        cast = PairVotes.without_sides(first + votes.a, first + votes.b, voters, votes.share)
        cast.sided[:] = batch.a_first
        if not (changes(votes.position) | changes(votes.prompt)).all():
            cast.task[:] = np.unique(votes.position, return_inverse=True)[1]
        parts.append(cast.take((votes.weight > 0) & (votes.a != votes.b)))
    count = len(parts[-1].a)
    _check_size(count, MAX_VOTES, "votes on pairs")
    for ranked, ranker in zip(batch.ballots, rankers, strict=True):
        lengths, response, score, _ = listed_ballots(ranked, segments, unranked)
        count += int(lengths @ (lengths - 1)) // 2
        _check_size(count, MAX_VOTES, "votes on pairs")
        rated = ~np.isnan(ranked.score)
        who = ranker[rated][equal_segments(ranked.ballot[rated]).starts]
        for length in np.unique(lengths).tolist():
            starts = Segments(lengths).starts[lengths == length, None]
            a, b = ((starts + side).ravel() for side in np.triu_indices(length, 1))
            share = np.add(score[a] >= score[b], score[a] > score[b], dtype=float) / 2
            labeller = who[lengths == length].repeat(len(a) // len(starts))
            parts.append(PairVotes.without_sides(response[a], response[b], labeller, share, length))
    return names, PairVotes.join(parts)


def _responses(batch: Batch) -> pl.DataFrame:
    owner = batch.responses.segments.owner
    ids = pl.Series(batch.ids.tolist(), dtype=pl.String)
    ids = ids.fill_null(pl.Series(batch.index).cast(pl.String))
    names = pl.Series(batch.responses.values.tolist(), dtype=pl.String)
    columns = {"prompt": owner, "prompt_name": ids.gather(owner), "response": names}
    return pl.DataFrame(columns).with_row_index()


def _match_verdicts(
    verdicts: Batch, listed: pl.DataFrame, unranked: Unranked
) -> tuple[Texts, PairVotes, int]:
    """The judges' names, their verdicts on the `listed` responses, and how many are on others."""
    names, rows = _pair_votes(verdicts, unranked)
    rows = PairVotes.join([rows, _verdicts_of_matrices(verdicts)])
    if (rows.labeller < 0).any():
        rows.labeller[rows.labeller < 0] = len(names)
        names = np.append(names, UNNAMED_JUDGE)
    if len(names) > MAX_JUDGES:
        refuse("judge", f"has {len(names):,} labellers; give the verdicts of at most {MAX_JUDGES}")
    keys, theirs = ["prompt_name", "response"], _responses(verdicts)
    known = listed.unique(keys, keep="first")
    found = theirs.select(keys).join(known, keys, "left", maintain_order="left")
    index, prompt = (found[x].cast(pl.Int64).fill_null(-1).to_numpy() for x in ("index", "prompt"))
    matched = (prompt[rows.a] == prompt[rows.b]) & (prompt[rows.a] >= 0)
    if not matched.any():
        has, wants = (
            " of ".join(map(quote, x.select(keys[::-1]).row(0))) for x in (theirs, listed)
        )
        message = f"no verdict is on the people's responses; it has {has}, and they have {wants}"
        refuse("judge", f"{message}; name the prompts and responses alike")
    rows = rows._replace(a=index[rows.a], b=index[rows.b])
    return names, rows.take(matched), int(np.count_nonzero(~matched))


def _verdicts_of_matrices(batch: Batch) -> PairVotes:
    """A verdict for each pair of the prompts that have a matrix."""
    prompts = batch.has("probabilities", "wins").nonzero()[0]
    response, part = batch.responses.segments.elements(prompts), batch.select(prompts)
    grid, wins = Grid.of(part.responses.segments), tally(part, "skip").wins
    total = wins + wins[grid.mirror]
    cells = ((total > 0) & (grid.rows.owner < grid.column)).nonzero()[0]
    a, b = response[grid.rows.owner[cells]], response[grid.column[cells]]
    return PairVotes.without_sides(a, b, np.full(len(a), -1), wins[cells] / total[cells])


def _find_judges(names: Texts, judges: Sequence[str]) -> Flags:
    is_judge = np.zeros(len(names), bool)
    for judge in judges:
        found = (names == judge) | (names == normalize("NFC", judge))
        if not found.any():
            near = get_close_matches(shorten(judge), list(map(shorten, names[:10_000])), n=1)
            hint = f"did you mean {quote(near[0])}?" if near else "give the name of one"
            refuse("judge_labellers", f"{quote(judge)} is not a labeller; {hint}")
        is_judge |= found
    return is_judge


def _check_size(count: int, limit: int, what: str) -> None:
    if count > limit:
        excess = f"there are {count:,} {what}, and labellers can be studied on {limit:,}"
        raise InputError(f"{excess}; give a sample of the prompts")


def _new_numbers(order: Any, size: int) -> Ints:
    """For each old number, its place in `order`."""
    places = np.zeros(size, np.int64)
    places[order] = np.arange(len(order))
    return places


def _pair_key(a: Ints, b: Ints) -> Ints:
    keys: Ints = np.minimum(a, b) * MAX_RESPONSES + np.maximum(a, b)
    return keys


def _sorted(rows: PairVotes, keys: Ints) -> tuple[PairVotes, Segments, Segments]:
    """The rows by key and labeller, the runs in which both are equal, and those of one key."""
    _, rank, counts = np.unique(keys, return_inverse=True, return_counts=True)
    keys = rank * MAX_LABELLERS + rows.labeller
    order = keys.argsort()
    return rows.take(order), equal_segments(keys[order]), Segments(counts)


def _padded(*columns: Any) -> list[Any]:
    size = bucket(len(columns[0]), _ROW_SIZES)
    return [pad(x, (size, *x.shape[1:])) for x in columns]
