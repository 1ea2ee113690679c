"""Reads prompts from an Arrow table, one a row, without a Python loop over the rows.

`open_table` checks a stream's columns, types and size. `read_table` flattens its nested lists into
columns and validates them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from nashduel_service.data.batch import NumberLists, RankingRows, RawBatch, Votes
from nashduel_service.data.budget import check_limit
from nashduel_service.data.validate import Faults, Validated, by_prompt, validate
from nashduel_service.errors import Fault, InputError, quote, shorten
from nashduel_service.ragged import Flags, Floats, Ints, Ragged, Segments, Texts
from nashduel_service.readers.arrow_limits import intact
from nashduel_service.readers.json_prompts import (
    FINITE_ONLY,
    SHARES,
    WINNERS_ONLY,
)
from nashduel_service.schemas.prompts import (
    FIELD_TYPES,
    FLAT,
    NUMBERS,
    SINGLE_TEXTS,
    TEXT_LISTS,
    Comparison,
)

_IPC_OPTIONS = pa.ipc.IpcReadOptions(
    ensure_alignment=pa.ipc.Alignment.DataTypeSpecific, use_threads=False
)
_TEXT = pa.large_string()


def _is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _decoded(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if types.is_dictionary(kind) else kind


def _is_text(kind: pa.DataType) -> bool:
    return _decoded(kind) in (pa.null(), pa.string(), pa.large_string(), pa.string_view())


def _is_name(kind: pa.DataType) -> bool:
    return bool(_is_text(kind) or types.is_integer(_decoded(kind)))


def _is_number(kind: pa.DataType) -> bool:
    return bool(types.is_null(kind) or types.is_integer(kind) or types.is_floating(kind))


def _is_comparison(kind: pa.DataType) -> bool:
    if not types.is_struct(kind):
        return bool(types.is_null(kind))
    members = {member.name: member.type for member in kind}
    return (
        len(members) == kind.num_fields
        and members.keys() | {"weight", "labeller"} == set(Comparison.model_fields)
        and _is_number(members.pop("weight", pa.null()))
        and all(map(_is_name, members.values()))
    )


def _shape(annotation: Any) -> tuple[int, frozenset[type]]:
    """How deep a field's lists go, and the Python types of what they hold."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None:
        return 0, frozenset([annotation]) - {NoneType}
    depths, leaves = zip(
        *map(_shape, arguments[:1] if origin is Annotated else arguments), strict=True
    )
    return max(depths) + (origin is list), frozenset().union(*leaves)


_SHAPES = {name: _shape(annotation) for name, annotation in FIELD_TYPES.items()}
# For what a column holds: a test of its Arrow type, and its description at each depth of lists.
_LEAVES: dict[frozenset[type], tuple[Callable[[pa.DataType], bool], dict[int, str]]] = {
    frozenset([str]): (_is_text, {0: "text", 1: "a list of texts"}),
    frozenset([str, int]): (
        _is_name,
        {
            0: "text or an integer",
            1: "a list of names",
            3: "a list of rankings, each a list of names, or of tiers that are lists of names",
        },
    ),
    frozenset([float]): (_is_number, {1: "a list of numbers", 2: "a list of lists of numbers"}),
    frozenset([Comparison]): (
        _is_comparison,
        {1: "a list of structs of a, b, winner and perhaps weight and labeller"},
    ),
}


def open_table(stream: bytes, max_text_bytes: int) -> pa.Table:
    """Decompress and check a stream. Bound its size first, with `arrow_limits.measure`."""
    with intact():
        reader = pa.ipc.open_stream(stream, options=_IPC_OPTIONS)
        check_columns(reader.schema)
        table = reader.read_all()
        table.validate()
        leaves = [leaf for column in table.columns for leaf in _leaves(*column.chunks)]
        # Views and dictionaries can repeat one long text without limit. Even to check views
        # takes as long as to spell them out.
        unit = "bytes of text, once spelt out,"
        check_limit(sum(map(_viewed_bytes, leaves)), max_text_bytes, unit)
        table.validate(full=True)
        spelt = sum(_viewed_bytes(leaf) + _coded_bytes(leaf) for leaf in leaves)
        check_limit(spelt, max_text_bytes, unit)
    return table


def count_row_values(table: pa.Table) -> Ints:
    """The names, numbers and lists in each row."""
    total = np.zeros(table.num_rows, np.int64)
    for column in table.columns:
        bounds = np.arange(table.num_rows + 1)
        while _is_list(column.type):
            total += np.diff(bounds)
            bounds = np.append(0, list_lengths(column).cumsum())[bounds]
            column = pc.list_flatten(column)
        total += np.diff(bounds) * max(1, column.type.num_fields)
    return total


