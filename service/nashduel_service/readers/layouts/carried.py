"""Finds a file's texts, messages and models' names for each prompt and response of a batch.

Solving needs none of them, so they are looked up once, after the responses have been numbered.
`data.batch.Carried` lists them.
"""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from nashduel_service.data.batch import Batch, Carried
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.ragged import Flags, Ints, Ragged, Segments, Texts, lengths_of
from nashduel_service.readers.layouts import identity
from nashduel_service.readers.layouts.cells import Cells
from nashduel_service.readers.layouts.roles import FOR_THE_JUDGE, TEXT_HEADERS, plain

_BOTH_BAD = ("tiebothbad", "bothbad", "botharebad", "equallybad", "neither")
_OF_PROMPTS = Carried.PROMPT_ID, Carried.PROMPT_MESSAGES, Carried.TOOLS
COLUMNS = {*map(str, _OF_PROMPTS), *map(identity.messages_column, TEXT_HEADERS)}
"""The columns that `Identifier` may add to a table, whose presence shapes an output."""


def of_table(cells: Cells, keeps_texts: bool, responses: Ragged, codes: Ints) -> dict[str, Ragged]:
    """What a table's rows say of each prompt and response.

    Args:
        cells: The table, after its layout has read it.
        keeps_texts: Whether more than the models' names is wanted.
        responses: Each prompt's responses.
        codes: Each response's index among the names that `cells` gave the layout.
    """
    table = cells.table
    found = _of_prompts(cells) if keeps_texts else {}
    roles = [role for role in TEXT_HEADERS if role in table.texts and role in cells.codes]
    if not roles or not len(codes):
        return found
    mentions = _Mentions(cells, roles, responses.segments, codes)
    models = [f"name_{role}" for role in roles]
    if all(map(cells.has, models)):
        found[Carried.MODEL] = mentions.least(pl.concat(map(cells.text, models)))
    if keeps_texts or table.keeps_labellers:
        found[Carried.RESPONSE_TEXT] = responses
    if not keeps_texts:
        return found
    messages = list(map(identity.messages_column, roles))
    if all(column in table.cells for column in messages):
        listed = pl.concat(table.cells[column] for column in messages)
        found[Carried.RESPONSE_MESSAGES] = mentions.first(listed)
    if cells.shares is not None and cells.has("winner") and (bad := _both_bad(cells)).any():
        found[Carried.BOTH_BAD] = mentions.only(np.tile(bad, 2), unless=_praised(cells, bad))
    return found


def _of_prompts(cells: Cells) -> dict[str, Ragged]:
    table = cells.table
    columns = {name: table.cells[name] for name in _OF_PROMPTS if name in table.cells}
    if (texts := identity.prompt_texts(table)) is not None:
        columns[Carried.PROMPT_TEXT] = texts
    ones = Segments(np.ones(len(cells.ids), np.int64))
    if cells.has("prompt") and identity.kind_of(table.headers["prompt"]) == "id":
        columns[Carried.PROMPT_ID] = cells.text("prompt")
    found = {name: _first_filled(x, cells.prompt, len(ones)) for name, x in columns.items()}
    return {name: Ragged(values, ones) for name, values in found.items()}


def for_the_judge(cells: Cells) -> dict[str, Ragged]:
    """Each prompt's rubric and reference answer. One of its rows is enough to give them."""
    return {role: _one_text(cells, role) for role in FOR_THE_JUDGE if cells.has(role)}


def _one_text(cells: Cells, role: str) -> Ragged:
    column = cells.text(role)
    found = _first_filled(column, cells.prompt, len(cells.ids))
    own = pl.Series(found.tolist(), dtype=pl.String).gather(cells.prompt)
    header = quote(cells.table.headers[role])
    cells.flag(
        ((column != "") & column.ne_missing(own)).to_numpy(),
        lambda _: f"column {header} differs within this prompt; give a prompt one {role}",
    )
    given = found != np.array(None)
    return Ragged(found[given], Segments(given.astype(np.int64)))


def _first_filled(column: pl.Series, owner: Ints, count: int) -> Texts:
    """For each of `count` owners, its first cell that is not empty, or None. −1 owns nothing."""
    filled = np.flatnonzero((column.str.len_bytes() > 0).fill_null(False).to_numpy() & (owner >= 0))
    owners, first = np.unique(owner[filled], return_index=True)
    found = np.full(count, None)
    found[owners] = column.gather(filled[first]).to_numpy()
    return found


