"""What the scheduler's workers run: one request's pipeline, or a batch of small requests."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from nashduel_service import pipeline
from nashduel_service.api.admission import Admission
from nashduel_service.api.formats import JSON, JSON_WRITER, Reply, Writer
from nashduel_service.api.scheduler import PoolName, Task
from nashduel_service.data.batch import Batch
from nashduel_service.data.budget import VALUE_BYTES, Cost
from nashduel_service.data.validate import Validated
from nashduel_service.engine.buckets import width_for
from nashduel_service.errors import Fault, InputError
from nashduel_service.judges.scheduler import PendingJudgement
from nashduel_service.operations.common.answer import body_parts, json_lines
from nashduel_service.pipeline.checks import check, costs
from nashduel_service.pipeline.job import Job
from nashduel_service.ragged import Segments
from nashduel_service.readers.json_prompts import read_prompts

COMMON_WIDTH = 16
"""Prompts up to this size share a queue."""

_MAX_COST: dict[PoolName, Cost] = {
    "small": Cost(cells=2**14, drawn_bytes=2**17, responses=64),
    "medium": Cost(cells=2**20, drawn_bytes=2**22, responses=128),
}


class AwaitJudge(NamedTuple):
    """A request that waits on the event loop, and so occupies no worker."""

    pending: PendingJudgement
    then: Task
    size: int
    """The bytes to reserve meanwhile."""


@dataclass
class PipelineTask(Task):
    """Advances one request's pipeline until it ends, changes queue or waits for the judge."""

    admission: Admission
    steps: pipeline.Steps
    reply: Callable[[list[Any]], Reply]
    """Joins the pipeline's answers."""
    pool: PoolName
    size: int
    kernel_key: Hashable
    """What decides its kernels, apart from the size of its prompts."""
    cost: Cost = field(default_factory=Cost)
    """As far as it is known."""

    def __post_init__(self) -> None:
        self.queue_key = self.kernel_key, _width(self.cost)

    def run(self, others: Sequence[Self]) -> Sequence[Reply | Task | AwaitJudge]:
        # A request is judged before any of it is solved, so no return below loses an answer.
        answers = []
        with ExitStack() as memory:
            self._reserve(memory)
            for step in self.steps:
                if isinstance(step, PendingJudgement):
                    # The texts are now held twice: in the body, and in the queries.
                    return [AwaitJudge(step, self, 2 * self.size)]
                if not isinstance(step, Cost):
                    answers.append(step)
                elif moved := self._in_another_queue(step):
                    return [moved]
                else:
                    self.cost = step
                    self._reserve(memory)
            return [self.reply(answers)]

    def _in_another_queue(self, cost: Cost) -> Self | None:
        """The task to queue again, if it turns out to be large or to need wider kernels."""
        pool: PoolName = "large" if _pool_for(cost) == "large" else self.pool
        if self.pool == "large" or (pool == self.pool and _width(cost) == _width(self.cost)):
            return None
        return replace(self, pool=pool, cost=cost, size=self.size + VALUE_BYTES * cost.values)

    def _reserve(self, memory: ExitStack) -> None:
        """Large work waits for memory. The other pools' work is too small to matter."""
        memory.close()
        if self.pool == "large" and self.cost.memory:
            memory.enter_context(self.admission.computing(self.cost.memory))


