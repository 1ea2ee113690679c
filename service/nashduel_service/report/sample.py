"""A random sample of prompts, of bounded size, so that a stream of any length has a noise floor."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TypeVar

import numpy as np

from nashduel_service.data.batch import Batch, Rows
from nashduel_service.ragged import Flags, Floats, Ints, Ragged, Runs, equal_runs

RowsT = TypeVar("RowsT", bound=Rows)

BUDGET = 2**20
"""In rows and matrix cells. A prompt costs a little more, for its names."""
_COST_OF_A_PROMPT = 100
_MATRICES = ("wins", "probabilities")


class Sample:
    """Each prompt draws a ticket, and the lowest tickets that fit the budget stay."""

    def __init__(self, budget: int = BUDGET) -> None:
        self._random, self._budget = np.random.default_rng(0), budget
        self._batches: list[Batch] = []
        self._tickets: Floats = np.zeros(0)
        self._cutoff, self._cost = 1.0, 0

    def add(self, batch: Batch, eligible: Flags) -> None:
        tickets = self._random.random(len(batch))
        chosen = (eligible & (tickets < self._cutoff)).nonzero()[0]
        if len(chosen) or not self._batches:
            self._batches.append(batch.select(chosen))
            self._tickets = np.append(self._tickets, tickets[chosen])
            self._cost += int(_costs(self._batches[-1]).sum())
        if self._cost > 2 * self._budget:
            self._thin()

    def prompts(self) -> Batch:
        """At least one, if any was eligible, whatever it costs."""
        self._thin()
        return self._batches[0]

    def _thin(self) -> None:
        batch, order = _join(self._batches), self._tickets.argsort()
        costs = _costs(batch)
        count = max(1, int(costs[order].cumsum().searchsorted(self._budget, side="right")))
        self._cutoff = float(self._tickets[order[count:]].min(initial=self._cutoff))
        kept = np.sort(order[:count])
        self._batches, self._tickets = [batch.select(kept)], self._tickets[kept]
        self._cost = int(costs[kept].sum())


def _costs(batch: Batch) -> Ints:
    costs = batch.sizes**2 + _COST_OF_A_PROMPT
    for rows in filter(None, (batch.votes, *batch.ballots)):
        costs += np.bincount(rows.prompt, minlength=len(batch))
    return costs


def _join(batches: Sequence[Batch]) -> Batch:
    """With the preferences alone."""
    placed = list(zip(batches, Runs(np.array([len(b) for b in batches])).starts, strict=True))
    votes = [(batch.votes, start) for batch, start in placed if batch.votes]
    marks, ballots = [], 0
    for batch, start in placed:
        for own in batch.ballots:
            runs = equal_runs(own.ballot)
            marks.append((replace(own, ballot=runs.owner + ballots), start))
            ballots += len(runs)
    return Batch(
        np.concatenate([batch.index for batch in batches]),
        np.concatenate([batch.ids for batch in batches]),
        _join_lists([batch.responses for batch in batches]),
        _join_rows(votes) if votes else None,
        (_join_rows(marks),) if marks else (),
        {name: _join_lists([_matrices(batch, name) for batch in batches]) for name in _MATRICES},
    )


def _join_rows(parts: Sequence[tuple[RowsT, int]]) -> RowsT:
    """Each part comes with the number of prompts before its own."""
    moved = [replace(rows, prompt=rows.prompt + start) for rows, start in parts]
    names = [column.name for column in fields(moved[0])]
    columns = {name: np.concatenate([getattr(rows, name) for rows in moved]) for name in names}
    order = columns["prompt"].argsort(kind="stable")
    return replace(moved[0], **{name: column[order] for name, column in columns.items()})


def _join_lists(parts: Sequence[Ragged]) -> Ragged:
    lengths = np.concatenate([part.runs.lengths for part in parts])
    return Ragged(np.concatenate([part.values for part in parts]), Runs(lengths))


def _matrices(batch: Batch, name: str) -> Ragged:
    return batch.numbers.get(name) or Ragged(np.zeros(0), Runs(np.zeros(len(batch), np.int64)))
