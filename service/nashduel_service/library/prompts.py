"""Streams an input through an operation that has a result for each prompt."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nashduel_service import pipeline
from nashduel_service.data.join import ResponseTable
from nashduel_service.data.join_samples import SampleTable
from nashduel_service.data.validate import Validated
from nashduel_service.engine.engine import Engine
from nashduel_service.judges.files import NEEDS_TEXTS, open_for, without_votes
from nashduel_service.judges.scheduler import JudgeScheduler
from nashduel_service.library.inputs import Input, parse_options, read_responses, read_samples
from nashduel_service.library.labellers import without_flagged
from nashduel_service.operations.common.answer import Answer
from nashduel_service.operations.common.operation import Operation
from nashduel_service.operations.diversity import DIVERSITY
from nashduel_service.pipeline.job import Job
from nashduel_service.readers.layouts.roles import ColumnNames
from nashduel_service.readers.sources import LazyChunk, Source
from nashduel_service.schemas.options import Options, refuse
from nashduel_service.schemas.settings import EncoderSettings


def stream_on(
    engine: Engine,
    operation: Operation[Any],
    data: Input,
    options: Mapping[str, Any],
    responses: Input | None = None,
    scheduler: JudgeScheduler | None = None,
    samples: Mapping[str, Input] | None = None,
) -> tuple[Iterator[Answer], Source]:
    """One answer for each chunk of the input, in its order, computed as they are taken.

    `options` override those of a saved request. `responses` has one row a response. With a
    `scheduler`, its judge compares the input's texts. `samples` has a file of samples for each of
    the fields `baseline_texts` and `samples` that is to be filled.
    """
    if operation.tabulate or samples:
        data = replace(data, keeps_texts=True)
    with data.named_in_errors():
        source = open_for(scheduler.judge, data.shards, data.reading) if scheduler else data.open()
    source.judge = scheduler.judge.name if scheduler else None
    parsed = parse_options(operation.schema.options, options, source, data)
    if parsed.drop_flagged:
        if scheduler:
            refuse("drop_flagged", "the model's verdicts replace the votes; remove one of the two")
        data = without_flagged(engine, data, parsed.unranked)
        with data.named_in_errors():
            source = data.open()
    tables: list[ResponseTable | SampleTable] = []
    if responses:
        tables.append(read_responses(responses, parsed.on_error == "report"))
    tables += (read_samples(*given) for given in (samples or {}).items())
    for table in tables:
        source.summary.warnings += table.warnings
    return _answers(file_job(engine, operation, parsed, scheduler), data, source, tables), source


def diversity_on(
    engine: Engine,
    data: Input,
    options: Mapping[str, Any],
    responses: Input | None,
    scheduler: JudgeScheduler | None,
    encoder: EncoderSettings,
    baseline: object = None,
    samples: object = None,
    samples_columns: ColumnNames | None = None,
) -> tuple[Iterator[Answer], Source]:
    """`stream_on` for `diversity`. `baseline` and `samples` are paths or frames of samples.

    They are read with `samples_columns` or, if `data` holds samples too, with its columns.
    """
    columns = samples_columns or (data.columns if samples is None else {})
    given = {"baseline_texts": baseline, "samples": samples}
    joined = {name: Input(x, columns, data.encoding) for name, x in given.items() if x is not None}
    operation = DIVERSITY.using(scheduler, encoder, samples_are_joined=samples is not None)
    # A table of responses is joined by name, and samples are only numbered.
    data = replace(data, samples=responses is None and samples is None)
    # Beside votes and a file of samples, a chat judge only says which response a sample gives.
    ranks = options.get("audit", True) and not (samples is not None and operation.scheduler)
    judge = scheduler if ranks else None
    return stream_on(engine, operation, data, options, responses, judge, joined)


def file_job(
    engine: Engine, operation: Operation[Any], options: Options, judge: JudgeScheduler | None
) -> Job:
    """A file has no limits. With a judge, each of its prompts must have texts."""
    return Job(engine, operation, options, judge, extra_needs=[NEEDS_TEXTS] if judge else [])


def _answers(
    job: Job, data: Input, source: Source, tables: Sequence[ResponseTable | SampleTable]
) -> Iterator[Answer]:
    def read(chunk: LazyChunk) -> Validated:
        return prepare(job, chunk(job.reports_errors), source, *tables)

    reads = (partial(read, chunk) for chunk in source.chunks(partial(data.progress, "Solving")))
    with data.named_in_errors():
        for answer in pipeline.blocking(
            pipeline.run(job, reads), partial(data.progress, "Judging")
        ):
            answer.summary.input = source.summary
            answer.summary.dropped_labellers = data.dropped_labellers
            yield replace(answer, faults=list(map(data.shards.reported, answer.faults)))
        for table in tables:
            table.warn_of_unused(source.summary.warn)
            if isinstance(table, SampleTable):
                source.summary.unused_baseline_prompts += table.unused_baseline_prompts


def prepare(
    job: Job, prompts: Validated, source: Source, *tables: ResponseTable | SampleTable | None
) -> Validated:
    """A chunk of a file, without its votes if a judge replaces them, and with `tables` joined."""
    if job.judge:
        prompts = without_votes(prompts, tabular=bool(source.columns))
    for table in filter(None, tables):
        prompts = table.join(prompts, job.reports_errors)
    return prompts
