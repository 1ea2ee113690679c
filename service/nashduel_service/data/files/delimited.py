"""Tables in CSV and its kin."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import polars as pl

from nashduel_service.data.files import grids
from nashduel_service.data.files.blocks import Block, Reading
from nashduel_service.data.files.matrix import read_matrix
from nashduel_service.data.files.recognise import unrecognised
from nashduel_service.data.files.unpack import Text
from nashduel_service.errors import Fault, InputError
from nashduel_service.ragged import Ints

_SEPARATORS = ",\t;|"
_CHARACTERS_SEARCHED = 2**17
_MAX_CELLS_A_BLOCK = 2**25
_MAX_MATRIX_CHARACTERS = 2**27
_QUOTING = 'put the cell in quotes and double each " inside it'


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

    def split(self, text: str) -> tuple[pl.DataFrame, Ints]:
        if text.count("\n") * self.width > _MAX_CELLS_A_BLOCK:
            raise InputError(Fault("is followed by millions of empty cells", row=self.row))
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
        overflowing = grids.any_filled(cells[:, self.named :])
        if overflowing.any():
            raise self._too_many_cells(int(rows[overflowing.argmax()]))
        return cells, rows

    def end_of_rows(self, text: str) -> int:
        """Where the last line ends that is outside quotation marks."""
        end = text.rfind("\n") + 1
        quoted = text.count('"', 0, end) % 2
        while quoted:
            start = text.rfind("\n", 0, text.rfind('"', 0, end)) + 1
            quoted, end = (quoted + text.count('"', start, end)) % 2, start
        if not end and "\n" in text and re.match(f'[^\n"]*[^\n"{self.separator}]"', text):
            raise self._first_malformed(text)
        return end

    def _first_malformed(self, text: str) -> InputError:
        """Find the row that Polars refused, which its own error does not name."""
        cell = f'(?:"(?:[^"]|"")*+"|[^"\n{self.separator}]*+)'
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


def read_delimited(text: Text, reading: Reading) -> Iterator[Block]:
    header, splitter = _skip_header(text, reading)
    decimal_point = splitter.separator != ";"
    if header.match is None:
        cells, rows = splitter.split(text.whole(_MAX_MATRIX_CHARACTERS, "save it as .npy"))
        yield read_matrix(header.names, grids.tidy(cells), rows, reading, decimal_point)
        return
    for block in text.blocks(splitter.end_of_rows, f"if a quotation mark is left open, {_QUOTING}"):
        found = grids.rows_under(header.match, header.names, *splitter.split(block))
        yield replace(found, table=replace(found.table, decimal_point=decimal_point))


def _skip_header(text: Text, reading: Reading) -> tuple[grids.Header, _Splitter]:
    """Find the header, under the separator that makes it one, and move past it."""
    seen = []
    for separator in _SEPARATORS:
        rows, ends = _first_rows(text.ahead[:_CHARACTERS_SEARCHED], separator)
        seen.append(list(map(grids.trim, rows)))
        if header := grids.find_header(seen[-1], reading.chosen):
            text.ahead = text.ahead[ends[header.place] :]
            # R writes no cell in a matrix's corner, so its rows are longer than its header.
            corner = header.match is None
            named, width = len(header.names) + corner, len(rows[header.place]) + corner + 1
            return header, _Splitter(separator, named, width, header.place + 2)
    raise unrecognised([*chain(*(rows[: grids.ROWS_SEARCHED] for rows in seen))], reading.chosen)


def _first_rows(text: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """Their cells, and where each ends in the text."""
    lines, rows, ends = io.StringIO(text), [], []
    with suppress(csv.Error):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for cells in islice(reader, 2 * grids.ROWS_SEARCHED):
            rows.append(cells)
            ends.append(lines.tell())
    return rows, ends
