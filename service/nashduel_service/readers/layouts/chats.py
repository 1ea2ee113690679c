"""Turns chat messages into text, and splits off the prompt that two responses start with."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl

from nashduel_service.data.json_text import JSON_TEXT, json_message, split_list, to_json
from nashduel_service.data.numbering import number_exactly
from nashduel_service.errors import InputError, quote
from nashduel_service.ragged import Floats, Ints, Segments
from nashduel_service.readers.table import RoleTable

SIDES = ("chosen", "rejected")
BREAK = "\n\n"
SHAPE = 'write a text, or a list of messages such as [{"role": "user", "content": "Hi"}]'

# ShareGPT writes `from` and `value`, and has its own names for the speakers.
_REASONING = "reasoning_content", "reasoning", "thinking"
_AFTER_CONTENT = "tool_calls", "function_call", "refusal"
_MESSAGE = pl.Struct(
    dict.fromkeys(("role", "content", "from", "value", *_REASONING, *_AFTER_CONTENT), pl.String)
)
_SPEAKERS = {"human": "user", "gpt": "assistant"}
_ROLES = _SPEAKERS | {"function_call": "assistant", "observation": "tool"}
_CALLS = msgspec.json.Decoder(dict[str, Any] | list[dict[str, Any]])
_MESSAGES_IN_JSON = r'(?s)^(\[\s*\{.*"(role|content|from)"|\{(.*"role"|\s*"from".*"value"))\s*:'
_MESSAGES_IN_PYTHON = r"^\[\{'(role|content|from|value)': "
_PARTS = re.compile(r'"content"\s*:\s*\[')
_LONGEST_CHAIN = 64
_MAX_PAIRS_A_BLOCK = 2**24
_ANSWERS = r"(?i)^(assistant|model|bot|tool): "
# A prompt ends where the assistant's last shared turn begins, or else at a whole word.
_TO_LAST_TURN = r"(?s)^(.*\n(?:Assistant|ASSISTANT):)"
_TO_LAST_WORD = r"(?s)^(.*\S)\s"
_PAIR = rf"\[({JSON_TEXT}),({JSON_TEXT})\]"
_PAIRS = rf"^\[(?:{_PAIR},?)*\]$"
_TEXTS_IN_JSON = rf"^\[(?:\s*(?:{JSON_TEXT}|null)\s*,)*\s*(?:{JSON_TEXT}|null)\s*\]$"
# An escaped backslash or a surrogate pair in group 1, or else half of a pair, which is no text.
_SURROGATES = r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f].."
_NOTHING = pl.Series([""])
_RAW_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_TO_TIDY = r'"from"\s*:|:\s*null'


@dataclass(frozen=True)
class Dialogue:
    """Some messages for each row. Both columns are empty for a row that has none."""

    transcript: pl.Series
    """Each message as `speaker: content`."""
    text: pl.Series
    """The same, except that one message from the user is its content alone."""
    messages: Callable[[], pl.Series]
    """The messages as they came in, as JSON objects between commas. Only outputs need them."""
    is_chat: bool = False

    @classmethod
    def of(cls, texts: pl.Series, speaker: str) -> Self:
        transcript = (f"{speaker}: " + texts).zip_with(texts != "", texts)

        def messages() -> pl.Series:
            # A chat has its tools beside it, and no role for other context, such as a passage.
            said = texts if speaker in ("user", "system") else transcript
            message = json_message("system" if speaker == "system" else "user", said)
            return message.zip_with((texts != "") & (speaker != "tools"), _NOTHING)

        return cls(transcript, texts if speaker == "user" else transcript, messages)

    @classmethod
    def of_turns(cls, turns: pl.Series, column: pl.Series) -> Self:
        """`turns` are the first of each row's messages in `column`."""

        def messages() -> pl.Series:
            return _between(column, 0, turns.list.len())

        transcript, text = turns.list.join(BREAK).fill_null(""), _join(turns, "user").fill_null("")
        return cls(transcript, text, messages, True)

    @property
    def is_one_message(self) -> pl.Series:
        return self.text != self.transcript

    def only(self, rows: pl.Series) -> Self:
        """The messages of these rows, and none in the others."""
        return self._where(rows, type(self)(_NOTHING, _NOTHING, lambda: _NOTHING))

    def has(self, other: Self) -> pl.Series:
        """The rows in which the other's messages are among these."""
        mine, theirs = (BREAK + side.transcript + BREAK for side in (self, other))
        return mine.str.contains(pl.lit(theirs), literal=True) | (other.transcript == "")

    def before(self, other: Self) -> Self:
        """These messages and then the other's, unless those have them already."""
        both = self.transcript + BREAK + other.transcript

        def messages() -> pl.Series:
            return (self.messages() + "," + other.messages()).str.strip_chars(",")

        joined = self._where(other.transcript == "", type(self)(both, both, messages))
        return other._where(other.has(self), joined)

    def merge(self, other: Self) -> Self:
        """Whichever conversation includes the other, or else this one followed by the other."""
        return self._where(self.has(other), self.before(other))

    def _where(self, rows: pl.Series, otherwise: Self) -> Self:
        return type(self)(
            self.transcript.zip_with(rows, otherwise.transcript),
            self.text.zip_with(rows, otherwise.text),
            lambda: self.messages().zip_with(rows, otherwise.messages()),
            self.is_chat,
        )


