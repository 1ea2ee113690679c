"""A user's table, with its columns known by the roles that they play."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from nashduel_service.ragged import Ints, Texts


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


def number_texts(texts: pl.Series) -> tuple[Texts, Ints]:
    """The distinct texts in order of first appearance, and each text's index among them."""
    distinct = texts.unique(maintain_order=True)
    codes = texts.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64)
    return np.array(distinct.to_list(), object), codes
