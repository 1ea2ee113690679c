"""Writes results to a file, whole or not at all."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, Protocol

import polars as pl

from nashduel_service.activity import doing
from nashduel_service.data.batch import Carried
from nashduel_service.data.json_text import to_json, write_objects
from nashduel_service.destination import draft_of
from nashduel_service.errors import InputError, quote

_STARTS_A_FORMULA = r"^([=+\-@\t\r])"
_IN_JSON = {Carried.PROMPT_MESSAGES, Carried.RESPONSE_MESSAGES, Carried.TOOLS}
_A_NUMBER = r"^[+-]\d+(\.\d+)?$"


class Writable(Protocol):
    """What the writers need of an answer."""

    @property
    def tabulate(self) -> object: ...
    @property
    def table(self) -> pl.DataFrame: ...
    def to_json_lines(self) -> bytes: ...


def write_results(answers: Iterable[Writable], path: Path) -> None:
    """`answers` are the chunks of one answer, and only one is held at a time."""
    with draft_of(path) as draft:
        _WRITERS[path.suffix.lower()](answers, draft)


def _write_lines(answers: Iterable[Writable], path: Path) -> None:
    with path.open("wb") as file:
        for answer in answers:
            if answer.tabulate:
                _write_table(answer.table, file)
            else:
                file.write(answer.to_json_lines())


def _write_table(table: pl.DataFrame, file: BinaryIO) -> None:
    """Messages and tools are JSON already, and are written as lists and not as texts."""
    if _IN_JSON.isdisjoint(table.columns):
        table.write_ndjson(file)
        return
    write_objects(table.to_dict(), _IN_JSON, file)


def _write_parquet(answers: Iterable[Writable], path: Path) -> None:
    spooled = _spool((answer.table for answer in answers), path)
    with doing("Writing the results"):
        spooled.sink_parquet(path)


def _write_csv(answers: Iterable[Writable], path: Path) -> None:
    spooled = _spool(map(_for_a_spreadsheet, answers), path)
    with doing("Writing the results"):
        spooled.sink_csv(path)


def _spool(frames: Iterable[pl.DataFrame], beside: Path) -> pl.LazyFrame:
    """The columns are known only at the end, since any chunk may add `error`."""
    chunks = []
    for number, frame in enumerate(frames):
        frame.write_ipc(chunk := beside.with_name(str(number)), compression="lz4")
        chunks.append(pl.scan_ipc(chunk, glob=False))
    return pl.concat(chunks, how="diagonal", parallel=False)


def _for_a_spreadsheet(answer: Writable) -> pl.DataFrame:
    if not answer.tabulate:
        return pl.DataFrame([flat for column in answer.table for flat in _flatten(column)])
    # A trainer needs each text as it was, so one that a spreadsheet would run cannot be escaped.
    for texts in answer.table.select(pl.col(pl.String)):
        formulas = texts.str.contains(_STARTS_A_FORMULA) & ~texts.str.contains(_A_NUMBER)
        if formulas.any():
            raise InputError(
                f"the {texts.name} {quote(texts.filter(formulas)[0])} would be a formula in a "
                "spreadsheet, and escaping it would change what a trainer reads; "
                "write .jsonl or .parquet instead of .csv"
            )
    return answer.table


def _flatten(column: pl.Series) -> Iterator[pl.Series]:
    """Blocks as dotted columns, lists as JSON, and text that no spreadsheet will run."""
    if isinstance(column.dtype, pl.Struct):
        for field in column.struct.unnest():
            yield from _flatten(field.alias(f"{column.name}.{field.name}"))
    elif isinstance(column.dtype, pl.List):
        yield to_json(column)
    elif column.dtype == pl.String:
        yield column.str.replace(_STARTS_A_FORMULA, "'${1}")
    else:
        yield column


_WRITERS: Mapping[str, Callable[[Iterable[Writable], Path], None]] = {
    ".jsonl": _write_lines,
    ".parquet": _write_parquet,
    ".csv": _write_csv,
}
