"""Operations on files and frames, for Python and the command line."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from nashduel_service.data.files.sources import Source, open_source
from nashduel_service.data.join import join_responses
from nashduel_service.data.pooling.pool import Pool
from nashduel_service.data.pooling.prompts import pool_prompts
from nashduel_service.data.pooling.tables import extra_roles, pool_table
from nashduel_service.data.validate import Validated
from nashduel_service.errors import InputError
from nashduel_service.operations.answer import Answer
from nashduel_service.operations.leaderboard.board import rank
from nashduel_service.operations.leaderboard.options import LeaderboardOptions
from nashduel_service.operations.leaderboard.results import Leaderboard
from nashduel_service.operations.operation import Operation
from nashduel_service.operations.options import Parameters, refuse

OptionsT = TypeVar("OptionsT", bound=Parameters)


@dataclass(frozen=True)
class Input:
    """A path or a frame, and how to read it."""

    data: object
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"

    def open(self) -> Source:
        return open_source(self.data, self.columns, self.encoding)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            name = os.fspath(self.data) if isinstance(self.data, str | os.PathLike) else None
            raise InputError(error.fault, name) from None


def run_on(
    operation: Operation[Any],
    data: Input,
    options: Mapping[str, Any],
    responses: Input | None = None,
) -> tuple[Answer, Source]:
    """`options` override those of a saved request. `responses` has one row a response."""
    with data.named_in_errors():
        source = data.open()
    parsed = _parse(operation.options, options, source, data)
    report = parsed.on_error == "report"
    table = responses and _read_responses(responses, report)
    with data.named_in_errors():
        prompts = source.read(report)
        if table:
            prompts = join_responses(prompts, table, report)
        return operation.run(prompts, parsed), source


def rank_on(
    data: Input, options: Mapping[str, Any], covariates: Sequence[str], cluster: str | None
) -> tuple[Leaderboard, Source, Pool]:
    """`covariates` and `cluster` name columns."""
    data = replace(data, columns={**data.columns, **extra_roles(covariates, cluster)})
    with data.named_in_errors():
        source = data.open()
    parsed = _parse(LeaderboardOptions, options, source, data)
    parsed.check_covariates(list(covariates))
    with data.named_in_errors():
        if source.table:
            pool = pool_table(*source.table, parsed.unranked, covariates)
        elif covariates or cluster:
            refuse("covariates" if covariates else "cluster", "these prompts have no columns")
        else:
            pool = pool_prompts(source.read(False), parsed.unranked, parsed.covariates)
        return rank(pool, parsed), source, pool


def _parse(
    model: type[OptionsT], given: Mapping[str, Any], source: Source, data: Input
) -> OptionsT:
    try:
        return model.parse({**source.options, **given})
    except InputError as error:
        if error.fault.field not in source.options.keys() - given.keys():
            raise
        with data.named_in_errors():
            raise


def _read_responses(responses: Input, report: bool) -> Validated:
    with responses.named_in_errors():
        source = responses.open()
        if source.layout != "responses":
            raise InputError(
                f"was read as {source.layout}, and must have one row a response; "
                "name a column of its values, as with --responses-column reward=NAME"
            )
        return source.read(report)
