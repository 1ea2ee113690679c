"""The columns that Hugging Face, pandas and partitioned folders keep outside a table's data."""

from collections.abc import Mapping
from typing import Any

import msgspec
import polars as pl

from nashduel_service.errors import InputError


class _Feature(msgspec.Struct):
    kind: Any = msgspec.field(default=None, name="_type")
    names: Any = None


class _Info(msgspec.Struct):
    features: dict[str, _Feature | list[Any]] | None = None


class _HuggingFace(msgspec.Struct):
    info: _Info = msgspec.field(default_factory=_Info)


class _Range(msgspec.Struct):
    name: Any
    start: int
    step: int


class _Pandas(msgspec.Struct):
    index_columns: list[str | _Range] = []


def restore_columns(
    scan: pl.LazyFrame, metadata: Mapping[bytes, bytes] | None, partition: Mapping[str, str | None]
) -> pl.LazyFrame:
    """The table as the library that wrote it would show it.

    Args:
        scan: The stored columns.
        metadata: The schema's, with Hugging Face's `ClassLabel` names and pandas's index.
        partition: The value that the file's folders give each of some columns.
    """
    metadata, schema = metadata or {}, scan.collect_schema()
    try:
        features = msgspec.json.decode(metadata.get(b"huggingface", b"{}"), type=_HuggingFace)
        pandas = msgspec.json.decode(metadata.get(b"pandas", b"{}"), type=_Pandas)
    except msgspec.DecodeError as error:
        raise InputError(f"has metadata that cannot be read: {error}") from None

    columns = {
        name: pl.lit(value, pl.String) for name, value in partition.items() if name not in schema
    }
    for name, feature in (features.info.features or {}).items():
        is_integer = name in schema and schema[name].is_integer()
        if is_integer and isinstance(feature, _Feature) and feature.kind == "ClassLabel":
            # An example without a label has -1.
            names = dict(enumerate(map(str, feature.names or ())))
            index = pl.selectors.by_name(name).cast(pl.Int64)
            columns[name] = index.replace_strict(names, default=None, return_dtype=pl.String)
    for level in pandas.index_columns:
        if isinstance(level, _Range) and level.name is not None and str(level.name) not in schema:
            name = str(level.name)
            scan = scan.with_row_index(name)
            columns[name] = pl.selectors.by_name(name).cast(pl.Int64) * level.step + level.start
    if columns:
        scan = scan.with_columns(**columns)
    # pandas stores its index last, and a matrix has its rows' names first.
    stored = [x for x in pandas.index_columns if isinstance(x, str) and x in schema]
    index = pl.selectors.by_name(stored)
    return scan.select(index, ~index) if stored else scan
