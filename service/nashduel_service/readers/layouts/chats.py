"""Reads a column of chats: as text for a judge or a name, and as JSON for an output."""

import re
from contextlib import suppress
from itertools import starmap
from typing import Any

import msgspec
import numpy as np
import polars as pl

from nashduel_service.data.json_text import json_message, split_list, to_json
from nashduel_service.errors import InputError, quote
from nashduel_service.ragged import Ints
from nashduel_service.readers.table import RoleTable

SIDES = ("chosen", "rejected")
BREAK = "\n\n"
HOW_TO_WRITE = 'write a text, or a list of messages such as [{"role": "user", "content": "Hi"}]'

# ShareGPT writes `from` and `value`, and has its own names for the speakers.
_REASONING = "reasoning_content", "reasoning", "thinking"
_AFTER_CONTENT = "tool_calls", "function_call", "refusal"
_MESSAGE = pl.Struct(
    dict.fromkeys(("role", "content", "from", "value", *_REASONING, *_AFTER_CONTENT), pl.String)
)
_SPEAKERS = {"human": "user", "gpt": "assistant"}
_ROLES = _SPEAKERS | {"function_call": "assistant", "observation": "tool"}
_CALLS = msgspec.json.Decoder(dict[str, Any] | list[dict[str, Any]])
MESSAGES_IN_JSON = r'(?s)^(\[\s*\{.*"(role|content|from)"|\{(.*"role"|\s*"from".*"value"))\s*:'
_MESSAGES_IN_PYTHON = r"^\[\{'(role|content|from|value)': "
_PARTS = re.compile(r'"content"\s*:\s*\[')
_RAW_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_TO_TIDY = r'"from"\s*:|:\s*null'


def list_lengths(column: pl.Series) -> Ints:
    """The length of each row's list, with 0 for a null."""
    return column.list.len().fill_null(0).to_numpy().astype(np.int64)


def is_plain(table: RoleTable, role: str) -> bool:
    """Whether a column is certain to hold neither messages nor lists."""
    column = table.cells[role]
    if column.dtype == pl.String:
        return not (column.str.starts_with("[") | column.str.starts_with("{")).any()
    return not is_structured(column)


def holds_bytes(column: pl.Series) -> bool:
    """Whether a column has binary data, such as images."""
    return column.dtype.is_nested() and "Binary" in str(column.dtype)


def turns(table: RoleTable, role: str, has_prompt: bool = True) -> pl.Series | None:
    """Each row's messages as `role: content`, or None if the column holds plain text."""
    if is_plain(table, role):
        return None
    column, header = table.cells[role], quote(table.headers[role])
    if is_structured(column):
        column = to_json(column)
    else:
        if not has_prompt:
            printed = column.str.contains(_MESSAGES_IN_PYTHON).fill_null(False).to_numpy()
            table.refuse(printed, f"column {header} holds messages as Python prints them; use JSON")
        chat = column.str.contains(MESSAGES_IN_JSON).drop_nulls()
        # A response may itself be JSON, but hardly most responses.
        if 2 * chat.sum() <= len(chat):
            return None
    chat = column.str.contains(r"^[\[{]").fill_null(True)
    table.refuse(~chat.to_numpy(), f"column {header} mixes texts and messages; use one form")
    lines = ('{"m":' + _as_json_list(column).fill_null("null") + "}").str.join("\n").item()
    part = pl.element().struct.field
    thought = "<think>\n" + pl.coalesce(part(*_REASONING)).replace("", None) + "\n</think>\n\n"
    said = pl.concat_str(
        thought, pl.coalesce(part("content", "value")), part(*_AFTER_CONTENT), ignore_nulls=True
    )
    turn = pl.coalesce(part("role", "from")).str.strip_chars().replace(_SPEAKERS) + ": " + said
    try:
        content = _join_parts(lines) if _PARTS.search(lines) else lines.encode()
        chats = pl.read_ndjson(content or b"{}", schema={"m": pl.List(_MESSAGE)})["m"]
    except (pl.exceptions.PolarsError, msgspec.DecodeError):
        raise InputError(
            f"column {header} holds something other than messages; {HOW_TO_WRITE}"
        ) from None
    found = chats.head(len(column)).list.eval(turn)
    unread = found.list.len() != found.list.drop_nulls().list.len()
    table.refuse(unread.fill_null(False).to_numpy(), f"column {header} is no chat; {HOW_TO_WRITE}")
    return found


