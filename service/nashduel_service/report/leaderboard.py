"""The report of a leaderboard."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nashduel import TIE
from nashduel_service.data.pool import Pool
from nashduel_service.ragged import Floats, Ints
from nashduel_service.report.figures import Duel, heat_map
from nashduel_service.report.findings import Step
from nashduel_service.report.findings.leaderboard import contenders, of_leaderboard
from nashduel_service.report.page import Origin, render
from nashduel_service.report.rows import LEADING_ROWS, leading_rows
from nashduel_service.report.text import abridge, readable
from nashduel_service.schemas.leaderboard import Item, Leaderboard

_UPSETS_SHOWN, _IN_THE_HEAT_MAP = 10, 12
_LONGEST_LABEL = 400


class Upset(NamedTuple):
    """An item has the majority over one that is ranked above it, or level with it."""

    winner: Item
    loser: Item
    duel: Duel


def leaderboard_page(
    board: Leaderboard, pool: Pool, origin: Origin, steps: Sequence[Step] = ()
) -> str:
    items, wins = board.items, _wins(board, pool)
    ranks = np.array([item.rank for item in items])
    # With equal ranks included, every cycle has an upset.
    upset = (ranks[:, None] >= ranks) & (wins - wins.T > 2 * TIE * (wins + wins.T))
    lottery = [item for item in items if item.nash or item.support]
    lottery.sort(key=lambda item: (item.nash or 0, item.support or 0), reverse=True)
    names = [item.name for item in items]
    labels = {
        name: readable(x, _LONGEST_LABEL) for name, x in zip(names, abridge(names), strict=True)
    }
    return render(
        "leaderboard.html",
        origin,
        finding=of_leaderboard(board, labels.__getitem__),
        steps=steps,
        board=board,
        labels=labels,
        contenders={item.name for item in contenders(board)},
        lottery=lottery,
        lottery_rows=max(LEADING_ROWS, sum(bool(item.nash) for item in items)),
        leading_rows=leading_rows(items),
        leaders=items[:_IN_THE_HEAT_MAP],
        duels=heat_map(wins[:_IN_THE_HEAT_MAP, :_IN_THE_HEAT_MAP]),
        compared_pairs=np.count_nonzero(wins + wins.T) // 2,
        upset_count=np.count_nonzero(upset),
        upsets=_clearest(items, wins, *upset.nonzero()),
    )


def _wins(board: Leaderboard, pool: Pool) -> Floats:
    """The pooled votes, in the order of the board's items."""
    wins = sum(block.wins(len(pool.names)) for block in pool.blocks())
    order = pool.names.searchsorted(np.array([item.name for item in board.items], object))
    return np.asarray(wins)[np.ix_(order, order)]


def _clearest(items: list[Item], wins: Floats, winner: Ints, loser: Ints) -> list[Upset]:
    """Those whose lead is the most standard deviations of a fair coin."""
    won, lost = wins[winner, loser], wins[loser, winner]
    chosen = ((lost - won) / np.sqrt(won + lost)).argsort(kind="stable")[:_UPSETS_SHOWN]
    return [
        Upset(items[winner[k]], items[loser[k]], Duel(won[k], won[k] + lost[k])) for k in chosen
    ]
