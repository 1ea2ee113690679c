"""The one order in which every input is handled: read, validate, admit, judge, solve, describe.

REST, the command line, Python and Ray all call this module. A front end supplies functions that
each read and validate a chunk of prompts. The pipeline is a generator, which yields:

- a `Cost`, once a request is known to be within its limits, so that it can move to the right pool;
- a `PendingJudgement`, which the caller waits for in its own way before it continues;
- the answer for each chunk, in the input's order.
"""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from nashduel_service.activity import doing
from nashduel_service.data import needs
from nashduel_service.data.batch import Batch
from nashduel_service.data.budget import VALUES_KEPT, Cost, Held, costs_of
from nashduel_service.data.labellers import without_labellers
from nashduel_service.data.spool import Spool
from nashduel_service.data.validate import Validated
from nashduel_service.engine.buckets import COMPILATION_CELLS, width_for
from nashduel_service.engine.engine import Engine
from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.engine.settings import JobHints
from nashduel_service.engine.threads import map_in_order
from nashduel_service.errors import InputError
from nashduel_service.judges import admission as judging
from nashduel_service.judges.queries import Judgement, ask_judges
from nashduel_service.judges.scheduler import JudgeScheduler, PendingJudgement
from nashduel_service.operations.common.answer import Answer, Part
from nashduel_service.operations.common.operation import Operation, WholeOperation
from nashduel_service.operations.common.panel import with_preferences
from nashduel_service.operations.common.prior import with_learned_prior
from nashduel_service.operations.labellers import cost_of_study, find_flagged
from nashduel_service.ragged import Segments
from nashduel_service.schemas.options import Options, Parameters
from nashduel_service.schemas.results import Summary
from nashduel_service.schemas.settings import Limits

Read: TypeAlias = Callable[[], Validated]
"""Parses and validates a chunk of prompts, which it numbers from 0."""
Steps: TypeAlias = Generator[Cost | PendingJudgement | Any, None, None]

# The matrix cells that are tallied and solved at once.
_CELLS_A_BATCH = 2**18
# The cells of a file that are judged at once. A query takes a hundred times its answer's memory.
_CELLS_A_JUDGEMENT = 2**15
# With larger prompts, chunks that are solved side by side would take too much memory.
_PARALLEL_RESPONSES = 128
_CHUNKS_READ_AHEAD = 2
_PROGRESS_SECONDS = 0.2


@dataclass(frozen=True, eq=False)
class Job:
    """An operation with its options, and what the front end provides for it."""

    engine: Engine
    operation: Operation[Any]
    options: Options
    judge: JudgeScheduler | None = None
    limits: Limits | None = None
    """A request has limits, and is checked whole before any of it is solved. A file streams."""
    extra_needs: Sequence[needs.Need] = ()
    encode: Callable[[Answer], Any] = lambda answer: answer
    """Applied to each answer on the thread that solved it. The pipeline yields its result."""
    dropped_labellers: list[str] | None = None
    """Those whom `drop_flagged` has left out of a request."""

    @property
    def reports_errors(self) -> bool:
        return self.options.on_error == "report"

    @property
    def tests_misfit(self) -> bool:
        return getattr(self.options, "misfit", False)

    @property
    def learns_prior(self) -> bool:
        return getattr(self.options, "learn_prior", False)

    @property
    def held_whole_for(self) -> str | None:
        """What needs all of a request's prompts in memory at once, if anything does."""
        if self.tests_misfit:
            return "one misfit test"
        return "drop_flagged" if self.options.drop_flagged else None

    @cached_property
    def kernel_key(self) -> Hashable:
        """Equal for jobs that compile the same kernels. A number counts only as zero or not."""
        choices = (value if isinstance(value, str) else bool(value) for _, value in self.options)
        return self.operation.schema.name, *choices


def run(job: Job, reads: Iterable[Read], parallel_reads: bool = False) -> Steps:
    """Take an input through every step. The module's docstring lists what is yielded.

    Raises:
        InputError: For a bad prompt, unless errors are reported, or a request beyond its limits.
    """
    if job.limits is None:
        yield from run_admitted(*_sized_up(job, _admit_in_turn(job, reads, parallel_reads)))
        return
    chunks, cost = _check_limits(job, job.limits, list(reads), parallel_reads)
    yield cost
    job = replace(job, engine=job.engine.for_job(JobHints(bulk=cost.cells > COMPILATION_CELLS)))
    parallel = parallel_reads and cost.responses <= _PARALLEL_RESPONSES
    yield from run_admitted(job, chunks, parallel)