def list_lengths(lists: Any) -> Ints:
    """A null has no items."""
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)


def check_columns(schema: pa.Schema) -> None:
    seen = set()
    for column in schema:
        if column.name not in _SHAPES:
            message = f"unknown column; use {', '.join(FIELD_TYPES)}"
            raise InputError(Fault(message, shorten(column.name)))
        if column.name in seen:
            raise InputError(Fault("two columns have this name; keep one", column.name))
        seen.add(column.name)
        depth, leaves = _SHAPES[column.name]
        holds, descriptions = _LEAVES[leaves]
        kind, expected = column.type, descriptions[depth]
        while depth and _is_list(kind):
            depth, kind = depth - 1, kind.value_type
        if column.name == "rankings" and depth == 1:  # without ties there need be no tiers
            depth = 0
        if not types.is_null(kind) and (depth or not holds(kind)):
            raise InputError(Fault(f"must be {expected}, not {quote(column.type)}", column.name))


def _leaves(*arrays: pa.Array) -> Iterator[pa.Array]:
    for array in arrays:
        if _is_list(array.type):
            yield from _leaves(array.values)
        elif types.is_struct(array.type):
            yield from _leaves(*map(array.field, range(array.type.num_fields)))
        else:
            yield array


def _viewed_bytes(array: pa.Array) -> int:
    array = array.dictionary if types.is_dictionary(array.type) else array
    if not types.is_string_view(array.type) or not len(array):
        return 0
    # A view is four 32-bit words, of which the first is its length.
    views = np.frombuffer(array.buffers()[1], np.uint32, 4 * len(array), 16 * array.offset)
    return int(views[::4].sum(dtype=np.int64))


def _coded_bytes(array: pa.Array) -> int:
    if not types.is_dictionary(array.type):
        return 0
    lengths = pc.binary_length(array.dictionary.cast(pa.large_string()))
    uses = pc.value_counts(array.indices)
    spelt = pc.multiply(lengths.take(uses.field("values")), uses.field("counts"))
    return int(pc.sum(spelt, min_count=0).as_py())


@dataclass(frozen=True)
class _Level:
    """The items at one depth of a column's lists, end to end."""

    name: str
    items: Any
    prompts: Ints
    """The prompts that have the column."""
    segments: tuple[Segments, ...]
    """The lists that lead to the items, outermost first."""
    faults: Faults

    def open(self) -> _Level:
        """The next level down."""
        self.refuse_nulls(self.items)
        lists = self.items
        if pa.types.is_null(lists.type):
            lists = lists.cast(pa.list_(pa.null()))
        segments = (*self.segments, Segments(list_lengths(lists)))
        return _Level(self.name, pc.list_flatten(lists), self.prompts, segments, self.faults)

    def member(self, name: str) -> Any:
        kind = self.items.type
        if pa.types.is_null(kind) or name not in kind.names:
            return pa.chunked_array([pa.nulls(len(self.items))])
        return pc.struct_field(self.items, name)

    def refuse_nulls(self, values: Any, suffix: str = "") -> None:
        if values.null_count:
            self.refuse(np.asarray(values.is_null()), "must not be null", suffix)

    def refuse(self, broken: Flags, message: str, suffix: str = "") -> None:
        if not broken.any():
            return
        outer = np.arange(len(broken))
        for segments in self.segments[:0:-1]:
            outer = segments.owner[outer]
        prompt, position = (
            self.prompts[self.segments[0].owner[outer]],
            self.segments[0].place[outer],
        )
        self.faults.flag(broken, lambda _: message, f"{self.name}[{{}}]{suffix}", prompt, position)


class _Names:
    """Gives each name a number. The number 7 and the text "7" are one name."""

    def __init__(self) -> None:
        self._known = pa.array([], _TEXT)

    def encode(self, level: _Level, member: str | None = None) -> Ints:
        names = _texts(level.member(member) if member else level.items)
        level.refuse_nulls(names, f".{member}" if member else "")
        # A dictionary lists values as they first appear, so the known names keep their numbers.
        known = len(self._known)
        coded = pa.concat_arrays([self._known, *names.fill_null("").chunks]).dictionary_encode()
        self._known = coded.dictionary
        return np.asarray(coded.indices, np.int64)[known:]

    def texts(self) -> Texts:
        return np.asarray(self._known, object)


