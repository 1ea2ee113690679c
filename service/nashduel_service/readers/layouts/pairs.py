"""Layouts with one pair of responses a row: votes, counts, probabilities and scores."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nashduel_service.data.batch import NumberLists, RankingRows, RawBatch, Votes
from nashduel_service.data.numbering import (
    number_responses,
    number_texts,
    reassign_self_comparisons,
    repeats,
)
from nashduel_service.data.validate import check_weights
from nashduel_service.errors import InputError
from nashduel_service.limits import MAX_RESPONSES
from nashduel_service.ragged import Flags, Floats, Ints, Ragged, Segments, Texts, changes
from nashduel_service.readers.layouts.cells import Cells
from nashduel_service.readers.layouts.outcomes import SHARE, ask, is_number
from nashduel_service.readers.layouts.roles import ROLES, plain
from nashduel_service.schemas.prompts import MATRICES, WEIGHT

_MAX_JUDGED_CELLS = 2**25
_TIES = ("tie", "draw", "equal", "tie (bothbad)", "tie (inconsistent)", "both_bad")
_NO_VERDICT = ("", "na", "n/a", "#n/a", "nan", "null", "skip", "skipped")
_COUNT_SHARES = {"wins_a": 1.0, "wins_b": 0.0, "ties": 0.5}


def as_votes(cells: Cells, names: Texts, a: Ints, b: Ints, share: Floats) -> RawBatch:
    """One vote a row. A row whose `share` is NaN is dropped, as a self-comparison is."""
    weight = cells.numbers("weight") if cells.has("weight") else np.ones(len(a))
    unknown, cells.shares = np.isnan(share), share
    if (copies := cells.table.copies) is not None:
        weight = weight * copies
        cells.dropped += int((copies - 1)[unknown | (a == b)].sum())
    if unknown.any():
        # A prompt with no other vote keeps both responses, or one would have all of its target.
        alone = unknown & (a != b) & ~np.isin(cells.prompt, cells.prompt[~unknown & (a != b)])
        alone &= cells.keeps_unvoted
        cells.dropped += int(alone.sum())
        b, share = np.where(unknown & ~alone, a, b), np.nan_to_num(share)
        weight = np.where(unknown, 0, weight)
    order = cells.order
    columns: tuple[Any, ...] = cells.prompt, cells.table.rows, a, b, share, weight
    votes = Votes(*(column[order] for column in columns), labeller=cells.labeller_of(order))
    return RawBatch(cells.ids, names, cells.given("comparisons"), votes=votes)


def read_votes(cells: Cells) -> RawBatch:
    """Each row is one vote, for the side, name or text in `winner`."""
    names, (a, b, winner) = cells.names("a", "b", keywords=("winner",))
    return as_votes(cells, names, a, b, _shares(cells, names, a, b, winner))


def _shares(cells: Cells, names: Texts, a: Ints, b: Ints, winner: Ints) -> Floats:
    """The part of each vote that goes to `a`, whether the winner is a side or a name.

    It is NaN for a row with no verdict.
    """
    keywords = dict.fromkeys(map(plain, _TIES), 0.5)
    for side, part in (("a", 1.0), ("b", 0.0)):
        keywords |= dict.fromkeys(map(plain, (*ROLES[side], cells.table.headers[side])), part)
    keywords.pop("", None)
    meaning = np.full(len(names), np.nan)
    used = np.bincount(winner).nonzero()[0]
    meaning[used] = [_keyword(name, keywords) for name in names[used]]

    by_side = meaning[winner]
    by_name = _by_name(cells, a, b, winner, by_side)
    share, unexplained = np.where(np.isnan(by_side), by_name, by_side), np.ones(len(winner), bool)
    blank = np.zeros(len(names), bool)
    blank[used] = [name.strip().casefold() in _NO_VERDICT for name in names[used]]
    # An empty cell is no vote for an empty text.
    share[(names == "")[winner]] = np.nan
    if SHARE in cells.table.cells:
        unexplained = cells.table.cells[SHARE].is_null().to_numpy()
        share = np.where(unexplained, share, cells.table.cells[SHARE].to_numpy())
    _flag_unknown(cells, names, winner, unexplained, unexplained & np.isnan(share) & ~blank[winner])
    cells.flag(
        unexplained & (np.abs(by_side - by_name) > 0) & (a != b),
        lambda i: (
            f"{cells.holds('winner', i)}, which is both a response's name and the word for "
            "another outcome; write left, right or draw, or rename the response"
        ),
    )
    return share


def _by_name(cells: Cells, a: Ints, b: Ints, winner: Ints, by_side: Floats) -> Floats:
    """Each vote's share for `a` where its winner is a response or its model, and else NaN."""
    by_response = np.select([winner == a, winner == b], [1.0, 0.0], np.nan)
    if not (cells.has("name_a") and cells.has("name_b")):
        return by_response
    is_a, is_b = ((cells.text("winner") == cells.text(x)).to_numpy() for x in ("name_a", "name_b"))
    if not (np.isnan(by_side) & ~is_a & ~is_b & ~np.isnan(by_response)).any():
        # No row names its winner by its text, so `B` is a side even where a response says B.
        by_response[:] = np.nan
    return np.select([is_a & ~is_b, is_b & ~is_a], [1.0, 0.0], by_response)


