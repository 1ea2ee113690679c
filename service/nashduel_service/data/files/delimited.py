"""Tables in CSV and its kin."""

import csv
import io
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from nashduel_service.data.files.layouts import Layout
from nashduel_service.data.files.recognise import Match, recognise, unrecognised
from nashduel_service.data.files.table import Table
from nashduel_service.errors import Fault, InputError
from nashduel_service.ragged import Flags

_SEPARATORS = ",\t;|"
_ROWS_SEARCHED = 50
_CHARACTERS_SEARCHED = 2**17


class _Header(NamedTuple):
    match: Match
    names: list[str]
    width: int
    """Its cells, with any empty ones at the end, and one more for a trailing separator."""
    separator: str
    row: int
    offset: int
    """Where its line starts in the text."""


def read_delimited(text: str, chosen: Mapping[str, str]) -> tuple[Layout, Table]:
    header = _find_header(text, chosen)
    cells = _split(text[header.offset :], header)
    rows = np.arange(len(cells)) + header.row
    filled = _any_filled(cells)
    filled[0] = False

    unnamed = cells[:, len(header.names) :]
    overflowing = _any_filled(unnamed)
    if overflowing.any():
        raise _too_many_cells(int(rows[overflowing.argmax()]), header)

    layout, columns = header.match
    used = pl.DataFrame({role: cells[:, index] for role, index in columns.items()})
    headers = {role: header.names[index] for role, index in columns.items()}
    return layout, Table(used.filter(filled), rows[filled], headers, header.separator != ";")


def _find_header(text: str, chosen: Mapping[str, str]) -> _Header:
    """The first row that names a layout's columns, under the separator that makes it so."""
    seen = []
    for separator in _SEPARATORS:
        start = io.StringIO(text[:_CHARACTERS_SEARCHED])
        offset = 0
        with suppress(csv.Error):
            reader = csv.reader(start, delimiter=separator, skipinitialspace=True)
            for row, cells in enumerate(islice(reader, _ROWS_SEARCHED), start=1):
                names = [cell.strip() for cell in cells]
                while names and not names[-1]:
                    names.pop()
                if match := recognise(names, chosen):
                    return _Header(match, names, len(cells) + 1, separator, row, offset)
                seen.append(names)
                offset = start.tell()
    raise unrecognised(seen, chosen)


def _split(text: str, header: _Header) -> pl.DataFrame:
    """Every cell as trimmed text, from the header on."""
    try:
        cells = pl.read_csv(
            text.encode(),
            has_header=False,
            separator=header.separator,
            schema={str(index): pl.String for index in range(header.width)},
            truncate_ragged_lines=False,
            missing_columns="insert",
        )
    except pl.exceptions.PolarsError:
        raise _first_malformed(f"{text}\n", header) from None
    return cells.select(pl.all().str.strip_chars().fill_null(""))


def _any_filled(cells: pl.DataFrame) -> Flags:
    return cells.select(pl.any_horizontal(pl.all() != "")).to_series().to_numpy(writable=True)


def _first_malformed(text: str, header: _Header) -> InputError:
    """Find the row that Polars refused, which its own error does not name."""
    cell = f'(?:"(?:[^"]|"")*+"|[^"\n{header.separator}]*+)'
    more = f"(?:[{header.separator}]{cell})"
    record = re.compile(f"{cell}{more}{{0,{header.width - 1}}}(?P<extra>{more}*+)\n")
    row, offset = header.row, 0
    while found := record.match(text, offset):
        if found["extra"]:
            return _too_many_cells(row, header)
        row, offset = row + 1, found.end()
    message = 'has a stray quotation mark; put the cell in quotes and double each " inside it'
    return InputError(Fault(message, row=row))


def _too_many_cells(row: int, header: _Header) -> InputError:
    message = f"has more cells than the header; quote any text that holds {header.separator!r}"
    return InputError(Fault(message, row=row))
