"""Checks that prompts have what their operation needs, and that a request is within its limits."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TypeAlias

import numpy as np

from nashduel_service.data import needs
from nashduel_service.data.batch import Batch
from nashduel_service.data.budget import VALUES_KEPT, Cost, Held, costs_of
from nashduel_service.data.validate import Validated
from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.engine.threads import map_in_order
from nashduel_service.errors import InputError
from nashduel_service.judges import admission as judging
from nashduel_service.operations.labellers import cost_of_study
from nashduel_service.pipeline.job import Job
from nashduel_service.ragged import Segments
from nashduel_service.schemas.settings import Limits

Read: TypeAlias = Callable[[], Validated]
"""Parses and validates a chunk of prompts, which it numbers from 0."""


def check(job: Job, prompts: Validated) -> Validated:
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
    """The cost of each request whose checked prompts make up `batch`."""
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


def check_in_turn(
    job: Job, reads: Iterable[Read], parallel: bool, start: int = 0
) -> Generator[Validated, None, None]:
    """Read and check each chunk. Its prompts and faults are renumbered to count from `start`."""

    def read_and_check(read: Read) -> Validated:
        stop_if_abandoned()
        return check(job, read())

    try:
        for prompts in map_in_order(read_and_check, reads, parallel):
            if prompts.faults and not job.reports_errors:
                raise InputError(prompts.faults[0])
            yield prompts.at(start + np.arange(prompts.size))
            start += prompts.size
    except InputError as error:
        if error.fault.prompt is None:
            raise
        fault = replace(error.fault, prompt=start + error.fault.prompt)
        raise InputError(fault, error.source) from None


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


def check_limits(
    job: Job, limits: Limits, reads: list[Read], parallel: bool
) -> tuple[_RequestChunks, Cost]:
    """Read a whole request, and refuse it as soon as its cost so far exceeds a limit."""
    kept: list[Validated] = []
    total, held = Cost(), Held()
    with closing(check_in_turn(job, reads, parallel)) as chunks:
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
    read_rest = partial(check_in_turn, job, reads[len(kept) :], parallel, start)
    return _RequestChunks(kept, read_rest, len(reads)), total
