"""Typed tables: Parquet, Arrow and data frames."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import polars as pl

from nashduel_service.errors import InputError
from nashduel_service.limits import MAX_RESPONSES
from nashduel_service.ragged import Ints
from nashduel_service.readers.blocks import Block, PromptBlock, ReadOptions, TableBlock
from nashduel_service.readers.formats.matrix import is_matrix, read_matrix
from nashduel_service.readers.formats.metadata import restore_columns
from nashduel_service.readers.formats.unpack import check_expansion, peek, size_of
from nashduel_service.readers.layouts.recognise import (
    PROMPT_FIELDS,
    LayoutMatch,
    recognise,
    unrecognised,
)
from nashduel_service.readers.layouts.roles import FOR_THE_JUDGE, Selection
from nashduel_service.readers.layouts.suspects import UNUSED
from nashduel_service.readers.layouts.unused import check_beside_prompts, is_harmless
from nashduel_service.readers.table import size_in_memory
from nashduel_service.schemas.prompts import FIELD_TYPES, FORMS, SAMPLE_LISTS

_ROWS_A_BLOCK = 2**17
_LONG_ROWS_A_BLOCK = 2**13
_ROWS_SAMPLED = 64
_FOR_A_JUDGE = ("prompt", "prompt_embedding", "texts", *FOR_THE_JUDGE)


def read_parquet(file: IO[bytes], reading: ReadOptions) -> Iterator[Block]:
    # PyArrow takes a tenth of a second to import, which other files need not wait for.
    from pyarrow import parquet

    with _intact("Parquet"):
        footer = parquet.read_metadata(file)
        stated = sum(footer.row_group(i).total_byte_size for i in range(footer.num_row_groups))
        check_expansion(stated, size_of(file))
        file.seek(0)
        scan = restore_columns(pl.scan_parquet(file), footer.metadata, reading.partition)
        yield from _read_lazily(scan, reading, size_of(file))


def read_arrow(file: IO[bytes], reading: ReadOptions) -> Iterator[Block]:
    from pyarrow import ipc

    from nashduel_service.readers.arrow_limits import measure

    with _intact("Arrow"):
        if peek(file, 6) == b"ARROW1":
            schema = ipc.open_file(file).schema
            file.seek(0)
            scan = pl.scan_ipc(file)
        else:
            check_expansion(measure(stream := file.read()).size, len(stream))
            schema, scan = ipc.open_stream(stream).schema, pl.read_ipc_stream(stream).lazy()
        scan = restore_columns(scan, schema.metadata, reading.partition)
        yield from _read_lazily(scan, reading, size_of(file))


def read_frame(data: Any, reading: ReadOptions) -> Iterator[Block]:
    if isinstance(data, pl.LazyFrame):
        return _read_lazily(data, reading)
    if hasattr(data, "iloc"):
        return iter([_from_pandas(data, reading)])
    if not hasattr(data, "__arrow_c_stream__"):
        kind = type(data).__name__
        raise InputError(f"give a path, a data frame or an Arrow table, not a {kind}")
    frame = to_frame(data)
    return iter([block_of(frame, np.arange(1, len(frame) + 1), reading)])


def to_frame(data: Any) -> pl.DataFrame:
    """Any Arrow table, with the columns that its metadata describe."""
    metadata = getattr(getattr(data, "schema", None), "metadata", None)
    frame = pl.DataFrame(data)
    return restore_columns(frame.lazy(), metadata, {}).collect() if metadata else frame


def block_of(frame: pl.DataFrame, rows: Ints, reading: ReadOptions) -> Block:
    """A frame as table rows, whole prompts or a matrix, whichever its columns fit."""
    names = frame.columns
    if match := recognise(names, reading.selection):
        return _rows(match, names, frame, rows)
    if are_prompts(names, reading.selection):
        return _prompts(names, frame.select(_fields_among(names, reading.selection)), rows)
    flat = names and not any(dtype.is_nested() for dtype in frame.dtypes)
    may_be_matrix = flat and not reading.selection.names_a_role
    if may_be_matrix and is_matrix(names, frame[:, 0].cast(pl.String).to_list()):
        return read_matrix(names, frame.cast(pl.String), rows, reading, decimal_point=True)
    raise unrecognised([names], reading.selection)


def are_prompts(headers: Sequence[str], selection: Selection) -> bool:
    if PROMPT_FIELDS.isdisjoint(headers) or selection.names_a_role:
        return False
    # In JSON, the prompts after one of texts alone may have any other field.
    has_texts = selection.takes_samples and "texts" in headers and FIELD_TYPES.keys() >= {*headers}
    return has_texts or recognise(headers, selection) is None


def _fields_among(names: Sequence[str], selection: Selection) -> list[str]:
    """The columns to read as a prompt's fields. Texts are skipped unless they are needed."""
    besides_texts, unused = PROMPT_FIELDS.intersection(names) - {"texts"}, set(_FOR_A_JUDGE)
    if selection.needs_texts or not besides_texts:
        unused = {"texts"} if besides_texts.intersection(FORMS) else set()
    if not selection.needs_texts:
        unused.update(FOR_THE_JUDGE)
    if selection.keeps_texts:
        unused.discard("prompt")
    if selection.takes_samples and "texts" in names:
        unused -= {"texts", "prompt"}
    if not selection.samples:
        unused.update(SAMPLE_LISTS)
    if not selection.reads_labellers:
        unused.add("labellers")
    unused.update(selection.ignored)
    if selection.needs_texts:
        check_beside_prompts([x for x in names if x not in {*FIELD_TYPES, *selection.ignored}])
    return [name for name in names if name in FIELD_TYPES and name not in unused]


