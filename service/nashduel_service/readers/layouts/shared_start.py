"""Splits off the prompt that both responses of a pair start with, as chats or as plain texts."""

import numpy as np
import polars as pl

from nashduel_service.data.numbering import number_exactly
from nashduel_service.ragged import Floats, Ints, Segments
from nashduel_service.readers.layouts.chats import SIDES, join_turns, list_lengths
from nashduel_service.readers.table import RoleTable

_ANSWERS = r"(?i)^(assistant|model|bot|tool): "
# A prompt ends where the assistant's last shared turn begins, or else at a whole word.
_TO_LAST_TURN = r"(?s)^(.*\n(?:Assistant|ASSISTANT):)"
_TO_LAST_WORD = r"(?s)^(.*\S)\s"
# The most rows through which a shorter prompt is passed on, from one shared text to the next.
_LONGEST_CHAIN = 64


def first_turns(chats: pl.Series, count: Floats) -> pl.Series:
    """Each row's messages, up to the end of the answer to the user's `count`-th message."""
    rows = Segments(list_lengths(chats))
    messages = chats.explode(empty_as_null=False, keep_nulls=False)
    asks = messages.str.contains("(?i)^user: ").to_numpy()
    # Messages of the user in a row are one turn.
    starts = asks & ((rows.place == 0) | ~np.roll(asks, 1))
    before = np.append(0, starts.cumsum())
    turn = before[1:] - before[rows.starts][rows.owner]
    kept = turn <= np.maximum(count, 1)[rows.owner]
    return chats.list.head(pl.lit(np.bincount(rows.owner[kept], minlength=len(rows))))


def split_chats(
    first: pl.Series, second: pl.Series, at_first_answer: bool
) -> tuple[pl.Series, list[pl.Series]]:
    """The prompt's turns, to the last message of the user that both share, and each response."""
    # The last message is always a part of the response.
    rows = Segments(np.maximum(np.minimum(list_lengths(first), list_lengths(second)) - 1, 0))
    mine, theirs = (
        side.list.head(pl.lit(rows.lengths)).explode(empty_as_null=False, keep_nulls=False)
        for side in (first, second)
    )
    shared, answers = rows.lengths.copy(), mine.str.contains(_ANSWERS).to_numpy()
    ends = (mine != theirs).to_numpy() | (answers & at_first_answer)
    np.minimum.at(shared, rows.owner[ends], rows.place[ends])
    asks = ~answers & (rows.place < shared[rows.owner])
    cut = np.zeros_like(shared)
    np.maximum.at(cut, rows.owner[asks], rows.place[asks] + 1)
    responses = [join_turns(side.list.slice(pl.lit(cut)), "assistant") for side in (first, second)]
    return first.list.head(pl.lit(cut)), responses


def split_texts(table: RoleTable) -> tuple[pl.Series, list[pl.Series]]:
    """Split the shared prompt from the start of each chosen and rejected text.

    Two responses may also start alike, which would make a row's prompt too long. So rows that share
    a text all take the shortest prompt that any of them has.
    """
    sides = pl.DataFrame({role: table.text(role) for role in SIDES})
    shared = sides["chosen"].str.head(pl.Series(_common_length(sides)))
    prompt = shared.str.extract(_TO_LAST_TURN).fill_null(shared.str.extract(_TO_LAST_WORD))
    cut = prompt.str.len_chars().fill_null(0).to_numpy().astype(np.int64)
    texts, codes = number_exactly(pl.concat(sides.get_columns()))
    pairs, shortest = codes.reshape(2, -1), np.full(len(texts), cut.max(initial=0))
    for _ in range(_LONGEST_CHAIN):
        if (shortest[pairs] == cut).all():
            break
        np.minimum.at(shortest, codes, np.tile(cut, 2))
        cut = shortest[pairs].min(axis=0)
    at = pl.lit(cut)
    responses = sides.select(pl.col(SIDES).str.slice(at)).get_columns()
    return sides["chosen"].str.head(at), responses


def implies_prompts(starts: pl.Series) -> bool:
    """Whether the pairs' shared starts are prompts, and not prefixes of models' names."""
    return starts.n_unique() > 1 and 2 * int((starts != "").sum()) > len(starts)


def _common_length(sides: pl.DataFrame) -> Ints:
    """The characters that both sides start with, by bisection on all rows at once."""
    chosen, rejected = sides.get_columns()
    low = np.zeros(len(sides), np.int64)
    high = chosen.str.len_chars().to_numpy().astype(np.int64)
    while (low < high).any():
        middle = (low + high + 1) // 2
        same = rejected.str.starts_with(pl.lit(chosen.str.head(pl.Series(middle)))).to_numpy()
        low, high = np.where(same, middle, low), np.where(same, high, middle - 1)
    return low
