"""How preferences are estimated from votes, and how sure a target is: options and results."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field

from nashduel_service.limits import MAX_WEIGHT
from nashduel_service.schemas.options import Options, refuse
from nashduel_service.schemas.results import Schema, Summary

MAX_MEANS = 10_000
MIN_SPREAD, MAX_SPREAD = 0.01, 3.0
CLEAR_WINNER = 0.9
"""The least `chance_best` of a clear favourite."""

# Larger gaps between rewards are odds of more than 10¹⁷ to 1.
_Mean = Annotated[float, Field(ge=-20, le=20)]
_OF_THE_PRIOR = ("spread", "means", "learn_prior")


class EstimateOptions(Options):
    estimate: Literal["posterior", "observed"] = Field(
        "posterior",
        description="Treat the votes as a sample, and shrink what few of them show (`posterior`), "
        "or as the whole population (`observed`). Probabilities and verdicts are never shrunk.",
    )
    spread: float | None = Field(
        None,
        ge=MIN_SPREAD,
        le=MAX_SPREAD,
        description="The prior's standard deviation of a prompt's rewards; 1 by default.",
    )
    means: dict[str, _Mean] | None = Field(
        None,
        max_length=MAX_MEANS,
        description="The prior's mean reward for each name of a response. Other names have 0.",
    )
    learn_prior: bool = Field(
        False, description="Choose `spread` and `means` by cross-validation on all the prompts."
    )

    @property
    def uses_posterior(self) -> bool:
        return self.estimate == "posterior"

    def check(self) -> None:
        super().check()
        if not self.uses_posterior:
            chosen_by = "estimate=observed" if self.estimate == "observed" else "a fit with `prior`"
            self.refuse_unused(_OF_THE_PRIOR, chosen_by)
        if self.learn_prior:
            self.refuse_unused(("spread", "means"), "learn_prior")


class PseudoVoteOptions(EstimateOptions):
    """For operations that fit rewards."""

    prior: float | None = Field(
        None,
        ge=0,
        le=MAX_WEIGHT,
        description="Votes added to each compared pair, half each way, for the fit and its target. "
        "Giving it selects the `observed` estimate.",
    )

    @property
    def uses_posterior(self) -> bool:
        return super().uses_posterior and self.prior is None

    def check(self) -> None:
        asked = self.estimate == "posterior" and "estimate" in self.model_fields_set
        if asked and self.prior is not None:
            refuse("prior", "adds votes to the observed estimate; for the posterior, give spread")
        super().check()


class Prior(Schema):
    """What `learn_prior` chose. Later requests can give both fields as options."""

    spread: float
    """It stays at 1 if no votes contradict each other, since they then cannot tell."""
    means: Mapping[str, float]
    """For the names that recur across prompts, strongest first. Empty if names predict nothing."""

    def __add__(self, other: Self) -> Self:
        return self  # all parts of an input share one prior


class EstimateSummary(Summary):
    prior: Prior | None = Field(None, exclude_if=lambda prior: prior is None)
    """Present only with the option `learn_prior`."""


class Uncertainty(Schema):
    """How sure the preference-matching shares are. One entry a response."""

    votes: list[float]
    """The votes on its pairs. A ranking votes once on each pair that it lists."""
    chance_best: list[float | None]
    """The probability that it has the largest true share."""
    lower: list[float | None]
    """With `upper`, a 90% interval for its true share. Null beside another objective's target."""
    upper: list[float | None]
    """The other end of that interval."""


class UncertaintySummary(Schema):
    """The prompts that are given as votes and have several responses, in three groups."""

    clear_winner: int
    """One response has the largest matching share, with a probability of at least 90%."""
    near_tie: int
    """No clear favourite, but each contender's share is known to about a tenth of itself."""
    need_votes: int
    """The rest."""

    def __add__(self, other: Self) -> Self:
        return self.model_copy(update={name: mine + getattr(other, name) for name, mine in self})
