"""The finding in plain words, for the terminal and the report alike.

Data can refute a reward model or fail to. No verdict says that one fits.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from nashduel_service.operations.leaderboard.lottery import NEWCOMER_VOTES
from nashduel_service.report.text import amount, counted, nats, number, percent
from nashduel_service.schemas.analysis import AnalyzeSummary, TournamentSummary
from nashduel_service.schemas.leaderboard import Item, Leaderboard
from nashduel_service.schemas.misfit import LEVEL, MisfitTest

LARGE_MISFIT = 5
"""In percentage points of a win rate."""
FEW_VOTES_A_PAIR = 5

CANNOT_TELL = "These data cannot tell."
_RIVALS_NAMED = 3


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


def of_analysis(summary: AnalyzeSummary) -> Finding:
    question, test = "Can a reward model represent these preferences?", summary.misfit
    if summary.inconclusive:
        return Finding(question, CANNOT_TELL, [f"That is because {summary.inconclusive.value}"])
    fit = Fit.of_analysis(summary)
    reasons = [*(_about_test(test, fit) if test else ()), *_about_prompts(summary)]
    return Finding(question, _verdict(summary, fit), reasons)


def _verdict(summary: AnalyzeSummary, fit: Fit) -> str:
    have = "has" if summary.with_cycle == 1 else "have"
    cycles = f"{summary.with_cycle:,} of {counted(summary.prompts, 'prompt')} {have} a cycle"
    if not (test := summary.misfit):
        return f"Not tested yet, {'but' if summary.with_cycle else 'and'} {cycles}."
    return {
        Fit.UNKNOWN: CANNOT_TELL,
        Fit.CYCLES: f"Not as they stand: {cycles}.",
        Fit.WITHIN_NOISE: "Nothing rules it out: the votes stray from one no more than by chance.",
        Fit.CLOSE: f"Nearly: its win rates are off by {_size(test)}.",
        Fit.POOR: f"No: {cycles}, too many to be chance."
        if test.too_many_cycles
        else f"No: its win rates are off by {_size(test)}.",
    }[fit]


def _size(test: MisfitTest) -> str:
    points = points_off(test)
    return f"about {counted(points, 'percentage point')}" if points else "under 1 percentage point"


def _about_test(test: MisfitTest, fit: Fit) -> Iterator[str]:
    if test.p_value is None or not (misfit := test.misspecification):
        yield f"There is no test against chance: {test.why_unknown}"
        return
    tested = f" on average over {test.prompts:,} prompts" * (test.prompts > 1)
    if test.too_many_cycles:
        outcome = f"Even equally good responses would give fewer cycles ({test.p})."
    elif fit is Fit.WITHIN_NOISE:
        outcome = f"The difference could be chance too ({test.p})."
    else:
        outcome = f"The difference is more than chance ({test.p}), and gives the error above."
    yield (
        f"The misfit, or how far the votes lie from the best reward model, is "
        f"{nats(misfit.observed)} nats{tested}. Chance alone would give {nats(misfit.noise)}. "
        f"{outcome}"
    )
    if fit is not Fit.POOR and has_few_votes(test):
        votes = counted(test.votes / test.pairs, "vote")
        yield f"A compared pair has only {votes} on average, so a larger misfit could go unseen."
    if fit is not Fit.POOR and test.discoveries and test.prompts > 1:
        yield f"Tested alone, {counted(test.discoveries, 'prompt')} had a misfit beyond chance."
    if test.too_sparse:
        yield f"The test left out {counted(test.too_sparse, 'prompt')} with too few votes."


def about_cycles(summary: TournamentSummary) -> str:
    return (
        "In a cycle, majorities prefer A to B, B to C and C to A, which no reward model can "
        f"follow. {summary.could_show_cycle:,} of {counted(summary.prompts, 'prompt')} could show "
        f"one, and {summary.with_cycle:,} did."
    )


def _about_prompts(summary: AnalyzeSummary) -> Iterator[str]:
    yield about_cycles(summary)
    if summary.favourite_differs:
        yield (
            f"On {counted(summary.favourite_differs, 'prompt')}, one response beats every other, "
            "and a reward model would still favour another."
        )


def contenders(board: Leaderboard) -> list[Item]:
    """The items of the largest component that could be first, best first."""
    return [item for item in board.items if item.component == 0 and item.best_rank == 1]


def of_leaderboard(board: Leaderboard, show: Callable[[str], str]) -> Finding:
    """`show` makes a name safe to put in a sentence."""
    question = "Which item is best?"
    if not board.items:
        return Finding(question, CANNOT_TELL, ["There are no items to rate."])

    def name(item: Item) -> str:
        return f"“{show(item.name)}”"

    first = board.items[0]
    rivals = [item for item in contenders(board) if item is not first]
    level = 1 + sum(item.rank == 1 for item in rivals)
    among = " of the largest component" * (board.fit.components > 1)
    if level > 1:
        verdict = f"None stands out: {level:,} items share the top rating{among}."
    elif rivals:
        doubt = counted(len(rivals), "other")
        verdict = f"{name(first)} has the top rating{among}, but {doubt} could be first."
    else:
        there = " there" * bool(among)
        verdict = f"{name(first)} has the top rating{among}, and no other could be first{there}."
    reasons = [*_about_leaders(board, rivals, name), *_about_ranking(board)]
    return Finding(question, verdict, reasons)


def _about_leaders(
    board: Leaderboard, rivals: list[Item], name: Callable[[Item], str]
) -> Iterator[str]:
    first, *others = (item for item in board.items if item.component == 0)
    if others and others[0].rank > 1:
        lead = first.rating - others[0].rating
        yield (
            f"It leads {name(others[0])} by {number(lead)} rating points, "
            f"which predicts {percent(1 / (1 + 10 ** (-lead / 400)))} of their votes."
        )
    if rivals:
        named = ", ".join(map(name, [first, *rivals[:_RIVALS_NAMED]]))
        more = f" and {len(rivals) - _RIVALS_NAMED:,} more" * (len(rivals) > _RIVALS_NAMED)
        yield f"By the 95% intervals, any of these could be first: {named}{more}."
    # A matrix of probabilities has no dispersion, and no votes to count.
    if 0 < first.votes < NEWCOMER_VOTES and board.fit.dispersion is not None:
        votes = "one vote" if first.votes == 1 else f"{amount(first.votes)} votes"
        yield f"That rating rests on only {votes}."

    played = [item for item in board.items if item.nash]
    meaning = "It is the mixture of items that no item beats."
    if len(played) == 1:
        yield f"The Nash lottery picks {name(played[0])} alone. {meaning}"
    elif played:
        most = max(played, key=lambda item: item.nash or 0)
        yield (
            f"The Nash lottery mixes {len(played):,} items, with {percent(most.nash or 0, 1)} on "
            f"{name(most)}. {meaning}"
        )


def _about_ranking(board: Leaderboard) -> Iterator[str]:
    if not (test := board.fit.misfit):
        return
    # Of clustered votes the test sees only a draw, whose cycles need not be those of the pool.
    cycles = board.fit.clustered_by == "vote" and test.with_cycle
    has_cycle = bool(cycles and cycles.observed)
    fit = Fit.of(test, has_cycle)
    if has_cycle and fit is not Fit.CLOSE:
        chance = " Chance could be the cause." * (fit is not Fit.POOR)
        yield (
            "Some majorities run in a cycle, as rock, paper and scissors do, and no ranking can "
            f"follow them all.{chance}"
        )
    if test.p_value is None:
        yield f"Whether one ranking describes the votes is not known: {test.why_unknown}"
    elif fit is Fit.WITHIN_NOISE:
        yield f"The votes stray from the ratings no more than by chance ({test.p})."
    elif test.too_many_cycles:
        yield f"One ranking describes the votes poorly: there are too many cycles ({test.p})."
    else:
        how = "closely" if fit is Fit.CLOSE else "poorly"
        yield (
            f"One ranking describes the votes {how}: beyond chance, its win rates are off by "
            f"{_size(test)} ({test.p})."
        )
