"""Reads files, folders or a frame as one stream of blocks.

It lists the files, picks each one's reader, and traces a row back to its file for error messages.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from nashduel_service.errors import Fault, InputError
from nashduel_service.readers.blocks import Block, ReadOptions, TableBlock
from nashduel_service.readers.formats.delimited import read_delimited
from nashduel_service.readers.formats.frames import read_arrow, read_frame, read_parquet
from nashduel_service.readers.formats.matrix import read_npy
from nashduel_service.readers.formats.preflib import each_election_once, read_preflib
from nashduel_service.readers.formats.records import read_json
from nashduel_service.readers.formats.sheets import read_workbook
from nashduel_service.readers.formats.unpack import (
    STANDARD_INPUT,
    TextReader,
    bare_name,
    open_plain,
    peek,
)
from nashduel_service.readers.layouts import plans
from nashduel_service.readers.layouts.roles import plain
from nashduel_service.readers.layouts.samples import FILE

# What Hugging Face's `save_to_disk` leaves beside its shards.
_NOT_DATA = ("dataset_info.json", "state.json", "dataset_dict.json")
_PARTITION = re.compile(r"([^=]+)=(.*)", re.DOTALL)
_BY_SIGNATURE = {
    b"PAR1": read_parquet,
    b"ARROW1": read_arrow,
    b"\xff\xff\xff\xff": read_arrow,
    b"PK\x03\x04": read_workbook,
    np.lib.format.MAGIC_PREFIX: read_npy,
}
_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv"), read_delimited),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json),
    **dict.fromkeys((".soc", ".soi", ".toc", ".toi"), read_preflib),
}
SUFFIXES = {*_BY_SUFFIX, ".parquet", ".pq", ".arrow", ".feather", ".ipc", ".xlsx", ".npy"}


class _DataFile(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    files: list[_DataFile] = msgspec.field(name="_data_files")


def paths_in(data: object) -> list[Path]:
    """The paths that `data` names. A frame names none."""
    items: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    if all(isinstance(item, str | os.PathLike) for item in items):
        return list(map(Path, items))
    return []


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """A workbook and its sheet, from `book.xlsx#sheet`."""
    found = re.fullmatch(r"(?i)(.*\.xlsx)#([^/]+)", str(path))
    return (Path(found[1]), found[2]) if found else (path, None)


class Shards:
    """The files of one input. Row numbers continue across them, and `locate` converts back."""

    def __init__(self, data: object) -> None:
        self._data = data
        self.files = _list_files(paths_in(data))
        self._offsets: list[int] = []
        """The rows before each file that has been opened."""

    def blocks(self, reading: ReadOptions) -> Iterator[Block]:
        if not self.files:
            yield from read_frame(self._data, reading)
        several, last_row = len(self.files) > 1, 0
        # Samples of one prompt in two files may come from two checkpoints.
        keeps_files_apart = reading.selection.samples and FILE not in reading.selection.ignored
        flags = _FlagsForPlans()
        read = flags.read if several else read_file
        for number, name in enumerate(self.files):
            path, sheet = split_sheet(name)
            advance = partial(_advance, reading.advance, number, len(self.files))
            own = replace(
                reading,
                sheet=sheet,
                id=str(name) if several else None,
                advance=advance,
                partition=_partition(path),
            )
            file = number if keeps_files_apart else None
            self._offsets.append(offset := last_row)
            try:
                for block in read(path, own):
                    yield (placed := block.after(offset, file) if several else block)
                    last_row = max(last_row, placed.last_row)
            except InputError as error:
                raise InputError(error.fault, _name(name)) from None
        flags.check_used()

    def locate(self, fault: Fault) -> tuple[Fault, str | None]:
        """The fault with the row of its own file, and the name of that file."""
        if fault.row is None or not self._offsets:
            paths = paths_in(self._data)
            return fault, _name(paths[0]) if len(paths) == 1 else None
        number = bisect_left(self._offsets, fault.row) - 1
        return replace(fault, row=fault.row - self._offsets[number]), _name(self.files[number])

    def reported(self, fault: Fault) -> Fault:
        """A fault for the results, which have no other place to name one file of several."""
        fault, name = self.locate(fault)
        several = name and len(self.files) > 1
        return replace(fault, message=f"in {name}, {fault.message}") if several else fault


class _FlagsForPlans:
    """Lets `--column winner` and `--column labeller` be for the filled-in plans among the files.

    A file that cannot be read with those flags is read without them. Its error is raised at the
    end, unless the plans had the columns that the flags name.
    """

    def __init__(self) -> None:
        self._refusal: InputError | None = None
        """That of the first file which could be read only without those flags."""
        self._plans_headers: set[str] = set()
        self._named: set[str] = set()

    def read(self, path: Path, reading: ReadOptions) -> Iterator[Block]:
        named = reading.selection.named
        others = {role: x for role, x in named.items() if role not in ("winner", "labeller")}
        blocks = read_file(path, reading)
        try:
            first = next(blocks)
        except InputError as error:
            if len(others) == len(named) or not path.is_file():
                raise
            self._named = {plain(x) for role, x in named.items() if role not in others}
            self._refusal = self._refusal or InputError(error.fault, _name(path))
            without = replace(reading, selection=replace(reading.selection, named=others))
            try:
                first = next(blocks := read_file(path, without))
            except InputError:
                raise error from None
        if isinstance(first, TableBlock) and plans.ID in first.table.headers:
            self._plans_headers.update(map(plain, first.table.headers.values()))
        yield first
        yield from blocks

    def check_used(self) -> None:
        if self._refusal and not self._named <= self._plans_headers:
            raise self._refusal


def _advance(advance: Callable[[float], None], number: int, files: int, share: float) -> None:
    advance((number + share) / files)


def _name(path: Path) -> str:
    return "standard input" if str(path) == STANDARD_INPUT else str(path)


def _list_files(paths: list[Path]) -> list[Path]:
    files = [file for path in paths for file in (_shards(path) if os.path.isdir(path) else [path])]  # noqa: PTH112
    seen = set()
    for file in files:
        if (real := os.path.realpath(file)) in seen:
            raise InputError("is given twice, which would count its votes twice", _name(file))
        seen.add(real)
    return files


def _shards(folder: Path) -> list[Path]:
    """A folder's data files, with those of its partitions or of its only split."""
    try:
        entries = sorted(folder.iterdir())
        if folder / "state.json" in entries and (listed := _saved_by_datasets(folder)):
            return listed
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", str(folder)) from None
    # Hidden files, Spark's markers and Excel's locks.
    shown = [path for path in entries if path.name[0] not in "._~" and path.name not in _NOT_DATA]
    if folder / "dataset_info.json" in entries:
        shown = [path for path in shown if not path.match("cache-*.arrow")]
    inner = list(filter(Path.is_dir, shown))
    files = each_election_once(
        [x for x in shown if bare_name(x).suffix in SUFFIXES and x not in inner]
    )
    one_split = len(inner) == 1 and folder / "dataset_dict.json" in entries
    if inner and not files and (one_split or all(_PARTITION.fullmatch(x.name) for x in inner)):
        return [file for path in inner for file in _shards(path)]
    if inner:
        message = f"holds the folder {inner[0].name!r}; name the files or folders to read"
        raise InputError(message, str(folder))
    if not files:
        raise InputError(f"holds no file ending in {', '.join(sorted(SUFFIXES))}", str(folder))
    formats: dict[str, str] = {}
    for file in files:
        if formats.setdefault(bare_name(file).stem, file.name) != file.name:
            message = f"holds one name in several formats, as {file.name!r}; name the files to read"
            raise InputError(message, str(folder))
    return files