def read_table(table: pa.Table, report: bool) -> Validated:
    """Validate the rows of a table from `open_table`. A null is a field that is not given."""
    count = table.num_rows
    columns = dict(zip(table.column_names, table.columns, strict=True))
    ids = columns.pop("id", None)
    single = {name: columns.pop(name) for name in SINGLE_TEXTS if name in columns}
    faults = Faults(np.full(count, None) if ids is None else np.array(_texts(ids), object), report)
    levels = {}
    for name, column in columns.items():
        if column.null_count < count:
            prompts = np.asarray(column.is_valid()).nonzero()[0]
            segments = Segments(list_lengths(column)[prompts])
            levels[name] = _Level(name, pc.list_flatten(column), prompts, (segments,), faults)

    names = _Names()
    declared = votes = ranked = None
    if responses := levels.get("responses"):
        declared = Ragged(names.encode(responses), Segments(list_lengths(columns["responses"])))
    if "comparisons" in levels:
        votes = _votes(levels["comparisons"], names)
    if "rankings" in levels:
        ranked = _rankings(levels["rankings"].open(), names)
    lines = {name: _lines(levels[name]) for name in NUMBERS if name in levels}
    given = {name: level.prompts for name, level in levels.items()}
    words = {}
    for name, column in single.items():
        prompts = np.asarray(column.is_valid()).nonzero()[0]
        words[name] = by_prompt(np.array(_texts(column), object)[prompts], prompts, 1, count)
    for said in filter(None, map(levels.get, TEXT_LISTS)):
        said.refuse_nulls(said.items)
        texts = np.array(_texts(said.items), object)
        words[said.name] = by_prompt(texts, said.prompts, said.segments[0].lengths, count)
    raw = RawBatch(faults.ids, names.texts(), given, declared, votes, ranked, lines, words)
    if who := levels.get("labellers"):
        labellers = by_prompt(_labellers(who.items), who.prompts, who.segments[0].lengths, count)
        rankings = list_lengths(columns["rankings"]) if "rankings" in levels else None
        raw = replace(raw, labellers=labellers, rankings=rankings)
    return validate(raw, faults)


def _votes(level: _Level, names: _Names) -> Votes:
    level.refuse_nulls(level.items)
    a, b = names.encode(level, "a"), names.encode(level, "b")
    winner = pc.index_in(_texts(level.member("winner")), pa.array(SHARES, _TEXT))
    level.refuse(np.asarray(winner.is_null()), WINNERS_ONLY, ".winner")
    share = np.array([*SHARES.values()])[np.asarray(winner.fill_null(0))]
    weight = np.nan_to_num(_numbers(level, level.member("weight"), ".weight"), nan=1.0)
    (votes,) = level.segments
    who = level.member("labeller")
    labeller = _labellers(who) if who.null_count < len(who) else None
    return Votes(level.prompts[votes.owner], votes.place, a, b, share, weight, labeller=labeller)


def _labellers(names: Any) -> Texts:
    """Each name as a text that its rows share. A null or an empty one is anonymous."""
    coded = _texts(names).fill_null("").combine_chunks().dictionary_encode()
    known = np.array([name or None for name in coded.dictionary.to_pylist()], object)
    found: Texts = known[np.asarray(coded.indices)]
    return found


def _rankings(level: _Level, names: _Names) -> RankingRows:
    rankings, tiers = level.segments
    ballot, rank = tiers.owner, tiers.place
    if _is_list(level.items.type):
        level = level.open()
        tier = level.segments[-1].owner
        ballot, rank = ballot[tier], rank[tier]
    prompt, score = level.prompts[rankings.owner], -rank.astype(float)
    return RankingRows(prompt[ballot], rankings.place[ballot], ballot, names.encode(level), score)


def _lines(level: _Level) -> NumberLists:
    if level.name in FLAT:
        heights = Segments(np.ones(len(level.prompts), np.int64))
    else:
        heights, level = level.segments[0], level.open()
    return NumberLists(level.prompts, heights, level.segments[-1], _numbers(level, level.items))


def _numbers(level: _Level, values: Any, suffix: str = "") -> Floats:
    """Null becomes NaN, as it does from JSON, which has no NaN of its own."""
    values = values.cast(pa.float64(), safe=False)
    level.refuse(~np.asarray(pc.is_finite(values).fill_null(True)), FINITE_ONLY, suffix)
    return np.array(values, float)


def _texts(values: Any) -> Any:
    if pa.types.is_dictionary(values.type):
        chunks = (chunk.dictionary.cast(_TEXT).take(chunk.indices) for chunk in values.chunks)
        return pa.chunked_array(chunks, _TEXT)
    return values.cast(_TEXT)
