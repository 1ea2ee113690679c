"""A plan of the votes to collect next: its options and its result."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field

from nashduel_service.errors import quote
from nashduel_service.schemas.estimates import MAX_MEANS, MAX_SPREAD, MIN_SPREAD, EstimateOptions
from nashduel_service.schemas.options import Parameters, Unranked, refuse
from nashduel_service.schemas.results import DroppedLabellers, HowRead, Schema

Goal = Literal["winner", "target"]
MAX_BUDGET = 1_000_000
MAX_PLANNED_RESPONSES = 256
MAX_VOTES_A_PROMPT = 10_000
_ESTIMATE = EstimateOptions.model_fields
_Labeller = Annotated[str, Field(min_length=1, max_length=200)]


class PlanOptions(Parameters):
    budget: int = Field(
        ge=1, le=MAX_BUDGET, description="How many votes to plan, over all prompts."
    )
    goal: Goal = Field(
        "winner",
        description="Make sure of each prompt's best response (`winner`), or of every response's "
        "share in the preference-matching policy (`target`).",
    )
    labellers: list[_Labeller] | None = Field(
        None,
        min_length=1,
        max_length=5_000,
        description="The people to share the pairs among. None gets a pair twice, or one that "
        "they have voted on.",
    )
    seed: int = Field(
        0, ge=0, lt=2**63, description="Breaks ties, and draws the sides and the forecast."
    )
    unranked: Unranked = Field("skip", description=_ESTIMATE["unranked"].description)
    spread: float | None = Field(
        None, ge=MIN_SPREAD, le=MAX_SPREAD, description=_ESTIMATE["spread"].description
    )
    means: dict[str, Annotated[float, Field(ge=-20, le=20)]] | None = Field(
        None, max_length=MAX_MEANS, description=_ESTIMATE["means"].description
    )
    drop_flagged: bool = Field(False, description=_ESTIMATE["drop_flagged"].description)

    def check_dropped(self, dropped: Collection[str]) -> None:
        """Refuse to plan for someone whose votes are left out."""
        for name in (name for name in self.labellers or () if name in dropped):
            refuse(
                "labellers", f"{quote(name)} is flagged, so their votes are dropped; remove them"
            )

    def check(self) -> None:
        if self.labellers and len(set(self.labellers)) < len(self.labellers):
            refuse("labellers", "a name appears twice; list each person once")


class PlannedPair(Schema):
    prompt: str | int
    """The prompt's id, or its index if it has none."""
    a: str
    """The response to show first."""
    b: str
    """The response to show second."""
    labeller: str | None = Field(None, exclude_if=lambda value: value is None)
    """Whom to ask. Present with the option `labellers`."""
    batch: int | None = Field(None, exclude_if=lambda value: value is None)
    """Present without that option. No batch has a pair twice, so give each to other people."""
    exclude: list[str] | None = Field(None, exclude_if=lambda value: value is None)
    """Beside `batch`, the labellers who have already voted on this pair, if there are any."""


class Forecast(Schema):
    """A measure of the answer, today and as the posterior expects it to be."""

    now: float
    """With the votes so far."""
    planned: float
    """Once the planned votes are in."""
    random: float
    """Once as many votes on random pairs, spread evenly over the prompts, are in instead."""


class PlanSummary(Schema):
    prompts: int
    """The prompts that have two responses or more."""
    planned_prompts: int
    """Those that get a vote."""
    budget: int
    """The votes that were asked for."""
    votes: int
    """The votes planned. They are fewer than the budget if no pair could take more."""
    most_repeats: int
    """The most votes that are planned on one pair, each of which needs another person."""
    clear_winners: Forecast
    """How many prompts have a response that is best with a probability of at least 90%."""
    right_winners: Forecast
    """The share of the prompts in which the likeliest response is truly the best."""
    target_error: Forecast
    """The mean total variation distance of the preference-matching policy from the true one."""
    input: HowRead = None


class Plan(Schema):
    pairs: list[PlannedPair]
    """One for each vote to collect, the most useful first."""
    summary: PlanSummary
    """What the votes are expected to buy."""
    dropped_labellers: DroppedLabellers = None
    """With `drop_flagged`, those whose votes were left out."""
