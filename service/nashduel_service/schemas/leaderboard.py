"""What a leaderboard takes and gives."""

from typing import Literal

from pydantic import Field

from nashduel_service.schemas.misfit import MisfitTest
from nashduel_service.schemas.options import Options, Parameters, Unranked, refuse
from nashduel_service.schemas.results import DroppedLabellers, HowRead, Schema

POSITION = "position"
# With 2,000 items, these fill the largest compiled size.
MAX_COVARIATES = 32
MIN_RESAMPLES = 100


class LeaderboardOptions(Parameters):
    model: Literal["bradley-terry", "plackett-luce"] = Field(
        "bradley-terry",
        description="A ranking is a vote on each of its pairs (`bradley-terry`), "
        "or one choice after another (`plackett-luce`).",
    )
    ties: Literal["half", "davidson"] = Field(
        "half",
        description="A tie is half a win for each side (`half`), "
        "or an outcome with a parameter of its own (`davidson`).",
    )
    intervals: Literal["sandwich", "model", "bootstrap"] = Field(
        "sandwich",
        description="`sandwich` and `bootstrap` allow for clusters and for a wrong model. "
        "`model` takes every vote as independent.",
    )
    anchor: str | None = Field(
        None, description="The item whose reward is 0. Errors are then of differences from it."
    )
    position: bool = Field(False, description="Fit an advantage for side `a`.")
    covariates: dict[str, list[float]] = Field(
        default_factory=dict,
        description="By name, a number for each comparison in the order of the request: "
        "side a's value less side b's.",
    )
    resamples: int = Field(
        1000, ge=MIN_RESAMPLES, le=100_000, description="The bootstrap's refits."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Of everything that is resampled.")
    misfit: bool = Field(True, description="Test whether the misfit is real.")
    unranked: Unranked = Options.model_fields["unranked"]  # type: ignore[assignment]
    drop_flagged: bool = Options.model_fields["drop_flagged"]  # type: ignore[assignment]

    def check(self) -> None:
        if self.model == "plackett-luce":
            self.refuse_unused(["ties", "position"], "plackett-luce")
        if self.intervals != "bootstrap":
            self.refuse_unused(["resamples"], self.intervals, "remove it, or choose the bootstrap")
        if self.drop_flagged and self.covariates:
            refuse("drop_flagged", "covariates follow every vote; leave those labellers out first")
        self.check_covariates(list(self.covariates))

    def check_covariates(self, names: list[str]) -> None:
        if names and self.model == "plackett-luce":
            refuse("covariates", "plackett-luce takes none; remove them, or use bradley-terry")
        if len(names) > MAX_COVARIATES:
            refuse("covariates", f"there are {len(names):,}; give at most {MAX_COVARIATES}")
        if len({*names, *[POSITION] * self.position}) < len(names) + self.position:
            refuse("covariates", "two have the same name; give each once")


class Item(Schema):
    name: str
    """The item's name, which is the same in every prompt."""
    reward: float
    """In natural-log units. Centred in its component, or measured from the anchor."""
    rating: float
    """1000 + 400 · reward / ln 10."""
    stderr: float | None
    """Of the reward, with no small-sample factor. Null if the interval is open."""
    lower: float | None
    """Of the rating's 95% interval. Null if the data set no bound."""
    upper: float | None
    """That interval's other end."""
    rank: int
    """Within its component. Equal rewards share a rank."""
    best_rank: int
    """The best rank that the intervals leave plausible."""
    worst_rank: int
    """The worst such rank."""
    nash: float | None
    """The item's probability in the Nash lottery of the shrunk preferences."""
    support: float | None
    """The share of resamples whose lottery has the item. Null for a matrix of probabilities."""
    votes: float
    """The votes and rankings that it is in."""
    component: int
    """From 0, largest first. Items of different components never met, even through others."""


class Coefficient(Schema):
    name: str
    """The covariate, `position`, or the tie parameter."""
    coefficient: float | None
    """The change in side a's log-odds for each unit."""
    stderr: float | None
    """Null if the data do not determine the coefficient, which then means nothing."""
    lower: float | None
    """Of its 95% interval. Null if the data set no bound."""
    upper: float | None
    """That interval's other end."""


class LeaderboardFit(Schema):
    model: Literal["bradley-terry", "plackett-luce"]
    """The model that was fitted."""
    intervals: Literal["sandwich", "model", "bootstrap"]
    """How the intervals were found."""
    clustered_by: str
    """`prompt`, `ranking`, `vote`, or the name of a column."""
    clusters: float
    """The independent observations."""
    votes: float
    """The votes and rankings."""
    dropped_rows: int
    """The votes that set an item against itself, and the rows without a rank or score."""
    components: int
    """The groups of items that never met, even through others. Each is ranked alone."""
    identified: bool
    """Whether the maximum-likelihood estimate exists, in every component."""
    converged: bool
    """Whether the fit reached its optimum."""
    log_loss: float | None
    """The mean negative log-likelihood of a vote on a pair, or under Plackett–Luce of a ranking."""
    log_tie: Coefficient | None
    """The logarithm of Davidson's tie parameter."""
    dispersion: float | None
    """The variance in the data over that of independent votes. Clusters raise it; ties lower it."""
    pair_spread: float | None
    """How far pairs truly stray from the model, in log-odds. At 0 the lottery follows the model."""
    misfit: MisfitTest | None
    """Of the pooled votes to Bradley–Terry, without covariates. Null if it was not asked for."""
    notes: list[str]
    """What a reader should know about these numbers, in sentences."""


class Leaderboard(Schema):
    items: list[Item]
    """Component by component, best first."""
    covariates: list[Coefficient]
    """What the ratings are adjusted for."""
    fit: LeaderboardFit
    """What the ratings rest on, and how well they describe the votes."""
    dropped_labellers: DroppedLabellers = None
    """With `drop_flagged`, those whose votes were left out."""
    input: HowRead = None
