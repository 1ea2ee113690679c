"""What an operation is made of, and how it is computed on a batch of prompts."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from nashduel_service.data.batch import Batch, Carried
from nashduel_service.data.budget import Cost, OwnCost
from nashduel_service.data.needs import PREFERENCES, Need, distinct_names
from nashduel_service.data.tally import Tally, tally
from nashduel_service.data.validate import Validated
from nashduel_service.data.vectors import vector
from nashduel_service.engine.engine import Engine
from nashduel_service.operations.common import copies
from nashduel_service.operations.common.answer import Answer, Part, Tabulate
from nashduel_service.operations.common.columns import Column, Columns, Lists
from nashduel_service.operations.common.padded import PaddedBatch, estimate_vectors
from nashduel_service.ragged import Flags, Floats, Ints, Segments
from nashduel_service.schemas.catalogue import OperationSchema
from nashduel_service.schemas.estimates import EstimateOptions, Prior
from nashduel_service.schemas.options import Options, Parameters
from nashduel_service.schemas.results import Schema, Summary
from nashduel_service.schemas.settings import Limits

OptionsT = TypeVar("OptionsT", bound=Options)

Total: TypeAlias = Flags | Ints | Callable[[slice], Any]
"""A flag or a count for each prompt, to be summed; or what gives the total of some prompts."""


class Findings(NamedTuple):
    columns: Columns
    """The fields of the operation's result."""
    totals: Mapping[str, Total]
    """The fields of its summary."""

    def __or__(self, other: "Findings") -> "Findings":
        return Findings({**self.columns, **other.columns}, {**self.totals, **other.totals})


@dataclass(frozen=True)
class Operation(Generic[OptionsT]):
    """An operation with a result for each prompt."""

    schema: OperationSchema[OptionsT]
    solve: Callable[[PaddedBatch, OptionsT], Any]
    """Calls kernels on a padded batch, and returns any tree of their answers."""
    describe: Callable[[Any, Batch], Findings]
    """Names those answers, which arrive unpadded, as flat NumPy arrays."""
    vectors: tuple[str, ...] = ()
    """What `solve` finds in `PaddedBatch.vectors`. Policies are there as log-probabilities."""
    needs: Callable[[OptionsT], Sequence[Need]] = lambda _: [PREFERENCES, distinct_names]
    """What a prompt must have."""
    work: Callable[[OptionsT], float] = lambda _: 1.0
    """The cost of a prompt, relative to `analyze`. Steps and draws raise it."""
    examples: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Request bodies for the published schema, by name. Without any, all forms of prompt serve."""
    warm_options: Sequence[Mapping[str, Any]] = ()
    """Common options that need other kernels than the examples do, for the service's warm-up."""
    warm_request: Callable[[int], Mapping[str, Any]] | None = None
    """Likewise a request body with so many responses, if some kernels need other prompts."""
    matrices: Callable[[Batch], Mapping[str, Floats]] = lambda _: {}
    """Square matrices that `solve` also finds there."""
    drawn_bytes: Callable[[Batch, OptionsT], Ints] | None = None
    """A bound on the memory of each prompt's draws, which can be far longer than the prompt."""
    keeps_copies: bool = False
    """Whether equal texts stay apart, as the draws of a group do. Otherwise they count once."""
    tabulate: Tabulate | None = None
    test_together: Callable[[Engine, Batch, Answer, OptionsT], Answer] | None = None
    """With the option `misfit`, adds to the answer a test of all the input's prompts at once."""
    on_batch: Callable[[Engine, Batch, Tally, Columns], None] | None = None
    """Sees each batch with its results, as a report needs to."""

    def judges_responses(self, options: OptionsT) -> bool:
        """Whether a judge, if there is one, should compare the responses."""
        return True

    def asks_judge(self, options: OptionsT) -> bool:
        """Whether it has questions of its own for a judge, for `with_judge_answers`."""
        return False

    def with_judge_answers(
        self, batches: Iterable[Batch], options: OptionsT
    ) -> Generator[Any, None, Self]:
        """Yields what to wait for, and returns the operation with the answers for these batches."""
        yield from ()
        return self

    def own_cost(self, batch: Batch, options: OptionsT) -> OwnCost | None:
        """Of any work beside the prompts' preferences."""
        return None

    def run(
        self, engine: Engine, batch: Batch, requests: Segments, options: OptionsT
    ) -> tuple[Part, list[Summary]]:
        """Tally, solve and describe a batch of checked prompts.

        Args:
            engine: Runs the kernels.
            batch: The prompts.
            requests: How many of them belong to each request, in order.
            options: Those of every request.

        Returns:
            The result columns of the whole batch, and one summary for each request.
        """
        given, batch = batch, batch if self.keeps_copies else copies.merged(batch)
        counted = tally(batch, options.unranked)
        solved = engine.map_prompts(
            lambda chunk: self.solve(PaddedBatch(engine, chunk, options), options),
            batch.responses.segments,
            counted.wins,
            {name: vector(batch, name) for name in self.vectors}
            | estimate_vectors(batch, counted, options),
            matrices=self.matrices(batch),
        )
        findings = self.describe(solved, batch)
        columns = {
            "id": batch.ids,
            "responses": per_response(batch.responses.values, batch),
            "coverage": counted.coverage,
            "order_bias": counted.order_bias,
            **findings.columns,
        }
        if self.on_batch:
            self.on_batch(engine, batch, counted, columns)
        totals: dict[str, Total] = {
            "prompts": np.ones(len(batch), bool),
            "could_show_cycle": counted.could_show_cycle,
            "could_disagree": counted.could_disagree,
            "dropped_rows": counted.dropped_rows,
            **findings.totals,
        }
        if isinstance(options, EstimateOptions) and options.learn_prior:
            totals["prior"] = lambda _: Prior(spread=options.spread or 1, means=options.means or {})
        summaries = map(self.schema.summary.model_validate, add_up(totals, requests))
        carried = _carried_columns(given) if self.tabulate else {}
        return Part(batch.index, copies.restored(columns, batch, given), carried), list(summaries)


