"""Scores the groups that TRL has split over its processes."""

from collections.abc import Callable, Sequence
from typing import Any

from nashduel_service.integrations.groups.rollouts import Group, Rollout, split

Score = Callable[[Sequence[Group]], list[float | None]]
"""From groups to one reward a row."""
Gather = Callable[[list[Any]], list[Any]]
"""Joins every process's list, in the order of their ranks. All must call it."""


def score_across(
    rows: Sequence[Rollout], size: int, score: Score, rank: int, gather: Gather
) -> list[float | None]:
    """This process's rewards. Each group is scored once, by the process that has its first row."""
    start, stop = rank * len(rows), (rank + 1) * len(rows)
    groups = split(gather(list(rows)), size)
    mine = [group for index, group in enumerate(groups) if start <= index * size < stop]
    outcomes: list[Any]
    try:
        outcomes = score(mine)
    except Exception as error:  # every process must raise it, or the rest would hang in gather
        outcomes = [error]
    outcomes = gather(outcomes)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes[start:stop]
