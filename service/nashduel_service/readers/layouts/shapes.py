"""The shapes in which data sets are published, each as the roles that its fields play.

A shape is tried when a table's own headers fit no layout. It stands for the `--column` and
`--outcome` flags that a user would otherwise give, and theirs take precedence.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nashduel_service.readers.layouts.roles import VERDICT_HEADERS, Selection, plain, winner_roles


@dataclass(frozen=True)
class Shape:
    """How one data set, or one common kind of file, is read."""

    name: str
    roles: Mapping[str, str] = field(default_factory=dict)
    """The column or nested field of each role that its header does not give away."""
    marks: tuple[str, ...] = ()
    """More columns that it must have. A number has a meaning only in a data set that we know."""
    prompt: tuple[str, ...] = ()
    """The prompt's nested fields."""
    annotators: str | None = None
    """A pattern for the headers of several columns that each hold one annotator's verdicts."""
    outcomes: Mapping[str, str] = field(default_factory=dict)
    soft: bool = False
    """Whether a verdict between 1 and 2 is one more than a judge's probability that `b` wins."""
    one_rater: bool = False
    """Whether all the rows of a prompt are one list of ratings."""

    def fill(
        self, selection: Selection, headers: Sequence[str], found: Collection[str]
    ) -> Selection | None:
        """The user's choices with the shape's added, or None if the table is of another shape.

        Args:
            selection: The user's choices.
            headers: The table's columns, less the ignored ones.
            found: The roles that the table's headers give away.
        """
        roles = dict(self.roles)
        if self.annotators:
            columns = [name for name in headers if re.fullmatch(self.annotators, plain(name))]
            if len(columns) < 2:
                return None
            roles |= winner_roles(columns)
        needed = {plain(re.split(r"[.\[]", name)[0]) for name in self.roles.values()}
        if not {*needed, *map(plain, self.marks)} <= set(map(plain, headers)):
            return None
        if any(role in found and role not in selection.named for role in roles):
            return None
        if selection.purpose == "leaderboard" and "name_response" in roles:
            roles["response"] = roles.pop("name_response")
        named = roles | dict(selection.named)
        return replace(selection, named=named, prompt=selection.prompt or self.prompt)


_ANNOTATORS = r"(annotator|labell?er|rater|worker|judge|voter)\d+"
_NUMBERED = {"1": "a", "2": "b"}
# A strength says how much better a response is, which is neither a chance nor a number of votes.
_SIGNED = {str(x): "a" if x < 0 else "b" if x else "tie" for x in range(-3, 4)}

SHAPES = (
    Shape(
        "OpenAI's DPO files",
        {"chosen": "preferred_output", "rejected": "non_preferred_output"},
        marks=("input",),
        prompt=("input.messages", "input.tools"),
    ),
    Shape("ms-swift", {"chosen": "messages[-1].content"}, marks=("rejected_response",)),
    Shape("ms-swift", {"chosen": "messages", "rejected": "rejected_messages"}),
    Shape(
        "AlpacaEval",
        {"winner": "preference"},
        marks=("instruction", "output_1", "output_2", "generator_1", "generator_2"),
        outcomes={**_NUMBERED, "0": "tie", "1.5": "tie"},
        soft=True,
    ),
    Shape("LLMBar", {"winner": "label"}, ("input", "output_1", "output_2"), outcomes=_NUMBERED),
    Shape(
        "PandaLM",
        marks=("cmp_key", "response1", "response2"),
        annotators=_ANNOTATORS,
        outcomes={**_NUMBERED, "0": "tie"},
    ),
    Shape(
        "Nectar",
        {"response": "answers.answer", "rank": "answers.rank", "name_response": "answers.model"},
        marks=("prompt",),
    ),
    Shape(
        "UltraFeedback",
        {
            "response": "completions.response",
            "score": "completions.fine-grained_score",
            "name_response": "completions.model",
        },
        marks=("instruction",),
    ),
    Shape("HelpSteer2", {"score": "helpfulness"}, ("correctness", "coherence"), one_rater=True),
    Shape(
        "HelpSteer2",
        {"winner": "all_preferences_unprocessed.strength"},
        marks=("response_1", "response_2", "preference_strength"),
        outcomes=_SIGNED,
    ),
    Shape(
        "HelpSteer2",
        {"winner": "preference_strength"},
        marks=("response_1", "response_2", "preference_statement"),
        outcomes=_SIGNED,
    ),
    Shape(
        "HelpSteer3",
        {"winner": "individual_preference.score"},
        marks=("response1", "response2", "overall_preference"),
        outcomes=_SIGNED,
    ),
    Shape(
        "HelpSteer3",
        {"winner": "overall_preference"},
        marks=("domain", "language", "context", "response1", "response2"),
        outcomes=_SIGNED,
    ),
    Shape("one column an annotator", annotators=_ANNOTATORS),
    *(Shape("a verdict column", {"winner": name}) for name in VERDICT_HEADERS),
)
