"""Opens a path or a frame, and sends its contents to the reader for their format."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from nashduel_service.data.decode import Prompt
from nashduel_service.data.fields import FORMS
from nashduel_service.data.files.cells import Cells
from nashduel_service.data.files.delimited import read_delimited
from nashduel_service.data.files.layouts import Layout
from nashduel_service.data.files.recognise import check_roles, recognise, unrecognised
from nashduel_service.data.files.records import Objects, Records, first_keys, split_records
from nashduel_service.data.files.table import Table
from nashduel_service.data.prompts import read_prompts
from nashduel_service.data.validate import Validated, validate
from nashduel_service.errors import InputError, quote
from nashduel_service.ragged import Ints

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_DELIMITED_SUFFIXES = {".csv", ".tsv"}


@dataclass(frozen=True)
class Source:
    layout: str
    read: Callable[[bool], Validated]
    """Validate the prompts; given True, report the bad ones instead of raising."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column that plays each role."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The options of a saved request."""
    table: tuple[Layout, Table] | None = None
    """If the input is one."""


def open_source(data: Any, chosen: Mapping[str, str], encoding: str) -> Source:
    """`chosen` names the column of any role."""
    check_roles(chosen)
    if isinstance(data, str | os.PathLike):
        return _open_file(Path(data), chosen, encoding)
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if hasattr(data, "iloc"):
        return _open_pandas(data, chosen)
    if isinstance(data, pl.DataFrame) or hasattr(data, "__arrow_c_stream__"):
        return _open_frame(pl.DataFrame(data), chosen)
    raise InputError(f"give a path, a data frame or an Arrow table, not a {type(data).__name__}")


def _open_file(path: Path, chosen: Mapping[str, str], encoding: str) -> Source:
    content = _read_bytes(path)
    if content.startswith(b"PAR1"):
        return _open_frame(_read_parquet(content), chosen)
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return _open_matrix(content)

    text = _decode(content, encoding)
    if not text or text.isspace():
        raise InputError("is empty")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    looks_like_json = suffix not in _DELIMITED_SUFFIXES and text.lstrip().startswith(("{", "["))
    if suffix in _JSON_SUFFIXES or looks_like_json:
        return _open_records(split_records(text.encode()), chosen)
    return _from_table(*read_delimited(text, chosen))


def _read_bytes(path: Path) -> bytes:
    try:
        content = path.read_bytes()
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("the gzip data are damaged or cut short") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None


def _decode(content: bytes, encoding: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff")
    except UnicodeError:
        message = f"is not {encoding} text; save it as UTF-8, or name its encoding with --encoding"
        raise InputError(message) from None
    except LookupError:
        raise InputError(f"{quote(encoding)} is not an encoding; try cp1252 or utf-16") from None


def _read_parquet(content: bytes) -> pl.DataFrame:
    try:
        return pl.read_parquet(content)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise InputError("the Parquet data are damaged or cut short") from None


def _open_matrix(content: bytes) -> Source:
    try:
        matrix = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError):
        raise InputError("is not a NumPy array of numbers") from None
    if matrix.dtype.kind not in "fiu":
        raise InputError(f"holds {matrix.dtype}; save probabilities as floats or wins as integers")
    form = "probabilities" if matrix.dtype.kind == "f" else "wins"
    return Source(form, partial(read_prompts, [msgspec.json.encode({form: matrix.tolist()})]))


def _open_records(records: Records, chosen: Mapping[str, str]) -> Source:
    keys = first_keys(records)
    if records.rows is None or not records.texts or _are_prompts(keys, chosen):
        read = partial(read_prompts, records.texts, rows=records.rows)
        return Source("prompts", read, options=records.options)
    objects = Objects(records.texts, records.rows)
    return _from_columns(objects.keys, objects.column, np.array(records.rows), chosen)


def _open_pandas(frame: Any, chosen: Mapping[str, str]) -> Source:
    """Convert only the columns in use, since the others may hold anything."""
    headers = list(map(str, frame.columns))
    if match := recognise(headers, chosen):
        frame = frame.iloc[:, sorted(set(match.columns.values()))]
    try:
        converted = pl.from_pandas(frame)
    except (TypeError, ValueError) as error:
        raise InputError(f"give each column one type, as with astype(str): {error}") from None
    return _open_frame(converted, chosen)


def _open_frame(frame: pl.DataFrame, chosen: Mapping[str, str]) -> Source:
    rows = np.arange(len(frame)) + 1
    if not _are_prompts(frame.columns, chosen):
        return _from_columns(frame.columns, frame.get_column, rows, chosen)
    known = [name for name in frame.columns if name in Prompt.__struct_fields__]
    texts = frame.select(known).write_ndjson().encode().splitlines()
    return Source("prompts", partial(read_prompts, texts, rows=rows.tolist()))


def _are_prompts(headers: Sequence[str], chosen: Mapping[str, str]) -> bool:
    has_form = not {*FORMS, "responses", "rewards", "policy_logprobs", "counts"}.isdisjoint(headers)
    return has_form and not chosen and recognise(headers, chosen) is None


def _from_columns(
    names: Sequence[str], column: Callable[[str], pl.Series], rows: Ints, chosen: Mapping[str, str]
) -> Source:
    match = recognise(names, chosen)
    if match is None:
        raise unrecognised([names], chosen)
    headers = {role: names[index] for role, index in match.columns.items()}
    cells = pl.DataFrame({role: column(header) for role, header in headers.items()})
    filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy()
    return _from_table(match.layout, Table(cells.filter(filled), rows[filled], headers))


def _from_table(layout: Layout, table: Table) -> Source:
    def read(report: bool) -> Validated:
        cells = Cells(table, report)
        return validate(layout.read(cells), cells.faults)

    return Source(layout.name, read, table.headers, table=(layout, table))