def is_plain(table: RoleTable, role: str) -> bool:
    """Whether a column is certain to hold neither messages nor lists."""
    column = table.cells[role]
    if column.dtype == pl.String:
        return not (column.str.starts_with("[") | column.str.starts_with("{")).any()
    return not is_structured(column)


def holds_bytes(column: pl.Series) -> bool:
    """Whether a column has binary data, such as images."""
    return column.dtype.is_nested() and "Binary" in str(column.dtype)


def read(table: RoleTable, role: str, speaker: str) -> Dialogue:
    """A column of a prompt's context. Unless it is the user's, any structure will do, as JSON."""
    column = table.cells[role]
    if holds_bytes(column):
        # The bytes of an image have no JSON.
        digest = column.hash().cast(pl.String).zip_with(column.is_not_null(), pl.Series([""]))
        return Dialogue.of(digest, speaker)
    if speaker != "user" and is_structured(column):
        encoded = to_json(column).replace(["[]", "{}", '""'], None)
        if speaker == "tools" or not encoded.str.contains(_MESSAGES_IN_JSON).all():
            return Dialogue.of(encoded.fill_null(""), speaker)
    if speaker != "tools" and (found := turns(table, role)) is not None:
        return Dialogue.of_turns(found, column)
    return Dialogue.of(table.text(role), speaker)


def with_paired_turns(history: Dialogue, column: pl.Series) -> Dialogue:
    """Alpaca's `history` lists pairs of a question and its answer, which are two messages each."""
    if not is_structured(column) or not (encoded := to_json(column)).str.contains(_PAIRS).all():
        return history

    def messages() -> pl.Series:
        exchange = r'{"role":"user","content":${1}},{"role":"assistant","content":${2}}'
        return (
            encoded.str.slice(1)
            .str.strip_suffix("]")
            .str.replace_all(_PAIR, exchange)
            .fill_null("")
        )

    return replace(history, messages=messages, is_chat=True)


def read_messages(table: RoleTable, role: str, asked: Dialogue | None) -> Dialogue:
    """A column of whole conversations, without the answer that it may end with.

    That answer is one of the responses, unless the prompt `asked` comes after it.
    """
    if (found := turns(table, role)) is None:
        return Dialogue.of(table.text(role), "user")
    column = table.cells[role]
    whole = Dialogue.of_turns(found, column)
    answered = found.list.last().str.contains(r"(?i)^assistant: ").fill_null(False)
    if asked:
        answered &= whole.has(asked)
    kept = found.list.len().fill_null(0).cast(pl.Int64) - answered.cast(pl.Int64)
    return Dialogue.of_turns(found.list.head(pl.lit(kept)), column) if answered.any() else whole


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
        chat = column.str.contains(_MESSAGES_IN_JSON).drop_nulls()
        # A response may itself be JSON, but hardly most responses.
        if 2 * chat.sum() <= len(chat):
            return None
    chat = column.str.contains(r"^[\[{]").fill_null(True)
    table.refuse(~chat.to_numpy(), f"column {header} mixes texts and messages; use one form")
    lines = ('{"m":' + _listed(column).fill_null("null") + "}").str.join("\n").item()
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
        raise InputError(f"column {header} holds something other than messages; {SHAPE}") from None
    found = chats.head(len(column)).list.eval(turn)
    unread = found.list.len() != found.list.drop_nulls().list.len()
    table.refuse(unread.fill_null(False).to_numpy(), f"column {header} is no chat; {SHAPE}")
    return found


def _listed(chats: pl.Series) -> pl.Series:
    """JSON on one line, with a lone message in a list."""
    return chats.str.replace_all(r"[\r\n]", " ").str.replace(r"(?s)^(\{.*)$", "[${1}]")


