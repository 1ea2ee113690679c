"""Writes results to a file, whole or not at all."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import msgspec
import polars as pl

from nashduel_service.errors import InputError

_STARTS_A_FORMULA = r"^([=+\-@\t\r])"


def check_destination(path: Path, *sources: Path, suffixes: Collection[str] = ()) -> None:
    """Refuse an output that cannot work, before anything is computed."""
    suffixes = suffixes or _WRITERS
    if path.suffix.lower() not in suffixes:
        raise InputError(f"the output must end in one of {', '.join(suffixes)}", str(path))
    with suppress(OSError):
        if not path.parent.is_dir():
            raise InputError("its folder does not exist", str(path))
        if any(map(path.samefile, sources)):
            raise InputError("this is the input; choose another name for the output", str(path))


class Rows(Protocol):
    """What the writers need of an answer."""

    @property
    def tabulate(self) -> object: ...
    @property
    def table(self) -> pl.DataFrame: ...
    def lines(self) -> list[bytes]: ...


def write_results(answer: Rows, path: Path) -> None:
    with draft_of(path) as draft:
        _WRITERS[path.suffix.lower()](answer, draft)


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole."""
    try:
        with TemporaryDirectory(prefix=".nashduel-", dir=path.parent) as folder:
            draft = Path(folder) / "results"
            yield draft
            draft.replace(path)
    except (OSError, pl.exceptions.ComputeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot be written: {cause}", str(path)) from None


def _write_lines(answer: Rows, path: Path) -> None:
    if answer.tabulate:
        answer.table.write_ndjson(path)
        return
    with path.open("wb") as file:
        file.writelines(line + b"\n" for line in answer.lines())


def _write_parquet(answer: Rows, path: Path) -> None:
    answer.table.write_parquet(path)


def _write_csv(answer: Rows, path: Path) -> None:
    if answer.tabulate:
        # A trainer needs each text as it was, so nothing is escaped for a spreadsheet.
        answer.table.write_csv(path)
        return
    cells = [flat for column in answer.table for flat in _flatten(column)]
    pl.DataFrame(cells).write_csv(path)


def _flatten(column: pl.Series) -> Iterator[pl.Series]:
    """Blocks as dotted columns, lists as JSON, and text that no spreadsheet will run."""
    if isinstance(column.dtype, pl.Struct):
        for field in column.struct.unnest():
            yield from _flatten(field.alias(f"{column.name}.{field.name}"))
    elif isinstance(column.dtype, pl.List):
        texts = [items and msgspec.json.encode(items).decode() for items in column.to_list()]
        yield pl.Series(column.name, texts, pl.String)
    elif column.dtype == pl.String:
        yield column.str.replace(_STARTS_A_FORMULA, "'${1}")
    else:
        yield column


_WRITERS: Mapping[str, Callable[[Rows, Path], None]] = {
    ".jsonl": _write_lines,
    ".parquet": _write_parquet,
    ".csv": _write_csv,
}
