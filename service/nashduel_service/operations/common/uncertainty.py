"""How sure a target is, for each prompt and over a data set."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.operations.common.columns import Nullable
from nashduel_service.operations.common.operation import Findings, per_response
from nashduel_service.operations.common.padded import PaddedBatch
from nashduel_service.ragged import Flags
from nashduel_service.schemas.estimates import CLEAR_WINNER, UncertaintySummary

# A response with this chance of being best is a contender.
_CONTENDER = 0.05
# A share is settled once its interval's upper end is at most this multiple of its lower end.
_SETTLED = 1.25


class Solved(NamedTuple):
    votes: Any
    chance_best: Any
    lower: Any
    upper: Any


def solve(padded: PaddedBatch) -> Solved:
    """Call this before other uses of the posterior, which then share its kernel call."""
    votes = padded.wins.sum(axis=1) + padded.wins.sum(axis=2)
    if not padded.voted.any():
        return Solved(votes, *np.full((3, *votes.shape), np.nan))
    found = padded.posterior(uncertainty=True).uncertainty
    assert found is not None
    return Solved(votes, *found)


def describe(solved: Solved, batch: Batch, applies: Flags, intervals: bool = True) -> Findings:
    """`applies` marks the prompts whose target rests on votes. The others get null."""
    responses = batch.responses.segments
    shown = solved._asdict()
    if not intervals:
        shown["lower"] = shown["upper"] = np.full_like(solved.lower, np.nan)
    block = {name: per_response(values, batch) for name, values in shown.items()}
    contested = applies & (batch.sizes > 1)
    clear = contested & (responses.count(solved.chance_best >= CLEAR_WINNER) > 0)
    unsure = unsettled(solved, batch)
    groups = clear, contested & ~clear & ~unsure, contested & ~clear & unsure
    return Findings(
        {"uncertainty": Nullable(block, applies)}, {"uncertainty": partial(_count, *groups)}
    )


def unsettled(solved: Solved, batch: Batch) -> Flags:
    """The prompts in which more votes could still move a contender's share by much."""
    responses = batch.responses.segments
    contenders = solved.chance_best >= np.minimum(_CONTENDER, 0.5 / batch.sizes)[responses.owner]
    return responses.count(contenders & (solved.upper > _SETTLED * solved.lower)) > 0


def _count(clear: Flags, tied: Flags, unsure: Flags, prompts: slice) -> UncertaintySummary:
    counts = (int(np.count_nonzero(group[prompts])) for group in (clear, tied, unsure))
    return UncertaintySummary(**dict(zip(UncertaintySummary.model_fields, counts, strict=True)))
