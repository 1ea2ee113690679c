"""A user's paths or frame, and the tables that are joined to it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

from nashduel_service.data.join import ResponseTable
from nashduel_service.data.join_samples import SampleTable
from nashduel_service.errors import InputError
from nashduel_service.readers.blocks import ReadOptions
from nashduel_service.readers.layouts.roles import ColumnNames, Outcomes, Purpose, Selection
from nashduel_service.readers.shards import Shards
from nashduel_service.readers.sources import Source
from nashduel_service.schemas.options import Parameters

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
    dropped_labellers: list[str] | None = None
    """With `drop_flagged`, those whose votes to leave out."""
    samples: bool = False
    """Whether it may be a checkpoint's samples, with no preferences."""

    @cached_property
    def shards(self) -> Shards:
        return Shards(self.data)

    @property
    def without_labellers(self) -> frozenset[str]:
        return frozenset(self.dropped_labellers or ())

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


def parse_options(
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
    with responses.named_in_errors(), with_its_own_flag("--responses-column"):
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
def with_its_own_flag(flag: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        message = error.fault.message.replace(" --column ", f" {flag} ")
        raise InputError(replace(error.fault, message=message), error.source) from None