def _flag_unknown(
    cells: Cells, names: Texts, winner: Ints, unexplained: Flags, unknown: Flags
) -> None:
    """Flag the winners that mean nothing. Many are the file's own codes, and a few are typos."""
    if not unknown.any():
        return
    values = np.unique(winner[unknown])
    if (numbers := any(map(is_number, names[values]))) and cells.table.texts:
        # Among codes, a 1 is no vote for a response that happens to say 1.
        coded = [x for x in np.unique(winner[unexplained]) if is_number(names[x])]
        values, unknown = np.union1d(values, coded), unknown | np.isin(winner, coded)
    if numbers or (len(values) > 1 and 2 * unknown.sum() > len(unknown)):
        question = ask(cells.table.headers["winner"], names[values].tolist())
        cells.flag(unknown, lambda _: question)
    else:
        remedy = "write a, b, tie or one of the row's two names, or explain it with --outcome"
        cells.flag(unknown, lambda i: f"{cells.holds('winner', i)}; {remedy}")


def _keyword(name: str, keywords: Mapping[str, float]) -> float:
    # Only separators are ignored: "a?" and "A+" are not votes for side a.
    word = name.casefold().translate(str.maketrans("", "", " _-()."))
    return keywords.get(word, np.nan)


def read_counts(cells: Cells) -> RawBatch:
    """Each count becomes one vote of that weight."""
    names, (a, b) = cells.names("a", "b")
    roles = list(filter(cells.has, _COUNT_SHARES))
    order = cells.order
    counts = np.array([cells.numbers_within(role, WEIGHT) for role in roles]).T[order]
    # A row's first count stays even at 0, to name its pair. A self-comparison is dropped once.
    kept = (counts > 0) & (a != b)[order, None]
    kept[:, 0] = True
    place, outcome = kept.nonzero()
    row, share = order[place], np.array([_COUNT_SHARES[role] for role in roles])[outcome]
    place = cells.prompt[row], cells.table.rows[row]
    votes = Votes(*place, a[row], b[row], share, counts[kept], labeller=cells.labeller_of(row))
    return RawBatch(cells.ids, names, cells.given("comparisons"), votes=votes, a_first=False)


def read_choices(cells: Cells) -> RawBatch:
    """Each row is one vote for `chosen`, or its `probability` of one."""
    names, (chosen, rejected) = cells.names("chosen", "rejected")
    share = probabilities(cells) if cells.has("probability") else np.ones(len(chosen))
    return replace(as_votes(cells, names, chosen, rejected, share), a_first=False)


def read_scored_pairs(cells: Cells) -> RawBatch:
    """The better rank or score wins the row."""
    names, sides = cells.names("a", "b")
    sign, value = (-1, "rank") if cells.has("rank_a") else (1, "score")
    scores = sign * np.array([cells.numbers(f"{value}_{side}") for side in "ab"])
    may_be_rankings = cells.has("ranking") and not cells.has("weight")
    if may_be_rankings and (ranked := _as_rankings(cells, sides, scores)):
        return RawBatch(cells.ids, names, cells.given("rankings"), ranked=ranked)
    return as_votes(cells, names, sides[0], sides[1], (np.sign(scores[0] - scores[1]) + 1) / 2)


