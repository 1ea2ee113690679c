"""Feeds files and frames to the pipeline, for Python and the command line."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

from nashduel_service import pipeline
from nashduel_service.data.join import ResponseTable
from nashduel_service.data.join_samples import SampleTable
from nashduel_service.data.pool import Pool, pool_prompts
from nashduel_service.data.validate import Validated
from nashduel_service.engine.engine import Engine
from nashduel_service.errors import InputError
from nashduel_service.judges.files import NEEDS_TEXTS, open_for, without_votes
from nashduel_service.judges.scheduler import JudgeScheduler
from nashduel_service.operations.common.answer import Answer
from nashduel_service.operations.common.operation import Operation
from nashduel_service.operations.diversity import DIVERSITY
from nashduel_service.operations.labellers import LABELLERS, find_flagged, pool_crowd
from nashduel_service.operations.labellers.results import LabellersAnswer
from nashduel_service.operations.leaderboard import LEADERBOARD
from nashduel_service.operations.leaderboard.results import LeaderboardAnswer
from nashduel_service.pipeline import Job
from nashduel_service.readers.blocks import ReadOptions
from nashduel_service.readers.formats.unpack import STANDARD_INPUT
from nashduel_service.readers.layouts.roles import ColumnNames, Outcomes, Purpose, Selection
from nashduel_service.readers.pool_tables import extra_roles, pool_table
from nashduel_service.readers.shards import Shards
from nashduel_service.readers.sources import LazyChunk, Source
from nashduel_service.schemas.labellers import LabellersOptions
from nashduel_service.schemas.leaderboard import LeaderboardOptions
from nashduel_service.schemas.options import Options, Parameters, Unranked, refuse
from nashduel_service.schemas.settings import EncoderSettings

OptionsT = TypeVar("OptionsT", bound=Parameters)


@dataclass(frozen=True)
class Input:
    """Paths or a frame, and how to read them."""

    data: object
    columns: ColumnNames = field(default_factory=dict)
    encoding: str = "utf-8"
    progress: Callable[[str, float], None] = lambda *_: None
    """Takes a stage, and the share of it that is done."""
    purpose: Purpose = "votes"
    outcomes: Outcomes = field(default_factory=dict)
    keeps_texts: bool = False
    """Whether the output has the texts and messages."""
    keeps_labellers: bool = False
    """Whether the batches say who voted."""
    without_labellers: frozenset[str] = frozenset()
    """Whose votes to leave out."""
    samples: bool = False
    """Whether it may be a checkpoint's samples, with no preferences."""

    @cached_property
    def shards(self) -> Shards:
        return Shards(self.data)

    @property
    def reading(self) -> ReadOptions:
        chosen = Selection.of(self.columns, self.purpose, self.outcomes)
        chosen = replace(
            chosen,
            keeps_texts=self.keeps_texts,
            keeps_labellers=self.keeps_labellers,
            without_labellers=self.without_labellers,
            samples=self.samples,
        )
        return ReadOptions(chosen, self.encoding, advance=partial(self.progress, "Reading"))

    def open(self) -> Source:
        self.reading.selection.check_roles()
        blocks = self.shards.blocks(self.reading)
        return Source(
            blocks,
            len(self.shards.files),
            keeps_texts=self.keeps_texts,
            without_labellers=self.without_labellers,
        )

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if error.source:
                raise
            raise InputError(*self.shards.locate(error.fault)) from None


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
    parsed = _parse(operation.schema.options, options, source, data)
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
            if job.options.drop_flagged:
                answer.summary.dropped_labellers = sorted(data.without_labellers)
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


def rank_on(
    engine: Engine,
    data: Input,
    options: Mapping[str, Any],
    covariates: Sequence[str],
    cluster: str | None,
) -> tuple[LeaderboardAnswer, Source, Pool]:
    """`covariates` and `cluster` name columns."""
    given, columns = data, {**data.columns, **extra_roles(covariates, cluster)}
    data = replace(data, columns=columns, purpose="leaderboard")
    with data.named_in_errors():
        source = data.open()
    parsed = _parse(LeaderboardOptions, options, source, data)
    parsed.check_covariates(list(covariates))
    dropped = None
    if parsed.drop_flagged:
        dropped = sorted(without_flagged(engine, given, parsed.unranked).without_labellers)
        data = replace(data, without_labellers=frozenset(dropped))
    with data.named_in_errors():
        source = data.open() if dropped else source
        if table := source.table():
            pool = pool_table(*table, parsed.unranked, covariates)
        elif covariates or cluster:
            refuse("covariates" if covariates else "cluster", "these prompts have no columns")
        else:
            pool = pool_prompts(source.whole(False), parsed.unranked, parsed.covariates)
        (board,) = pipeline.blocking(
            pipeline.run_whole(engine, LEADERBOARD, parsed, lambda: pool, None)
        )
        read = {"input": source.summary, "dropped_labellers": dropped}
        return board.model_copy(update=read), source, pool


def study_on(
    engine: Engine, data: Input, options: Mapping[str, Any], judge: Input | None = None
) -> tuple[LabellersAnswer, Source]:
    """Study the labellers of `data`. `judge` has a model's verdicts on the same prompts."""
    prompts, source = _read_labelled(data)
    parsed, verdicts = _parse(LabellersOptions, options, source, data), None
    if judge:
        with _with_its_own_flag("--judge-column"):
            verdicts, _ = _read_labelled(judge)
    with data.named_in_errors():
        table = pool_crowd(parsed, prompts, verdicts)
    del prompts, verdicts
    (answer,) = pipeline.blocking(
        pipeline.run_whole(engine, LABELLERS, parsed, lambda: table, None)
    )
    return answer.model_copy(update={"input": source.summary}), source


def without_flagged(engine: Engine, data: Input, unranked: Unranked = "skip") -> Input:
    """`data`, to be read again as if it lacked the rows of those whom `labellers` flags."""
    if isinstance(data.data, Iterator) or any(
        str(path) == STANDARD_INPUT or path.is_fifo() for path in data.shards.files
    ):
        refuse("drop_flagged", "reads the input twice, and a stream cannot be; save it to a file")
    prompts, _ = _read_labelled(replace(data, purpose="votes", keeps_texts=False), report=True)
    return replace(data, without_labellers=frozenset(find_flagged(engine, prompts, unranked)))


def _read_labelled(data: Input, report: bool = False) -> tuple[Validated, Source]:
    data = replace(data, keeps_labellers=True)
    with data.named_in_errors():
        source = data.open()
        return source.whole(report), source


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


def read_responses(responses: Input, report: bool) -> ResponseTable:
    with responses.named_in_errors(), _with_its_own_flag("--responses-column"):
        source = responses.open()
        if source.layout != "responses":
            raise InputError(
                f"was read as {source.layout}, and must have one row a response; "
                "name a column of its values, as with --responses-column reward=NAME"
            )
        return ResponseTable(source.whole(report), source.summary.warnings)


def read_samples(field: str, data: Input) -> SampleTable:
    """A file of samples, to be joined to another input as its prompts' `field`."""
    data = replace(data, samples=True)
    with data.named_in_errors():
        source = data.open()
        batches = (chunk(False).batch for chunk in source.chunks(lambda _: None))
        return SampleTable(field, batches, source.summary.warnings)


@contextmanager
def _with_its_own_flag(flag: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        message = error.fault.message.replace(" --column ", f" {flag} ")
        raise InputError(replace(error.fault, message=message), error.source) from None
