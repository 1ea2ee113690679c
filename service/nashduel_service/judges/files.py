"""Reads a file for a judge, whose verdicts replace any votes in it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nashduel_service.data import needs
from nashduel_service.data.batch import Batch
from nashduel_service.data.validate import Validated, by_prompt
from nashduel_service.errors import InputError, quote
from nashduel_service.judges.embedded import read_embedded
from nashduel_service.judges.panel import Panel
from nashduel_service.ragged import Ragged
from nashduel_service.readers.blocks import ReadOptions
from nashduel_service.readers.layouts.identity import kind_of
from nashduel_service.readers.layouts.roles import TEXT_HEADERS, Selection, plain
from nashduel_service.readers.shards import Shards
from nashduel_service.readers.sources import Source
from nashduel_service.schemas.prompts import MATRICES

NAMES_AS_TEXTS = "names as texts"
"""A key of `Batch.numbers` for the prompts whose `texts` list a table's responses, once each."""
NEEDS_TEXTS = needs.Rule(
    lambda prompts: ~prompts.batch.for_judge, "is missing, and there is nothing to judge", "texts"
)


def open_for(judge: Panel, shards: Shards, reading: ReadOptions) -> Source:
    reading = replace(reading, selection=replace(reading.selection, purpose="judge"))
    if judge.reads_texts:
        reading.selection.check_roles()
    blocks = shards.blocks(reading) if judge.reads_texts else read_embedded(shards, reading)
    source = Source(
        blocks, len(shards.files), by_text=True, keeps_texts=reading.selection.keeps_texts
    )
    if source.columns and judge.reads_texts:
        _check_has_texts(source.columns, reading.selection)
    return source


def _check_has_texts(found: Mapping[str, str], selection: Selection) -> None:
    """Ids and models' names are nothing for a judge to read, unless the user chose them."""
    if "prompt" not in found:
        raise InputError("a judge needs each prompt's text; add --column prompt=NAME")

    def holds_names(role: str) -> bool:
        if role == "prompt":
            return kind_of(found[role]) == "id" and not selection.prompt
        usual = map(plain, TEXT_HEADERS[role])
        return role not in selection.named and plain(found[role]) not in usual

    for role in ("prompt", "a", "b", "response"):
        if role in found and holds_names(role):
            raise InputError(
                f"a judge reads texts, and column {quote(found[role])} seems to hold names; "
                f"name the column of texts with --column {role}=NAME"
            )


def without_votes(prompts: Validated, tabular: bool) -> Validated:
    """The prompts as texts alone. In a table, the responses' names are their texts."""
    batch = _names_as_texts(prompts.batch) if tabular else prompts.batch
    numbers = {name: x for name, x in batch.numbers.items() if name not in MATRICES}
    batch = replace(batch, votes=None, ballots=(), numbers=numbers)
    return prompts._replace(batch=batch, unjudged=batch.index)


def _names_as_texts(batch: Batch) -> Batch:
    """A table that brings embeddings is judged by those."""
    if "embeddings" in batch.numbers:
        return batch
    prompts = by_prompt(batch.ids, np.arange(len(batch)), 1, len(batch))
    numbers = dict(batch.numbers)
    texts = {"prompt": prompts, "texts": batch.responses, **batch.texts}
    if np.array_equal(texts["texts"].values, batch.responses.values):
        numbers[NAMES_AS_TEXTS] = Ragged(np.ones(len(batch)), prompts.segments)
    return replace(batch, numbers=numbers, texts=texts)
