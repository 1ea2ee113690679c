"""What the study of labellers takes and gives."""

from typing import Literal

from pydantic import Field

from nashduel_service.schemas.options import Options, Parameters, Unranked
from nashduel_service.schemas.results import HowRead, Schema

Flag = Literal["random", "side_bias", "length_bias"]
MAX_GROUPS, MAX_JUDGES = 6, 32
UNNAMED_JUDGE = "judge"


class LabellersOptions(Parameters):
    max_groups: int = Field(
        MAX_GROUPS, ge=2, le=MAX_GROUPS, description="The most groups of taste to look for."
    )
    judge_labellers: list[str] = Field(
        default_factory=list,
        max_length=MAX_JUDGES,
        description="The labellers that are models. Each is scored against the people, and "
        "has no part in their agreement, groups or rewards.",
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Of the votes that are held out.")
    unranked: Unranked = Options.model_fields["unranked"]  # type: ignore[assignment]


class Labeller(Schema):
    name: str
    """As the input has it."""
    votes: int
    """Their votes and rankings."""
    agreement: float | None
    """How often others pick the same winner of a pair. Chance is 0.5. Null if none saw one."""
    ties: float
    """The share of their pairs that they tied. A tie says nothing of skill or bias."""
    skill: float | None
    """How closely they follow their group: 1 is typical, 0 is chance, and −1 is the reverse.
    With few votes it is near the crowd's. Null if no vote bears on it."""
    skill_lower: float | None
    """Of its 95% interval."""
    skill_upper: float | None
    """That interval's other end."""
    side_bias: float | None
    """Their log-odds for the side shown first, on an even pair. Null if the order is unknown."""
    side_bias_lower: float | None
    """Of its 95% interval."""
    side_bias_upper: float | None
    """That interval's other end."""
    length_bias: float | None
    """Their log-odds for a text twice as long, beyond the crowd's. Null without texts."""
    length_bias_lower: float | None
    """Of its 95% interval."""
    length_bias_upper: float | None
    """That interval's other end."""
    flags: list[Flag]
    """At most 5% of all flags are expected to be false."""
    spared: list[Flag]
    """The flags that are held back, because a taste could explain the same votes."""
    status: Literal["flagged", "attentive", "contrary", "unexplained", "undecided"]
    """`attentive` and `contrary` labellers are shown to do better than chance, the latter against
    the crowd. An `unexplained` one follows no group, and is careless or has a rare taste. Of an
    `undecided` one the votes cannot tell."""
    group: int | None
    """An index into `groups`. Null for the flagged, spared and contrary, and if unclear."""


class Group(Schema):
    share: float
    """Its estimated share of the labellers who follow any group."""
    labellers: int
    """Those who are clearly in it."""


class Agreement(Schema):
    alpha: float | None
    """Krippendorff's, with a win for each side and a tie as nominal values. Chance is 0."""
    lower: float | None
    """Of a 95% interval, clustered by prompt."""
    upper: float | None
    """That interval's other end."""
    pairs: int
    """The pairs that two labellers or more saw."""
    alpha_without_flagged: float | None
    """The same among those who are not flagged."""


class DividingPrompt(Schema):
    """A prompt on which groups differ, with the pair on which they differ most."""

    prompt: str
    """Its id, or else its index."""
    a: str
    """The response that the largest group prefers."""
    b: str
    """The other response."""
    preferences: list[float]
    """For each group, the chance that it prefers `a`, from its own votes on this prompt."""
    votes: list[float]
    """Each group's votes on pairs of this prompt."""


class Rate(Schema):
    value: float
    """A share of the votes."""
    lower: float | None
    """Of a 95% interval, clustered by prompt."""
    upper: float | None
    """That interval's other end."""


class Mistake(Schema):
    prompt: str
    """Its id, or else its index."""
    preferred: str
    """The response that the people preferred, and the judge did not."""
    other: str
    """The response that the judge preferred."""
    votes_for: float
    """The people who chose `preferred`."""
    votes_against: float
    """Those who chose `other`."""


class JudgeScore(Schema):
    """A model's verdicts, against each person's in turn.

    Flagged, unexplained and contrary people are left out, since they would lower the bar.
    """

    name: str
    """Its labeller's name, or else `judge`."""
    votes: float
    """The people's votes that it was scored on."""
    agreement: Rate | None
    """How often it picks a person's winner. A tie of its own is half right."""
    people: Rate | None
    """How often another person does. Null if too few pairs have two people."""
    ceiling: Rate | None
    """How often the majority of the other people does."""
    difference: Rate | None
    """`agreement` less `people`."""
    group_agreement: list[Rate | None]
    """Its `agreement` with each group's members."""
    as_labeller: Labeller
    """Its skill, biases and flags, and the group that it sides with."""
    mistakes: list[Mistake]
    """The pairs on which it most clearly goes against the people."""


class CrowdFit(Schema):
    votes: int
    """The people's votes and rankings."""
    log_losses: list[float]
    """On held-out votes that were not ties, with 1, 2, … groups. A coin scores 0.693."""
    notes: list[str]
    """What a reader should know about these numbers, in sentences."""


class Labellers(Schema):
    labellers: list[Labeller]
    """The flagged first, then the spared, and each by their number of votes."""
    groups: list[Group]
    """Largest first. One group means that the votes show no split, not that there is none."""
    agreement: Agreement
    """How far the labellers agree on the pairs that they share."""
    dividing_prompts: list[DividingPrompt]
    """The clearest twenty."""
    judges: list[JudgeScore]
    """Each model that was scored against the people."""
    fit: CrowdFit
    """What the groups rest on, and notes."""
    input: HowRead = None
