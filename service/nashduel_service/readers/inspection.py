"""Shows how an input is read, from its start alone if it is large, and solves nothing."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from nashduel_service.data.batch import Batch
from nashduel_service.data.validate import Validated
from nashduel_service.errors import InputError, shorten
from nashduel_service.readers.blocks import Block, ReadOptions, TableBlock
from nashduel_service.readers.layouts.recognise import SAMPLES
from nashduel_service.readers.layouts.roles import Selection
from nashduel_service.readers.shards import Shards
from nashduel_service.readers.sources import Source
from nashduel_service.schemas.input import Inspection

_SMALL_BYTES = 8 * 2**20
_BLOCKS_READ = 2
# Well past the text in those blocks, so that a reader never meets the cut.
_BYTES_UNPACKED = 80 * 2**20
_ROWS_SHOWN = 5
_VALUES_SHOWN = 4
_CELLS_SAMPLED = 200
_CHARACTERS_SHOWN = 200


def inspect(data: object, reading: ReadOptions, whole: bool) -> Inspection:
    """What the commands would read. Input that they would refuse gives an `error`."""
    reading.selection.check_roles()
    found = _inspect(data, reading, whole)
    # Only a table can have `values`, and only if it can be read again.
    if found.input is None and found.values:
        as_samples = replace(reading, selection=replace(reading.selection, samples=True))
        again = _inspect(data, as_samples, whole)
        if again.input and again.input.layout == SAMPLES.name:
            # An unused column may hold verdicts, and the first error says how to name it.
            how = f". For the other commands, {found.error}" if again.input.unused_columns else ""
            again.input.warn(f"Only `diversity` and `plan` read samples{how}")
            return again
    return found


def _inspect(data: object, reading: ReadOptions, whole: bool) -> Inspection:
    shards, found = Shards(data), Inspection()
    sizes = [file.stat().st_size if file.is_file() else np.inf for file in shards.files]
    whole = whole or 0 < sum(sizes) <= _SMALL_BYTES
    start = replace(reading, max_unpacked=_BYTES_UNPACKED)

    def blocks() -> Iterator[Block]:
        for place, block in enumerate(shards.blocks(reading if whole else start)):
            if place == _BLOCKS_READ and not whole:
                found.complete = False
                return
            if isinstance(block, TableBlock):
                found.shape = found.shape or block.shape
            yield block

    try:
        source = Source(blocks(), len(shards.files))
        found.input = source.summary
        for chunk in source.chunks(lambda _: None):
            prompts = chunk(False)
            _count(found.counts, prompts)
            found.rows += islice(_rows(prompts.batch, source), _ROWS_SHOWN - len(found.rows))
    except InputError as error:
        located = error if error.source else InputError(*shards.locate(error.fault))
        found.error, found.complete, found.counts, found.rows = str(located), False, {}, []
        if np.isfinite(sum(sizes)):  # A pipe cannot be read again.
            found.values = _values(Shards(data), start)
    return found


def _count(counts: dict[str, float], prompts: Validated) -> None:
    batch = prompts.batch
    found: dict[str, Any] = {"prompts": len(batch), "responses": batch.sizes.sum()}
    dropped = prompts.dropped_rows
    if votes := batch.votes:
        weight, share = votes.weight * (votes.a != votes.b), votes.share
        sides = {"first_wins": share > 0.5, "second_wins": share < 0.5, "ties": share == 0.5}
        found |= {"votes": weight.sum(), **{key: weight[x].sum() for key, x in sides.items()}}
        dropped += int((votes.a == votes.b).sum())
    for ballots in batch.ballots:
        found["rankings"] = found.get("rankings", 0) + len(np.unique(ballots.ballot))
        dropped += int(np.isnan(ballots.score).sum())
    for name, count in (found | {"dropped_rows": dropped}).items():
        total = counts.get(name, 0) + float(count)
        counts[name] = int(total) if total.is_integer() else total


def _rows(batch: Batch, source: Source) -> Iterator[dict[str, Any]]:
    """The batch's votes, places in rankings or probabilities, or else its prompts."""
    starts = batch.responses.segments.starts
    said = batch.response_texts if source.layout == SAMPLES.name else batch.responses.values

    def row(prompt: int, **responses: int) -> dict[str, Any]:
        texts = {role: said[starts[prompt] + i] for role, i in responses.items()}
        every = {"prompt": batch.ids[prompt], **texts}
        return {role: x and shorten(x, _CHARACTERS_SHOWN) for role, x in every.items()}

    if (votes := batch.votes) and len(votes.a):
        for i in ((votes.a != votes.b) & (votes.weight > 0)).nonzero()[0]:
            verdict = {"share_of_a": float(votes.share[i]), "weight": float(votes.weight[i])}
            yield row(votes.prompt[i], a=votes.a[i], b=votes.b[i]) | verdict
    elif batch.ballots:
        ranked = batch.ballots[0]
        name, sign = ("rank", -1) if "rank" in source.columns else ("score", 1)
        for i in (~np.isnan(ranked.score)).nonzero()[0]:
            place = {name: sign * float(ranked.score[i])}
            yield row(ranked.prompt[i], response=ranked.response[i]) | place
    elif source.layout == "judge output" and len(batch):
        matrices = batch.numbers["probabilities"]
        for i in (~np.isnan(matrices.values)).nonzero()[0]:
            prompt = matrices.segments.owner[i]
            a, b = divmod(matrices.segments.place[i], batch.sizes[prompt])
            yield row(prompt, a=a, b=b) | {"probability": float(matrices.values[i])}
    else:
        for i, prompt in enumerate(batch.responses.segments.owner):
            yield row(prompt, response=i - starts[prompt])


def _values(shards: Shards, reading: ReadOptions) -> dict[str, list[str]]:
    """The first distinct values of each column, if the input is a table at all."""
    with suppress(InputError):
        block = next(shards.blocks(replace(reading, selection=Selection(as_it_is=True))))
        if isinstance(block, TableBlock):
            cells = block.table.cells.head(_CELLS_SAMPLED)
            return {name: _sample(cells[role]) for role, name in block.table.headers.items()}
    return {}


def _sample(column: pl.Series) -> list[str]:
    values = column.drop_nulls().to_list()
    texts = (x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in values)
    return [shorten(x, _CHARACTERS_SHOWN) for x in islice(dict.fromkeys(texts), _VALUES_SHOWN)]
