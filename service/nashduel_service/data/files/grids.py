"""Tables whose cells are all text, and whose header may stand below a title: CSV and sheets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from nashduel_service.data.files.blocks import Rows
from nashduel_service.data.files.matrix import is_matrix
from nashduel_service.data.files.recognise import Match, recognise
from nashduel_service.ragged import Flags, Ints

ROWS_SEARCHED = 50


class Header(NamedTuple):
    place: int
    """Its index among the rows."""
    names: list[str]
    match: Match | None
    """A matrix has none."""


def trim(cells: Sequence[str]) -> list[str]:
    """A row without the spaces around its cells, and the empty cells at its end."""
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def find_header(rows: Sequence[list[str]], chosen: Mapping[str, str]) -> Header | None:
    """The first of some trimmed rows that names a layout's columns, or a matrix's."""
    widest_title = 0
    for place, names in enumerate(rows[:ROWS_SEARCHED]):
        if match := recognise(names, chosen):
            return Header(place, names, match)
        # The last rows of some other table can look like a small matrix.
        if len(names) > widest_title and not chosen:
            widest_title = len(names)
            if is_matrix(names, [row[0] for row in rows[place + 1 :] if row]):
                return Header(place, names, None)
    return None


def tidy(cells: pl.DataFrame) -> pl.DataFrame:
    """Trimmed cells, with null for an empty one."""
    trimmed = cells.select(pl.all().str.strip_chars())
    return trimmed.select(pl.when(pl.col(name) != "").then(name) for name in cells.columns)


def any_filled(cells: pl.DataFrame) -> Flags:
    return tidy(cells).select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy()


def rows_under(match: Match, names: Sequence[str], cells: pl.DataFrame, rows: Ints) -> Rows:
    """A header that comes again, as where files were joined end to end, is not a row."""
    used = tidy(pl.DataFrame({role: cells[:, index] for role, index in match.columns.items()}))
    differs = (pl.col(role).ne_missing(names[index]) for role, index in match.columns.items())
    kept = used.select(pl.any_horizontal(differs)).to_series().to_numpy()
    if not kept.all():
        used, rows = used.filter(kept), rows[kept]
    return Rows.of(match, names, used.get_column, rows)
