"""The findings in plain words, for the terminal and the report alike.

Each command's are in a module here. Data can refute a reward model or fail to, so no verdict says
that one fits.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from nashduel_service.report.text import counted
from nashduel_service.schemas.analysis import AnalyzeSummary
from nashduel_service.schemas.misfit import LEVEL, MisfitTest

LARGE_MISFIT = 5
"""In percentage points of a win rate."""
FEW_VOTES_A_PAIR = 5

CANNOT_TELL = "These data cannot tell."


class Step(NamedTuple):
    """Something to do next."""

    why: str
    words: Sequence[str]
    """The command, with each word quoted for a shell."""


class Finding(NamedTuple):
    question: str
    verdict: str
    reasons: list[str]


class Fit(Enum):
    """What the data say of a reward model."""

    UNKNOWN = auto()
    """They could not have refuted one."""
    UNTESTED = auto()
    CYCLES = auto()
    """There are cycles, and the test cannot say whether they are noise."""
    WITHIN_NOISE = auto()
    CLOSE = auto()
    POOR = auto()

    @classmethod
    def of(cls, test: MisfitTest | None, has_cycle: bool) -> "Fit":
        if test is None:
            return cls.UNTESTED
        if test.p_value is None:
            return cls.CYCLES if has_cycle else cls.UNKNOWN
        if test.p_value > LEVEL:
            return cls.WITHIN_NOISE
        return cls.POOR if test.too_many_cycles or points_off(test) >= LARGE_MISFIT else cls.CLOSE

    @classmethod
    def of_analysis(cls, summary: AnalyzeSummary) -> "Fit":
        has_cycle = summary.with_cycle > 0
        return cls.UNKNOWN if summary.inconclusive else cls.of(summary.misfit, has_cycle)


def points_off(test: MisfitTest) -> int:
    """The misfit beyond noise, as an error in a win rate, in percentage points.

    Enough votes make even a slight misfit certain, so a verdict needs a size that does not grow
    with them. This is the d for which predicting 50% against a true (50 + d)% costs as many nats
    as the mean pair has beyond noise.
    """
    if not (misfit := test.misspecification) or not test.pairs:
        return 0
    excess = (misfit.observed - misfit.noise) * test.prompts / test.pairs
    p = np.linspace(0.5, 1 - 1e-12, 1001)
    divergence = p * np.log(2 * p) + (1 - p) * np.log(2 * (1 - p))
    return round(100 * (float(np.interp(excess, divergence, p)) - 0.5))


def has_few_votes(test: MisfitTest) -> bool:
    return test.votes < FEW_VOTES_A_PAIR * test.pairs


def error_in_words(test: MisfitTest) -> str:
    points = points_off(test)
    return f"about {counted(points, 'percentage point')}" if points else "under 1 percentage point"
