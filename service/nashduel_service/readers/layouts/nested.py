"""Takes nested fields, such as `answers.rank`, out of a table, with one row an element of a list.

A nested column has Arrow's lists and structs, or else JSON: bytes from a JSON file, text from CSV.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeAlias

import msgspec
import numpy as np
import polars as pl

from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.ragged import Ints, lengths_of
from nashduel_service.readers.layouts.chats import is_structured, list_lengths
from nashduel_service.readers.layouts.roles import plain
from nashduel_service.readers.table import RoleTable

Path: TypeAlias = tuple[str, ...]
"""A column, and the steps from it to a field."""

_LAST = "[-1]"
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_LIST = msgspec.json.Decoder(list[msgspec.Raw])
_VALUE = msgspec.json.Decoder(float_hook=str)


def split_path(name: str) -> Path:
    """The steps of a field's name. `[-1]` is the answer that a list of messages ends with.

    >>> split_path("messages[-1].content")
    ('messages', '[-1]', 'content')
    """
    return tuple(re.split(r"\.|(?=\[-1\])", name))


def extract(
    table: RoleTable, paths: Mapping[str, Path], lists: Sequence[str] = ("winner",)
) -> RoleTable:
    """Replace each role's column by the field at its path.

    A list on the way to a field, or one in a role of `lists`, gives a row for each element. An
    empty list gives one row of nulls.
    """
    walk = _Walk(table.rows, {path[:1]: table.cells[role] for role, path in paths.items()})
    for role, path in paths.items():
        walk.visit(path)
        if role in lists:
            walk.expand(path)
    fields = {role: _scalars_as_text(walk.nodes[path]) for role, path in paths.items()}
    cells = table.cells[walk.source] if walk.expanded else table.cells
    return replace(table, cells=cells.with_columns(**fields), rows=walk.rows)


def field_beside(
    table: RoleTable, role: str, paths: Mapping[str, Path], names: Sequence[str]
) -> Path | None:
    """The innermost field on the way to a role's own that has one of these names, if any."""
    if not (path := paths.get(role)):
        return None
    walk = _Walk(table.rows, {path[:1]: table.cells[role]})
    walk.visit(path)
    for end in range(len(path) - 1, 0, -1):
        keys = {plain(key): key for key in walk.keys.get(path[:end], ())}
        for name in map(plain, names):
            if name in keys and keys[name] != path[end]:
                return (*path[:end], keys[name])
    return None


class _Walk:
    """The columns and fields that have been reached, all with the same rows."""

    def __init__(self, rows: Ints, columns: Mapping[Path, pl.Series]) -> None:
        self.rows, self.nodes = rows, dict(columns)
        self.source: Ints = np.arange(len(rows))
        """The row of the table that each row comes from."""
        self.expanded: Path = ()
        """The innermost list whose elements are the rows."""
        self.keys: dict[Path, list[str]] = {}
        """The fields of each object that has been entered."""

    def visit(self, path: Path) -> None:
        if path in self.nodes:
            return
        parent, step = path[:-1], path[-1]
        self.visit(parent)
        if self.nodes[parent].dtype == pl.String:
            self.nodes[parent] = self.nodes[parent].replace("", None).cast(pl.Binary)
        if step == _LAST:
            self.nodes[path] = self._last_answer(parent)
        else:
            self.expand(parent)
            self.nodes[path] = self._field(self.nodes[parent], parent, step)

    def expand(self, path: Path) -> None:
        """Make a row of each element, if the path leads to lists."""
        if not (found := self._elements(path)):
            return
        if path[: len(self.expanded)] != self.expanded:
            names = " and ".join(quote(".".join(x)) for x in (self.expanded, path))
            raise InputError(f"{names} are two lists; name the fields of one")
        elements, lengths = found
        owner = np.arange(len(lengths)).repeat(lengths)
        self.nodes = {key: column.gather(owner) for key, column in self.nodes.items()}
        self.nodes[path], self.expanded = elements, path
        self.rows, self.source = self.rows[owner], self.source[owner]

    def _elements(self, path: Path) -> tuple[pl.Series, Ints] | None:
        column = self.nodes[path]
        if isinstance(column.dtype, pl.List | pl.Array):
            column = column.cast(pl.List(column.dtype.inner))
            lengths = list_lengths(column)
            return column.explode(empty_as_null=True, keep_nulls=True), np.maximum(lengths, 1)
        if column.dtype != pl.Binary or not column.bin.starts_with(b"[").any():
            return None
        lists = self._decode(column, path, lambda x: _LIST.decode(x) if x[:1] == b"[" else [x])
        lists = [items or [None] for items in lists]
        return _as_column([*chain.from_iterable(lists)]), lengths_of(lists)

    def _field(self, column: pl.Series, path: Path, key: str) -> pl.Series:
        if column.null_count() == len(column):
            return pl.repeat(None, len(column), dtype=pl.String, eager=True)
        if isinstance(column.dtype, pl.Struct):
            keys = self.keys[path] = column.struct.fields
            if key in keys:
                return column.struct.field(key)
        elif column.dtype in (pl.Binary, pl.String):
            objects = self._decode(column.cast(pl.Binary), path, _OBJECT.decode)
            keys = self.keys[path] = list(dict.fromkeys(chain.from_iterable(filter(None, objects))))
            if key in keys:
                return _as_column([found and found.get(key) for found in objects])
        else:
            raise _not_nested(path, None)
        if key in ("tools", "model"):  # A file may well have none, and then nothing is lost.
            return pl.repeat(None, len(column), dtype=pl.String, eager=True)
        raise InputError(
            f"column {quote('.'.join(path))} has no field {quote(key)}; its fields are "
            f"{', '.join(map(quote, keys[:20]))}. Name one as in --column ROLE=COLUMN.FIELD"
        )

    def _last_answer(self, path: Path) -> pl.Series:
        if not (found := self._elements(path)):
            raise _not_nested(path, None)
        last = found[0].gather(found[1].cumsum() - 1)
        unanswered = (
            _scalars_as_text(self._field(last, path, "role")).ne_missing("assistant").to_numpy()
        )
        if unanswered.any():
            message = f"column {quote(path[0])} must end with the assistant's answer"
            raise InputError(Fault(message, row=int(self.rows[unanswered.argmax()])))
        return last

    def _decode(self, column: pl.Series, path: Path, decode: Callable[[bytes], Any]) -> list[Any]:
        values: list[Any] = []
        try:
            values.extend(text and decode(text) for text in column.to_list())
        except (ValueError, RecursionError):
            raise _not_nested(path, int(self.rows[len(values)])) from None
        return values


def _not_nested(path: Path, row: int | None) -> InputError:
    message = f"column {quote('.'.join(path))} must hold objects or lists of them, as JSON has"
    return InputError(Fault(message, row=row))


def _as_column(values: Sequence[msgspec.Raw | bytes | None]) -> pl.Series:
    column = pl.Series([bytes(x) if x else None for x in values], dtype=pl.Binary)
    return column.set(column.eq_missing(b"null"), None)


def _scalars_as_text(column: pl.Series) -> pl.Series:
    """JSON's texts and numbers as strings. Lists and objects stay JSON, in bytes."""
    if column.dtype != pl.Binary or is_structured(column):
        return column
    values = [text and _VALUE.decode(text) for text in column.to_list()]
    return pl.Series(values, dtype=pl.String, strict=False)
