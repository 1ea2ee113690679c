"""Parses a request's options, and chooses the task that its body starts as."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from http import HTTPStatus
from typing import Any, Self, TypeAlias

import msgspec
from starlette.exceptions import HTTPException

from nashduel_service import pipeline
from nashduel_service.api.admission import Admission, check_size
from nashduel_service.api.formats import JSON, JSON_WRITER, Envelope, Reply, Writer
from nashduel_service.api.scheduler import PoolName, Task
from nashduel_service.api.tasks import PipelineTask, SmallRequest, join_answers
from nashduel_service.data.budget import check_limit
from nashduel_service.engine.engine import Engine
from nashduel_service.judges.scheduler import JudgeScheduler
from nashduel_service.operations.common.operation import Operation, WholeOperation
from nashduel_service.pipeline.job import Job
from nashduel_service.readers.arrow_limits import measure
from nashduel_service.readers.chunks import Chunks, arrow_chunks, json_chunks
from nashduel_service.readers.json_prompts import (
    count_values,
    decode_options,
    read_prompts,
    split_request,
)
from nashduel_service.readers.json_split import split_large_request

Intake: TypeAlias = Callable[[bytes, Envelope], Task]
"""Makes a request's first task. It runs on the event loop, so it parses only short bodies."""

_SMALL_BYTES, _SMALL_PROMPTS, _MEDIUM_BYTES = 2**15, 256, 2**20
# Reserved for each prompt's result.
_RESULT_BYTES = 2**10


def operation_intake(
    engine: Engine,
    operation: Operation[Any],
    admission: Admission,
    judge: JudgeScheduler | None = None,
) -> Intake:
    """Small JSON requests are batched with others. The rest run the pipeline alone."""
    limits = admission.limits
    # No prompt in a body of this size can have too many values.
    small_bytes = min(_SMALL_BYTES, limits.prompt_values)

    def job_of(given: dict[str, Any], envelope: Envelope) -> Job:
        options = operation.schema.options.parse(envelope.options(given))
        encode = envelope.writer.encode
        return Job(
            engine, operation, options, judge, limits, encode=lambda x: (encode(x), x.summary)
        )

    @lru_cache(256)
    def shared_job(given: bytes, envelope: Envelope) -> Job:
        """Requests with the same options get the same job, which is their batch key."""
        return job_of(msgspec.json.decode(given), envelope)

    def bulk(job: Job, chunks: Callable[[], Chunks], writer: Writer, size: int, count: int) -> Task:
        """A pipeline of its own for `count` prompts. The body is first cut up on the worker."""

        def steps() -> pipeline.Steps:
            yield from pipeline.run(job, *chunks())

        # Learning a prior can take seconds, however small the request.
        pool = "large" if job.learns_prior else _pool_by_size(size)
        reply, size = partial(join_answers, writer), size + _RESULT_BYTES * count
        return PipelineTask(admission, steps(), reply, pool, size, job.kernel_key)

    def open_bulk(body: bytes, envelope: Envelope) -> Task:
        if not envelope.arrow_body:
            prompts, given = split_large_request(body, limits.prompts)
            chunks = partial(json_chunks, prompts, limits)
            return bulk(job_of(given, envelope), chunks, envelope.writer, len(body), len(prompts))
        job, (rows, size) = job_of({}, envelope), measure(body)
        check_limit(rows, limits.prompts, "prompts")
        check_size(size, limits.body_bytes, "once decompressed, a body")
        chunks = partial(arrow_chunks, body, limits)
        return bulk(job, chunks, envelope.writer, max(size, len(body)), rows)

    def intake(body: bytes, envelope: Envelope) -> Task:
        if len(body) > small_bytes or envelope.arrow_body:
            return OpenBody(len(body), partial(open_bulk, body, envelope))
        prompts, given = split_request(body, limits.prompts)
        job = shared_job(msgspec.json.encode(given), envelope)
        batchable = envelope.writer is JSON_WRITER and not job.options.whole_input_option
        if batchable and 0 < len(prompts) <= _SMALL_PROMPTS:
            return SmallRequest(admission, job, len(body) + _RESULT_BYTES * len(prompts), prompts)
        chunks = partial(json_chunks, prompts, limits)
        return bulk(job, chunks, envelope.writer, len(body), len(prompts))

    return intake


def whole_operation_intake(
    engine: Engine, operation: WholeOperation[Any], admission: Admission
) -> Intake:
    limits = admission.limits

    def open_whole(body: bytes, envelope: Envelope) -> Task:
        if envelope.arrow_body:
            raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "this endpoint takes only JSON")
        prompts: Sequence[msgspec.Raw] = ()
        if operation.combine:
            prompts, given = split_large_request(body, limits.prompts)
            # The prompts are all held at once, so the limit of one prompt applies to the body.
            check_limit(count_values(body), limits.prompt_values, "names, numbers and lists")
        else:
            given = decode_options(body)
        options = operation.options.parse(envelope.options(given))
        read = partial(read_prompts, prompts, report=False) if operation.combine else lambda: None
        return PipelineTask(
            admission,
            pipeline.run_whole(engine, operation, options, read, limits),
            lambda results: Reply([results[0].model_dump_json().encode()], JSON),
            _pool_by_size(len(body)),
            len(body) + _RESULT_BYTES * len(prompts),
            id(operation),
        )

    return lambda body, envelope: OpenBody(len(body), partial(open_whole, body, envelope))


@dataclass
class OpenBody(Task):
    """A first look at a large body, so that a refusal need not wait behind large work."""

    size: int
    open: Callable[[], Task]
    pool: PoolName = "opening"

    def run(self, others: Sequence[Self]) -> Sequence[Task]:
        return [self.open()]


def _pool_by_size(size: int) -> PoolName:
    """Where a body of so many bytes is parsed, unless it can be batched."""
    return "medium" if size <= _MEDIUM_BYTES else "large"