def admit(job: Job, prompts: Validated) -> Validated:
    """Mark the prompts that the judge will compare, and find those that lack a needed field."""
    # A request's faults are all collected, so that its first bad prompt is the one named.
    report = job.reports_errors or job.limits is not None
    required = job.operation.needs(job.options)
    if job.operation.judges_responses(job.options):
        longest = job.limits.text_length if job.limits else None
        lists_refused = "refused" in job.operation.vectors
        prompts = judging.take(
            job.judge, prompts, job.options, required, report, longest, lists_refused
        )
    return needs.require(prompts, [*job.extra_needs, *required], report)


def costs(job: Job, batch: Batch, requests: Segments) -> list[Cost]:
    """The cost of each request whose admitted prompts make up `batch`."""
    operation, options = job.operation, job.options
    drawn_bytes = operation.drawn_bytes(batch, options) if operation.drawn_bytes else None
    work, judge_calls = operation.work(options), None
    if batch.for_judge.any():
        work += judging.work(job.judge, options)
        judge_calls = judging.calls(job.judge, batch, options)
    found = costs_of(batch, requests, work, drawn_bytes, judge_calls)
    if own := operation.own_cost(batch, options):
        found = [x + own.of(rows) for x, rows in zip(found, requests.slices(), strict=True)]
    return found


def run_admitted(job: Job, chunks: Iterable[Validated], parallel: bool = True) -> Steps:
    """The steps after `admit`. A request's `chunks` must allow more than one iteration."""
    with ExitStack() as stack:
        options: Any = job.options
        if options.drop_flagged and job.limits:  # a file has been read without them
            whole = Validated.concatenate(list(chunks))
            whole, dropped = _drop_flagged(job.engine, whole, options)
            job, chunks = replace(job, dropped_labellers=dropped), [whole]
        if job.learns_prior:
            # A file may be a pipe, so it is read once and its chunks wait on disk.
            chunks = chunks if job.limits else stack.enter_context(closing(Spool(chunks)))
            with doing("Learning the prior"):
                options = with_learned_prior(job.engine, options, (x.batch for x in chunks))
            job = replace(job, options=options)
        if job.tests_misfit:
            chunks = [Validated.concatenate(list(chunks))]

        for group in _judged_together(job, chunks):
            judgement = yield from ask_judges(job.judge, group, options)
            operation = yield from job.operation.consulted((x.batch for x in group), options)
            solve = partial(_solve, replace(job, operation=operation), judgement)
            yield from map_in_order(solve, group, parallel and not job.operation.watch)


def run_whole(
    engine: Engine,
    operation: WholeOperation[Any],
    options: Parameters,
    read: Callable[[], Any],
    limits: Limits | None,
) -> Steps:
    """The steps of an operation with one result, which is yielded last.

    `read` gives validated prompts, a table that is already pooled, or None if there is no input.
    """
    data, dropped, cost = read(), None, Cost()
    if isinstance(data, Validated) and operation.pool:
        if limits:
            (cost,) = costs_of(data.batch, Segments.whole(len(data.batch)))
            cost.check(limits)
            drops_flagged = getattr(options, "drop_flagged", False)
            if drops_flagged or operation.studies_labellers:
                cost += cost_of_study(options, data.batch, limits)
            yield cost
            if drops_flagged:
                data, dropped = _drop_flagged(engine, data, options)
                data = operation.after_dropping(options, data, dropped)
        data = operation.pool(options, data)
    if limits:
        solving = operation.cost(options, data, limits)
        solving.check(limits, field=None)
        yield max(solving, cost, key=attrgetter("memory"))
    with doing("Solving"):
        result = operation.run(engine, options, data)
    yield result if dropped is None else result.model_copy(update={"dropped_labellers": dropped})


def blocking(steps: Steps, progress: Callable[[float], None] = lambda _: None) -> Iterator[Any]:
    """The answers alone, for a caller that can block. `progress` takes a judgement's share done."""
    with closing(steps):
        for step in steps:
            if isinstance(step, PendingJudgement):
                asked = max(len(step.awaited), 1)
                while wait([step.done], _PROGRESS_SECONDS).not_done:
                    progress(1 - len(step.awaited) / asked)
            elif not isinstance(step, Cost):
                yield step


def _drop_flagged(engine: Engine, prompts: Validated, options: Any) -> tuple[Validated, list[str]]:
    """A request's prompts without the flagged labellers' votes, and those labellers' names."""
    names = find_flagged(engine, prompts, options.unranked)
    return prompts._replace(batch=without_labellers(prompts.batch, names)), names


