"""Each prompt's Nash policy, with its certificate."""

from typing import Any

from pydantic import Field

import nashduel as nd
from nashduel_service.data.batch import Batch
from nashduel_service.operations.operation import Findings, Games, Operation, count, per_response
from nashduel_service.operations.options import Options
from nashduel_service.operations.results import Result, Schema, Summary

# Beyond this the policy is the reference, and rounding in τ·KL would spoil the certificate.
_MAX_TAU = 1e4


class NashOptions(Options):
    tau: float = Field(
        0.0, ge=0, le=_MAX_TAU, description="The weight of the KL penalty towards the reference."
    )


class Nash(Schema):
    policy: list[float | None]
    """The equilibrium; of several, the one nearest the reference."""
    exploitability: float | None
    """How much the best reply gains against the policy. It is 0 at an equilibrium."""
    unique: bool
    converged: bool


class NashResult(Result):
    nash: Nash


class NashSummary(Summary):
    not_unique: int
    """The prompts with more than one equilibrium."""
    unconverged: int
    """The prompts with an answer that is not certified."""


def solve(games: Games, options: NashOptions) -> Any:
    return nd.nash(games.preferences.p, games.vectors["reference"], options.tau, games.mask)


def describe(nash: Any, batch: Batch) -> Findings:
    block = {
        "policy": per_response(nash.policy, batch),
        "exploitability": nash.exploitability,
        "unique": nash.unique,
        "converged": nash.converged,
    }
    totals = {
        "not_unique": count(nash.converged & ~nash.unique),
        "unconverged": count(~nash.converged),
    }
    return Findings({"nash": block}, totals)


NASH = Operation(
    "Each prompt's Nash policy, with its exploitability.",
    NashOptions,
    NashResult,
    NashSummary,
    solve,
    describe,
    policies=("reference",),
)
