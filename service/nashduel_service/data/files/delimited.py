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

_SEPARATORS = ",\t;|"
_ROWS_SEARCHED = 50
_CHARACTERS_SEARCHED = 2**17


class _Header(NamedTuple):
    match: Match
    names: list[str]
    separator: str
    row: int
    offset: int
    """Where its line starts in the text."""


def read_delimited(text: str, chosen: Mapping[str, str]) -> tuple[Layout, Table]:
    header = _find_header(text, chosen)
    cells = _split(text[header.offset :], header)
    rows = np.arange(len(cells)) + header.row
    filled = cells.select(pl.any_horizontal(pl.all() != "")).to_series().to_numpy(writable=True)
    filled[0] = False

    overflowing = (cells[:, -1] != "").to_numpy()
    if overflowing.any():
        message = f"has more cells than the header; quote any text that holds {header.separator!r}"
        raise InputError(Fault(message, row=int(rows[overflowing.argmax()])))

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
                    return _Header(match, names, separator, row, offset)
                seen.append(names)
                offset = start.tell()
    raise unrecognised(seen, chosen)


def _split(text: str, header: _Header) -> pl.DataFrame:
    """Every cell as trimmed text, from the header on, with one more column than it has."""
    try:
        cells = pl.read_csv(
            text.encode(),
            has_header=False,
            separator=header.separator,
            schema={str(index): pl.String for index in range(len(header.names) + 1)},
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
    except pl.exceptions.PolarsError:
        message = 'has a stray quotation mark; put the cell in quotes and double each " inside it'
        row = header.row + _count_well_quoted(text, header.separator)
        raise InputError(Fault(message, row=row)) from None
    return cells.select(pl.all().str.strip_chars().fill_null(""))


def _count_well_quoted(text: str, separator: str) -> int:
    """How many rows come before the first whose quotes break the rules of CSV."""
    cell = f'(?:"(?:[^"]|"")*+"|[^"\n{separator}]*+)'
    record = re.compile(f"{cell}(?:[{separator}]{cell})*+\n")
    count = offset = 0
    while found := record.match(text, offset):
        count, offset = count + 1, found.end()
    return count