def _admit_in_turn(
    job: Job, reads: Iterable[Read], parallel: bool, start: int = 0
) -> Generator[Validated, None, None]:
    """Read and admit each chunk. Its prompts and faults are renumbered to count from `start`."""

    def read_and_admit(read: Read) -> Validated:
        stop_if_abandoned()
        return admit(job, read())

    try:
        for prompts in map_in_order(read_and_admit, reads, parallel):
            if prompts.faults and not job.reports_errors:
                raise InputError(prompts.faults[0])
            yield prompts.at(start + np.arange(prompts.size))
            start += prompts.size
    except InputError as error:
        if error.fault.prompt is None:
            raise
        fault = replace(error.fault, prompt=start + error.fault.prompt)
        raise InputError(fault, error.source) from None


def _sized_up(job: Job, chunks: Iterator[Validated]) -> tuple[Job, Iterable[Validated]]:
    """Read ahead a little. If the input ends there, the engine plans for few compilations."""
    first: list[Validated] = []
    cells = responses = 0
    for chunk in chunks:
        first.append(chunk)
        cells += int((chunk.batch.sizes**2).sum())
        responses = int(chunk.batch.sizes.max(initial=responses))
        if cells > COMPILATION_CELLS or len(first) > _CHUNKS_READ_AHEAD:
            return job, chain(first, chunks)
    return replace(job, engine=job.engine.for_job(JobHints(width=width_for(responses)))), first


@dataclass(frozen=True)
class _RequestChunks:
    """The chunks that were kept, followed by the rest, which each iteration reads again."""

    kept: list[Validated]
    read_rest: Callable[[], Iterator[Validated]]
    count: int

    def __iter__(self) -> Iterator[Validated]:
        return chain(self.kept, self.read_rest())

    def __len__(self) -> int:
        return self.count


def _check_limits(
    job: Job, limits: Limits, reads: list[Read], parallel: bool
) -> tuple[_RequestChunks, Cost]:
    """Read a whole request, and refuse it as soon as its cost so far exceeds a limit."""
    kept: list[Validated] = []
    total, held = Cost(), Held()
    with closing(_admit_in_turn(job, reads, parallel)) as chunks:
        for prompts in chunks:
            (cost,) = costs(job, prompts.batch, Segments.whole(len(prompts.batch)))
            total += replace(cost, values=prompts.batch.values)
            if job.options.drop_flagged:
                total += cost_of_study(job.options, prompts.batch, limits)
            total.check(limits)
            if job.held_whole_for:
                held += Held.of(prompts.batch, job.options.unranked)
                held.check(limits, job.held_whole_for)
            if total.values <= VALUES_KEPT or not kept:
                kept.append(prompts)
    start = sum(prompts.size for prompts in kept)
    read_rest = partial(_admit_in_turn, job, reads[len(kept) :], parallel, start)
    return _RequestChunks(kept, read_rest, len(reads)), total


def _judged_together(job: Job, chunks: Iterable[Validated]) -> Iterable[Iterable[Validated]]:
    """A request's queries all go out at once. A file's go a few at a time, to bound the memory."""
    if job.limits or job.tests_misfit or not (job.judge or job.operation.asks_judge(job.options)):
        return [chunks]
    return ([part] for chunk in chunks for part in chunk.split(_CELLS_A_JUDGEMENT))


@doing("Solving")
def _solve(job: Job, judgement: Judgement, prompts: Validated) -> Any:
    operation, options = job.operation, job.options
    if job.limits:
        prompts = judgement.require_verdicts(prompts, job.reports_errors)

    def solve(batch: Batch) -> tuple[Part, Summary]:
        judged = with_preferences(job.engine, judgement, batch, options)
        part, (summary,) = operation.run(
            job.engine, judged.batch, Segments.whole(len(batch)), options
        )
        return judged.describe(part, summary)

    parts, (first, *others) = zip(*map(solve, prompts.batch.split(_CELLS_A_BATCH)), strict=True)
    summary = sum(others, first)
    summary.failed, summary.dropped_labellers = len(prompts.faults), job.dropped_labellers
    summary.dropped_rows += prompts.dropped_rows
    answer = Answer(parts, prompts.faults, summary, operation.tabulate)
    if operation.test_together and job.tests_misfit:
        with doing("Testing the misfit"):
            batch = with_preferences(job.engine, judgement, prompts.batch, options).batch
            answer = operation.test_together(job.engine, batch, answer, options)
    return job.encode(answer)