class _Mentions:
    """The cells of the responses' columns, end to end, and the response that each one names."""

    def __init__(self, cells: Cells, roles: list[str], segments: Segments, codes: Ints) -> None:
        self._segments, self._count = segments, len(codes)
        named = np.concatenate([cells.codes[role] for role in roles])
        width = max(named.max(), codes.max()) + 1
        known = segments.owner * width + codes
        wanted = np.tile(cells.prompt, len(roles)) * width + named
        order = known.argsort()
        nearest = order[known.searchsorted(wanted, sorter=order).clip(max=len(known) - 1)]
        # A row that was dropped may name a response that its prompt does not have.
        self._response = np.where(known[nearest] == wanted, nearest, -1)

    def first(self, column: pl.Series) -> Ragged:
        return Ragged(_first_filled(column, self._response, self._count), self._segments)

    def least(self, column: pl.Series) -> Ragged:
        """Each response's first value in sorted order, which no order of the rows changes."""
        order = column.arg_sort().to_numpy()
        found = _first_filled(column.gather(order), self._response[order], self._count)
        return Ragged(found, self._segments)

    def only(self, marked: Flags, unless: Flags) -> Ragged:
        """True for each response with a `marked` mention and none of `unless`, and else None."""
        found = np.full(self._count + 1, None)
        found[self._response[marked]] = True
        found[self._response[unless]] = None
        return Ragged(found[:-1], self._segments)


def _both_bad(cells: Cells) -> Flags:
    """The rows whose verdict is that both responses are bad."""
    winner = cells.text("winner")
    spellings = [word for word in winner.unique() if plain(word) in _BOTH_BAD]
    return winner.is_in(spellings).to_numpy()


def _praised(cells: Cells, both_bad: Flags) -> Flags:
    """The mentions of side a and then side b that won their vote, or tied it without blame."""
    assert cells.shares is not None
    counted = ~both_bad & (cells.codes["a"] != cells.codes["b"])
    return np.concatenate([counted & (cells.shares > 0), counted & (cells.shares < 1)])


def of_prompts(batch: Batch, keeps_texts: bool) -> Batch:
    """A batch of whole prompts, with what their `prompt`, `texts` and `original` fields say."""
    texts = dict(batch.texts)
    found = dict(_unpack(texts.pop("original"), batch)) if "original" in texts else {}
    if keeps_texts and "prompt" in texts:
        found[Carried.PROMPT_TEXT] = texts["prompt"]
        ids = batch.ids[texts["prompt"].segments.owner]
        if ((ids != texts["prompt"].values) & (ids != np.array(None))).any():
            found[Carried.PROMPT_ID] = Ragged(batch.ids, Segments(np.ones(len(batch), np.int64)))
        # Beside a prompt's text, responses are texts too, unless they are only numbered.
        names, segments = batch.responses.values, batch.responses.segments
        named = segments.count(names != segments.place.astype(str).astype(object)) > 0
        said = np.where(named[segments.owner], names, np.array(None))
        for given in filter(None, (found.get(Carried.RESPONSE_TEXT), texts.get("texts"))):
            places = segments.elements(np.flatnonzero(given.segments.lengths))
            said[places] = np.where(given.values == np.array(None), said[places], given.values)
        found[Carried.RESPONSE_TEXT] = Ragged(said, segments)
    return replace(batch, texts=texts, carried=found) if batch.texts else batch


class Original(msgspec.Struct, omit_defaults=True):
    """A prompt's field `original`, as `nashduel judge` writes it. Messages are JSON texts."""

    prompt_messages: str | None = None
    tools: str | None = None
    response_text: list[str | None] = []
    response_messages: list[str | None] = []
    model: list[str | None] = []


def _unpack(originals: Ragged, batch: Batch) -> Iterator[tuple[str, Ragged]]:
    decoded = [Original()] * len(batch)
    for prompt, text in zip(originals.segments.owner.tolist(), originals.values, strict=True):
        try:
            decoded[prompt] = _decode(text, batch.sizes[prompt])
        except (ValueError, RecursionError):
            message = "is not as `nashduel judge` wrote it for these responses; remove it"
            fault = Fault(message, "original", int(batch.index[prompt]), batch.ids[prompt])
            raise InputError(fault) from None
    for name in Original.__struct_fields__:
        lists = [getattr(original, name) for original in decoded]
        if any(lists):
            lists = [value if isinstance(value, list) else [value] for value in lists]
            values = np.array([value for values in lists for value in values], object)
            yield name, Ragged(values, Segments(lengths_of(lists)))


def _decode(text: str, size: int) -> Original:
    original = msgspec.json.decode(text, type=Original)
    lists = original.response_text, original.response_messages, original.model
    if any(len(values) not in (0, size) for values in lists):
        raise ValueError
    # These are written into other JSON as they are, so they must be JSON, on one line.
    for part in filter(None, (original.prompt_messages, original.tools, *lists[1])):
        msgspec.json.decode(part, type=msgspec.Raw)
        if "\n" in part:
            raise ValueError
    return original


def pack(batch: Batch) -> Texts:
    """Each prompt's `original`, or None where its other fields say everything."""
    fields = {
        name: batch.carried_values(Carried(name))
        for name in Original.__struct_fields__
        if name in batch.carried
    }
    if np.array_equal(fields.get(Carried.RESPONSE_TEXT, []), batch.responses.values):
        del fields[Carried.RESPONSE_TEXT]
    packed = np.full(len(batch), None)
    for prompt, responses in enumerate(batch.responses.segments.slices() if fields else ()):
        own = {
            name: values[responses].tolist() if Carried(name).of_responses else values[prompt]
            for name, values in fields.items()
        }
        packed[prompt] = msgspec.json.encode(Original(**own)).decode()
    return packed
