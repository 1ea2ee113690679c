"""The policy that an alignment objective ends at, for each prompt."""

from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from nashduel_service.data import needs
from nashduel_service.data.batch import Batch
from nashduel_service.operations import objectives
from nashduel_service.operations.objectives import Aim, Objective, ObjectiveOptions
from nashduel_service.operations.operation import Findings, Operation, per_response
from nashduel_service.operations.results import Result, Summary


class TargetOptions(ObjectiveOptions):
    objective: Objective = Field("preference_matching", description="What training maximises.")


class TargetResult(Result):
    target: list[float | None]
    """The objective's optimal policy."""
    source: Literal["rewards", "preferences"]
    """A prompt's own `rewards` come before a fit to its preferences, if the objective uses any."""
    conventional: bool
    """Several groups of responses are unbeaten and no vote compares them, so a convention shares
    the target among them. A `prior` joins those that are linked by comparisons."""
    converged: bool


class TargetSummary(Summary):
    from_rewards: int
    """The prompts whose target comes from their own `rewards`."""
    conventional: int
    unconverged: int
    """The prompts with an answer that is not certified."""


def describe(aim: Aim, batch: Batch) -> Findings:
    columns = {
        "target": per_response(aim.policy, batch),
        "source": np.array(["preferences", "rewards"], object)[aim.from_rewards.astype(int)],
        "conventional": aim.conventional,
        "converged": aim.converged,
    }
    totals = {
        "from_rewards": aim.from_rewards,
        "conventional": aim.conventional,
        "unconverged": ~aim.converged,
    }
    return Findings(columns, totals)


def required(options: ObjectiveOptions) -> list[needs.Need]:
    evidence = needs.PREFERENCES_OR_REWARDS if options.uses_rewards else needs.PREFERENCES
    return [evidence, *options.needs()]


def _weights(results: pl.DataFrame) -> pl.DataFrame:
    lists = results.filter("converged").select(prompt="id", response="responses", weight="target")
    return lists.explode("response", "weight").drop_nulls("response")


SPLIT = {"id": "drinks", "responses": ["tea", "coffee"], "wins": [[0, 60], [40, 0]]}

TARGETS = Operation(
    "Each prompt's optimal policy under an objective, from preferences or a reward model's scores.",
    TargetOptions,
    TargetResult,
    TargetSummary,
    objectives.aim,
    describe,
    vectors=objectives.VECTORS,
    needs=required,
    work=objectives.work,
    tabulate=_weights,
    examples={
        "from preferences": {"prompts": [SPLIT], "objective": "nash", "tau": 0.1},
        "from rewards": {
            "prompts": [{"rewards": [1.2, 0.3], "reference_logprobs": [-2001.5, -2000.0]}],
            "objective": "rlhf",
            "beta": 0.5,
        },
    },
)
