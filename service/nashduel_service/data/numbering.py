"""Gives responses and texts integer codes, in order of first appearance."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from nashduel_service.data.batch import RankingRows, RawBatch, Votes
from nashduel_service.limits import MAX_RESPONSES
from nashduel_service.ragged import Flags, Ints, Ragged, Segments, changes
from nashduel_service.schemas.prompts import FORMS, VECTORS

_NONE = np.zeros(0, np.int64)
# All but unaccented and precomposed Latin, and common punctuation.
_MAY_COMPOSE = r"[^\x00-\u02ff\u2010-\u20cf]"
_TEXTS_SAMPLED, _LONG_TEXT = 16, 512


class Numbering(NamedTuple):
    """A raw batch's votes and rankings, with responses as indices within their own prompt."""

    responses: Ragged
    originals: Ragged | None
    """If `responses` repeats a name, the place where each of its names is first."""
    votes: Votes | None
    ranked: RankingRows | None
    codes: Ints
    """Each response's index among the raw batch's names."""


def number_responses(raw: RawBatch) -> Numbering:
    """List each prompt's responses in order of first appearance, and renumber its rows to match."""
    declared, votes, ranked = raw.declared, raw.votes, raw.ranked
    if votes:
        # A prompt's own list of names, texts or values says how many responses it has.
        lists = raw.given.keys() & {"responses", "texts", "embeddings", *VECTORS}
        listed = np.concatenate([_NONE, *(raw.given[name] for name in lists)])
        votes = reassign_self_comparisons(votes, len(raw.ids), listed)
    unnamed = _unnamed_sizes(raw)
    mentions = [
        (declared.segments.owner, declared.values) if declared else (_NONE, _NONE),
        (votes.prompt.repeat(2), np.array([votes.a, votes.b]).T.ravel())
        if votes
        else (_NONE, _NONE),
        (ranked.prompt, ranked.response) if ranked else (_NONE, _NONE),
        (unnamed.owner, unnamed.place + len(raw.names)) if unnamed else (_NONE, _NONE),
    ]
    names = raw.names
    if unnamed:
        numerals = np.array([str(i) for i in range(unnamed.lengths.max())], object)
        names = np.concatenate([names, numerals])

    prompt, name = (np.concatenate(column) for column in zip(*mentions, strict=True))
    key = prompt * len(names) + name
    firsts, response = _first_mentions(prompt, key)
    votes_start = len(mentions[0][0])
    original = firsts[response[:votes_start]]
    copies = (original != np.arange(votes_start)).nonzero()[0]
    originals = None
    if declared and len(copies):
        # A copy is a response of its own, and a vote on its name goes to the original.
        originals = Ragged(declared.segments.place[original].astype(float), declared.segments)
        key[copies] = -1 - copies
        firsts, response = _first_mentions(prompt, key)
    segments = Segments(np.bincount(prompt[firsts], minlength=len(raw.ids)))
    local = segments.place[response]

    ranked_start = votes_start + len(mentions[1][0])
    sides = local[votes_start:ranked_start]
    return Numbering(
        Ragged(names[name[firsts]], segments),
        originals,
        votes and replace(votes, a=sides[::2], b=sides[1::2]),
        ranked
        and replace(ranked, response=local[ranked_start : ranked_start + len(ranked.prompt)]),
        name[firsts],
    )


def reassign_self_comparisons(votes: Votes, prompts: int, kept: Ints = _NONE) -> Votes:
    """Keep a self-comparison, which is dropped, from adding a response to its prompt.

    If its response has no other vote, it is moved to the prompt's first response that has one,
    and so is still counted as dropped. The prompts in `kept` stay as they are.
    """
    dropped = votes.a == votes.b
    if not dropped.any():
        return votes
    width = int(max(votes.a.max(), votes.b.max())) + 1
    a, b = votes.prompt * width + votes.a, votes.prompt * width + votes.b
    unvoted = dropped.copy()
    unvoted[dropped] = ~np.isin(a[dropped], np.concatenate([a[~dropped], b[~dropped]]))
    first = np.full(prompts, -1)
    owners, places = np.unique(votes.prompt[~unvoted], return_index=True)
    first[owners] = votes.a[~unvoted][places]
    first[kept] = -1
    stand_in = first[votes.prompt]
    moved = unvoted & (stand_in >= 0)
    return replace(
        votes, a=np.where(moved, stand_in, votes.a), b=np.where(moved, stand_in, votes.b)
    )


