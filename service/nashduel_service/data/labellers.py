"""The labellers of a batch: their numbers, and the batch without some of them."""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain
from typing import TypeVar

import numpy as np

from nashduel_service.data.batch import Batch, PromptRows
from nashduel_service.ragged import Ints, Texts

Rows = TypeVar("Rows", bound=PromptRows)


def number_labellers(batch: Batch) -> tuple[Texts, list[Ints]]:
    """Number the labellers in the order of their first rows.

    Returns:
        Their names, and each row's index among them, which is -1 if it is anonymous. There is one
        array for `batch.votes`, which is empty without votes, and then one for each of `ballots`.
    """
    every = batch.votes, *batch.ballots
    columns: list[list[str | None]] = [rows.labellers.tolist() if rows else [] for rows in every]
    codes = {name: code for code, name in enumerate(dict.fromkeys(chain([None], *columns)), -1)}
    numbers = [np.fromiter(map(codes.__getitem__, x), np.int64, len(x)) for x in columns]
    return np.array(list(codes)[1:], object), numbers


def without_labellers(batch: Batch, names: Collection[str]) -> Batch:
    """The batch without these labellers' votes and ballots. Every prompt keeps its responses."""
    left_out = frozenset(names)

    def others(rows: Rows) -> Rows:
        if rows.labeller is None:
            return rows
        return rows.take(~np.fromiter(map(left_out.__contains__, rows.labeller), bool))

    votes = batch.votes and others(batch.votes)
    return replace(batch, votes=votes, ballots=tuple(map(others, batch.ballots)))
