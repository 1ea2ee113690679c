"""What `analyze` and its parts take and give: tournaments, Nash, Bradley–Terry, preferences."""

from enum import Enum
from typing import Annotated, Literal, Self

from pydantic import Field, computed_field

from nashduel_service.schemas.estimates import (
    EstimateOptions,
    EstimateSummary,
    PseudoVoteOptions,
    Uncertainty,
    UncertaintySummary,
)
from nashduel_service.schemas.misfit import MisfitOptions, MisfitTest, PromptMisfit
from nashduel_service.schemas.options import refuse
from nashduel_service.schemas.payoffs import Psi
from nashduel_service.schemas.results import Result, Schema, Summary

Reason = Literal["cycle", "tie", "gap"]


class Tournament(Schema):
    condorcet_winner: str | None
    """The response that beats every other."""
    no_winner_reason: Reason | None
    """`cycle`: every response is beaten. `gap`: one beat all that it met, but did not meet all.
    `tie`: the unbeaten ones each have a tie."""
    smith_set: list[str]
    """The first tier."""
    tiers: list[list[str]]
    """Each response beats every response of each later tier."""
    cycle: list[str] | None
    """A shortest cycle: each beats the next, and the last beats the first."""
    cyclic_triples: int
    """The number of cycles of three responses."""
    copeland: list[int]
    """Pairs won less pairs lost."""
    borda: list[float | None]
    """The mean chance of beating a response that it was compared with."""


class TournamentResult(Result):
    tournament: Tournament
    """Who beats whom, by the majorities of the votes as they were cast."""


class TournamentSummary(Summary):
    with_winner: int
    """The prompts in which one response beats every other."""
    with_cycle: int
    """The prompts with a cycle anywhere, even below a winner."""
    no_winner_cycle: int
    """The prompts without one because every response is beaten."""
    no_winner_tie: int
    """Those without one because an unbeaten response tied."""
    no_winner_gap: int
    """Those without one because a response beat all that it met, and did not meet all."""


MirrorMethod = Literal[
    "online", "magnetic", "extragradient", "nash_md", "ipo_md", "nash_ema", "nash_rs"
]
MAX_STEPS = 100_000
# Beyond this the policy is the reference, and rounding in τ·KL would spoil the certificate.
Tau = Annotated[float, Field(ge=0, le=1e4)]
_DEFAULT_STEPS = 10_000
_NEED_NO_TAU = ("exact", "extragradient", "nash_ema")


class NashOptions(EstimateOptions):
    tau: Tau = Field(0.0, description="The weight of the KL penalty towards the reference.")
    method: Literal["exact", MirrorMethod] = Field(
        "exact", description="The exact solver, or the mirror descent that a training run follows."
    )
    max_steps: int | None = Field(
        None,
        ge=0,
        le=MAX_STEPS,
        description=f"The most steps that a method takes; {_DEFAULT_STEPS:,} for mirror descent.",
    )
    psi: Psi = "identity"

    def check(self) -> None:
        super().check()
        if self.tau == 0 and self.method not in _NEED_NO_TAU:
            others = ", ".join(_NEED_NO_TAU)
            refuse("tau", f"{self.method} needs a tau above 0; give one, or use one of {others}")
        if self.method != "exact" and not isinstance(self.psi, str):
            refuse("psi", "a table can make the game asymmetric; use the method exact")
        if self.method == "exact" and self.psi != "identity":
            self.refuse_unused(["max_steps"], "the method exact with a psi")

    @property
    def steps(self) -> int:
        return _DEFAULT_STEPS if self.max_steps is None else self.max_steps


class Nash(Schema):
    policy: list[float | None]
    """The equilibrium; of several, the one nearest the reference. With `psi`, the row player's."""
    exploitability: float | None
    """How much the best reply gains against the policy. It is 0 at an equilibrium."""
    unique: bool
    """Whether the game has no other equilibrium."""
    converged: bool
    """Whether the solver finished, and the exploitability certifies its answer."""


class IteratedNash(Nash):
    """Where mirror descent stopped. Of several equilibria it may find any."""

    steps: int
    """The steps that it took."""


class NashResult(Result):
    nash: Nash | IteratedNash
    """The policy that no other policy beats."""


class NashSummary(EstimateSummary):
    not_unique: int
    """The prompts with more than one equilibrium."""
    unconverged: int
    """The prompts with an answer that is not certified."""


class BradleyTerry(Schema):
    rewards: list[float | None]
    """Centred on 0. The maximum-likelihood estimate if it is `identified`, else the posterior's.
    Without a posterior, the gaps between components are a convention."""
    identified: bool
    """Whether the maximum-likelihood estimate exists."""
    misspecification: float | None
    """The misfit, in nats: the KL divergence from the preferences to their best fit, summed over
    pairs."""
    cyclic_share: float | None
    """The part of the squared margins that no differences of scores explain."""
    converged: bool
    """Whether the fit reached its optimum. False if there is no vote to fit."""


class BradleyTerryResult(Result):
    bradley_terry: BradleyTerry
    """The best reward model for this prompt, and how well it fits."""
    target: list[float | None]
    """The preference-matching policy: from votes, the softmax of the posterior's rewards."""


class Misfit(Schema):
    prompt: int
    """The prompt's index in the results."""
    id: str | None
    """The prompt's id, or null if it has none."""
    misspecification: float
    """Its misfit, in nats."""

    def __lt__(self, other: Self) -> bool:
        return (self.misspecification, other.prompt) < (other.misspecification, self.prompt)


