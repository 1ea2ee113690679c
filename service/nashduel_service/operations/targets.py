"""The policy that an alignment objective ends at, for each prompt."""

from typing import NamedTuple

import numpy as np
import polars as pl

from nashduel_service.data import needs
from nashduel_service.data.batch import Batch, Carried
from nashduel_service.operations.common import objectives, uncertainty
from nashduel_service.operations.common.objectives import TargetPolicy
from nashduel_service.operations.common.operation import Findings, Operation, per_response
from nashduel_service.operations.common.padded import PaddedBatch
from nashduel_service.ragged import Flags
from nashduel_service.schemas import catalogue
from nashduel_service.schemas.alignment import (
    ObjectiveOptions,
    TargetOptions,
)
from nashduel_service.schemas.estimates import Uncertainty


class _Solved(NamedTuple):
    sure: uncertainty.Solved
    target: TargetPolicy
    is_matching: Flags


def _solve(padded: PaddedBatch, options: TargetOptions) -> _Solved:
    is_matching = np.full(len(padded.mask), options.objective == "preference_matching")
    return _Solved(
        uncertainty.solve(padded), objectives.target_policy(padded, options), is_matching
    )


def _describe(solved: _Solved, batch: Batch) -> Findings:
    sure, target, is_matching = solved
    # The intervals are for matching shares. Beside another target they would pass for its own.
    return describe(target, batch) | uncertainty.describe(
        sure, batch, batch.voted & ~target.from_rewards, intervals=bool(is_matching.all())
    )


def describe(target: TargetPolicy, batch: Batch) -> Findings:
    columns = {
        "target": per_response(target.policy, batch),
        "source": np.array(["preferences", "rewards"], object)[target.from_rewards.astype(int)],
        "conventional": target.conventional,
        "converged": target.converged,
    }
    totals = {
        "from_rewards": target.from_rewards,
        "conventional": target.conventional,
        "unconverged": ~target.converged,
    }
    return Findings(columns, totals)


def required(options: ObjectiveOptions) -> list[needs.Need]:
    evidence = needs.PREFERENCES_OR_REWARDS if options.uses_rewards else needs.PREFERENCES
    return [evidence, *objectives.objective_needs(options)]


def carried_names(results: pl.DataFrame, of_responses: bool) -> list[str]:
    """The columns with the input's texts and messages, for its responses or for its prompts."""
    return [x.value for x in Carried if x in results.columns and x.of_responses == of_responses]


def _weights(results: pl.DataFrame) -> pl.DataFrame:
    nulls = pl.col("target").list.eval(pl.element() * None)
    sure = {
        name: pl.col("uncertainty").struct[name].fill_null(nulls)
        for name in Uncertainty.model_fields
    }
    listed = carried_names(results, of_responses=True)
    carried = {name: name for name in (*carried_names(results, of_responses=False), *listed)}
    lists = results.filter("converged").select(
        prompt="id", response="responses", weight="target", **sure, **carried
    )
    return lists.explode("response", "weight", *sure, *listed).drop_nulls("response")


SPLIT = {"id": "drinks", "responses": ["tea", "coffee"], "wins": [[0, 60], [40, 0]]}

TARGETS = Operation(
    catalogue.TARGETS,
    _solve,
    _describe,
    vectors=objectives.VECTORS,
    needs=required,
    work=objectives.work,
    tabulate=_weights,
    warm_options=[{"objective": name} for name in ("preference_matching", "nash", "psi_po")],
    examples={
        "from preferences": {"prompts": [SPLIT], "objective": "nash", "tau": 0.1},
        "from rewards": {
            "prompts": [{"rewards": [1.2, 0.3], "reference_logprobs": [-2001.5, -2000.0]}],
            "objective": "rlhf",
            "beta": 0.5,
        },
    },
)
