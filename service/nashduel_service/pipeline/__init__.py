"""The one order in which every input is handled: read, validate, check, judge, solve, describe.

REST, the command line, Python and Ray all call this module. A front end supplies functions that
each read and validate a chunk of prompts. The pipeline is a generator, which yields:

- a `Cost`, once a request is known to be within its limits, so that it can move to the right pool;
- a `PendingJudgement`, which the caller waits for in its own way before it continues;
- the answer for each chunk, in the input's order.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, TypeAlias

from nashduel_service.activity import doing
from nashduel_service.data.batch import Batch
from nashduel_service.data.budget import Cost, costs_of
from nashduel_service.data.labellers import without_labellers
from nashduel_service.data.spool import Spool
from nashduel_service.data.validate import Validated
from nashduel_service.engine.buckets import COMPILATION_CELLS, width_for
from nashduel_service.engine.engine import Engine
from nashduel_service.engine.settings import JobHints
from nashduel_service.engine.threads import map_in_order
from nashduel_service.judges.queries import Judgement, ask_judges
from nashduel_service.judges.scheduler import PendingJudgement
from nashduel_service.operations.common.answer import Answer, Part
from nashduel_service.operations.common.operation import WholeOperation
from nashduel_service.operations.common.panel import with_preferences
from nashduel_service.operations.common.prior import with_learned_prior
from nashduel_service.operations.labellers import cost_of_study, find_flagged
from nashduel_service.pipeline.checks import Read, check_in_turn, check_limits
from nashduel_service.pipeline.job import Job
from nashduel_service.ragged import Segments
from nashduel_service.schemas.options import Parameters
from nashduel_service.schemas.results import Summary
from nashduel_service.schemas.settings import Limits

Steps: TypeAlias = Generator[Cost | PendingJudgement | Any, None, None]

# The matrix cells that are tallied and solved at once.
_CELLS_A_BATCH = 2**18
# The cells of a file that are judged at once. A query takes a hundred times its answer's memory.
_CELLS_A_JUDGEMENT = 2**15
# With larger prompts, chunks that are solved side by side would take too much memory.
_PARALLEL_RESPONSES = 128
_CHUNKS_READ_AHEAD = 2
_PROGRESS_SECONDS = 0.2


def run(job: Job, reads: Iterable[Read], parallel_reads: bool = False) -> Steps:
    """Take an input through every step. The module's docstring lists what is yielded.

    Raises:
        InputError: For a bad prompt, unless errors are reported, or a request beyond its limits.
    """
    if job.limits is None:
        yield from run_checked(*_plan_for_size(job, check_in_turn(job, reads, parallel_reads)))
        return
    chunks, cost = check_limits(job, job.limits, list(reads), parallel_reads)
    yield cost
    job = replace(job, engine=job.engine.for_job(JobHints(bulk=cost.cells > COMPILATION_CELLS)))
    parallel = parallel_reads and cost.responses <= _PARALLEL_RESPONSES
    yield from run_checked(job, chunks, parallel)


def run_checked(job: Job, chunks: Iterable[Validated], parallel: bool = True) -> Steps:
    """The steps after `check`. A request's `chunks` must allow more than one iteration."""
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
            operation = yield from job.operation.with_judge_answers(
                (x.batch for x in group), options
            )
            solve = partial(_solve, replace(job, operation=operation), judgement)
            yield from map_in_order(solve, group, parallel and not job.operation.on_batch)


def run_whole(
    engine: Engine,
    operation: WholeOperation[Any],
    options: Parameters,
    read: Callable[[], Any],
    limits: Limits | None,
) -> Steps:
    """The steps of an operation with one result, which is yielded last.

    `read` gives validated prompts, a table that is already combined, or None if there is no input.
    """
    data, dropped, cost = read(), None, Cost()
    if isinstance(data, Validated) and operation.combine:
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
        data = operation.combine(options, data)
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


def _plan_for_size(job: Job, chunks: Iterator[Validated]) -> tuple[Job, Iterable[Validated]]:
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
