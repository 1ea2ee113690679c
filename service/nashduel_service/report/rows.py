"""The rows of the tables that the terminal and the report share, so that both say the same."""

from collections.abc import Iterator
from typing import NamedTuple

from nashduel_service.report.text import amount, counted, interval, nats, percent
from nashduel_service.schemas.analysis import TournamentSummary
from nashduel_service.schemas.leaderboard import Item
from nashduel_service.schemas.misfit import BesideNoise, MisfitTest

LEADING_ROWS = 20
FAVOURITE = "The favourite has the largest matching share. Even a cycle can have one."
RANGE_KEY = "“Rank range” is the ranks that the intervals leave plausible."
LOTTERY_KEY = (
    "“Nash share” is an item's part of the Nash lottery, and “Support” how often resampled votes "
    "put it there."
)


class Count(NamedTuple):
    """Some prompts, as a part of all."""

    label: str
    prompts: int
    share: float
    nested: bool
    """Whether they are among those of the last row that is not nested."""

    @property
    def cells(self) -> tuple[str, str, str]:
        return "  " * self.nested + self.label, f"{self.prompts:,}", percent(self.share, 1)


def counts(summary: TournamentSummary) -> list[Count]:
    rows = (
        ("Could show a disagreement", summary.could_disagree, False),
        ("Could show a cycle", summary.could_show_cycle, False),
        ("With a cycle", summary.with_cycle, False),
        ("With a winner", summary.with_winner, False),
        ("that the reward model misses", getattr(summary, "favourite_differs", None), True),
        ("Without a winner", summary.prompts - summary.with_winner, False),
        ("because of a cycle at the top", summary.no_winner_cycle, True),
        ("because of a tie", summary.no_winner_tie, True),
        ("because of pairs never compared", summary.no_winner_gap, True),
    )
    return [Count(x, n, n / summary.prompts, nested) for x, n, nested in rows if n is not None]


class BesideChance(NamedTuple):
    label: str
    observed: str
    chance: str
    values: BesideNoise


def beside_chance(test: MisfitTest) -> Iterator[BesideChance]:
    many = test.prompts > 1
    rows = (
        ("Mean misfit, in nats" if many else "Misfit, in nats", test.misspecification, nats),
        ("Cycles of three", test.cyclic_triples, amount),
        ("Prompts with a cycle", test.with_cycle if many else None, amount),
    )
    for label, values, show in rows:
        if values:
            yield BesideChance(label, show(values.observed), show(values.noise), values)


def tested(test: MisfitTest) -> str:
    """What the test rests on."""
    evidence = f"{counted(test.votes, 'vote')} on {counted(test.pairs, 'pair')}"
    if test.prompts == 1:
        return f"The test rests on {evidence}."
    alone = (
        f" Of {counted(test.tested_alone, 'prompt')} with the votes to be tested alone, "
        f"{test.discoveries:,} had a misfit beyond chance."
    )
    return f"The test rests on {evidence}, in {test.prompts:,} prompts." + alone * bool(
        test.tested_alone
    )


class Rating(NamedTuple):
    """An item's cells."""

    rank: str
    rank_range: str
    rating: str
    interval: str
    nash: str
    support: str
    votes: str

    @classmethod
    def of(cls, item: Item) -> "Rating":
        return cls(
            str(item.rank),
            f"{item.best_rank}–{item.worst_rank}".removesuffix(f"–{item.best_rank}"),
            f"{item.rating:.0f}",
            interval(item.lower, item.upper, ".0f"),
            percent(item.nash, 1) if item.nash else "",
            percent(item.support) if item.support else "",
            amount(item.votes),
        )


def leading_rows(items: list[Item]) -> int:
    """How many items to show at first: enough to include all that could be first or are played."""
    needed = (k for k, x in enumerate(items, 1) if x.nash or (x.best_rank == 1 and not x.component))
    return min(len(items), max(LEADING_ROWS, max(needed, default=0)))
