"""A table for a judge, in which the names of prompts and responses are their texts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nashduel_service.data import fields
from nashduel_service.data.files.dialogues import IMPLICIT
from nashduel_service.data.files.layouts import plain
from nashduel_service.data.texts import by_prompt
from nashduel_service.data.validate import Validated
from nashduel_service.errors import InputError, quote

# The usual columns of these roles include ids and models' names, which no judge should read.
OF_TEXTS: Mapping[str, tuple[str, ...]] = {
    "prompt": ("prompt", "question", "instruction"),
    "response": ("response", "completion"),
    "a": ("response_a", "response_1"),
    "b": ("response_b", "response_2"),
}


def text_columns(
    found: Mapping[str, str], ignored: Sequence[str], chosen: Mapping[str, str]
) -> dict[str, str]:
    """The columns to read in place of those `found` that hold no texts."""
    if "prompt" not in found:
        raise InputError("a judge needs each prompt's text; add --column prompt=NAME")
    others, better = {plain(header): header for header in ignored}, {}
    for role, names in OF_TEXTS.items():
        usual = list(map(plain, names))
        # A prompt that chosen and rejected imply has no column.
        if role not in found or role in chosen or plain(found[role]) in (*usual, plain(IMPLICIT)):
            continue
        if not (header := next(filter(None, map(others.get, usual)), None)):
            raise InputError(
                f"a judge reads texts, and column {quote(found[role])} seems to hold names; "
                f"name the column of texts with --column {role}=NAME"
            )
        better[role] = header
    return better


def names_as_texts(prompts: Validated) -> Validated:
    """The judge's verdicts take the place of the table's own votes."""
    batch, count = prompts.batch, len(prompts.batch)
    texts = {"prompt": by_prompt(batch.ids, np.arange(count), 1, count), "texts": batch.responses}
    numbers = {name: x for name, x in batch.numbers.items() if name not in fields.MATRICES}
    batch = replace(batch, votes=None, ballots=(), numbers=numbers, texts=texts)
    return prompts._replace(batch=batch, unjudged=batch.index)
