"""Turns an export's answers into tables with a trainer's columns."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from nashduel_service.data.batch import Carried
from nashduel_service.data.json_text import json_message
from nashduel_service.errors import Fault, InputError
from nashduel_service.exporting.draws import Rows, draw
from nashduel_service.exporting.writers import Column, Holds, Table
from nashduel_service.operations.common.answer import Answer
from nashduel_service.ragged import Ints, Ragged, Segments, Texts, equal_segments
from nashduel_service.schemas.export import ExportOptions, ExportSummary

_ROWS_AT_ONCE = 2**16


class Tables:
    """Iterates once over the rows, a bounded number at a time. Once a column appears, it stays.

    Attributes:
        chat: Whether the rows so far hold messages.
        faults: The prompts that have failed so far.
    """

    def __init__(self, answers: Iterable[Answer], options: ExportOptions) -> None:
        self._answers, self._options = answers, options
        self._summaries: list[Any] = []
        self._present: set[str] = set()
        self._loser_rows = 0
        self.chat = options.chat
        self.faults: list[Fault] = []

    @property
    def summary(self) -> ExportSummary:
        total: ExportSummary = sum(self._summaries[1:], self._summaries[0])
        return total.model_copy(update={"loser_rows": self._loser_rows})

    def __iter__(self) -> Iterator[Table]:
        for answer in self._answers:
            self._summaries.append(answer.summary)
            self.faults += answer.faults
            for part in answer.parts:
                yield from self._of_batch(part.columns)

    def _of_batch(self, columns: Any) -> Iterator[Table]:
        counts, sizes, given = columns["rows"], columns["sizes"], columns["carried"]
        if not counts.any():
            return
        if not given.keys().isdisjoint((Carried.PROMPT_MESSAGES, Carried.RESPONSE_MESSAGES)):
            if self._present and not self.chat:
                raise InputError("has chats after plain texts; add --chat to write all as chats")
            self.chat = True
        self._present |= given.keys()

        kept, options = np.flatnonzero(counts), self._options
        for some in equal_segments(counts[kept].cumsum() // _ROWS_AT_ONCE).slices():
            prompts = kept[some]
            responses = Segments(sizes).elements(prompts)
            carried = {
                name: _select(given.get(name), responses if name.of_responses else prompts)
                for name in map(Carried, self._present)
            }
            texts = Ragged(carried[Carried.RESPONSE_TEXT], Segments(sizes[prompts]))
            asked, shares = carried[Carried.PROMPT_TEXT], columns["shares"][responses]
            rows = draw(options.format, asked, texts, shares, counts[prompts], options.seed)
            favoured = rows.response if rows.label is None else rows.response[rows.label]
            self._loser_rows += int(columns["only_lost"][responses][favoured].sum())
            yield _table(rows, carried, self.chat)


def _select(values: Texts | None, places: Ints) -> Texts:
    return np.full(len(places), None) if values is None else values[places]


def _table(rows: Rows, carried: Mapping[Carried, Texts], chat: bool) -> Table:
    """The trainer's columns, and then the ids and the models' names, which it ignores."""
    found = {
        name: pl.Series(values.tolist(), dtype=pl.String)
        for name, values in carried.items()
        if name is not Carried.BOTH_BAD
    }
    prompts, responses = found[Carried.PROMPT_TEXT], found[Carried.RESPONSE_TEXT]
    if chat:
        prompts = _as_chat("user", prompts, found.get(Carried.PROMPT_MESSAGES))
        responses = _as_chat("assistant", responses, found.get(Carried.RESPONSE_MESSAGES))
    holds: Holds = "messages" if chat else "values"

    sides = {"completion": rows.response}
    if rows.rejected is not None:
        sides = {"chosen": rows.response, "rejected": rows.rejected}
    table = {"prompt": Column(prompts, rows.prompt, holds)}
    table |= {side: Column(responses, index, holds) for side, index in sides.items()}
    if rows.label is not None:
        table["label"] = Column(pl.Series([False, True]), rows.label.astype(np.int64))
    if Carried.TOOLS in found:
        table["tools"] = Column(found[Carried.TOOLS], rows.prompt, "tools")
    if Carried.PROMPT_ID in found:
        table["prompt_id"] = Column(found[Carried.PROMPT_ID], rows.prompt)
    for side, index in sides.items() if Carried.MODEL in found else ():
        name = "model" if side == "completion" else f"{side}_model"
        table[name] = Column(found[Carried.MODEL], index)
    return {name: column.trimmed() for name, column in table.items()}


def _as_chat(role: str, texts: pl.Series, messages: pl.Series | None) -> pl.Series:
    """The messages that came in, or else each text as one message."""
    if messages is not None and not messages.has_nulls():
        return messages
    wrapped = "[" + json_message(role, texts) + "]"
    return wrapped if messages is None else messages.zip_with(messages.is_not_null(), wrapped)
