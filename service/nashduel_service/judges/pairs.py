"""Which pairs of a prompt's responses a judge is asked about, and how many calls that makes."""

from typing import Any

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.data.vectors import vector
from nashduel_service.ragged import Flags, Ints
from nashduel_service.schemas.options import Options
from nashduel_service.schemas.pairing import ordered_pairs
from nashduel_service.schemas.service import JudgeKind


class PairCandidates:
    """The responses that can be paired: one from the group, and one of its rivals.

    Equal texts are represented by their first copy, whose index is in `original`.

    The rivals are the prompt's `opponents` or, without any, the group itself. A text that is
    already refused is on neither side.
    """

    def __init__(self, batch: Batch) -> None:
        self._responses = responses = batch.responses.segments
        self.original: Ints = vector(batch, "original")
        opponents = vector(batch, "opponents")
        alone = (responses.count(opponents) == 0)[responses.owner]
        self.accepted: Flags = ~vector(batch, "refused")
        self.group = self._originals(~opponents & self.accepted)
        self.rivals = self._originals((opponents | alone) & self.accepted)

    def count(self) -> tuple[Ints, Ints]:
        """Each prompt's distinct responses, and its pairs, without listing them."""
        sides = self.group, self.rivals, self.group & self.rivals
        return _count(*map(self._responses.count, sides))

    def _originals(self, chosen: Flags) -> Flags:
        found = np.zeros(len(chosen), bool)
        found[(self._responses.starts[self._responses.owner] + self.original)[chosen]] = True
        return found


def count_calls(kind: JudgeKind, texts: Ints, pairs: Ints, options: Options) -> Ints:
    """What each prompt costs one judge at most, given its distinct texts and its pairs."""
    if kind != "chat":
        return np.maximum(texts, 1) * (pairs > 0)
    if options.calls_per_response:
        return np.minimum(2 * pairs, (options.calls_per_response * texts).astype(np.int64))
    return 2 * np.minimum(pairs, options.max_pairs or pairs)


def pairs_to_ask(kind: JudgeKind, group: Flags, rivals: Flags, options: Options) -> Ints:
    """One prompt's pairs, of shape (pairs, 2), with the response to show first on the left.

    Args:
        kind: That of the judge.
        group: For each distinct response, whether it can be on one side of a pair.
        rivals: Likewise for the other side.
        options: The request's.
    """
    texts, possible = _count(group.sum(), rivals.sum(), (group & rivals).sum())
    budget = options.calls_per_response
    if kind == "chat" and budget and budget * texts < 2 * possible:
        members, opponents = group.nonzero()[0], (rivals & ~group).nonzero()[0]
        chosen = ordered_pairs(len(members), len(opponents), budget)
        return np.take(np.concatenate([members, opponents]), chosen)
    # A reward model scores texts, and needs only to know that there is something to compare.
    pairs = _round_robin(group, rivals, 1 if kind == "reward" else options.max_pairs)
    return np.hstack([pairs, pairs[:, ::-1]]).reshape(-1, 2)


def are_linked(pairs: Ints, responses: Flags) -> bool:
    """Whether verdicts on `pairs` link these responses, with one to spare for a position bias."""
    reached, count = responses & (responses.cumsum() == 1), 0
    while count < reached.sum():
        count = reached.sum()
        reached[pairs[reached[pairs].any(axis=1)]] = True
    return bool(len(pairs) >= count == responses.sum())


def _count(group: Any, rivals: Any, both: Any) -> tuple[Any, Any]:
    """The distinct responses and their pairs, from the sizes of the sides and of their overlap."""
    return group + rivals - both, group * rivals - both * (both + 1) // 2


def _round_robin(group: Flags, rivals: Flags, most: int | None) -> Ints:
    """Choose pairs in round-robin order, so that any prefix covers the responses evenly.

    Without opponents the first round is a ring, so n − 1 pairs connect n responses.

    Args:
        group: For each response, whether it can be on one side of a pair.
        rivals: Likewise for the other side.
        most: The most pairs, or None for all.

    Returns:
        Indices of shape (pairs, 2), with the smaller first.
    """
    few, many = sorted((group.nonzero()[0], rivals.nonzero()[0]), key=len)
    # Enough to leave `most`: a pair comes at most twice, and a response meets itself at most once.
    listed = min(len(few) * len(many), 2 * (most or len(group) ** 2) + len(few))
    turn, place = np.divmod(np.arange(listed), len(many))
    pairs = np.sort(np.array([many[place], few[(place + turn) % max(len(few), 1)]]).T)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    firsts = np.unique(pairs[:, 0] * len(group) + pairs[:, 1], return_index=True)[1]
    chosen: Ints = pairs[np.sort(firsts)[:most]]
    return chosen
