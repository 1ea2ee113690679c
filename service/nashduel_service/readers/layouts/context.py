"""Builds each row's whole prompt from its columns: system message, history, instruction, input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import polars as pl

from nashduel_service.data.batch import Carried
from nashduel_service.data.json_text import JSON_TEXT, json_message, to_json
from nashduel_service.readers.layouts import chats
from nashduel_service.readers.layouts.chats import BREAK
from nashduel_service.readers.layouts.roles import plain
from nashduel_service.readers.table import RoleTable

_NOTHING = pl.Series([""])
_PAIR = rf"\[({JSON_TEXT}),({JSON_TEXT})\]"
_PAIRS = rf"^\[(?:{_PAIR},?)*\]$"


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
        transcript = prefixed(f"{speaker}: ", texts)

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
            return chats.messages_between(column, 0, turns.list.len())

        transcript, text = turns.list.join(BREAK), chats.join_turns(turns, "user")
        return cls(transcript.fill_null(""), text.fill_null(""), messages, is_chat=True)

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

        in_turn = self._where(other.transcript == "", type(self)(both, both, messages))
        return other._where(other.has(self), in_turn)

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


def assemble(
    table: RoleTable, kinds: Mapping[str, str], shared: Dialogue | None
) -> tuple[Dialogue | None, list[pl.Series]]:
    """Put the parts of each row's prompt in the order that a model would read them.

    Args:
        table: The rows.
        kinds: The kind of context, as `identity.kind_of` names it, in each role that has some.
        shared: The messages that the responses started with.

    Returns:
        The prompts, and the texts that were left out because they seem to repeat another part.
    """

    def having(*wanted: str) -> list[str]:
        return [role for kind in wanted for role in kinds if kinds[role] == kind]

    # The question is a column such as `prompt` or `input`, or else the only column there is.
    alone = [x for x in having("context", "other") if table.cells[x].dtype == pl.String]
    main = next(iter(having("text", "input") or alone * (len(kinds) == 1)), None)
    asked = _read(table, main, "user") if main else None
    if asked and Carried.PROMPT_MESSAGES in table.cells:
        # Of a list of turns, only the first comes before the responses.
        first = table.cells[Carried.PROMPT_MESSAGES].str.strip_chars("[]")
        asked = replace(asked, messages=lambda: first)

    leading, left_out = [], []
    for role in having("system", "tools", "other", "context", "text", "input", "history"):
        if role == main:
            continue
        kind = kinds[role]
        speaker = kind if kind in ("system", "tools") else table.headers[role]
        part = _read(table, role, speaker)
        if kind == "history":
            part = _with_paired_turns(part, table.cells[role])
        if main and asked and kind in ("text", "input", "context") and not part.is_chat:
            # A column `prompt` often has the others filled into a template already.
            templated = plain(table.headers[main]) == "prompt"
            said = part.text.str.strip_prefix(f"{speaker}: ")
            repeated = asked.text.str.contains(pl.lit(said), literal=True) & templated
            left_out.append(part.only(repeated).text)
            part = part.only(~repeated)
            if kind == "input" and not asked.is_chat:
                asked = Dialogue.of(joined(asked.text, said.zip_with(~repeated, part.text)), "user")
                continue
        leading.append(part)

    earlier = [_read_conversation(table, role, asked) for role in having("messages")]
    parts = [*earlier, *([shared] if shared else [])]
    if asked and not asked.is_chat:
        # Where a chat is one message in other words, the prompt's own column is the text.
        for place, chat in enumerate(parts):
            reworded = chat.is_one_message & (asked.text != "") & (chat.text != asked.text)
            left_out.append(chat.only(reworded).text)
            parts[place] = chat.only(~reworded)
    if asked:
        parts.insert(len(earlier), asked)
    whole = reduce(Dialogue.merge, parts) if parts else None
    for part in reversed(leading):
        whole = part.before(whole) if whole else part
    if whole:
        whole = replace(whole, is_chat=any(part.is_chat for part in (*leading, *parts)))
    return whole, left_out


def _read(table: RoleTable, role: str, speaker: str) -> Dialogue:
    """A column of a prompt's context. Unless it is the user's, any structure will do, as JSON."""
    column = table.cells[role]
    if chats.holds_bytes(column):
        # The bytes of an image have no JSON.
        digest = column.hash().cast(pl.String).zip_with(column.is_not_null(), _NOTHING)
        return Dialogue.of(digest, speaker)
    if speaker != "user" and chats.is_structured(column):
        encoded = to_json(column).replace(["[]", "{}", '""'], None)
        if speaker == "tools" or not encoded.str.contains(chats.MESSAGES_IN_JSON).all():
            return Dialogue.of(encoded.fill_null(""), speaker)
    if speaker != "tools" and (found := chats.turns(table, role)) is not None:
        return Dialogue.of_turns(found, column)
    return Dialogue.of(table.text(role), speaker)


def _with_paired_turns(history: Dialogue, column: pl.Series) -> Dialogue:
    """Alpaca's `history` lists pairs of a question and its answer, which are two messages each."""
    if (
        not chats.is_structured(column)
        or not (encoded := to_json(column)).str.contains(_PAIRS).all()
    ):
        return history

    def messages() -> pl.Series:
        exchange = r'{"role":"user","content":${1}},{"role":"assistant","content":${2}}'
        pairs = encoded.str.slice(1).str.strip_suffix("]")
        return pairs.str.replace_all(_PAIR, exchange).fill_null("")

    return replace(history, messages=messages, is_chat=True)


def _read_conversation(table: RoleTable, role: str, asked: Dialogue | None) -> Dialogue:
    """A column of whole conversations, without the answer that it may end with.

    That answer is one of the responses, unless the prompt `asked` comes after it.
    """
    if (found := chats.turns(table, role)) is None:
        return Dialogue.of(table.text(role), "user")
    column = table.cells[role]
    whole = Dialogue.of_turns(found, column)
    answered = found.list.last().str.contains(r"(?i)^assistant: ").fill_null(False)
    if asked:
        answered &= whole.has(asked)
    kept = found.list.len().fill_null(0).cast(pl.Int64) - answered.cast(pl.Int64)
    return Dialogue.of_turns(found.list.head(pl.lit(kept)), column) if answered.any() else whole


def prefixed(prefix: str, texts: pl.Series) -> pl.Series:
    """Each text after the prefix. An empty text stays empty."""
    return (prefix + texts).zip_with(texts != "", texts)


def joined(*columns: pl.Series, separator: str = BREAK) -> pl.Series:
    """Join each row's non-empty texts."""
    if len(columns) == 1:
        return columns[0]
    filled = (pl.lit(texts.replace("", None)) for texts in columns)
    return pl.select(pl.concat_str(filled, separator=separator, ignore_nulls=True)).to_series()
