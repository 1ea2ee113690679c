"""Columns that hold a list of texts in each row: several responses, or one text a turn."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from nashduel_service.data.json_text import JSON_TEXT, to_json
from nashduel_service.errors import InputError, quote
from nashduel_service.readers.layouts.chats import SIDES, is_structured, join_turns, list_lengths
from nashduel_service.readers.table import RoleTable

_MAX_PAIRS_A_BLOCK = 2**24
_TEXTS_IN_JSON = rf"^\[(?:\s*(?:{JSON_TEXT}|null)\s*,)*\s*(?:{JSON_TEXT}|null)\s*\]$"
# An escaped backslash or a surrogate pair in group 1, or else half of a pair, which is no text.
_SURROGATES = r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f].."


def listed_texts(column: pl.Series) -> pl.Series | None:
    """A column as lists of texts, if that is what it holds."""
    if isinstance(column.dtype, pl.List | pl.Array):
        return None if column.dtype.inner.is_nested() else column.cast(pl.List(pl.String))
    if column.dtype != pl.Binary or not is_structured(column):
        return None
    encoded = to_json(column)
    if encoded.str.contains(r"^(\{|\[[\[{])").any():
        return None
    listed = encoded.zip_with(encoded.str.starts_with("["), "[" + encoded + "]")
    try:
        return listed.str.json_decode(pl.List(pl.String))
    except pl.exceptions.PolarsError:
        raise InputError(
            f"the {column.name} responses are neither texts nor lists of texts"
        ) from None


def one_pair_a_row(table: RoleTable) -> RoleTable:
    """Where `chosen` or `rejected` is a list of texts, each chosen beats each rejected."""
    if "chosen" not in table.headers:
        return table
    lists = {
        role: found for role in SIDES if (found := listed_texts(table.cells[role])) is not None
    }
    if not lists:
        return table
    pairs = np.ones(len(table.rows), np.int64)
    for role, texts in lists.items():
        pairs *= list_lengths(texts)
        table.refuse(pairs == 0, f"column {quote(table.headers[role])} lists no response")
    message = f"the lists make over {_MAX_PAIRS_A_BLOCK:,} pairs by this row; give them as ratings"
    table.refuse(pairs.cumsum() > _MAX_PAIRS_A_BLOCK, message)
    cells = table.cells.with_columns(**lists)
    for role in lists:
        cells = cells.explode(role, empty_as_null=False)
    return replace(table, cells=cells, rows=table.rows.repeat(pairs))


def join_listed_turns(table: RoleTable, asked: Sequence[str]) -> RoleTable:
    """Arena lists a prompt, and each side's answers, as one text a turn. Each becomes one text."""
    speakers = dict.fromkeys(asked, "user") | dict.fromkeys(table.texts & {"a", "b"}, "assistant")
    joined = {
        role: join_turns(found.list.eval(f"{speaker}: " + pl.element().fill_null("")), speaker)
        for role, speaker in speakers.items()
        if (found := listed_texts(table.cells[role])) is not None
    }
    return table.with_columns(**joined)


def listed_turns_as_messages(table: RoleTable, asked: str) -> list[pl.Series] | None:
    """The JSON of a prompt, `a` and `b` that are lists of turns, as `join_listed_turns` takes.

    The prompt is the first question. Each side is its answers, with the later questions between.
    """
    if not table.texts >= {"a", "b"}:
        return None
    columns = [table.cells[role] for role in (asked, "a", "b")]
    # Arena's CSV has the lists as JSON texts. Its models' names tell it from a task about lists.
    if "name_a" in table.headers and all(map(_lists_texts_in_json, columns)):
        columns = [x.str.replace_all(_SURROGATES, "${1}").cast(pl.Binary) for x in columns]
    lists = [x for column in columns if (x := listed_texts(column)) is not None]
    if len(lists) < 3:
        return None
    questions, *sides = ([turns or [] for turns in found.to_list()] for found in lists)

    def encode(chats: Iterable[Iterable[tuple[str, str | None]]]) -> pl.Series:
        messages = ([{"role": who, "content": text or ""} for who, text in x] for x in chats)
        return pl.Series(map(msgspec.json.encode, messages), dtype=pl.Binary).cast(pl.String)

    def after_first(asks: list[str], answers: list[str]) -> list[tuple[str, str]]:
        turns = zip(asks, answers, strict=False)
        return [x for ask, answer in turns for x in (("user", ask), ("assistant", answer))][1:]

    prompts = encode([("user", text) for text in asks[:1]] for asks in questions)
    return [prompts, *(encode(map(after_first, questions, answers)) for answers in sides)]


def _lists_texts_in_json(column: pl.Series) -> bool:
    return column.dtype == pl.String and column.str.contains(_TEXTS_IN_JSON).all()
