"""The columns that training reads: texts before names, and embeddings before both."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from nashduel_service.errors import InputError, quote
from nashduel_service.models.encoder import Vectors
from nashduel_service.ragged import Flags
from nashduel_service.readers.blocks import Block, ReadOptions, TableBlock
from nashduel_service.readers.layouts.cells import Cells
from nashduel_service.readers.layouts.chats import SIDES
from nashduel_service.readers.layouts.roles import EXTRA, ROLES, Selection, plain
from nashduel_service.readers.shards import Shards
from nashduel_service.readers.table import RoleTable
from nashduel_service.schemas.prompts import EMBEDDINGS

_PROMPT_EMBEDDING = f"{EXTRA}prompt_embedding"
RESPONSES = (*SIDES, "a", "b", "response")
_SUFFIX = "_embedding"
_USUAL = {
    **{role: (role + _SUFFIX, f"embedding_{role}", *ROLES[role]) for role in RESPONSES},
    _PROMPT_EMBEDDING: ("prompt_embedding",),
}
# How far, relative to its largest value, a prompt's embedding may vary between its rows.
_ROUNDING = 0.02
_A_LIST = r"^\s*\[[^\[\]]*\]\s*$"


class EmbeddingColumns:
    """Takes the embeddings out of a table, and leaves names that the layouts can read."""

    def __init__(self, selection: Selection, carried: Mapping[str, tuple[str, ...]] = {}) -> None:
        """`carried` has the usual names of more `EXTRA` roles."""
        named = dict(selection.named)
        if "prompt_embedding" in named:
            named[_PROMPT_EMBEDDING] = named.pop("prompt_embedding")
        roles = {
            role if role.startswith(EXTRA) else role.removesuffix(_SUFFIX): role for role in named
        }
        self._named = {role for role, given in roles.items() if role != given}
        own = {role: named[given] for role, given in roles.items()}
        self._selection = replace(selection, named=own, usual={**_USUAL, **carried})
        self._selection.check_roles()
        self._names: dict[bool, dict[bytes, int]] = {False: {}, True: {}}
        """Each distinct embedding's number: under True the prompts', and else the responses'."""

    def embeddings(self, names: Iterable[str], of_prompts: bool = False) -> Vectors | None:
        """Those that some names stand for, or None if the table had none."""
        if not (rows := list(self._names[of_prompts])):
            return None
        joined = bytearray().join(rows[int(name[1:])] for name in names)
        return np.frombuffer(joined, np.float32).reshape(-1, len(rows[0]) // 4)

    def of_prompts(self, cells: Cells) -> Vectors | None:
        """Each prompt's embedding. An encoder's batches may round it differently in each row."""
        if not cells.has(_PROMPT_EMBEDDING):
            return None
        each = cells.text(_PROMPT_EMBEDDING).to_numpy()
        first = each[np.unique(cells.prompt, return_index=True)[1]]
        other = each != first[cells.prompt]
        own, usual = (self.embeddings(x[other], True) for x in (each, first[cells.prompt]))
        assert own is not None
        assert usual is not None
        other[other] = np.abs(own - usual).max(axis=1) > _ROUNDING * np.abs(usual).max(axis=1)
        message = "has another prompt_embedding than the prompt's first row; give a prompt one"
        cells.flag(other, lambda _: message)
        return self.embeddings(first, True)

    def embedded(self, table: RoleTable) -> list[str]:
        """The roles whose columns hold responses' embeddings."""
        headers = ((role, table.headers[role]) for role in RESPONSES if role in table.headers)
        return [role for role, name in headers if role in self._named or "embedding" in plain(name)]

    def read(self, shards: Shards, reading: ReadOptions) -> Iterator[Block]:
        for block in shards.blocks(replace(reading, selection=self._selection)):
            if isinstance(block, TableBlock) and len(block.table.rows):
                block = replace(block, table=self._name_embeddings(block.table))
            yield block

    def _name_embeddings(self, table: RoleTable) -> RoleTable:
        roles = [role for role in RESPONSES if role in table.headers]
        embedded = self.embedded(table)
        if embedded and embedded != roles:
            names = " and ".join(quote(table.headers[role]) for role in roles)
            raise InputError(f"give {names} in one form: both texts, or both embeddings")
        if _PROMPT_EMBEDDING in table.headers:
            if not embedded:
                raise InputError("prompt_embedding goes with ready embeddings, and these are texts")
            embedded.append(_PROMPT_EMBEDDING)
        table = table.with_columns(*(self._name(role, table) for role in embedded))
        if _PROMPT_EMBEDDING in embedded and "prompt" not in table.headers:
            headers = {**table.headers, "prompt": table.headers[_PROMPT_EMBEDDING]}
            return replace(table.with_columns(prompt=pl.col(_PROMPT_EMBEDDING)), headers=headers)
        return table

    def _name(self, role: str, table: RoleTable) -> pl.Series:
        """Equal embeddings get one name, such as #7, which no word for a winner can be."""
        seen = self._names[role == _PROMPT_EMBEDDING]
        width = len(next(iter(seen))) // 4 if seen else None
        rows = _parse(table, role, width)
        numbers = [seen.setdefault(row.tobytes(), len(seen)) for row in rows]
        return ("#" + pl.Series(numbers).cast(pl.String)).alias(role)


def _parse(table: RoleTable, role: str, width: int | None) -> Vectors:
    """A column of lists, or of their text, as in CSV."""

    def refuse(broken: Flags | pl.Series, cause: str) -> None:
        table.refuse(np.asarray(broken), f"column {quote(table.headers[role])} {cause}")

    column, remedy = table.cells[role], "write a list of numbers, such as [0.1, -0.2]"
    refuse(column.is_null(), f"is empty; {remedy}")
    if column.dtype in (pl.String, pl.Binary):
        column = column.cast(pl.String).str.strip_chars('"')
        refuse(~column.str.contains(_A_LIST), f"holds no list; {remedy}")
        mixed = column.str.contains(r"\d,\d") & column.str.contains(r"\d[\s;]+-?\d")
        refuse(mixed, f"has commas that may be decimal or may part its numbers; {remedy}")
        column = column.str.extract_all(r'[^\s,"\[\]]+')
    elif not (isinstance(column.dtype, pl.List | pl.Array) and not column.dtype.inner.is_nested()):
        refuse(np.ones(len(column), bool), f"holds {column.dtype}; {remedy}")
    lists = column.cast(pl.List(pl.Float32), strict=False)
    lengths = lists.list.len().to_numpy()
    refuse(lengths == 0, f"is empty; {remedy}")
    width = width or int(lengths[0])
    other = lengths != width
    refuse(other, f"has {lengths[other.argmax()]} values, and earlier embeddings have {width}")
    values: Vectors = lists.explode().to_numpy().reshape(-1, width)
    wrong = np.asarray(EMBEDDINGS.excludes(values.astype(float)).any(axis=1))
    refuse(wrong, f"has a value that is not {EMBEDDINGS.allowed}")
    return values
