"""Reads many JSON prompts of one shape with Arrow's parser.

It makes no Python object for a name or a number and releases the GIL, so chunks are read side by
side. It has no rules of its own: `read_prompts` decides on any chunk that is not plainly valid.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.json

from nashduel_service.data.validate import Validated
from nashduel_service.errors import InputError
from nashduel_service.readers.arrow_prompts import check_columns, read_table
from nashduel_service.readers.json_prompts import decode_prompts, read_prompts
from nashduel_service.schemas.prompts import NUMBERS

# Fewer prompts do not repay the parser's fixed cost.
_MIN_PROMPTS = 384


def read_many_prompts(texts: Sequence[msgspec.Raw]) -> Validated:
    """The same as `read_prompts(texts, report=True)`."""
    table = _parse(texts) if len(texts) >= _MIN_PROMPTS else None
    if table is not None and not (prompts := read_table(table, report=True)).faults:
        return prompts
    return read_prompts(texts, report=True)


def _parse(texts: Sequence[msgspec.Raw]) -> pa.Table | None:
    """None unless the first prompt is well formed, and the rest have its fields and types."""
    (first,), faults = decode_prompts(texts[:1], report=True)
    if faults.found:
        return None
    lines = b"\n".join(texts)
    # Arrow takes a null weight for an absent one, which JSON does not allow.
    if first.comparisons is not None and b"null" in lines:
        return None
    schema = pa.schema(_fields(first))
    try:
        check_columns(schema)  # an empty list does not show how deep its field goes
        table = pyarrow.json.read_json(
            pa.BufferReader(lines),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines)),
            pyarrow.json.ParseOptions(
                schema, newlines_in_values=True, unexpected_field_behavior="error"
            ),
        )
        table.validate(full=True)  # the parser does not check that texts are UTF-8
    except (InputError, pa.ArrowInvalid):
        return None
    return table


def _fields(record: msgspec.Struct) -> dict[str, pa.DataType]:
    given = msgspec.structs.asdict(record).items()
    return {name: _type_of(x, name in (*NUMBERS, "weight")) for name, x in given if x is not None}


def _type_of(value: Any, numeric: bool) -> pa.DataType:
    if isinstance(value, list):
        return pa.list_(_type_of(value[0] if value else None, numeric))
    if isinstance(value, msgspec.Struct):
        return pa.struct(_fields(value))
    return pa.float64() if numeric else pa.int64() if isinstance(value, int) else pa.large_string()
