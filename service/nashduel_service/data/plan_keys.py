"""The keys by which a planned vote finds its prompt and its responses again.

A spreadsheet or a labelling tool may change a text, so each row of a plan carries hashes of them.
"""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.ragged import Ints

ID_COLUMN = "nashduel_id"
"""Holds `FLAGS-PROMPT-A-B`. The flags are `t` for texts or `n` for names, and `e` if escaped."""
ID_PATTERN = r"^([tn]e?)-([0-9a-f]{16})-([0-9a-f]{12})-([0-9a-f]{12})$"
PROMPT_KEY_BYTES = 8


def prompt_keys(batch: Batch, start: int = 0) -> list[str]:
    """Of each prompt's id, or else of its place. `start` is the place of the batch's index 0."""
    places = (batch.index + start).tolist()
    names = (f"\0{i}" if name is None else name for name, i in zip(batch.ids, places, strict=True))
    return keys_of(names, PROMPT_KEY_BYTES)


def response_keys(batch: Batch, responses: Ints) -> list[str]:
    """Of these responses' texts, or else of their names."""
    texts = batch.response_texts[responses]
    return keys_of(np.where(texts == np.array(None), batch.responses.values[responses], texts))


def keys_of(texts: Iterable[str], size: int = 6) -> list[str]:
    return [blake2b(text.encode(), digest_size=size).hexdigest() for text in texts]
