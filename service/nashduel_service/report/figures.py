"""The geometry of a report's figures: rating axes and heat maps."""

from collections.abc import Iterable
from math import ceil, floor, log10
from typing import NamedTuple

from nashduel import TIE
from nashduel_service.ragged import Floats
from nashduel_service.schemas.leaderboard import Item

_MOST_STEPS = 7


def rating_axis(items: Iterable[Item]) -> list[float]:
    ends = (end for item in items for end in (item.lower, item.rating, item.upper))
    return _ticks([end for end in ends if end is not None])


def _ticks(values: list[float]) -> list[float]:
    """Round numbers at equal steps, with room to spare at both ends.

    >>> _ticks([812, 1290])
    [800.0, 900.0, 1000.0, 1100.0, 1200.0, 1300.0]
    """
    low, high = min(values) - 1, max(values) + 1
    least = max(1, (high - low) / _MOST_STEPS)
    unit = 10.0 ** floor(log10(least))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
    return [step * k for k in range(floor(low / step), ceil(high / step) + 1)]


class Duel(NamedTuple):
    won: float
    votes: float

    @property
    def share(self) -> float:
        return self.won / self.votes

    @property
    def lead(self) -> float:
        """How strongly to colour it, from 0 to 1. Few votes give a pale cell."""
        return abs(2 * self.won - self.votes) / (self.votes + 2)

    @property
    def outcome(self) -> str:
        # As in the kernels, rounding never makes a majority.
        if abs(self.share - 0.5) < TIE:
            return "tie"
        return "win" if self.share > 0.5 else "loss"


HeatMap = list[list[Duel | None]]
"""The row against the column, or None if they were never compared."""


def heat_map(wins: Floats) -> HeatMap:
    return [
        [Duel(won, votes) if votes else None for won, votes in zip(*rows, strict=True)]
        for rows in zip(wins.tolist(), (wins + wins.T).tolist(), strict=True)
    ]
