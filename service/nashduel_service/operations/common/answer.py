"""An operation's results and summary, in the shapes that front ends hand out."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgspec
import polars as pl
import pyarrow as pa

from nashduel_service.errors import Fault
from nashduel_service.operations.common.columns import Columns, to_frame, to_rows, to_table
from nashduel_service.ragged import Ints
from nashduel_service.schemas.results import Summary

# Polars writes JSON three times as fast, after some milliseconds spent on building a frame.
_WORTH_A_FRAME = 500
_ENCODER = msgspec.json.Encoder()
ERROR = pl.Struct({"field": pl.String, "row": pl.Int64, "message": pl.String})

BODY_START = b'{"results":['

Tabulate = Callable[[pl.DataFrame], pl.DataFrame]
"""Turns results, and the carried columns beside them, into the rows that a trainer loads."""


class Part(NamedTuple):
    """The results of one batch."""

    prompts: Ints
    columns: Columns
    carried: Columns = {}  # noqa: RUF012
    """The input's texts and messages, which only tables have."""


@dataclass(frozen=True)
class Answer:
    """What an operation found. Functions such as `nashduel_service.analyze` return one.

    Use `results` for a frame with one row a prompt, `table` for the rows that a trainer loads, and
    `to_json()` or `to_arrow()` to pass it on. `help()` on the function lists the columns.

    Attributes:
        summary: Totals over prompts. `summary.input` says how the data were read.
        faults: The prompts that failed under `on_error="report"`, each with its place and cause.
        parts: Internal: each batch's results, from which the frames are built when first used.
        tabulate: Internal: makes `table` from `results`.
    """

    parts: Sequence[Part]
    faults: Sequence[Fault]
    summary: Summary
    tabulate: Tabulate | None = None

    def __add__(self, other: Self) -> Self:
        """The answer for this chunk of an input and the next."""
        parts, faults = [*self.parts, *other.parts], [*self.faults, *other.faults]
        return replace(self, parts=parts, faults=faults, summary=self.summary + other.summary)

    @cached_property
    def results(self) -> pl.DataFrame:
        """One row a prompt, in the input's order, with the fields of the REST results.

        A block such as `nash` is a struct, and a vector over a prompt's n responses is a list of
        length n. If any prompt failed there is also an `error` column, which is null for the rest.
        """
        frame = pl.DataFrame(self._successes())
        if not self.faults:
            return frame
        failures = pl.DataFrame(map(_failure, self.faults), {"id": pl.String, "error": ERROR})
        return pl.concat([frame, failures], how="diagonal")[self._order()]

    @cached_property
    def table(self) -> pl.DataFrame:
        """What a trainer loads: one row a response or a draw. Other operations give `results`."""
        if not self.tabulate:
            return self.results
        frames = (to_frame({**part.columns, **part.carried}) for part in self.parts)
        return pl.concat(map(self.tabulate, frames), how="diagonal")

    def to_json_lines(self) -> bytes:
        """Each result as a line of JSON, in the input's order. A number not finite is null."""
        text = b"".join(map(json_lines, self.parts))
        if not self.faults:
            return text
        failures = _ENCODER.encode_lines(map(_failure, self.faults))
        lines = (text + failures).splitlines(keepends=True)
        return b"".join(lines[row] for row in self._order())

    def to_json(self) -> bytes:
        """The REST body."""
        return b"".join(body_parts([with_commas(self.to_json_lines())], self.summary))

    def to_arrow(self) -> pa.Table:
        """The `results`, in types that every Arrow library reads."""
        if not self.faults:
            return self._successes()
        return self.results.to_arrow(compat_level=pl.CompatLevel.oldest())

    def _successes(self) -> pa.Table:
        return pa.concat_tables(to_table(part.columns) for part in self.parts)

    def _order(self) -> pl.Series:
        """Sorts the results, followed by the failures, into the input's order."""
        failed = pl.Series([fault.prompt for fault in self.faults], dtype=pl.Int64)
        return pl.concat([*(pl.Series(part.prompts) for part in self.parts), failed]).arg_sort()


def body_end(summary: Summary) -> bytes:
    return b'],"summary":%b}' % summary.model_dump_json().encode()


def body_parts(results: Iterable[bytes], summary: Summary) -> list[bytes]:
    """The REST body, around runs of results that have their own commas."""
    separated = [part for run in results for part in (b",", run)][1:]
    return [BODY_START, *separated, body_end(summary)]


def json_lines(part: Part) -> bytes:
    if len(part.prompts) < _WORTH_A_FRAME:
        return _ENCODER.encode_lines(to_rows(part.columns))
    text = io.BytesIO()
    to_frame(part.columns).write_ndjson(text)
    return text.getvalue()


def with_commas(lines: bytes) -> bytes:
    """JSON Lines as the inside of an array. JSON escapes every other line break."""
    return lines[:-1].replace(b"\n", b",")


def _failure(fault: Fault) -> dict[str, Any]:
    error = {"field": fault.field, "row": fault.row, "message": fault.message}
    return {"id": fault.id, "error": error}
