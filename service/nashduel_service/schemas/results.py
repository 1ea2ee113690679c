"""What every operation's results and summary have in common."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from nashduel_service.schemas.attributes import add_descriptions
from nashduel_service.schemas.input import InputSummary

WORST_KEPT = 5


def _is_none(value: object) -> bool:
    return value is None


HowRead = Annotated[SkipJsonSchema[InputSummary | None], Field(exclude_if=_is_none)]
"""How a file or a frame was read. A REST answer has no such field."""
DroppedLabellers = Annotated[list[str] | None, Field(exclude_if=_is_none)]


class Schema(BaseModel):
    """A part of an answer. Results are built as columns; these classes publish their shape."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra=add_descriptions,
        json_schema_serialization_defaults_required=True,
    )


class JudgeView(Schema):
    """One judge's own view of a prompt."""

    name: str
    """As in the file of judges, or in the option `panel`."""
    weight: float
    """Its share of the panel's vote."""
    win_rates: list[float | None]
    """Each response's mean chance against the prompt's responses, itself included, by this judge
    alone. Null for a response on which it has no verdict."""
    scores: list[float | None] | None
    """A reward model's raw scores. Null for a judge that compares pairs."""
    agreement: float | None
    """The share of pairs on which it takes the panel's side. A tie against a side counts half."""
    coverage: float
    """The share of pairs on which it gave a verdict."""
    order_bias: float
    """As for the whole result."""
    refused: list[str]
    """The responses whose texts it would not take. They rank last in its vote."""


class PanelView(Schema):
    disagreement: float | None
    """The chance that two judges, drawn by weight, take opposite sides on a pair. A tie against a
    side counts half. Null with one judge, or with no pair of different responses."""
    cycle: bool
    """Whether the panel's majorities run in a cycle, which no single reward can express."""


class PanelSummary(Schema):
    prompts: int
    """The prompts that a panel judged."""
    cycles: int
    """Those whose majorities run in a cycle."""
    compared: int
    """Those that have a `disagreement`."""
    disagreement: float | None
    """Its mean over them."""

    def __add__(self, other: Self) -> Self:
        compared = self.compared + other.compared
        total = sum(x.compared * (x.disagreement or 0) for x in (self, other))
        return type(self)(
            prompts=self.prompts + other.prompts,
            cycles=self.cycles + other.cycles,
            compared=compared,
            disagreement=total / compared if compared else None,
        )


class Result(Schema):
    id: str | None
    """The prompt's id, or null if it has none."""
    responses: list[str]
    """Every vector of this result follows these names."""
    coverage: float
    """The share of pairs that have a vote, or a verdict from every judge."""
    order_bias: float
    """The largest |P[i, j] + P[j, i] − 1| in a matrix of probabilities."""
    judges: list[JudgeView] | None = Field(None, exclude_if=_is_none)
    """Only with a panel. Null for a prompt that it did not judge."""
    panel: PanelView | None = Field(None, exclude_if=_is_none)
    """Likewise: how much the judges disagree."""


class Error(Schema):
    field: str | None
    """The prompt's field that is at fault, if it is one field."""
    row: int | None
    """The row of the file, where there is one."""
    message: str
    """The cause and the remedy."""


class Failure(Schema):
    """A bad prompt, under `"on_error": "report"`."""

    id: str | None
    """The prompt's id, or null if it has none."""
    error: Error
    """Why it has no result."""


class Summary(Schema):
    """Totals over prompts. Two summaries add up to the summary of both batches.

    An integer is a count, a float is a mean over prompts, and a list keeps its greatest items.
    """

    prompts: int = Field(0, description="The prompts with a result.")
    could_show_cycle: int = 0
    """The prompts labelled in a way that could reveal a cycle. The rest cannot tell."""
    could_disagree: int = 0
    """The prompts with judgements that overlap. One vote or one ranking cannot disagree."""
    failed: int = 0
    """The prompts with an error in place of a result."""
    dropped_rows: int = 0
    """The votes that set a response against itself, and the rows without a rank or score."""
    panel: PanelSummary | None = Field(None, exclude_if=_is_none)
    """Only with a panel."""
    dropped_labellers: DroppedLabellers = None
    """With `drop_flagged`, those whose votes were left out."""
    input: HowRead = None

    def __add__(self, other: Self) -> Self:
        share = other.prompts / max(1, self.prompts + other.prompts)
        merged = {name: _merge(mine, getattr(other, name), share) for name, mine in self}
        return self.model_copy(update=merged | {"dropped_labellers": self.dropped_labellers})


def _merge(mine: Any, theirs: Any, their_share: float) -> Any:
    if mine is None or theirs is None:
        return theirs if mine is None else mine
    if isinstance(mine, float):
        return mine + (theirs - mine) * their_share
    if isinstance(mine, list):
        return sorted(mine + theirs, reverse=True)[:WORST_KEPT]
    return mine + theirs