def _between(column: pl.Series, start: pl.Series | int, end: pl.Series) -> pl.Series:
    """Some of each row's messages in a column of chats, as JSON objects between commas."""
    chats = _listed(to_json(column) if is_structured(column) else column).fill_null("[]")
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
    return "[" + _between(column, prompt_ends, turns.list.len()) + "]"


def last_and_rejected(table: RoleTable, role: str) -> list[pl.Series] | None:
    """The JSON of ms-swift's two responses: the last message in `role`, and the rejected text."""
    if (found := turns(table, role)) is None or not is_plain(table, "rejected"):
        return None
    last = response_messages(table.cells[role], found.list.len().fill_null(1) - 1, found)
    return [last, "[" + json_message("assistant", table.text("rejected")) + "]"]


def tools_to_json(column: pl.Series) -> pl.Series:
    """Each row's tools as JSON, or null if it has none."""
    return to_json(column).replace(["[]", "{}", '""', '"[]"'], None)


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


def _join(turns: pl.Series, speaker: str) -> pl.Series:
    """A transcript. One message from the usual speaker is its content alone."""
    text = turns.list.join(BREAK)
    return text.str.replace(f"(?i)^{speaker}: ", "").zip_with(turns.list.len().eq_missing(1), text)


def one_pair_a_row(table: RoleTable) -> RoleTable:
    """Where `chosen` or `rejected` is a list of texts, each chosen beats each rejected."""
    if "chosen" not in table.headers:
        return table
    lists = {
        role: found for role in SIDES if (found := listed_texts(table.cells[role])) is not None
    }
    if not lists:
        return table
    pairs = np.ones(len(table.rows), np.int64)
    for role, texts in lists.items():
        pairs *= texts.list.len().fill_null(0).to_numpy()
        table.refuse(pairs == 0, f"column {quote(table.headers[role])} lists no response")
    message = f"the lists make over {_MAX_PAIRS_A_BLOCK:,} pairs by this row; give them as ratings"
    table.refuse(pairs.cumsum() > _MAX_PAIRS_A_BLOCK, message)
    cells = table.cells.with_columns(**lists)
    for role in lists:
        cells = cells.explode(role, empty_as_null=False)
    return replace(table, cells=cells, rows=table.rows.repeat(pairs))


def join_listed_turns(table: RoleTable, asked: Sequence[str]) -> RoleTable:
    """Arena lists a prompt, and each side's answers, as one text a turn. Each becomes one text."""
    speakers = dict.fromkeys(asked, "user") | dict.fromkeys(table.texts & {"a", "b"}, "assistant")
    joined = {
        role: _join(found.list.eval(f"{speaker}: " + pl.element().fill_null("")), speaker)
        for role, speaker in speakers.items()
        if (found := listed_texts(table.cells[role])) is not None
    }
    return replace(table, cells=table.cells.with_columns(**joined)) if joined else table


def listed_turns_as_messages(table: RoleTable, asked: str) -> list[pl.Series] | None:
    """The JSON of a prompt, `a` and `b` that are lists of turns, as `join_listed_turns` takes.

    The prompt is the first question. Each side is its answers, with the later questions between.
    """
    if not table.texts >= {"a", "b"}:
        return None
    columns = [table.cells[role] for role in (asked, "a", "b")]
    # Arena's CSV has the lists as JSON texts. Its models' names tell it from a task about lists.
    if "name_a" in table.headers and all(map(_lists_texts_in_json, columns)):
        columns = [x.str.replace_all(_SURROGATES, "${1}").cast(pl.Binary) for x in columns]
    lists = [x for column in columns if (x := listed_texts(column)) is not None]
    if len(lists) < 3:
        return None
    questions, *sides = ([turns or [] for turns in found.to_list()] for found in lists)

    def encode(chats: Iterable[Iterable[tuple[str, str | None]]]) -> pl.Series:
        messages = ([{"role": who, "content": text or ""} for who, text in x] for x in chats)
        return pl.Series(map(msgspec.json.encode, messages), dtype=pl.Binary).cast(pl.String)

    def after_first(asks: list[str], answers: list[str]) -> list[tuple[str, str]]:
        turns = zip(asks, answers, strict=False)
        return [x for ask, answer in turns for x in (("user", ask), ("assistant", answer))][1:]

    prompts = encode([("user", text) for text in asks[:1]] for asks in questions)
    return [prompts, *(encode(map(after_first, questions, answers)) for answers in sides)]


def _lists_texts_in_json(column: pl.Series) -> bool:
    return column.dtype == pl.String and column.str.contains(_TEXTS_IN_JSON).all()


