"""What `targets`, `samples` and `rewards` take and give."""

from collections.abc import Mapping
from math import inf, log
from typing import Literal

from pydantic import Field

from nashduel_service.limits import MAX_RESPONSES, MAX_WEIGHT
from nashduel_service.schemas.analysis import Tau
from nashduel_service.schemas.estimates import (
    EstimateSummary,
    PseudoVoteOptions,
    Uncertainty,
    UncertaintySummary,
)
from nashduel_service.schemas.options import refuse
from nashduel_service.schemas.payoffs import Psi
from nashduel_service.schemas.results import Result

Objective = Literal["preference_matching", "conditional", "pmo", "rlhf", "psi_po", "nash"]
NASH_RS_TAU = 0.1
_OPTIONS: Mapping[str, tuple[str, ...]] = {
    "preference_matching": ("prior",),
    "conditional": ("alpha", "log_alpha", "prior"),
    "pmo": ("alpha", "beta", "prior"),
    "rlhf": ("beta", "prior"),
    "psi_po": ("tau", "psi"),
    "nash": ("tau", "psi"),
    "nash_rs": ("tau",),
}


class ThresholdOptions(PseudoVoteOptions):
    """What the conditional form of preference matching takes."""

    alpha: float | None = Field(
        None,
        ge=0,
        le=MAX_WEIGHT,
        description="For conditional matching, the least raw probability under the reference of a "
        "natural response. For `pmo`, the weight of entropy; 1 by default.",
    )
    log_alpha: float | None = Field(
        None, ge=-MAX_WEIGHT, le=0, description="That threshold as a logarithm, for long sequences."
    )

    @property
    def log_threshold(self) -> float:
        if self.log_alpha is not None:
            return self.log_alpha
        return log(self.alpha) if self.alpha else -inf

    def check_threshold(self) -> None:
        if self.alpha is not None and self.log_alpha is not None:
            refuse("log_alpha", "give alpha or log_alpha, not both")
        if self.log_threshold > 0:
            refuse("alpha", "is a probability here; give a number from 0 to 1")


class ObjectiveOptions(ThresholdOptions):
    objective: str
    beta: float | None = Field(
        None,
        ge=0,
        le=MAX_WEIGHT,
        description="For `rlhf` and `pmo`, the weight of the KL penalty; 1 by default.",
    )
    tau: Tau | None = Field(
        None,
        description="The weight of the KL penalty: by default 0 for `nash`, 1 for `psi_po`, "
        f"and {NASH_RS_TAU} for `nash_rs`.",
    )
    psi: Psi = "identity"

    def used(self) -> tuple[str, ...]:
        return _OPTIONS[self.objective]

    def check(self) -> None:
        super().check()
        self.check_objective(self.objective, self.used(), _OPTIONS)
        if self.objective == "conditional":
            if self.alpha is None and self.log_alpha is None:
                refuse("alpha", "conditional needs a threshold; give alpha or log_alpha")
            self.check_threshold()

    @property
    def uses_rewards(self) -> bool:
        return "prior" in _OPTIONS[self.objective]


class TargetOptions(ObjectiveOptions):
    objective: Objective = Field("preference_matching", description="What training maximises.")


class ObjectiveResult(Result):
    target: list[float | None]
    """The objective's optimal policy."""
    source: Literal["rewards", "preferences"]
    """An objective on rewards takes a prompt's own before a fit to its preferences. An objective on
    preferences takes the rewards only if the prompt has nothing else."""
    conventional: bool
    """Several groups of responses are unbeaten and no vote compares them, so a convention shares
    the target among them. The posterior needs no convention."""
    converged: bool
    """False also for a prompt with no evidence: several responses, and no compared pair."""


class TargetResult(ObjectiveResult):
    uncertainty: Uncertainty | None
    """Null unless the target rests on votes."""


class ObjectiveSummary(EstimateSummary):
    from_rewards: int
    """The prompts whose target comes from their own `rewards`."""
    conventional: int
    """The prompts whose unbeaten responses share the target by convention."""
    unconverged: int
    """The prompts with an answer that is not certified."""


class TargetSummary(ObjectiveSummary):
    uncertainty: UncertaintySummary
    """How sure the votes are of the targets."""


MAX_COUNT = 100_000


class SampleOptions(ObjectiveOptions):
    objective: Literal[Objective, "nash_rs"] = Field(
        "preference_matching",
        description="Whose target to draw from. `nash_rs` draws opponents of the prompt's policy.",
    )
    count: int = Field(
        1,
        ge=1,
        le=MAX_COUNT,
        description="The draws for each prompt.",
    )
    seed: int = Field(
        0,
        ge=0,
        le=2**53,
        description="With a prompt's id, or else its content, this decides the draws.",
    )


class SampleResult(ObjectiveResult):
    samples: list[str] | None
    """Independent draws from `target`, which for `nash_rs` is the best reply to the policy."""
    acceptance_rate: float | None
    """For `nash_rs`, the share of proposals from the reference that rejection would accept."""


_REWARD_OPTIONS: Mapping[str, tuple[str, ...]] = {
    "win_rate": (),
    "nash_rs": ("tau", "estimator"),
    "preference_matching": ("alpha", "log_alpha", "length_penalty", "prior"),
}


class RewardOptions(ThresholdOptions):
    objective: Literal["preference_matching", "nash_rs", "win_rate"] = Field(
        description="Each ends at another policy, so there is no default."
    )
    tau: Tau | None = Field(
        None,
        description=f"For `nash_rs`, the game's KL penalty; {NASH_RS_TAU} by default.",
    )
    estimator: Literal["group", "exact"] | None = Field(
        None,
        description="For `nash_rs`: the responses were drawn from the policy (`group`), or are all "
        "that it can produce (`exact`). By default `group` for a prompt with `policy_logprobs`, "
        "and `exact` for one with `policy` or `counts`. A prompt with `opponents` needs neither.",
    )
    length_penalty: float = Field(
        0.0,
        ge=0,
        le=MAX_WEIGHT,
        description="For `preference_matching`, the reward lost for each unit of `lengths`.",
    )
    min_verdicts: int = Field(
        1,
        ge=1,
        le=MAX_RESPONSES,
        description="A group gets null rewards if one of its responses was compared with fewer "
        "others than this, unless that is all of them.",
    )

    def check(self) -> None:
        super().check()
        self.check_objective(self.objective, _REWARD_OPTIONS[self.objective], _REWARD_OPTIONS)
        self.check_threshold()


Estimator = Literal["exact", "group", "opponents"]


class RewardResult(Result):
    rewards: list[float | None]
    """All null for a group with too few verdicts, and null for an opponent. Rewards that are
    equal up to rounding are exactly equal."""
    refused: list[str]
    """The responses whose texts the judge would not take. They rank last."""
    estimator: Estimator | None
    """For `nash_rs`, how the best reply to the policy was found."""
    effective_sample_size: float | None
    """For `nash_rs`, how many distinct opponents that reply amounts to. Near 1, one decides the
    rewards."""


class RewardSummary(EstimateSummary):
    unrewarded: int
    """The groups with null rewards."""
    flat: int
    """The groups whose rewards are all equal, and so teach nothing."""
