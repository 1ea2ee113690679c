"""Tables in CSV, separated by commas, tabs, semicolons or bars."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np
import polars as pl

from nashduel_service.errors import Fault, InputError
from nashduel_service.ragged import Ints
from nashduel_service.readers.blocks import Block, ReadOptions
from nashduel_service.readers.formats import sheets
from nashduel_service.readers.formats.matrix import read_matrix
from nashduel_service.readers.formats.unpack import TextReader
from nashduel_service.readers.layouts.recognise import LayoutMatch, recognise, unrecognised

_SEPARATORS = ",\t;|"
_CHARACTERS_SEARCHED = 2**17
_MAX_CELLS_A_BLOCK = 2**25
_MAX_MATRIX_CHARACTERS = 2**27
_NO_RETURN_IN_QUOTES = r'^[^"]*(?:"[^"\r]*"[^"]*)*$'
_QUOTING = 'put the whole cell in quotes, with no space outside them, and double each " inside it'


def _matches(text: str, pattern: str) -> bool:
    """Polars's engine takes linear time, and is many times faster on a block than Python's."""
    return bool(pl.Series([text]).str.contains(pattern).item())


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _TextBlock:
    """Whole rows of text, with `\\n` after each. Line ends inside quotes stay as they are."""

    def __init__(self, text: str, separator: str) -> None:
        if "\r" in text and ('"' not in text or _matches(text, _NO_RETURN_IN_QUOTES)):
            text = _with_newlines(text)
        elif "\r" in text:
            parts = text.split('"')
            parts[::2] = _with_newlines('"'.join(parts[::2])).split('"')
            text = '"'.join(parts)
        self.text, self._separator = text, separator

    @cached_property
    def outline(self) -> pl.Series:
        """Each row's cells, with a lone `"` in place of whatever was in quotes."""
        outside = '"'.join(self.text.split('"')[::2]).removesuffix("\n")
        return pl.Series(outside.split("\n")).str.split(self._separator)

    def quoted(self, column: int) -> pl.Series:
        cells = self.outline.list.get(column, null_on_oob=True)
        return cells.str.starts_with('"').fill_null(False)


@dataclass
class _Splitter:
    """Splits consecutive blocks of text into cells, and counts their rows."""

    separator: str
    named: int
    """The cells that a row may fill."""
    width: int
    """With any empty ones at the header's end, and one more for a trailing separator."""
    row: int
    """The number of the next row."""
    padded: bool
    """Whether the header has spaces around its separators."""

    def split(self, text: str) -> tuple[pl.DataFrame, Ints]:
        if text.count("\n") * self.width > _MAX_CELLS_A_BLOCK:
            raise InputError(Fault("is followed by millions of empty cells", row=self.row))
        # Polars would drop the quotes of `"Hi" and "bye"`, and keep those of ` "x"`.
        rows_pattern = f"^(?:{self._cell}[{self.separator}\\n])*{self._cell}$"
        if '"' in text and not _matches(text, rows_pattern):
            raise self._first_malformed(f"{text}\n")
        try:
            # Polars takes the width from a first line, and would skip empty lines before it.
            cells = pl.read_csv(
                f"{self.separator * (self.width - 1)}\n{text}".encode(),
                has_header=False,
                separator=self.separator,
                schema={str(index): pl.String for index in range(self.width)},
                truncate_ragged_lines=False,
                missing_columns="insert",
            )[1:]
        except pl.exceptions.PolarsError:
            raise self._first_malformed(f"{text}\n") from None
        rows = np.arange(len(cells)) + self.row
        self.row += len(cells)
        overflowing = sheets.any_filled(cells[:, self.named :])
        if overflowing.any():
            raise self._too_many_cells(int(rows[overflowing.argmax()]))
        if self.separator == "\t" and '"' in text:
            self._check_no_row_is_swallowed(cells, rows)
        return cells, rows

    @property
    def _cell(self) -> str:
        """A cell in quotes, or one that starts with none and has them in pairs."""
        bare = f'[^"\\n{self.separator}]'
        start = f'[^" \\n{self.separator}]'
        return f'(?:"[^"]*"(?:"[^"]*")*| *(?:{start}{bare}*(?:"{bare}*"{bare}*)*)?)'

    def _check_no_row_is_swallowed(self, cells: pl.DataFrame, rows: Ints) -> None:
        """Tabs are often written unquoted, so a text's own `"` may pair with a later one."""
        cell, last = r"[^\t\n]+", self.named - 1
        for index in range(self.named):
            rest, whole, start = (
                rf"{cell}(?:\t{cell}){{{n}}}" for n in (last - index, last, index)
            )
            column = cells[:, index]
            if column.str.contains("\t", literal=True).any():
                swallows = column.str.contains(rf"^{rest}\n(?:{whole}\n)*{start}$").fill_null(False)
                if swallows.any():
                    message = "has a quotation mark that joins it to the next row; save it as CSV"
                    raise InputError(Fault(message, row=int(rows[swallows.arg_max()])))

    def end_of_rows(self, text: str) -> int:
        """Where the last line ends that is outside quotation marks."""
        line_end = "\n" if text.count("\r") <= 2 * text.count("\n") else "\r"
        # The last character may be the first half of a line end.
        end = text.rfind(line_end, 0, -1) + 1
        quoted = text.count('"', 0, end) % 2
        while quoted:
            start = text.rfind(line_end, 0, text.rfind('"', 0, end)) + 1
            quoted, end = (quoted + text.count('"', start, end)) % 2, start
        end += text.startswith("\r\n", end - 1)
        if not end and "\n" in text and re.match(f'[^\n"]*[^\n"{self.separator}]"', text):
            raise self._first_malformed(_TextBlock(text, self.separator).text)
        return end

    def _first_malformed(self, text: str) -> InputError:
        """Find the row that Polars refused, which its own error does not name."""
        cell = f"(?>{self._cell})"
        more = f"(?:[{self.separator}]{cell})"
        record = re.compile(f"{cell}{more}{{0,{self.width - 1}}}(?P<extra>{more}*+)\n")
        row, offset = self.row, 0
        while found := record.match(text, offset):
            if found["extra"]:
                return self._too_many_cells(row)
            row, offset = row + 1, found.end()
        return InputError(Fault(f"has a stray quotation mark; {_QUOTING}", row=row))

    def _too_many_cells(self, row: int) -> InputError:
        message = f"has more cells than the header; quote any text that holds {self.separator!r}"
        return InputError(Fault(message, row=row))