class BradleyTerrySummary(EstimateSummary):
    identified: int
    """The prompts whose maximum-likelihood estimate exists."""
    mean_misspecification: float | None
    """The mean misfit of all the prompts, in nats. Null if there are none."""
    unconverged: int
    """The prompts with an answer that is not certified."""
    worst: list[Misfit]
    """The prompts that a reward model fits worst."""


class PreferenceOptions(EstimateOptions):
    def check(self) -> None:
        super().check()
        self.refuse_unused(("unranked", "missing"), "this endpoint")


class PreferenceResult(Result):
    probabilities: list[list[float | None]]
    """That the row beats the column: its share of the votes, or the mean verdict of both orders.
    A pair without votes has the posterior mean, and a pair without a verdict is null.
    Under `calls_per_response`, a fit gives the pairs that were not asked."""
    refused: list[str]
    """The responses whose texts the judge would not take, as when they are too long."""


class PreferenceSummary(EstimateSummary):
    missing_pairs: int
    """The pairs with no vote, that failed, or that `max_pairs` or `opponents` left out."""


class VoteSummary(Schema):
    """Totals over the prompts that are given as `comparisons`. A vote counts by its weight."""

    prompts: int
    """The prompts that are given as votes on pairs."""
    one_pair: int
    """The prompts in which only one pair was compared."""
    pairs: int
    """The pairs with at least one vote."""
    duplicated: int
    """The pairs that were given one verdict more than once."""
    both_ways: int
    """The pairs in which each side won a vote."""
    decisive: float
    """The votes that are not ties."""
    first_wins: float
    """Those that side `a` won."""
    unequal_length: float
    """Those whose sides differ in `lengths` or, without it, in the characters of their names."""
    longer_wins: float
    """Of those, the ones that the longer side won."""

    def __add__(self, other: Self) -> Self:
        return self.model_copy(update={name: mine + getattr(other, name) for name, mine in self})


class AnalyzeOptions(MisfitOptions, NashOptions, PseudoVoteOptions):
    uncertainty: bool = Field(False, description="Add how sure each prompt's target is.")


class Spread(Schema):
    entropy: float | None
    """The policy's entropy, in nats."""
    effective_responses: float | None
    """exp(entropy): the size of a uniform policy with that entropy."""
    top_mass: float | None
    """The probability of the likeliest response."""
    support_size: int
    """The responses that the policy plays."""
    gini_simpson: float | None
    """The chance that two draws from the policy differ."""


class Diversity(Schema):
    nash: Spread
    """Of the Nash policy."""
    target: Spread
    """Of the preference-matching policy."""


class AnalyzeResult(BradleyTerryResult, NashResult, TournamentResult):
    diversity: Diversity
    """How much variety each policy keeps."""
    favourite_differs: bool
    """There is a Condorcet winner, and Bradley–Terry puts another response above it."""
    misfit: PromptMisfit | None = Field(None, exclude_if=lambda test: test is None)
    """Present only with the option `misfit`."""
    uncertainty: Uncertainty | None = Field(None, exclude_if=lambda block: block is None)
    """Present only with the option `uncertainty`, and null unless the target rests on votes."""


class Inconclusive(Enum):
    """The ways of labelling that cannot refute a reward model, each with its explanation."""

    NO_PROMPTS = "there are no prompts to analyse."
    ONE_PAIR = "each prompt has one pair, which cannot show a cycle."
    NO_OVERLAP = "no prompt has judgements that could disagree."
    NO_POSSIBLE_CYCLE = "no prompt has the comparisons that could show a cycle."
    ONE_RANKING = (
        "no pair is labelled both ways and no prompt has a cycle, "
        "as is bound to happen when a prompt's pairs are cut from one ranking."
    )


class AnalyzeSummary(BradleyTerrySummary, NashSummary, TournamentSummary):
    favourite_differs: int
    """The prompts whose Bradley–Terry favourite is not their Condorcet winner."""
    votes: VoteSummary | None = None
    """Where any prompt is given as votes on pairs."""
    misfit: MisfitTest | None = None
    """With the option `misfit`."""
    uncertainty: UncertaintySummary | None = Field(None, exclude_if=lambda block: block is None)
    """Present only with the option `uncertainty`."""

    @property
    def inconclusive(self) -> Inconclusive | None:
        """Why these data could not have shown a problem, if that is so."""
        votes = self.votes
        if not self.prompts:
            return Inconclusive.NO_PROMPTS
        if votes and votes.one_pair == self.prompts:
            return Inconclusive.ONE_PAIR
        if not self.could_disagree:
            return Inconclusive.NO_OVERLAP
        if not self.could_show_cycle:
            return Inconclusive.NO_POSSIBLE_CYCLE
        if votes and votes.prompts == self.prompts and not (votes.both_ways or self.with_cycle):
            return Inconclusive.ONE_RANKING
        return None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def finding(self) -> str:
        """What the data show about reward models, in a sentence."""
        if not self.prompts:
            return "There are no prompts to analyse."
        if self.inconclusive:
            return f"These data cannot tell whether a reward model fits: {self.inconclusive.value}"
        found = (
            f"{self.could_show_cycle:,} of {self.prompts:,} prompts could show a cycle, "
            f"and {self.with_cycle:,} did."
        )
        if self.prompts == 1:
            found = f"The prompt could show a cycle, and {'did' if self.with_cycle else 'did not'}."
        if self.with_cycle:
            found += " There, no reward model can order the responses as the majorities do."
        return f"{found} {self.misfit.finding}" if self.misfit else found