class SmallRequest(Task):
    """Small requests with the same options, which are parsed, solved and encoded as one batch.

    Most of what one prompt costs is the same for a hundred. Each request still gets the answer, or
    the error, that it would have got alone.
    """

    pool = "small"

    def __init__(
        self, admission: Admission, job: Job, size: int, prompts: Sequence[msgspec.Raw]
    ) -> None:
        self.size, self._admission, self._job, self._prompts = size, admission, job, prompts
        self.queue_key, self.batch_key = (job.kernel_key, COMMON_WIDTH), job

    def run(self, others: Sequence[Self]) -> Sequence[Any]:
        tasks, job = [self, *others], self._job
        requests = Segments(np.array([len(task._prompts) for task in tasks]))
        prompts = list(chain.from_iterable(task._prompts for task in tasks))
        batch, faults, *_ = check(job, read_prompts(prompts, report=True))

        # From here on, a prompt is numbered by its place in its own request.
        owner = requests.owner[batch.index]
        batch = replace(batch, index=requests.place[batch.index])
        own_faults: list[list[Fault]] = [[] for _ in tasks]
        for fault in faults:
            place = int(requests.place[fault.prompt])
            own_faults[requests.owner[fault.prompt]].append(replace(fault, prompt=place))

        checked = Segments(np.bincount(owner, minlength=len(tasks)))
        each = zip(tasks, costs(job, batch, checked), checked.slices(), strict=True)
        outcomes = [
            task._leave_batch(cost, own_faults[number], batch, rows)
            for number, (task, cost, rows) in enumerate(each)
        ]
        staying = np.array([outcome is None for outcome in outcomes])
        if not staying.all():
            batch = batch.select(np.flatnonzero(staying[owner]))
        replies = iter(_solve_together(job, batch, checked.lengths[staying]))
        return [outcome or next(replies) for outcome in outcomes]

    def _leave_batch(self, cost: Cost, faults: list[Fault], batch: Batch, rows: slice) -> Any:
        """None if its `rows` can be solved with the rest of `batch`, or its error or next task."""
        job = self._job
        if faults and not job.reports_errors:
            return InputError(faults[0])
        try:
            cost.check(self._admission.limits)
        except InputError as error:
            return InputError(error.fault)
        pool, width = _pool_for(cost), _width(cost)
        batchable = pool == "small" and not faults and not (cost.judged or cost.judge_calls)
        if batchable and width == COMMON_WIDTH:
            return None
        own = batch.select(np.arange(rows.start, rows.stop))
        if batchable:
            return WideRequest(job, self.size, own, width)
        # A judge's queries are hashed and its verdicts solved outside the busiest queue.
        pool = "medium" if pool == "small" else pool
        steps = pipeline.run_checked(job, [Validated(own, faults)])
        reply = partial(join_answers, JSON_WRITER)
        return PipelineTask(self._admission, steps, reply, pool, self.size, job.kernel_key, cost)


class WideRequest(Task):
    """A small request with larger prompts, already parsed. It waits in the queue for its width."""

    pool = "small"

    def __init__(self, job: Job, size: int, batch: Batch, width: int) -> None:
        self.size, self._job, self._batch = size, job, batch
        self.queue_key, self.batch_key = (job.kernel_key, width), job

    def run(self, others: Sequence[Self]) -> Sequence[Reply]:
        batches = [task._batch for task in (self, *others)]
        lengths = np.array(list(map(len, batches)))
        return _solve_together(self._job, Batch.concatenate(batches), lengths)


def _solve_together(job: Job, batch: Batch, lengths: Any) -> list[Reply]:
    """The reply to each request. `lengths` has the number of each one's prompts in `batch`."""
    if not len(lengths):
        return []
    requests = Segments(lengths)
    part, summaries = job.operation.run(job.engine, batch, requests, job.options)
    lines = json_lines(part).splitlines()
    return [
        Reply.of([b"".join(body_parts([b",".join(lines[own])], summary))], JSON, summary)
        for own, summary in zip(requests.slices(), summaries, strict=True)
    ]


def join_answers(writer: Writer, answers: list[Any]) -> Reply:
    """The reply from the encoded results and the summary of each chunk."""
    encoded, (first, *others) = zip(*answers, strict=True)
    summary = sum(others, first)
    return Reply.of(writer.join(encoded, summary), writer.media_type, summary)


def _pool_for(cost: Cost) -> PoolName:
    """The quickest pool that may do so much work."""
    for pool, most in _MAX_COST.items():
        quick = cost.cells <= most.cells and cost.responses <= most.responses
        if quick and cost.drawn_bytes <= most.drawn_bytes:
            return pool
    return "large"


def _width(cost: Cost) -> int:
    return COMMON_WIDTH if cost.responses <= COMMON_WIDTH else width_for(cost.responses)