def read_delimited(text: TextReader, reading: ReadOptions) -> Iterator[Block]:
    """Find the separator and the header, and yield the rows below a block at a time."""
    text.keep_line_ends()
    header, splitter = _skip_header(text, reading)
    decimal_point = splitter.separator != ";"
    if header.match is None:
        whole = text.whole(_MAX_MATRIX_CHARACTERS, "save it as .npy")
        cells, rows = splitter.split(_TextBlock(whole, splitter.separator).text)
        yield read_matrix(header.names, sheets.tidy(cells), rows, reading, decimal_point)
        return
    given = {name: value for name, value in reading.partition.items() if name not in header.names}
    names = [*header.names, *given]
    match = recognise(names, reading.selection) or header.match
    for part in text.blocks(splitter.end_of_rows, f"if a quotation mark is left open, {_QUOTING}"):
        block = _TextBlock(part, splitter.separator)
        cells, rows = splitter.split(block.text)
        _check_texts_are_there(match, cells, rows, block)
        folders = (pl.lit(value, pl.String).alias(f"/{name}") for name, value in given.items())
        cells = cells[:, : splitter.named].with_columns(folders)
        quoted = block.quoted if '"' in block.text else None
        found = sheets.rows_under(match, names, cells, rows, quoted, splitter.padded)
        yield replace(found, table=replace(found.table, decimal_point=decimal_point))


def _check_texts_are_there(
    match: LayoutMatch, cells: pl.DataFrame, rows: Ints, block: _TextBlock
) -> None:
    """An empty cell is an empty response, so a row that is cut short must not look like one."""
    last = max((match.columns[role] for role in match.texts), default=None)
    if last is not None and last < cells.width and cells[:, last].has_nulls():
        short = (block.outline.list.len() <= last).to_numpy() & sheets.any_filled(cells)
        if short.any():
            message = "has fewer cells than the header; complete the row or remove it"
            raise InputError(Fault(message, row=int(rows[short.argmax()])))


def _skip_header(text: TextReader, reading: ReadOptions) -> tuple[sheets.Header, _Splitter]:
    """Find the header, under the separator that makes it one, and move past it."""
    seen = []
    for separator in _SEPARATORS:
        rows, ends = _first_rows(text.ahead[:_CHARACTERS_SEARCHED], separator)
        seen.append(list(map(sheets.trim, rows)))
        if header := sheets.find_header(seen[-1], reading.selection):
            line = text.ahead[[0, *ends][header.place] : ends[header.place]]
            padded = f"{separator} " in line.rstrip() or f" {separator}" in line
            text.ahead = text.ahead[ends[header.place] :]
            # R writes no cell in a matrix's corner, so its rows are longer than its header.
            corner = header.match is None
            named, width = len(header.names) + corner, len(rows[header.place]) + corner + 1
            return header, _Splitter(separator, named, width, header.place + 2, padded)
    raise unrecognised(
        [*chain(*(rows[: sheets.ROWS_SEARCHED] for rows in seen))], reading.selection
    )


def _first_rows(text: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """Their cells, and where each ends in the text."""
    lines, rows, ends = io.StringIO(text, newline=""), [], []
    with suppress(csv.Error):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for cells in islice(reader, 2 * sheets.ROWS_SEARCHED):
            rows.append(cells)
            ends.append(lines.tell())
    return rows, ends
