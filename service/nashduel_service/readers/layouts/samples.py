"""The layout of one checkpoint's samples: one a row, or a list of them for each prompt."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from nashduel_service.data.batch import RawBatch
from nashduel_service.data.validate import by_prompt
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.ragged import Ints, Ragged
from nashduel_service.readers.layouts import chats, identity, nested, responses, suspects, unused
from nashduel_service.readers.layouts.cells import Cells
from nashduel_service.readers.layouts.listed import listed_texts
from nashduel_service.readers.layouts.roles import SAMPLE_LIST_HEADERS, plain, words
from nashduel_service.readers.table import RoleTable

_GENERATED = {
    *SAMPLE_LIST_HEADERS,
    *("response", "completion", "generation", "output", "generated", "hypothesis"),
    *("prediction", "predictions", "predict", "pred"),
}
_NOT_GENERATED = {"reference", "gold", "expected", "target", "correct", "n", "num", "max", "is"}
_ROW = "(the row)"
"""The header of a prompt that has only its row's number."""
FILE = "file"
"""What `--column ignore=` calls the file that a sample comes from."""


def is_list(header: str) -> bool:
    return plain(header) in SAMPLE_LIST_HEADERS


def check_one_column(own: str, others: Sequence[str]) -> None:
    """Refuse a second column of generations: either may be the data set's own answer."""
    for header in others:
        said = [word for word in words(header) if word not in ("text", "texts")] or words(header)
        if said and said[-1] in _GENERATED and _NOT_GENERATED.isdisjoint(said):
            uses = " or ".join(unused.flags("response", [name]) for name in (own, header))
            raise InputError(
                f"columns {quote(own)} and {quote(header)} could each hold the samples; add {uses}"
            )


def one_a_row(table: RoleTable) -> tuple[RoleTable, list[str]]:
    """The table with a row for each sample that its rows list, and any warnings."""
    column, header = table.cells["response"], table.headers["response"]
    if is_list(header) and column.dtype == pl.String and column.str.contains(r"^\[").all():
        column = _lists_in_cells(table)
    lists = listed_texts(column)
    if lists is None and not (is_list(header) and chats.is_structured(column)):
        return table, []
    if not identity.has_prompt(table.headers):
        role = identity.prompt_role(len(identity.prompt_headers(table.headers)))
        table = table.with_columns(pl.Series(role, table.rows).cast(pl.String))
        table = replace(table, headers={**table.headers, role: _ROW})
    if lists is None:
        table = nested.extract(table, {"response": (header,)}, lists=("response",))
        # vLLM's outputs are objects with a `text`, and a trainer's completions are chats.
        if _have_a_text(table.cells["response"]):
            table = nested.extract(table, {"response": (header, "text")})
        return table, []
    counts = chats.list_lengths(lists)
    cells = table.cells.with_columns(response=lists).filter(counts > 0)
    cells = cells.explode("response", empty_as_null=False)
    warnings = ["rows that list no sample are skipped"] * (not counts.all())
    return replace(table, cells=cells, rows=table.rows.repeat(counts)), warnings


def _have_a_text(column: pl.Series) -> bool:
    if isinstance(column.dtype, pl.Struct):
        return "text" in column.struct.fields
    first = column.drop_nulls().first() if column.dtype == pl.Binary else None
    return isinstance(first, bytes) and first[:1] == b"{" and "text" in json.loads(first)


def _lists_in_cells(table: RoleTable) -> pl.Series:
    try:
        return table.cells["response"].str.json_decode(pl.List(pl.String))
    except pl.exceptions.PolarsError:
        header = quote(table.headers["response"])
        raise InputError(f"column {header} must hold lists of texts, as JSON has them") from None


def read_samples(cells: Cells) -> RawBatch:
    """Each row is one draw. Equal texts are drawn again, and an empty text is a sample."""
    if cells.table.typed:
        message = f"column {quote(cells.table.headers['response'])} holds a null; write a text"
        cells.flag(cells.table.cells["response"].is_null().to_numpy(), lambda _: message)
    sizes = cells.segments
    texts = {"texts": Ragged(cells.text("response").gather(cells.order).to_numpy(), sizes)}
    if (asked := identity.prompt_texts(cells.table)) is not None:
        asked = asked.gather(cells.order[sizes.starts])
        known = np.flatnonzero(asked.is_not_null().to_numpy())
        texts["prompt"] = by_prompt(asked.to_numpy()[known], known, 1, len(sizes))
    lines = responses.vectors(cells)
    given = cells.given("texts", *lines)
    return RawBatch(cells.ids, np.zeros(0, object), given, lines=lines, texts=texts)


class OneCheckpoint:
    """Refuses samples that may come from several checkpoints, which would look more diverse."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        """The first value of each column that may name a checkpoint."""
        self._files: dict[int, int] = {}
        """The file that has each prompt, by the prompt's hash."""

    def check_columns(self, table: RoleTable) -> RoleTable:
        """The table without the columns that may name a checkpoint, if each has one value."""
        roles = [role for role in table.headers if role.startswith(suspects.CHECKPOINT)]
        for role in roles if len(table.rows) else ():
            header, column = table.headers[role], table.cells[role]
            values = table.text(role) if not column.dtype.is_nested() else column.hash()
            other = (values != self._values.setdefault(header, values[0])).to_numpy()
            apart = unused.flags("prompt", [*identity.prompt_headers(table.headers), header])
            table.refuse(
                other,
                f"column {quote(header)} has several values, so the samples may come from several "
                "checkpoints; put one in each file and compare them with --baseline, measure them "
                f"apart with {apart}, or pool them with {unused.flags('ignore', [header])}",
            )
        return table.without(*roles)

    def check_files(self, prompts: pl.Series, rows: Ints | Sequence[int], file: int) -> None:
        """Refuse a prompt that an earlier file had. `prompts` has a text or an id for each row."""
        hashes, first = np.unique(prompts.fill_null("").hash().to_numpy(), return_index=True)
        seen = zip(hashes.tolist(), first.tolist(), strict=True)
        if again := [row for key, row in seen if self._files.setdefault(key, file) != file]:
            message = (
                "has samples of a prompt that an earlier file has too, so the files may come from "
                "two checkpoints; compare them with --baseline, or pool them with "
                f"{unused.flags('ignore', [FILE])}"
            )
            raise InputError(Fault(message, row=int(rows[min(again)])))
