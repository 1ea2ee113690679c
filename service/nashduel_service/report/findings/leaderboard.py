"""Which item of a leaderboard is best?"""

from collections.abc import Callable, Iterator

from nashduel_service.operations.leaderboard.lottery import NEWCOMER_VOTES
from nashduel_service.report.findings import CANNOT_TELL, Finding, Fit, error_in_words
from nashduel_service.report.text import amount, counted, number, percent, some_of
from nashduel_service.schemas.leaderboard import Item, Leaderboard

_CONTENDERS_NAMED = 4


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
        named = some_of(list(map(name, [first, *rivals])), _CONTENDERS_NAMED)
        yield f"By the 95% intervals, any of these could be first: {named}."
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
            f"{error_in_words(test)} ({test.p})."
        )
