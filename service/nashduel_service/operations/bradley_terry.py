"""Each prompt's Bradley–Terry fit, how far it misses, and the policy that matches it."""

from functools import partial
from typing import Any, Self

import numpy as np
from pydantic import Field

import nashduel as nd
from nashduel_service.data.batch import Batch
from nashduel_service.engine.calls import call_checked
from nashduel_service.limits import MAX_WEIGHT
from nashduel_service.operations.operation import Findings, Games, Operation, per_response
from nashduel_service.operations.options import Options
from nashduel_service.operations.results import WORST_KEPT, Result, Schema, Summary
from nashduel_service.ragged import Floats

# A smaller misspecification is the rounding error of an exact fit.
EXACT_FIT = 1e-9


class BradleyTerryOptions(Options):
    prior: float = Field(
        0.0,
        ge=0,
        le=MAX_WEIGHT,
        description="Votes added to each compared pair, half each way, for the fit and its target.",
    )


class BradleyTerry(Schema):
    rewards: list[float | None]
    """Centred on 0. Unless the fit is identified, the gaps between components are a convention."""
    identified: bool
    """Whether the maximum-likelihood estimate exists."""
    misspecification: float | None
    """The KL divergence from the preferences to their best fit, summed over pairs, in nats."""
    cyclic_share: float | None
    """The part of the squared margins that no differences of scores explain."""
    converged: bool


class BradleyTerryResult(Result):
    bradley_terry: BradleyTerry
    target: list[float | None]
    """The preference-matching policy: the softmax of the rewards."""


class Misfit(Schema):
    prompt: int
    """The prompt's index in the results."""
    id: str | None
    misspecification: float

    def __lt__(self, other: Self) -> bool:
        return (self.misspecification, other.prompt) < (other.misspecification, self.prompt)


class BradleyTerrySummary(Summary):
    identified: int
    mean_misspecification: float | None
    unconverged: int
    """The prompts with an answer that is not certified."""
    worst: list[Misfit]
    """The prompts that a reward model fits worst."""


def solve(games: Games, options: BradleyTerryOptions) -> Any:
    return call_checked(nd.bradley_terry, games.wins, options.prior, games.mask)


def describe(fit: Any, batch: Batch) -> Findings:
    block = {
        "rewards": per_response(fit.rewards, batch),
        "identified": fit.identified,
        "misspecification": fit.misspecification,
        "cyclic_share": fit.cyclic_share,
        "converged": fit.converged,
    }
    misfit = np.fmax(fit.misspecification, 0)
    totals = {
        "identified": fit.identified,
        "mean_misspecification": partial(_mean, misfit.tolist()),
        "unconverged": ~fit.converged,
        "worst": partial(_worst, misfit, batch),
    }
    return Findings({"bradley_terry": block, "target": per_response(fit.target, batch)}, totals)


def _mean(misfit: list[float], prompts: slice) -> float | None:
    return sum(some) / len(some) if (some := misfit[prompts]) else None


def _worst(misfit: Floats, batch: Batch, prompts: slice) -> list[Misfit]:
    order = (-misfit[prompts]).argsort(kind="stable")[:WORST_KEPT].tolist()
    return [
        Misfit(prompt=int(batch.index[i]), id=batch.ids[i], misspecification=misfit[i])
        for i in (prompts.start + place for place in order)
        if misfit[i] > EXACT_FIT
    ]


BRADLEY_TERRY = Operation(
    "Each prompt's Bradley–Terry rewards, their misspecification, and the matching target.",
    BradleyTerryOptions,
    BradleyTerryResult,
    BradleyTerrySummary,
    solve,
    describe,
)