def _as_json_list(chats: pl.Series) -> pl.Series:
    """JSON on one line, with a lone message in a list."""
    return chats.str.replace_all(r"[\r\n]", " ").str.replace(r"(?s)^(\{.*)$", "[${1}]")


def messages_between(column: pl.Series, start: pl.Series | int, end: pl.Series) -> pl.Series:
    """Some of each row's messages in a column of chats, as JSON objects between commas."""
    chats = _as_json_list(to_json(column) if is_structured(column) else column).fill_null("[]")
    rows = pl.select(
        pl.lit(chats),
        start=pl.lit(start),
        end=pl.lit(end).fill_null(0),
        untidy=pl.lit(chats).str.contains(_TO_TIDY),
    )

    def cut(chat: str, start: int, end: int, untidy: bool) -> bytes:
        messages = split_list(chat)[start:end]
        return b",".join(map(_tidy, messages) if untidy else messages)

    return pl.Series(starmap(cut, rows.iter_rows()), dtype=pl.Binary).cast(pl.String)


def _tidy(message: msgspec.Raw) -> bytes:
    """A message with the keys that trainers read, and without the nulls that Parquet adds."""
    fields = _RAW_FIELDS.decode(message)
    kept: dict[str, Any] = {
        key: value for key, value in fields.items() if bytes(value) != b"null" or key == "content"
    }
    if "role" not in kept and "from" in kept:
        speaker = str(msgspec.json.decode(kept.pop("from"))).strip()
        said = kept.pop("value", kept.pop("content", None))
        kept = _from_sharegpt(speaker, said) | kept
    return msgspec.json.encode(kept)


def _from_sharegpt(speaker: str, said: msgspec.Raw | None) -> dict[str, Any]:
    """Chat templates skip or refuse the roles `function_call` and `observation`."""
    message: dict[str, Any] = {"role": _ROLES.get(speaker, speaker), "content": said}
    if speaker == "function_call" and said is not None:
        # A call that is not JSON stays as the assistant's text.
        with suppress(msgspec.DecodeError):
            found = _CALLS.decode(msgspec.json.decode(said, type=str))
            calls = found if isinstance(found, list) else [found]
            listed = [{"type": "function", "function": call} for call in calls]
            message |= {"content": "", "tool_calls": listed}
    return message


def response_messages(column: pl.Series, prompt_ends: pl.Series, turns: pl.Series) -> pl.Series:
    """The JSON of each row's messages after its prompt, as far as `turns` go."""
    return "[" + messages_between(column, prompt_ends, turns.list.len()) + "]"


def last_and_rejected(table: RoleTable, role: str) -> list[pl.Series] | None:
    """The JSON of ms-swift's two responses: the last message in `role`, and the rejected text."""
    if (found := turns(table, role)) is None or not is_plain(table, "rejected"):
        return None
    last = response_messages(table.cells[role], found.list.len().fill_null(1) - 1, found)
    return [last, "[" + json_message("assistant", table.text("rejected")) + "]"]


def is_structured(column: pl.Series) -> bool:
    """A column of JSON records that has lists or objects in it arrives as their JSON, in bytes."""
    if column.dtype == pl.Binary:
        return bool((column.bin.starts_with(b"[") | column.bin.starts_with(b"{")).any())
    return column.dtype.is_nested()


def _join_parts(lines: str) -> bytes:
    """Content that is a list of parts becomes their texts. An image or the like stays as JSON."""

    def as_text(part: Any) -> str:
        if isinstance(part, dict):
            part = {key: value for key, value in part.items() if value is not None}
            part = part.get("text", part)
        return part if isinstance(part, str) else msgspec.json.encode(part, order="sorted").decode()

    chats = msgspec.json.Decoder(dict[str, list[dict[str, Any]] | None]).decode_lines(lines)
    for chat in chats:
        for message in chat["m"] or ():
            if isinstance(content := message.get("content"), list):
                message["content"] = "\n".join(map(as_text, content))
    return msgspec.json.Encoder().encode_lines(chats)


def join_turns(turns: pl.Series, speaker: str) -> pl.Series:
    """A transcript. One message from the usual speaker is its content alone."""
    text = turns.list.join(BREAK)
    return text.str.replace(f"(?i)^{speaker}: ", "").zip_with(turns.list.len().eq_missing(1), text)