def _prompts(names: Sequence[str], fields: pl.DataFrame, rows: Ints) -> PromptBlock:
    return PromptBlock(fields, rows, ignored=[name for name in names if name not in fields.columns])


def _rows(match: LayoutMatch, names: Sequence[str], frame: pl.DataFrame, rows: Ints) -> TableBlock:
    return TableBlock.of(match, names, lambda role: frame[names[match.columns[role]]], rows)


def _read_lazily(
    scan: pl.LazyFrame, reading: ReadOptions, packed: int | None = None
) -> Iterator[Block]:
    """Read only the columns in use, a block at a time. `packed` is the size of a file."""
    schema = scan.collect_schema()
    names = schema.names()
    match = recognise(names, reading.selection)
    total = scan.select(pl.len()).collect().item()
    if not total or not (match or are_prompts(names, reading.selection)):
        frame = scan.head(MAX_RESPONSES + 1).collect()
        yield block_of(frame, np.arange(len(frame)) + 1, reading)
        return

    if match:
        # Unless an unused column holds strings, its type shows whether it needs to be read.
        empty = schema.to_frame()
        needed = {
            role: i
            for role, i in match.columns.items()
            if empty.dtypes[i] in (pl.String, pl.Binary) or not is_harmless(role, empty[:, i])
        }
        match = match._replace(columns=needed)
    fields = _fields_among(names, reading.selection)
    used = [names[i] for i in set(match.columns.values())] if match else fields
    scan = scan.select(pl.selectors.by_name(used))
    short = match and size_in_memory(scan.head(_ROWS_SAMPLED).collect()) < _ROWS_SAMPLED * 256
    step = _ROWS_A_BLOCK if short else _LONG_ROWS_A_BLOCK
    done, unpacked = 0, total * len(used)
    for frame in scan.collect_batches(chunk_size=step):
        if packed is not None:
            unpacked += size_in_memory(frame)
            check_expansion(unpacked, packed)
        rows = np.arange(len(frame)) + done + 1
        done += len(frame)
        reading.advance(done / total)
        yield _rows(match, names, frame, rows) if match else _prompts(names, frame, rows)


def _from_pandas(frame: Any, reading: ReadOptions) -> Block:
    """Convert only the columns in use, since the others may hold anything."""
    if levels := [x for x in frame.index.names if x is not None and x not in frame.columns]:
        frame = frame.reset_index(levels)
    headers, rows = list(map(str, frame.columns)), np.arange(1, len(frame) + 1)
    if match := recognise(headers, reading.selection):
        suspects = {i for role, i in match.columns.items() if role.startswith(UNUSED)}
        used = sorted(set(match.columns.values()))
        frame = frame.iloc[:, used].copy(deep=False)
        for place, index in enumerate(used):
            if index in suspects and (column := frame.iloc[:, place]).dtype.kind not in "iufb":
                frame.isetitem(place, column.map(str, na_action="ignore").astype("string"))
    elif len(frame) == len(headers) and is_matrix(headers, list(map(str, frame.index))):
        frame = frame.reset_index(names="")
    try:
        converted = pl.from_pandas(frame)
    except (TypeError, ValueError) as error:
        raise InputError(f"give each column one type, as with astype(str): {error}") from None
    return _rows(match, headers, converted, rows) if match else block_of(converted, rows, reading)


@contextmanager
def _intact(name: str) -> Iterator[None]:
    """Report a library's failure to read the format as bad input."""
    try:
        yield
    except InputError:
        raise
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError):
        raise InputError(f"the {name} data are damaged or cut short") from None
