"""A user's table, with its columns known by the roles that they play."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from nashduel_service.ragged import Ints


@dataclass(frozen=True)
class Table:
    cells: pl.DataFrame
    """One column a role."""
    rows: Ints
    """The number of each row, as its owner sees it."""
    headers: Mapping[str, str]
    """The owner's name for each role's column."""
    decimal_point: bool = True
    """False where the file's separator suggests that 1.234 may be a thousand and more."""


def number_texts(texts: pl.Series) -> tuple[pl.Series, Ints]:
    """The distinct texts in order of first appearance, and each text's index among them.

    The two ways in which Unicode can write an accented letter are one text.
    """
    spellings, spelling = _number(texts)
    distinct, index = _number(spellings.str.normalize("NFC"))
    return distinct, index[spelling]


def _number(texts: pl.Series) -> tuple[pl.Series, Ints]:
    distinct = texts.unique(maintain_order=True)
    return distinct, texts.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64)
