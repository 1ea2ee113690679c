"""Turns any input that has preferences into labelled pairs of texts or embeddings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nashduel.models import Pairs
from nashduel_service.data.batch import Batch, RawBatch, Votes
from nashduel_service.data.tally import Grid, tally
from nashduel_service.data.validate import check_weights, validate
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.models.columns import EmbeddingColumns
from nashduel_service.models.encoder import Encoder, Vectors, number, number_rows
from nashduel_service.ragged import Floats, Ints, Texts
from nashduel_service.readers.layouts import pairs
from nashduel_service.readers.layouts.cells import Cells
from nashduel_service.readers.layouts.identity import kind_of
from nashduel_service.readers.layouts.recognise import Layout
from nashduel_service.readers.layouts.roles import plain
from nashduel_service.readers.sources import Source
from nashduel_service.readers.table import RoleTable

Inputs = Texts | Vectors

_NO_PAIRS = "has no preference between two different responses to learn from"


@dataclass(frozen=True)
class Examples:
    """As `Pairs`, except that the tables may hold texts."""

    prompts: Inputs | None
    responses: Inputs
    prompt: Ints
    a: Ints
    b: Ints
    label: Floats
    weight: Floats
    group: Ints
    """The prompt that each pair must stay with, numbered from 0, even if it has no text."""
    dropped_rows: int

    @property
    def are_texts(self) -> bool:
        return self.responses.ndim == 1

    def embed(self, encoder: Encoder[Any] | None, advance: Callable[[float], None]) -> Pairs:
        prompts, responses = self.prompts, self.responses
        if encoder:
            texts = [*responses, *(() if prompts is None else prompts)]
            responses, found = np.split(encoder.embed(texts, advance), [len(responses)])
            prompts = None if prompts is None else found
        if prompts is None:
            prompts = np.zeros((self.prompt.max() + 1, 0), np.float32)
        return Pairs(prompts, responses, self.prompt, self.a, self.b, self.label, self.weight)


def read_examples(source: Source, columns: EmbeddingColumns) -> Examples:
    if whole := source.table():
        return _of_table(*whole, columns, source.summary.warn)
    return _of_prompts(source.whole(False).batch)


def _of_table(
    layout: Layout, table: RoleTable, columns: EmbeddingColumns, warn: Callable[[str], None]
) -> Examples:
    cells = Cells(table, report=False)
    raw = _read(layout, cells)
    # Votes skip the validator's limit on a prompt's responses, since they need no matrix.
    if votes := raw.votes:
        check_weights(votes, cells.faults)
        names = raw.names
    else:
        batch = validate(raw, cells.faults).batch
        votes, names = _tallied(batch), batch.responses.values
    dropped = cells.dropped + int(np.count_nonzero(votes.a == votes.b))

    def tables(used: Ints) -> tuple[Inputs | None, Inputs]:
        if (responses := columns.embeddings(names[used])) is None:
            _warn_of_names(table, warn)
            is_id = kind_of(table.headers.get("prompt", "id")) == "id"
            return None if is_id else cells.ids, names[used]
        return columns.of_prompts(cells), responses

    return _gather(votes, tables, dropped)


def _warn_of_names(table: RoleTable, warn: Callable[[str], None]) -> None:
    role = "a" if "a" in table.headers else "response"
    if plain(header := table.headers.get(role, "")).startswith(("model", "system")):
        remedy = f"to learn from texts, add --column {role}=NAME"
        warn(f"Column {quote(header)} seems to hold names; {remedy}")


def _read(layout: Layout, cells: Cells) -> RawBatch:
    if not cells.has("probability"):
        return layout.read(cells)
    names, (a, b) = cells.names(*layout.required[:2])
    return pairs.as_votes(cells, names, a, b, pairs.probabilities(cells))


def _of_prompts(batch: Batch) -> Examples:
    """Prompts as a request lists them, with `embeddings` or with their texts as `responses`."""
    names, embedded = batch.responses.values, batch.has("embeddings")
    if embedded.any():
        embeddings = batch.numbers["embeddings"]
        widths = embeddings.segments.lengths // batch.sizes
        _check_widths(batch, "embeddings", widths)
        table = embeddings.values.reshape(len(names), -1).astype(np.float32)
        return _gather(_tallied(batch), lambda used: (_prompt_embeddings(batch), table[used]), 0)
    if len(names) and (names == batch.responses.segments.place.astype(str)).all():
        raise InputError("the responses have neither texts nor embeddings to learn from")
    prompts = None
    if given := batch.texts.get("prompt"):
        prompts = np.full(len(batch), "", object)
        prompts[given.segments.owner] = given.values
    return _gather(_tallied(batch), lambda used: (prompts, names[used]), 0)


def _prompt_embeddings(batch: Batch) -> Vectors | None:
    if not batch.has("prompt_embedding").any():
        return None
    given = batch.numbers["prompt_embedding"]
    _check_widths(batch, "prompt_embedding", given.segments.lengths)
    return given.values.reshape(len(batch), -1).astype(np.float32)


def _check_widths(batch: Batch, field: str, widths: Ints) -> None:
    width = widths[widths > 0][0]
    if (widths != width).any():
        prompt = int((widths != width).argmax())
        message = f"give every prompt {field} of {width} values"
        raise InputError(Fault(message, field, prompt, batch.ids[prompt]))


def _tallied(batch: Batch) -> Votes:
    """One vote for each compared pair, between responses that are numbered over the batch."""
    if not len(batch):
        raise InputError(_NO_PAIRS)
    grid, wins = Grid.of(batch.responses.segments), tally(batch, "skip").wins
    weight = wins + wins[grid.mirror]
    cell = np.flatnonzero((grid.rows.owner < grid.column) & (weight > 0))
    sides = grid.rows.owner[cell], grid.column[cell]
    return Votes(grid.matrices.owner[cell], cell, *sides, wins[cell] / weight[cell], weight[cell])


def _gather(
    votes: Votes, tables: Callable[[Ints], tuple[Inputs | None, Inputs]], dropped: int
) -> Examples:
    """The votes that teach something. `tables` takes the responses that they use."""
    kept = (votes.a != votes.b) & (votes.weight > 0)
    if not kept.any():
        raise InputError(_NO_PAIRS)
    used, sides = np.unique([votes.a[kept], votes.b[kept]], return_inverse=True)
    prompts, responses = tables(used)
    prompt = votes.prompt[kept]
    # Two ids with one text or embedding are one prompt, which must not be on both sides of a split.
    same = prompt if prompts is None else _number_prompts(prompts)[prompt]
    group = np.unique(same, return_inverse=True)[1]
    a, b = sides.reshape(2, -1)
    return Examples(
        prompts, responses, prompt, a, b, votes.share[kept], votes.weight[kept], group, dropped
    )


def _number_prompts(prompts: Inputs) -> Ints:
    if prompts.ndim == 2:
        return number_rows(prompts)
    return number([text or place for place, text in enumerate(prompts)])[1]