def repeats(keys: Ints) -> Flags:
    """Which keys have an equal one anywhere before them."""
    repeated = np.zeros(len(keys), bool)
    if not changes(np.sort(keys)).all():
        repeated[:] = True
        repeated[np.unique(keys, return_index=True)[1]] = False
    return repeated


def _unnamed_sizes(raw: RawBatch) -> Segments | None:
    """How many responses each prompt has if it names none, as with a bare matrix, and else 0."""
    # Later fields overwrite earlier ones, so a matrix's size wins over a vector's.
    matrices = [raw.lines[name] for name in (*VECTORS, "judge_scores", *FORMS) if name in raw.lines]
    embeddings, texts = raw.lines.get("embeddings"), raw.texts.get("texts")
    if not matrices and embeddings is None and texts is None:
        return None
    sizes = np.zeros(len(raw.ids), np.int64)
    if embeddings is not None:
        sizes[embeddings.prompt] = embeddings.heights.lengths
    for lines in matrices:
        filled = lines.heights.lengths > 0
        sizes[lines.prompt[filled]] = lines.widths.lengths[lines.heights.starts[filled]]
    if texts:
        sizes[raw.given["texts"]] = texts.segments.lengths[raw.given["texts"]]
    for naming in raw.given.keys() & ("responses", "rankings", "comparisons"):
        sizes[raw.given[naming]] = 0
    # One more than the limit is enough to have the prompt refused.
    return Segments(np.minimum(sizes, MAX_RESPONSES + 1))


def _first_mentions(prompt: Ints, key: Ints) -> tuple[Ints, Ints]:
    """Each key's first mention, by prompt and then in order, and each mention's index there."""
    order = key.argsort(kind="stable")
    is_first = changes(key[order])
    firsts = order[is_first]
    by_appearance = (prompt[firsts] * len(key) + firsts).argsort()
    rank = np.empty_like(by_appearance)
    rank[by_appearance] = np.arange(len(firsts))
    response = np.empty_like(order)
    response[order] = rank[is_first.cumsum() - 1]
    return firsts[by_appearance], response


def number_texts(texts: pl.Series, keep_spelling: bool = False) -> tuple[pl.Series, Ints]:
    """The distinct texts in order of first appearance, and each text's index among them.

    The two ways in which Unicode can write an accented letter are one text. It is given in the
    composed form, or with `keep_spelling` as it first appears.
    """
    spellings, spelling = number_exactly(texts)
    # Normalising is slow, and most texts have no character that it could change.
    doubtful = spellings.str.contains(_MAY_COMPOSE)
    if not doubtful.any():
        return spellings, spelling
    composed = spellings.set(~doubtful, "").str.normalize("NFC").zip_with(doubtful, spellings)
    if (composed == spellings).all():
        return spellings, spelling
    distinct, index = number_exactly(composed)
    if keep_spelling:
        distinct = spellings.gather(np.unique(index, return_index=True)[1])
    return distinct, index[spelling]


def number_exactly(texts: pl.Series) -> tuple[pl.Series, Ints]:
    """Like `number_texts`, but texts are equal only if their bytes are."""
    if (texts.head(_TEXTS_SAMPLED).str.len_bytes() > _LONG_TEXT).any():
        # For long texts, one hash and one comparison are five times faster than the way below.
        _, first, found = np.unique(texts.hash().to_numpy(), True, True)
        if texts.gather(first[found]).equals(texts):
            return texts.gather(np.sort(first)), first.argsort().argsort()[found]
    distinct = texts.unique(maintain_order=True)
    return distinct, texts.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64)
