"""The formats of requests and answers, and the options that come beside a body."""

import re
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl

import msgspec
import pyarrow as pa
from starlette.exceptions import HTTPException

from nashduel_service.errors import Fault, InputError, shorten
from nashduel_service.operations.common.answer import Answer, body_parts, with_commas
from nashduel_service.schemas.results import Summary

JSON = "application/json"
ARROW = "application/vnd.apache.arrow.stream"
_QUALITY = re.compile(r";\s*q\s*=\s*(\d+\.?\d*|\.\d+)")


class Reply(NamedTuple):
    """A successful answer, with the counts that the metrics need."""

    parts: Sequence[bytes | memoryview]
    media_type: str
    prompts: int = 0
    unconverged: int = 0

    @classmethod
    def of(cls, parts: Sequence[bytes | memoryview], media_type: str, summary: Summary) -> Self:
        return cls(parts, media_type, summary.prompts, vars(summary).get("unconverged", 0))


class Writer(NamedTuple):
    """Encodes the answer of each chunk, and then joins them."""

    media_type: str
    encode: Callable[[Answer], Any]
    join: Callable[[Sequence[Any], Summary], Sequence[bytes | memoryview]]


def _to_stream(tables: Sequence[pa.Table], summary: Summary) -> list[memoryview]:
    """One row a prompt. The summary is JSON in the schema's metadata."""
    table = pa.concat_tables(tables, promote_options="default")
    schema = table.schema.with_metadata({"summary": summary.model_dump_json()})
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, schema) as writer:
        writer.write_table(table)
    return [memoryview(stream.getvalue())]


JSON_WRITER = Writer(JSON, lambda answer: with_commas(answer.to_json_lines()), body_parts)
ARROW_WRITER = Writer(ARROW, Answer.to_arrow, _to_stream)


class Envelope(NamedTuple):
    """What a request says outside its body."""

    arrow_body: bool
    writer: Writer
    query: bytes

    @classmethod
    def of(cls, headers: Mapping[bytes, bytes], query: bytes) -> Self:
        """A body is JSON unless it says otherwise, since `curl -d` calls everything a form."""
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            message = "Content-Encoding is not supported; send the body as it is, or as Arrow"
            raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
        arrow_body = ARROW in _media_types(headers.get(b"content-type"))
        offers = (ARROW, JSON) if arrow_body else (JSON, ARROW)
        arrow_answer = _negotiate(_media_types(headers.get(b"accept")), offers) == ARROW
        return cls(arrow_body, ARROW_WRITER if arrow_answer else JSON_WRITER, query)

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options that the body gave, and those of the query string."""
        options = dict(given)
        for name, text in parse_qsl(self.query.decode("latin-1"), keep_blank_values=True):
            if name in options:
                raise InputError(Fault("is given twice; give it once", shorten(name)))
            options[name] = _value(text)
        return options


def _media_types(header: bytes | None) -> dict[str, float]:
    """Each media type of a header, in order, with its quality."""
    entries = header.decode("latin-1").lower().split(",") if header else ()
    return {
        entry.partition(";")[0].strip(): float(q[1]) if (q := _QUALITY.search(entry)) else 1.0
        for entry in entries
    }


def _negotiate(accepted: Mapping[str, float], offers: Sequence[str]) -> str:
    """The offer of the highest quality (RFC 9110, 12.5.1), or the first if none is named."""

    def preference(offer: str) -> tuple[bool, float, bool, int]:
        ranges = (kind for kind in (offer, "application/*", "*/*") if kind in accepted)
        if (closest := next(ranges, None)) is None:
            return True, 0, False, 0  # not asked for, which is still better than refused
        quality = accepted[closest]
        if quality == 0:
            return False, 0, offer == JSON, 0
        return True, quality, closest == offer, -list(accepted).index(closest)

    return max(offers, key=preference)


def _value(text: str) -> Any:
    """A value is JSON, but text needs no quotes."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text
