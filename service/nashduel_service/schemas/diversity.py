"""What an audit of a policy and a reward model reports. A null is infinite, or has no input."""

from math import inf
from typing import Literal, Self

from pydantic import Field, computed_field

from nashduel_service.schemas.alignment import ObjectiveResult, ObjectiveSummary, TargetOptions
from nashduel_service.schemas.analysis import Spread, Tau
from nashduel_service.schemas.generations import (
    MOST_COLLAPSED_KEPT,
    CheckpointComparison,
    CollapsedPrompt,
    Mean,
    PromptComparison,
    Samples,
    SamplesSummary,
    Verdict,
)
from nashduel_service.schemas.results import Schema


class PolicyDiversity(Spread):
    kl: float | None
    """KL(policy ‖ target)."""
    jensen_shannon: float | None
    """The mean KL divergence of the policy and the target from their mixture."""
    total_variation: float | None
    """Half the sum of their absolute differences."""
    minority_retention: float | None
    """The policy's mass outside the target's best responses, over the target's. 0 is collapse."""
    matching_divergence: float | None
    """The mean over compared pairs of the KL divergence from the preference to the policy's."""
    pairs: int
    """The compared pairs."""
    contested_pairs: int
    """Those with a preference from 0.25 to 0.75."""
    collapsed_pairs: int
    """The contested pairs in which the policy gives one side more than 0.99."""
    collapse_rate: float | None
    """The collapsed pairs over the compared pairs."""
    win_rate: float | None
    """The chance of beating a draw from the reference."""
    win_rate_against_target: float | None
    """The chance of beating a draw from the target."""
    exploitability: float | None
    """How much the best reply gains against the policy, in the game with `tau`."""
    vendi: float | None
    """The effective number of dissimilar responses, from `embeddings`."""


class RewardModel(Schema):
    """The prompt's `rewards`, against the majorities as cast and the estimated preferences."""

    agreement: float | None
    """The share of the majorities that the rewards order rightly. Equal rewards count half."""
    majorities: int
    """The compared pairs that have a majority."""
    misfit: float | None
    """The KL divergence from the preferences to the rewards' predictions, summed over pairs."""
    excess_misfit: float | None
    """The part of the misfit that better rewards could remove."""


class DiversityResult(ObjectiveResult):
    diversity: PolicyDiversity
    """Of the policy. For samples, that is their classes' shares."""
    reward_model: RewardModel
    """Of the prompt's `rewards`."""
    samples: Samples | None
    """Null unless the prompt has samples."""
    comparison: PromptComparison | None
    """Null unless it has two or more of them, and as many `baseline_texts`."""


class Retention(Schema):
    """Minority retention, pooled over the prompts whose target has a minority."""

    kept: float
    """The policies' total mass outside their targets' best responses."""
    wanted: float
    """The targets' total mass there."""
    prompts: int
    """The prompts that it covers."""
    infinite: int
    """The prompts that it leaves out because only the policy has mass there."""

    def __add__(self, other: Self) -> Self:
        return self.model_copy(update={name: mine + getattr(other, name) for name, mine in self})

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mean(self) -> float | None:
        """`kept` over `wanted`: the prompts' mean, weighted by their targets' minority mass."""
        ratio = self.kept / self.wanted if self.wanted else inf
        return ratio if ratio < inf else None


class DiversitySummary(ObjectiveSummary):
    pairs: int
    """The compared pairs."""
    contested_pairs: int
    """Those with a preference from 0.25 to 0.75."""
    collapsed_pairs: int
    """The contested pairs in which the policy gives one side over 0.99."""
    majorities: int
    """The pairs with a majority, in the prompts that have rewards."""
    agreed_halves: int
    """Two for each majority that the rewards order rightly, and one for each that they tie."""
    entropy: Mean
    """Of each prompt's `diversity.entropy`."""
    effective_responses: Mean
    """Of each prompt's `diversity.effective_responses`."""
    top_mass: Mean
    """Of each prompt's `diversity.top_mass`."""
    support_size: Mean
    """Of each prompt's `diversity.support_size`."""
    gini_simpson: Mean
    """Of each prompt's `diversity.gini_simpson`."""
    kl: Mean
    """Of each prompt's `diversity.kl`."""
    jensen_shannon: Mean
    """Of each prompt's `diversity.jensen_shannon`."""
    total_variation: Mean
    """Of each prompt's `diversity.total_variation`."""
    minority_retention: Retention
    """Of each prompt's `diversity.minority_retention`."""
    matching_divergence: Mean
    """Of each prompt's `diversity.matching_divergence`."""
    win_rate: Mean
    """Of each prompt's `diversity.win_rate`."""
    win_rate_against_target: Mean
    """Of each prompt's `diversity.win_rate_against_target`."""
    exploitability: Mean
    """Of each prompt's `diversity.exploitability`."""
    vendi: Mean
    """Of each prompt's `diversity.vendi`."""
    misfit: Mean
    """Of each prompt's `reward_model.misfit`."""
    excess_misfit: Mean
    """Of each prompt's `reward_model.excess_misfit`."""
    samples: SamplesSummary | None = None
    """Null unless some prompt has samples."""
    comparison: CheckpointComparison | None = None
    """Each measure against the baseline's. Null unless some prompt has `baseline_texts`."""
    tolerance: float | None = None
    """The option of that name, beside `comparison`."""
    most_collapsed: list[CollapsedPrompt] = Field([])
    """Up to ten prompts, the worst first: those that lost a fifth of their diversity or, with no
    baseline, the least varied of those where most samples give one answer."""

    def __add__(self, other: Self) -> Self:
        worst = sorted(self.most_collapsed + other.most_collapsed, reverse=True)
        added = super().__add__(other)
        return added.model_copy(update={"most_collapsed": worst[:MOST_COLLAPSED_KEPT]})

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict | None:
        """What `comparison` shows."""
        if not (self.comparison and self.samples):
            return None
        unanswered = self.input.unused_baseline_prompts if self.input else 0
        return self.comparison.verdict(self.tolerance or 0, self.samples.prompts + unanswered)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def collapse_rate(self) -> float | None:
        """The collapsed pairs over the compared pairs, in all prompts."""
        return self.collapsed_pairs / self.pairs if self.pairs else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def agreement(self) -> float | None:
        """The share of all prompts' majorities that the rewards order rightly."""
        return self.agreed_halves / 2 / self.majorities if self.majorities else None


class DiversityOptions(TargetOptions):
    tau: Tau | None = Field(
        None,
        description="The KL penalty of the game in which exploitability is measured, 0 by default. "
        "It is also that of the objectives `nash` and `psi_po`.",
    )
    same_answer: Literal["auto", "words", "encoder", "judge"] = Field(
        "auto",
        description="What decides that two samples give the same answer: their `words` alone, "
        "those and an `encoder`, or a chat `judge`. `auto` takes the last of these that is set up.",
    )
    audit: bool = Field(
        True,
        description="Hold the samples' classes to the target of the prompt's votes or rewards, or "
        "of a judge, which then compares the samples.",
    )
    tolerance: float = Field(
        0.01,
        ge=0,
        lt=1,
        description="The share of the baseline's diversity that may be lost, or gained, before "
        "the verdict says so.",
    )

    def used(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*super().used(), "tau")))
