"""The options of a leaderboard."""

from typing import Literal

from pydantic import Field

from nashduel_service.data.tally import Unranked
from nashduel_service.operations.options import Options, Parameters, refuse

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

    def check(self) -> None:
        if self.model == "plackett-luce":
            self.refuse_unused(["ties", "position"], "plackett-luce")
        if self.intervals != "bootstrap":
            self.refuse_unused(["resamples"], self.intervals, "remove it, or choose the bootstrap")
        self.check_covariates(list(self.covariates))

    def check_covariates(self, names: list[str]) -> None:
        if names and self.model == "plackett-luce":
            refuse("covariates", "plackett-luce takes none; remove them, or use bradley-terry")
        if len(names) > MAX_COVARIATES:
            refuse("covariates", f"there are {len(names):,}; give at most {MAX_COVARIATES}")
        if len({*names, *[POSITION] * self.position}) < len(names) + self.position:
            refuse("covariates", "two have the same name; give each once")