def _as_rankings(cells: Cells, sides: Ints, scores: Floats) -> RankingRows | None:
    """The rankings that the rows were cut from, if each has every one of its pairs once.

    The wins are the same either way, but one ranking is not ten votes that could have disagreed.
    """
    labels, label = number_texts(cells.text("ranking"))
    cells.flag_empty("ranking", cells.table.cells["ranking"].is_null().to_numpy())
    ranking = np.unique(cells.prompt * len(labels) + label, return_inverse=True)[1]
    start = np.unique(ranking, return_index=True)[1][ranking]
    if (who := cells.labeller) is not None and (who != who[start]).any():
        return None
    # Each row mentions two responses. `first` is a response's first mention in its ranking.
    mentions = (ranking * (sides.max(initial=0) + 1) + sides).T.ravel()
    _, first, entry = np.unique(mentions, return_index=True, return_inverse=True)
    score, (a, b) = scores.T.ravel(), np.sort(entry.reshape(-1, 2)).T
    sizes = np.bincount(ranking[first // 2])
    whole = (sizes * (sizes - 1) // 2 == np.bincount(ranking)).all() and (a != b).all()
    if not whole or repeats(a * len(first) + b).any() or (score != score[first][entry]).any():
        return None
    # Each prompt's rankings go in the file's order, and so do the responses of each.
    first = first[np.lexsort((first, start[first // 2], cells.prompt[first // 2]))]
    row = first // 2
    ballot = changes(ranking[row]).cumsum()
    place, who = (cells.prompt[row], cells.table.rows[row]), cells.labeller_of(row)
    return RankingRows(*place, ballot, sides.T.ravel()[first], score[first], labeller=who)


def probabilities(cells: Cells) -> Floats:
    """The `probability` column, checked to lie in [0, 1]."""
    return cells.numbers_within("probability", MATRICES["probabilities"])


def read_judgements(cells: Cells) -> RawBatch:
    """Each prompt's matrix of probabilities, with the mean where a pair comes again."""
    names, (a, b) = cells.names("a", "b")
    raw = as_votes(cells, names, a, b, probabilities(cells))
    if cells.labeller is not None:
        return raw  # A matrix would lose who said what.
    assert raw.votes is not None
    check_weights(raw.votes, cells.faults)
    votes = reassign_self_comparisons(raw.votes, len(cells.ids))
    cells.dropped += int(np.count_nonzero(votes.a == votes.b))
    numbering = number_responses(replace(raw, votes=votes))
    local, responses = numbering.votes, numbering.responses.segments
    assert local is not None
    declared = np.empty(responses.lengths.sum(), np.int64)
    declared[responses.starts[votes.prompt] + local.a] = votes.a
    declared[responses.starts[votes.prompt] + local.b] = votes.b
    # The validator refuses a prompt that is too large, which must not get its matrix first.
    lines = _matrices(local, responses.lengths, responses.lengths <= MAX_RESPONSES)
    return replace(
        raw,
        given=cells.given("responses", "probabilities"),
        declared=Ragged(declared, responses),
        votes=None,
        lines={"probabilities": lines},
    )


def _matrices(votes: Votes, sizes: Ints, wanted: Flags) -> NumberLists:
    matrices = Segments(sizes**2 * wanted)
    total = int(matrices.lengths.sum())
    if total > _MAX_JUDGED_CELLS:
        raise InputError(
            f"judges a few pairs among many responses, in matrices of {total:,} cells, and the "
            f"limit is {_MAX_JUDGED_CELLS:,}; give the verdicts as counts, wins_a and wins_b"
        )
    kept = wanted[votes.prompt]
    cell = (matrices.starts[votes.prompt] + votes.a * sizes[votes.prompt] + votes.b)[kept]
    with np.errstate(invalid="ignore", divide="ignore"):
        sums = np.bincount(cell, (votes.share * votes.weight)[kept], total)
        means = sums / np.bincount(cell, votes.weight[kept], total)
    heights = sizes[wanted]
    return NumberLists(
        wanted.nonzero()[0], Segments(heights), Segments(heights.repeat(heights)), means
    )
