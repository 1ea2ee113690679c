"""Adapters for other frameworks. Each imports its own, which is not a dependency."""

from nashduel_service.integrations.judging import PairwiseJudge, Scorer

__all__ = ["PairwiseJudge", "Scorer"]