def _saved_by_datasets(folder: Path) -> list[Path]:
    """The files that `state.json` lists. Beside them lie caches and the shards of earlier saves."""
    try:
        state = msgspec.json.decode((folder / "state.json").read_bytes(), type=_State)
    except msgspec.DecodeError:
        if any(folder.glob("*.arrow")):
            raise InputError("has a state.json that lists no data files", str(folder)) from None
        return []
    return [folder / Path(file.filename).name for file in state.files]


def _partition(path: Path) -> dict[str, str | None]:
    """The columns in the folders just above a file, as Hive, Spark and Arrow write them."""
    found: dict[str, str | None] = {}
    for folder in path.absolute().parents:
        if not (named := _PARTITION.fullmatch(folder.name)):
            break
        value = None if named[2] == "__HIVE_DEFAULT_PARTITION__" else unquote(named[2])
        found.setdefault(unquote(named[1]), value)
    return found


def read_file(path: Path, reading: ReadOptions) -> Iterator[Block]:
    """There is at least one block."""
    suffix = bare_name(path).suffix
    by_line = suffix in (".csv", ".tsv", ".jsonl", ".ndjson")
    with open_plain(path, reading.max_unpacked if by_line else np.inf) as file:
        start = peek(file, 8)
        for signature, read in _BY_SIGNATURE.items():
            if start.startswith(signature):
                yield from read(file, reading)
                return
        if suffix in SUFFIXES - _BY_SUFFIX.keys() and start:
            raise InputError(f"is not the {suffix} file that its name says; save it again")
        text = TextReader(file, reading.encoding, reading.advance)
        if not text.ahead or text.ahead.isspace():
            raise InputError("is empty")
        yield from _BY_SUFFIX[suffix if suffix in _BY_SUFFIX else _guess_suffix(text.ahead)](
            text, reading
        )


def _guess_suffix(start: str) -> str:
    if re.match(r"\s*[{\[]", start):
        return ".json"
    return ".toi" if start.startswith("#") and "# ALTERNATIVE NAME" in start else ".csv"
