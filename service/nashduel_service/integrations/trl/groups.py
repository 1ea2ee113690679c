"""Whole groups, from rows that the trainer may have dealt out over several processes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nashduel_service.errors import InputError, quote


class Row(NamedTuple):
    prompt: str
    text: str
    tokens: int
    log_policy: float | None
    log_reference: float | None
    opponents: list[str]

    @property
    def log_ratio(self) -> float:
        """log π/μ, whose mean is the KL divergence; 0 where the objective has no reference."""
        if self.log_policy is None or self.log_reference is None:
            return 0.0
        return self.log_policy - self.log_reference


Group = Sequence[Row]
Score = Callable[[Sequence[Group]], list[float | None]]
"""From groups to one reward a row."""
Gather = Callable[[list[Any]], list[Any]]
"""Joins every process's list, in the order of their ranks. All must call it."""


def split(rows: Sequence[Row], size: int) -> list[Group]:
    """By position, since two groups may have the same prompt."""
    if len(rows) % size:
        raise InputError(
            f"{len(rows)} completions are not whole groups of {size}, and part of a group cannot "
            f"be scored; make the batch a multiple of {size}"
        )
    groups: list[Group] = [rows[start : start + size] for start in range(0, len(rows), size)]
    for first, *rest in groups:
        for row in rest:
            if row.prompt != first.prompt:
                raise InputError(
                    f"a group of {size} holds the prompts {quote(first.prompt)} and "
                    f"{quote(row.prompt)}; its completions must all answer one"
                )
    return groups


def score_across(
    rows: Sequence[Row], size: int, score: Score, rank: int, gather: Gather
) -> list[float | None]:
    """This process's rewards. Each group is scored once, by the process that has its first row."""
    start, stop = rank * len(rows), (rank + 1) * len(rows)
    groups = split(gather(list(rows)), size)
    mine = [group for index, group in enumerate(groups) if start <= index * size < stop]
    outcomes: list[Any]
    try:
        outcomes = score(mine)
    except Exception as error:  # raised below by all, or the others would wait for this one
        outcomes = [error]
    outcomes = gather(outcomes)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes[start:stop]
