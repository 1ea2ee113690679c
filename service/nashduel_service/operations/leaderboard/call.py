"""`/v1/leaderboard`."""

from functools import cached_property
from typing import Any

import msgspec
from pydantic import Field

from nashduel_service.data.pooling.pool import Pool
from nashduel_service.data.pooling.prompts import pool_prompts
from nashduel_service.data.prompts import read_prompts
from nashduel_service.operations.call import Call
from nashduel_service.operations.leaderboard.board import rank
from nashduel_service.operations.leaderboard.design import SIZES, bucket
from nashduel_service.operations.leaderboard.options import LeaderboardOptions
from nashduel_service.operations.leaderboard.results import Leaderboard

# A refit makes a few quick passes over the rows, where the first fit makes dozens.
_REFITS_A_FIT = 16


class LeaderboardRequest(LeaderboardOptions):
    prompts: list[dict[str, Any]] = Field(
        description="As for `/v1/analyze`. A name is the same item in every prompt."
    )

    @cached_property
    def pool(self) -> Pool:
        prompts = read_prompts(list(map(msgspec.json.encode, self.prompts)), report=False)
        return pool_prompts(prompts, self.unranked, self.covariates)


def _cost(request: LeaderboardRequest) -> float:
    pool = request.pool
    slots = 2 + len(pool.covariates) + request.position + (request.ties == "davidson")
    rows = (len(pool.pairs.a) + pool.ballots.pair_count) * slots**2 / 4
    fit = rows + bucket(len(pool.names), SIZES) ** 2
    return fit * (1 + (request.intervals == "bootstrap") * request.resamples / _REFITS_A_FIT)


LEADERBOARD = Call(
    "One table for all prompts: ratings, intervals, ranges of ranks, the Nash lottery and the fit.",
    LeaderboardRequest,
    Leaderboard,
    lambda request: rank(request.pool, request),
    _cost,
    examples={
        "counts": {
            "prompts": [
                {"responses": ["x", "y", "z"], "wins": [[0, 34, 41], [26, 0, 35], [19, 25, 0]]}
            ]
        },
        "rankings": {
            "prompts": [{"rankings": [["a", "b", "c"], ["a", "b", "c"], ["c", "b", "a"]]}],
            "model": "plackett-luce",
        },
    },
)
