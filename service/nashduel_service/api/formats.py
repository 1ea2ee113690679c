"""The formats of requests and answers, and the options that come beside a body."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl

import msgspec
import polars as pl
import pyarrow as pa
from starlette.exceptions import HTTPException

from nashduel_service.errors import Fault, InputError, shorten
from nashduel_service.operations.answer import Answer

JSON = "application/json"
ARROW = "application/vnd.apache.arrow.stream"


class Envelope(NamedTuple):
    """What a request says outside its body."""

    arrow_body: bool
    arrow_answer: bool
    query: bytes

    @classmethod
    def of(cls, headers: Mapping[bytes, bytes], query: bytes) -> Self:
        """A body is JSON unless it says otherwise, since `curl -d` calls everything a form."""
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            message = "Content-Encoding is not supported; send the body as it is, or as Arrow"
            raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
        arrow_body = ARROW in _media_types(headers.get(b"content-type"))
        accepted = _media_types(headers.get(b"accept"))
        wanted = next((kind for kind in accepted if kind in (JSON, ARROW)), None)
        return cls(arrow_body, wanted == ARROW if wanted else arrow_body, query)

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options that the body gave, and those of the query string."""
        options = dict(given)
        for name, text in parse_qsl(self.query.decode("latin-1"), keep_blank_values=True):
            if name in options:
                raise InputError(Fault("is given twice; give it once", shorten(name)))
            options[name] = _value(text)
        return options


def to_arrow(answer: Answer) -> memoryview:
    """One row a prompt. The summary is JSON in the schema's metadata."""
    table = answer.results.to_arrow(compat_level=pl.CompatLevel.oldest())
    schema = table.schema.with_metadata({"summary": answer.summary.model_dump_json()})
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, schema) as writer:
        writer.write_table(table)
    return memoryview(stream.getvalue())


def _media_types(header: bytes | None) -> list[str]:
    entries = header.decode("latin-1").lower().split(",") if header else ()
    return [entry.partition(";")[0].strip() for entry in entries]


def _value(text: str) -> Any:
    """A value is JSON, but text needs no quotes."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text
