"""The fields of a prompt, written once.

`Prompt` is published in the OpenAPI document. The JSON and Arrow readers derive their types from
it, and the validator takes its ranges from `NUMBERS`. Requests are not parsed with pydantic, which
is too slow for them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from sys import float_info
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from nashduel_service.limits import MAX_RESPONSES, MAX_WEIGHT
from nashduel_service.schemas.attributes import add_descriptions

Name = str | int
EXAMPLES: Mapping[str, list[dict[str, Any]]] = {
    "rankings": [
        {"id": "paradox", "rankings": [["a", "b", "c"], ["b", "c", "a"], ["c", "a", "b"]]},
        {"id": "tie-in-a-ranking", "rankings": [["a", ["b", "c"]]]},
    ],
    "comparisons": [
        {
            "id": "votes",
            "comparisons": [
                {"a": "x", "b": "y", "winner": "a", "weight": 3},
                {"a": "x", "b": "y", "winner": "tie"},
            ],
        }
    ],
    "wins": [{"id": "counts", "responses": ["tea", "coffee"], "wins": [[0, 51], [49, 0]]}],
    "probabilities": [
        {"id": "judge", "probabilities": [[0.5, 0.8], [0.3, 0.5]], "reference": [0.25, 0.75]}
    ],
    "scores": [
        {"id": "ratings", "responses": ["x", "y", "z"], "scores": [[5, 3, None], [2, 4, 4]]}
    ],
}
# The alternative fields for each policy. A prompt has at most one of them.
POLICIES = {
    "reference": ("reference", "reference_logprobs"),
    "policy": ("policy", "policy_logprobs", "counts"),
}
# The policy fields that hold weights, and not log-probabilities.
WEIGHTINGS = ("reference", "policy", "counts")


@dataclass(frozen=True)
class NumberRange:
    """The values that a numeric field allows, and its description in the OpenAPI document."""

    low: float
    high: float
    description: str
    nullable: bool = False

    @property
    def allowed(self) -> str:
        if self.high == float_info.max:
            return "a finite number"
        return f"a number from {self.low:g} to {self.high:g}"

    def excludes(self, values: Any) -> Any:
        """Which elements of an array are out of range. NaN stands for null."""
        if self.nullable:
            return (values < self.low) | (values > self.high)
        return ~((values >= self.low) & (values <= self.high))


WEIGHT = NumberRange(0, MAX_WEIGHT, "How many votes this one counts as.")


SCORES = NumberRange(
    -float_info.max,
    float_info.max,
    "One list for each labeller, with a score for each response: high is best, null is unrated.",
    nullable=True,
)


MATRICES = {
    "wins": NumberRange(0, MAX_WEIGHT, "The votes for the row's response over the column's."),
    "probabilities": NumberRange(
        0,
        1,
        "The probability that the row beats the column. Null on both sides is an uncompared pair.",
        nullable=True,
    ),
}


# Fields with one number for each response. To add one, add it here and nowhere else.
VECTORS = {
    "reference": NumberRange(0, 1, "The reference policy. It is renormalised over the responses."),
    "reference_logprobs": NumberRange(
        -MAX_WEIGHT, 0, "The reference policy, as log-probabilities."
    ),
    "policy": NumberRange(
        0,
        1,
        "The policy in training. It sums to at most 1 over distinct names, and is renormalised.",
    ),
    "policy_logprobs": NumberRange(-MAX_WEIGHT, 0, "The policy in training, as log-probabilities."),
    "counts": NumberRange(0, MAX_WEIGHT, "The policy in training, as the times that it drew each."),
    "rewards": NumberRange(-MAX_WEIGHT, MAX_WEIGHT, "A reward model's score for each response."),
    "lengths": NumberRange(0, MAX_WEIGHT, "Each response's length, for `length_penalty`."),
    "opponents": NumberRange(
        0,
        1,
        "For `nash_rs` rewards: 1 marks an opponent drawn from the reference, 0 the group. "
        "A judge compares only the group with the opponents.",
    ),
    "disqualified": NumberRange(
        0,
        1,
        "Beside `probabilities`: 1 marks a response that loses to every unmarked one. "
        "`nashduel judge` marks the texts that the judge refused.",
    ),
}


EMBEDDINGS = NumberRange(
    -MAX_WEIGHT,
    MAX_WEIGHT,
    "One list for each response: for the Vendi score and, without preferences, for a served model.",
)


PROMPT_EMBEDDING = NumberRange(-MAX_WEIGHT, MAX_WEIGHT, "The prompt's own, beside `embeddings`.")


# The fields that are one list of numbers. The rest are lists of lists.
FLAT = {**VECTORS, "prompt_embedding": PROMPT_EMBEDDING}


# What judges that the caller ran have said. They are no form: an operation turns them into one.
JUDGEMENTS = {
    "judge_scores": replace(
        SCORES,
        description="One list for each judge of the option `panel` that gives scores, with a "
        "score for each response. Null is a failure.",
    ),
    "verdicts": NumberRange(
        0,
        MAX_WEIGHT,
        "Rows of `[judge, first, second, probability]`: the judge's index in the option `panel`, "
        "two responses' indices in the order shown, and the chance that the first is better.",
    ),
}


NUMBERS = {"scores": SCORES, **MATRICES, **FLAT, "embeddings": EMBEDDINGS, **JUDGEMENTS}


# The ways to give preferences. A prompt uses one.
FORMS = ("rankings", "comparisons", *MATRICES, "scores", "texts")
# The fields that hold one text, and those that hold a list of them.
SINGLE_TEXTS = ("prompt", "rubric", "reference_answer", "original")
SAMPLE_LISTS = ("samples", "baseline_texts")
TEXT_LISTS = ("texts", *SAMPLE_LISTS)


class _Input(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, json_schema_extra=add_descriptions)


class Comparison(_Input):
    a: Name
    """The name of one response."""
    b: Name
    """The name of the other."""
    winner: Literal["a", "b", "tie"]
    """The side that won."""
    weight: float = Field(1.0, ge=WEIGHT.low, le=WEIGHT.high, description=WEIGHT.description)
    labeller: Name | None = None
    """Who voted. `a` is the side that they saw first."""


class _NonNumericFields(_Input):
    id: Name | None = None
    """Names the prompt in its result and in errors."""
    responses: Annotated[list[Name], Field(max_length=MAX_RESPONSES)] | None = None
    """The order of every vector. By default as they first appear, or "0", "1", … in a matrix."""
    prompt: str | None = None
    """The prompt's text, for the judge."""
    texts: Annotated[list[str], Field(max_length=MAX_RESPONSES)] | None = None
    """Each response's text, for a judge or as samples. Equal texts are judged once, and tie."""
    rubric: str | None = None
    """What the judge should look for in this prompt's responses."""
    reference_answer: str | None = None
    """A correct answer, which only the judge sees."""
    samples: Annotated[list[str], Field(max_length=MAX_RESPONSES)] | None = None
    """For `diversity`: a checkpoint's generations, beside preferences among other responses."""
    baseline_texts: Annotated[list[str], Field(max_length=MAX_RESPONSES)] | None = None
    """For `diversity`: another checkpoint's generations, to compare with."""
    rankings: list[list[Name | list[Name]]] | None = None
    """Each ranking lists responses from best to worst. An inner list is a tie."""
    comparisons: list[Comparison] | None = None
    """Votes on pairs of responses."""
    labellers: list[Name | None] | None = None
    """Who gave each of `rankings`, or each list of `scores`. Null is anonymous."""
    original: str | None = None
    """Where `nashduel judge` keeps a file's chat messages and models' names. REST ignores it."""


def _numbers(name: str, rule: NumberRange) -> Any:
    bounded = Annotated[float, Field(ge=rule.low, le=rule.high)]
    number: Any = float if rule.high == SCORES.high else bounded
    line: Any = list[number | None] if rule.nullable else list[number]
    values: Any = line if name in FLAT else list[line]
    return values | None, Field(None, description=rule.description)


Prompt: Any = create_model(
    "Prompt",
    __base__=_NonNumericFields,
    __doc__=f"A prompt has exactly one of {', '.join(f'`{form}`' for form in FORMS)}.",
    **{name: _numbers(name, rule) for name, rule in NUMBERS.items()},
)
FIELD_TYPES: Mapping[str, Any] = {
    name: Prompt.model_fields[name].annotation
    for name in dict.fromkeys(
        [*_NonNumericFields.model_fields, *MATRICES, "scores", "embeddings", *NUMBERS]
    )
}
"""Each field's type annotation, in the order that error messages list the fields."""
