"""Pools an input's votes, and rates its items."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nashduel_service import pipeline
from nashduel_service.data.pool import Pool, pool_prompts
from nashduel_service.engine.engine import Engine
from nashduel_service.library.inputs import (
    Input,
    parse_options,
)
from nashduel_service.library.labellers import without_flagged
from nashduel_service.operations.leaderboard import LEADERBOARD
from nashduel_service.operations.leaderboard.results import LeaderboardAnswer
from nashduel_service.readers.pool_tables import Covariate, extra_roles, pool_table
from nashduel_service.readers.sources import Source
from nashduel_service.schemas.leaderboard import LeaderboardOptions
from nashduel_service.schemas.options import refuse


def rank_on(
    engine: Engine,
    data: Input,
    options: Mapping[str, Any],
    covariate_columns: Sequence[str],
    cluster: str | None,
) -> tuple[LeaderboardAnswer, Source, Pool]:
    """`cluster` names a column, and so does each covariate unless it is `NAME=A/B`."""
    covariates = list(map(Covariate.parse, covariate_columns))
    given, columns = data, {**data.columns, **extra_roles(covariates, cluster)}
    data = replace(data, columns=columns, purpose="leaderboard")
    with data.named_in_errors():
        source = data.open()
    parsed = parse_options(LeaderboardOptions, options, source, data)
    parsed.check_covariates([each.name for each in covariates])
    if parsed.drop_flagged:
        dropped = without_flagged(engine, given, parsed.unranked).dropped_labellers
        data = replace(data, dropped_labellers=dropped)
    with data.named_in_errors():
        source = data.open() if data.dropped_labellers else source
        if table := source.table():
            pool = pool_table(*table, parsed.unranked, covariates)
        elif covariates or cluster:
            refuse("covariates" if covariates else "cluster", "these prompts have no columns")
        else:
            pool = pool_prompts(source.whole(False), parsed.unranked, parsed.covariates)
        (board,) = pipeline.blocking(
            pipeline.run_whole(engine, LEADERBOARD, parsed, lambda: pool, None)
        )
        read = {"input": source.summary, "dropped_labellers": data.dropped_labellers}
        return board.model_copy(update=read), source, pool
