"""Every per-prompt operation, with the classes of its options, results and summary."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from nashduel_service.schemas import alignment, analysis, diversity, estimates
from nashduel_service.schemas.options import Options
from nashduel_service.schemas.results import Result, Summary

OptionsT = TypeVar("OptionsT", bound=Options)


@dataclass(frozen=True)
class OperationSchema(Generic[OptionsT]):
    name: str
    """What follows `/v1/` in its path."""
    description: str
    options: type[OptionsT]
    result: type[Result]
    summary: type[Summary]


ANALYZE = OperationSchema(
    "analyze",
    "Each prompt's tournament, Nash policy, Bradley–Terry fit, matching target and diversity.",
    analysis.AnalyzeOptions,
    analysis.AnalyzeResult,
    analysis.AnalyzeSummary,
)
TOURNAMENTS = OperationSchema(
    "tournaments",
    "Each prompt's Condorcet winner, tiers, shortest cycle, and Copeland and Borda scores.",
    Options,
    analysis.TournamentResult,
    analysis.TournamentSummary,
)
NASH = OperationSchema(
    "nash",
    "Each prompt's Nash policy, with its exploitability.",
    analysis.NashOptions,
    analysis.NashResult,
    analysis.NashSummary,
)
BRADLEY_TERRY = OperationSchema(
    "bradley-terry",
    "Each prompt's Bradley–Terry rewards, their misspecification, and the matching target.",
    estimates.PseudoVoteOptions,
    analysis.BradleyTerryResult,
    analysis.BradleyTerrySummary,
)
TARGETS = OperationSchema(
    "targets",
    "Each prompt's optimal policy under an objective, from preferences or a reward model's scores.",
    alignment.TargetOptions,
    alignment.TargetResult,
    alignment.TargetSummary,
)
SAMPLES = OperationSchema(
    "samples",
    "Seeded draws from each prompt's target, or opponents of its policy for Nash-RS.",
    alignment.SampleOptions,
    alignment.SampleResult,
    alignment.ObjectiveSummary,
)
REWARDS = OperationSchema(
    "rewards",
    "Rewards for training on each prompt's group of responses. A name may repeat in `responses`.",
    alignment.RewardOptions,
    alignment.RewardResult,
    alignment.RewardSummary,
)
DIVERSITY = OperationSchema(
    "diversity",
    "How varied each prompt's samples or policy are, and how faithful to the preferences.",
    diversity.DiversityOptions,
    diversity.DiversityResult,
    diversity.DiversitySummary,
)
PREFERENCES = OperationSchema(
    "preferences",
    "The probabilities that the served model or judge gives to each prompt's texts or embeddings.",
    analysis.PreferenceOptions,
    analysis.PreferenceResult,
    analysis.PreferenceSummary,
)

SCHEMAS: Mapping[str, OperationSchema[Any]] = {
    schema.name: schema
    for schema in (
        ANALYZE,
        TOURNAMENTS,
        NASH,
        BRADLEY_TERRY,
        TARGETS,
        SAMPLES,
        REWARDS,
        DIVERSITY,
        PREFERENCES,
    )
}
