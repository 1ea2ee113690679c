"""A group of responses as a trainer draws it: with duplicates, and perhaps with opponents."""

from typing import Any, NamedTuple

import numpy as np

from nashduel_service.engine.compute import Chunk
from nashduel_service.operations.common.components import components
from nashduel_service.operations.common.padded import PaddedBatch
from nashduel_service.ragged import Flags, Floats, Ints
from nashduel_service.schemas.options import Options

VECTORS = ("original", "opponents", "refused")


class Group(NamedTuple):
    p: Floats
    """The chance that one draw beats another, on every pair."""
    members: Flags
    """The responses that get a reward: all but the opponents."""
    opponents: Flags
    """The opponents that a member was compared with."""
    judged: Flags
    """Whether the verdicts are enough to rank the members."""


def group_of(padded: PaddedBatch, options: Options, min_verdicts: int) -> Group:
    """A group's preferences, and whether they can be rewarded.

    Copies of a response tie, and have its verdicts wherever they lack their own. The tally has
    already made a refused text lose to every accepted one.
    """
    original, mask, wins = padded.vectors["original"], padded.mask, padded.wins
    pairs = _pairs(mask, mask)
    same = pairs & (original[:, :, None] == original[:, None, :])
    drawn = padded
    if _copies(padded).any():
        wins = np.where(_compared(wins), wins, _for_copies(wins, original) * pairs)
        wins = np.where(same & ~np.eye(mask.shape[1], dtype=bool), 0.5, wins)
        drawn = PaddedBatch(padded.engine, Chunk(wins, mask, padded.vectors), options)
    p = np.asarray(drawn.as_cast.p)
    if padded.shrunk.any():
        # Copies share their response's votes, which must count once.
        estimated = _for_copies(distinct(padded, options).estimated.p, original)
        p = np.where(padded.shrunk[:, None, None], np.where(pairs, estimated, 0.5), p)

    # The tie with a copy is no verdict: if it were, a group with no others would get flat rewards.
    # Nor is a win over a refused text.
    opponents, accepted = padded.vectors["opponents"], mask & ~padded.vectors["refused"]
    members, has_opponents = mask & ~opponents, np.asarray(opponents.any(axis=1))
    ranked = members & accepted
    rivals = np.where(has_opponents[:, None], opponents, mask) & accepted
    compared = _compared(wins) & _pairs(accepted, accepted)
    possible = _pairs(ranked, rivals) & ~same
    verdicts = (possible & compared).sum(axis=2)
    judged = (verdicts >= np.minimum(min_verdicts, possible.sum(axis=2))).all(axis=1)
    met = opponents & (compared & members[:, :, None]).any(axis=1)
    judged &= ranked.any(axis=1) & (met.any(axis=1) | ~has_opponents)
    if options.missing == "fit" and (possible & ~compared).any():
        # No fit can rank two parts of a group that no chain of comparisons links.
        judged &= ~components(padded, compared, ranked).several
    return Group(p, members, met, np.asarray(judged))


def distinct(padded: PaddedBatch, options: Options) -> PaddedBatch:
    """The first copy of each response, with the mean of the verdicts that its copies were given."""
    original, mask = padded.vectors["original"], padded.mask
    if not _copies(padded).any():
        return padded
    is_copy_of = mask[:, :, None] & (original[:, :, None] == np.arange(mask.shape[1]))
    merge = is_copy_of.astype(padded.wins.dtype)
    votes, verdicts = (merge.mT @ x @ merge for x in (padded.wins, _compared(padded.wins)))
    wins = np.where(np.eye(mask.shape[1], dtype=bool), 0, votes / np.maximum(verdicts, 1))
    return PaddedBatch(padded.engine, Chunk(wins, mask & ~_copies(padded), padded.vectors), options)


def _for_copies(matrices: Any, original: Ints) -> Floats:
    """Each pair's entry is that of the first copies of its two responses."""
    prompts = np.arange(len(original))[:, None, None]
    return np.asarray(matrices[prompts, original[:, :, None], original[:, None, :]])


def _copies(padded: PaddedBatch) -> Flags:
    return np.asarray(padded.mask & (padded.vectors["original"] != np.arange(padded.mask.shape[1])))


def _pairs(rows: Flags, columns: Flags) -> Flags:
    return rows[:, :, None] & columns[:, None, :]


def _compared(wins: np.ndarray) -> Flags:
    return (wins > 0) | (wins.swapaxes(1, 2) > 0)
