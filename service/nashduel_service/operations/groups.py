"""A group of responses as a trainer draws it: with duplicates, and perhaps with opponents."""

from typing import NamedTuple

import numpy as np

from nashduel_service.engine.compute import Chunk
from nashduel_service.operations.operation import Games
from nashduel_service.operations.options import Options
from nashduel_service.ragged import Flags

VECTORS = ("original", "opponents")


class Group(NamedTuple):
    games: Games
    members: Flags
    """The responses that get a reward: all but the opponents."""
    judged: Flags
    """Whether each member has enough verdicts."""


def group_of(games: Games, options: Options, min_verdicts: int) -> Group:
    """Copies of a response tie, and have its verdicts wherever they lack their own."""
    original, opponents, mask = games.vectors["original"], games.vectors["opponents"], games.mask
    pairs = mask[:, :, None] & mask[:, None, :]
    copies = pairs & (original[:, :, None] == original[:, None, :])
    wins = games.wins
    if _copies(games).any():
        prompts = np.arange(len(mask))[:, None, None]
        inherited = wins[prompts, original[:, :, None], original[:, None, :]] * pairs
        wins = np.where(_compared(wins), wins, inherited)
        wins = np.where(copies & ~np.eye(mask.shape[1], dtype=bool), 0.5, wins)
        games = Games(Chunk(wins, mask, games.vectors), options)

    # The tie with a copy is no verdict: if it were, a group with no others would get flat rewards.
    members = mask & ~opponents
    rivals = np.where(opponents.any(axis=1, keepdims=True), opponents, mask)
    possible = members[:, :, None] & rivals[:, None, :] & ~copies
    verdicts = (possible & _compared(wins)).sum(axis=2)
    judged = (verdicts >= np.minimum(min_verdicts, possible.sum(axis=2))).all(axis=1)
    return Group(games, members, np.asarray(judged))


def distinct(games: Games, options: Options) -> Games:
    """The first copy of each response, with the mean of the verdicts that its copies were given."""
    original, mask = games.vectors["original"], games.mask
    if not _copies(games).any():
        return games
    of = (mask[:, :, None] & (original[:, :, None] == np.arange(mask.shape[1]))).astype(
        games.wins.dtype
    )
    votes, verdicts = (of.swapaxes(1, 2) @ x @ of for x in (games.wins, _compared(games.wins)))
    wins = np.where(np.eye(mask.shape[1], dtype=bool), 0, votes / np.maximum(verdicts, 1))
    return Games(Chunk(wins, mask & ~_copies(games), games.vectors), options)


def _copies(games: Games) -> Flags:
    return np.asarray(games.mask & (games.vectors["original"] != np.arange(games.mask.shape[1])))


def _compared(wins: np.ndarray) -> Flags:
    return (wins > 0) | (wins.swapaxes(1, 2) > 0)