def _carried_columns(batch: Batch) -> Columns:
    """What the batch carries for a table, less the texts that are its ids or names already."""
    shown = dict.fromkeys((Carried.PROMPT_ID, Carried.PROMPT_TEXT), batch.ids)
    shown[Carried.RESPONSE_TEXT] = batch.responses.values
    columns: dict[str, Column] = {}
    for name in Carried:
        if name in batch.carried and name is not Carried.BOTH_BAD:
            values = batch.carried_values(name)
            if not np.array_equal(values, shown.get(name, ())):
                columns[name.value] = per_response(values, batch) if name.of_responses else values
    return columns


def per_response(values: Column, batch: Batch) -> Lists:
    return Lists(values, batch.responses.segments)


def add_up(totals: Mapping[str, Total], requests: Segments) -> Iterator[dict[str, Any]]:
    """The totals of each run of prompts."""
    counts = {name: total for name, total in totals.items() if not callable(total)}
    others = [(name, total) for name, total in totals.items() if callable(total)]
    running = np.zeros((len(counts), 1 + len(requests.owner)), np.int64)
    np.cumsum(list(counts.values()), axis=1, dtype=np.int64, out=running[:, 1:])
    sums = (running[:, requests.ends] - running[:, requests.starts]).T.tolist()
    for summed, prompts in zip(sums, requests.slices(), strict=True):
        yield dict(zip(counts, summed, strict=True)) | {n: total(prompts) for n, total in others}


RequestT = TypeVar("RequestT", bound=Parameters)


def _with_votes_left(_: Parameters, prompts: Validated, __: list[str]) -> Validated:
    left = prompts.batch.voted | prompts.batch.has("probabilities")
    return prompts._replace(batch=prompts.batch.select(left.nonzero()[0]))


@dataclass(frozen=True)
class WholeOperation(Generic[RequestT]):
    """An operation with one result for its whole input, such as a leaderboard."""

    description: str
    options: type[RequestT]
    result: type[Schema]
    run: Callable[[Engine, RequestT, Any], Schema]
    """Takes the engine, the options, and what `combine` gave or else None."""
    cost: Callable[[RequestT, Any, Limits], Cost]
    """Of `run`. It takes the limits, to refuse in its own words."""
    examples: Mapping[str, Mapping[str, Any]]
    """Request bodies for the published schema, by name."""
    combine: Callable[[RequestT, Validated], Any] | None = None
    """Combines the prompts into one table, if the operation takes any."""
    after_dropping: Callable[[RequestT, Validated, list[str]], Validated] = _with_votes_left
    """Takes a request once the votes of the named labellers are gone, and gives what to combine."""
    studies_labellers: bool = False
    """Whether it costs a study of the labellers, as the option `drop_flagged` does."""