def first_turns(chats: pl.Series, count: Floats) -> pl.Series:
    """Each row's messages, up to the end of the answer to the user's `count`-th message."""
    rows = Segments(chats.list.len().fill_null(0).to_numpy().astype(np.int64))
    messages = chats.explode(empty_as_null=False, keep_nulls=False)
    asks = messages.str.contains("(?i)^user: ").to_numpy()
    # Messages of the user in a row are one turn.
    starts = asks & ((rows.place == 0) | ~np.roll(asks, 1))
    before = np.append(0, starts.cumsum())
    turn = before[1:] - before[rows.starts][rows.owner]
    kept = turn <= np.maximum(count, 1)[rows.owner]
    return chats.list.head(pl.lit(np.bincount(rows.owner[kept], minlength=len(rows))))


def listed_texts(column: pl.Series) -> pl.Series | None:
    """A column as lists of texts, if that is what it holds."""
    if isinstance(column.dtype, pl.List | pl.Array):
        return None if column.dtype.inner.is_nested() else column.cast(pl.List(pl.String))
    if column.dtype != pl.Binary or not is_structured(column):
        return None
    encoded = to_json(column)
    if encoded.str.contains(r"^(\{|\[[\[{])").any():
        return None
    listed = encoded.zip_with(encoded.str.starts_with("["), "[" + encoded + "]")
    try:
        return listed.str.json_decode(pl.List(pl.String))
    except pl.exceptions.PolarsError:
        raise InputError(
            f"the {column.name} responses are neither texts nor lists of texts"
        ) from None


def split_chats(
    first: pl.Series, second: pl.Series, at_first_answer: bool
) -> tuple[pl.Series, list[pl.Series]]:
    """The prompt's turns, to the last message of the user that both share, and each response."""
    lengths = (side.list.len().fill_null(0).to_numpy().astype(np.int64) for side in (first, second))
    rows = Segments(np.maximum(np.minimum(*lengths) - 1, 0))
    mine, theirs = (
        side.list.head(pl.lit(rows.lengths)).explode(empty_as_null=False, keep_nulls=False)
        for side in (first, second)
    )
    shared, answers = rows.lengths.copy(), mine.str.contains(_ANSWERS).to_numpy()
    ends = (mine != theirs).to_numpy() | (answers & at_first_answer)
    np.minimum.at(shared, rows.owner[ends], rows.place[ends])
    asks = ~answers & (rows.place < shared[rows.owner])
    cut = np.zeros_like(shared)
    np.maximum.at(cut, rows.owner[asks], rows.place[asks] + 1)
    responses = [_join(side.list.slice(pl.lit(cut)), "assistant") for side in (first, second)]
    return first.list.head(pl.lit(cut)), responses


def split_texts(table: RoleTable) -> tuple[Dialogue, list[pl.Series]]:
    """Split the shared prompt from the start of each chosen and rejected text.

    Two responses may also start alike, which would make a row's prompt too long. So rows that share
    a text all take the shortest prompt that any of them has.
    """
    sides = pl.DataFrame({role: table.text(role) for role in SIDES})
    shared = sides["chosen"].str.head(pl.Series(_common_length(sides)))
    prompt = shared.str.extract(_TO_LAST_TURN).fill_null(shared.str.extract(_TO_LAST_WORD))
    cut = prompt.str.len_chars().fill_null(0).to_numpy().astype(np.int64)
    texts, codes = number_exactly(pl.concat(sides.get_columns()))
    pairs, shortest = codes.reshape(2, -1), np.full(len(texts), cut.max(initial=0))
    for _ in range(_LONGEST_CHAIN):
        if (shortest[pairs] == cut).all():
            break
        np.minimum.at(shortest, codes, np.tile(cut, 2))
        cut = shortest[pairs].min(axis=0)
    at = pl.lit(cut)
    responses = sides.select(pl.col(SIDES).str.slice(at)).get_columns()
    return Dialogue.of(sides["chosen"].str.head(at), "user"), responses


def implies_prompts(starts: pl.Series) -> bool:
    """Whether the pairs' shared starts are prompts, and not prefixes of models' names."""
    return starts.n_unique() > 1 and 2 * int((starts != "").sum()) > len(starts)


def _common_length(sides: pl.DataFrame) -> Ints:
    """The characters that both sides start with, by bisection on all rows at once."""
    chosen, rejected = sides.get_columns()
    low = np.zeros(len(sides), np.int64)
    high = chosen.str.len_chars().to_numpy().astype(np.int64)
    while (low < high).any():
        middle = (low + high + 1) // 2
        same = rejected.str.starts_with(pl.lit(chosen.str.head(pl.Series(middle)))).to_numpy()
        low, high = np.where(same, middle, low), np.where(same, high, middle - 1)
    return low
