"""What identifies a prompt and a response, in every table that any command reads.

A prompt is all of its context: ids, turn, system message, earlier messages, instruction and input.
It is named by its ids if it has any, and otherwise by its text. A response is its text if the
table has one, byte for byte, and otherwise its name. A leaderboard rates names before texts.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import starmap

import numpy as np
import polars as pl

from nashduel_service.data.batch import Carried
from nashduel_service.data.json_text import to_json
from nashduel_service.data.numbering import number_texts
from nashduel_service.errors import InputError
from nashduel_service.ragged import Floats, Ints
from nashduel_service.readers.layouts import chats, listed, shared_start
from nashduel_service.readers.layouts.context import Dialogue, assemble, joined, prefixed
from nashduel_service.readers.layouts.roles import (
    ID_WORDS,
    NAME_HEADERS,
    PEOPLE,
    ROLES,
    TEXT_HEADERS,
    TEXT_WORDS,
    Selection,
    plain,
    words,
)
from nashduel_service.readers.table import RoleTable

IMPLICIT = "(what the responses start with)"
"""The header of a prompt that has no column."""
_REST = "rest of the context"
"""A column of the context that a prompt's id leaves out, which still tells prompts apart."""

# The usual headers of each kind of context. The first that a table has is its role `prompt`.
_CONTEXT = {
    "id": ("prompt_id", "question_id", "segment_id", "query_id", "instruction_id"),
    "text": ("prompt", "question", "instruction", "query"),
    "messages": ("conversations", "conversation", "messages"),
    "input": ("input",),
    "context": ("context",),
    "history": ("history", "chat_history"),
    "system": ("system", "system_prompt", "system_message"),
    "tools": ("tools",),
    "turn": ("turn", "turn_id", "turn_index", "turn_idx", "turn_number", "turn_num", "turn_no"),
}
_KINDS = {plain(name): kind for kind, names in _CONTEXT.items() for name in names}
_STANDALONE = {"id", "text", "messages", "input", "context", "other"}
"""The kinds that can be a prompt alone. The rest only add to one."""
_SAYS_TEXT = {*TEXT_WORDS, "reply", "summary", "translation"}
_SAYS_NAME = {"model", "id", "name", "winner", "loser"}


def usual_headers(selection: Selection) -> Mapping[str, tuple[str, ...]]:
    """Each role's headers, in the order that they are tried."""
    usual = dict(ROLES)
    if selection.purpose == "leaderboard":
        for role, texts in TEXT_HEADERS.items():
            names = [name for name in NAME_HEADERS[role] if name not in ("winner", "loser", "item")]
            usual[role] = (*names, *texts, *NAME_HEADERS[role])
    if selection.reads_labellers:
        usual["labeller"] = (*ROLES["labeller"], *PEOPLE)
    return usual | dict(selection.usual)


def holds_text(role: str, header: str, selection: Selection) -> bool:
    """Whether a response's column holds texts, which are exact and may be empty, or names."""
    if role not in TEXT_HEADERS:
        return False
    # The last such word decides: `model_a_response` is a text, and `response_model` a name.
    telling = [word for word in words(header) if word in _SAYS_TEXT | _SAYS_NAME]
    if telling:
        return telling[-1] in _SAYS_TEXT
    chosen_to_export = selection.purpose == "export" and role in selection.named
    return selection.needs_texts or chosen_to_export or role in chats.SIDES


def kind_of(header: str) -> str:
    """The kind of context that a column of the prompt holds."""
    for name in (header, header.rpartition(".")[2]):
        if plain(name) in _KINDS:
            return _KINDS[plain(name)]
    if [word for word in words(header) if word not in ID_WORDS][-1:] == ["turn"]:
        return "turn"
    return "other" if ID_WORDS.isdisjoint(words(header)[-1:]) else "id"


def context_columns(headers: Mapping[int, str], roles: Collection[str]) -> list[int]:
    """The columns that make up the prompt, among those that `roles` have left free."""
    order = list(_KINDS)
    found = {index: plain(name) for index, name in headers.items() if plain(name) in _KINDS}
    if not any(_KINDS[name] in _STANDALONE for name in found.values()):
        found = {index: name for index, name in found.items() if _KINDS[name] != "turn"}
    if "response" in roles:
        # Beside one response, `system` may be its author. `unused` asks if it matters.
        found = {index: name for index, name in found.items() if name != "system"}
    return sorted(found, key=lambda index: order.index(found[index]))


def prompt_role(place: int) -> str:
    """The role of a prompt's column: `prompt`, `prompt 2` and so on."""
    return f"prompt {place + 1}" if place else "prompt"


def is_prompt(role: str) -> bool:
    return role.partition(" ")[0] == "prompt"


def prompt_headers(headers: Mapping[str, str]) -> list[str]:
    """The table's own columns that make up its prompts."""
    return [name for role, name in headers.items() if is_prompt(role) and name != IMPLICIT]


def has_prompt(headers: Mapping[str, str]) -> bool:
    """Whether some column identifies a prompt. A system message or a turn alone does not."""
    return any(kind_of(name) in _STANDALONE for role, name in headers.items() if is_prompt(role))


def messages_column(role: str) -> str:
    """The column in which `Identifier` keeps the messages of a response."""
    return f"messages of {role}"


def prompt_texts(table: RoleTable) -> pl.Series | None:
    """Each row's prompt as a text, in a table that `Identifier` has seen, unless it has none."""
    if not has_prompt(table.headers):
        return None
    # To save memory, the text has its own column only where no other holds exactly that.
    usual = _REST if kind_of(table.headers["prompt"]) == "id" else "prompt"
    columns = [name for name in (Carried.PROMPT_TEXT, usual) if name in table.cells]
    if not columns:
        return None
    return table.cells.select(pl.coalesce(pl.col(columns).cast(pl.String))).to_series()


class Identifier:
    """Gives each block of a table one plain column for its prompt, and one for each response."""

    def __init__(self, by_text: bool, keeps_texts: bool = False) -> None:
        """Choose what a prompt is called, and what is kept beside that.

        Args:
            by_text: Names a prompt by its text even if it has an id, for a model to read.
            keeps_texts: Adds columns with the ids, texts, messages and tools as they came in.
        """
        self._by_text, self._keeps_texts = by_text, keeps_texts
        self._implicit: bool | None = None
        """Whether the responses hold the prompt, as the first block shows."""
        self._first_turn = 1

    def __call__(self, table: RoleTable) -> RoleTable:
        asked = [role for role, kind in _prompt_kinds(table).items() if kind == "text"]
        table = listed.one_pair_a_row(table)
        if self._keeps_texts:
            table = _with_listed_messages(table, asked)
        table, shared = self._split_responses(listed.join_listed_turns(table, asked))
        kinds = _prompt_kinds(table)
        if shared is None and (not kinds or (len(kinds) == 1 and chats.is_plain(table, "prompt"))):
            return table
        return self._with_one_prompt_column(table, kinds, shared)

    def _with_one_prompt_column(
        self, table: RoleTable, kinds: Mapping[str, str], shared: Dialogue | None
    ) -> RoleTable:
        """Make `prompt` each row's ids or its text. The other of the two goes to `_REST`."""
        keys = [role for kind in ("id", "turn") for role in kinds if kinds[role] == kind]
        said = {role: kind for role, kind in kinds.items() if role not in keys}
        whole, left_out = assemble(table, said, shared)
        text, key = [whole.text] if whole else [], [_key(table, keys)] if keys else []
        text_headers = [table.headers[role] for role in said] + [IMPLICIT] * (shared is not None)
        key_headers, has_id = [table.headers[role] for role in keys], "id" in kinds.values()

        if self._keeps_texts and any(chats.holds_bytes(table.cells[role]) for role in said):
            # Its text has a digest in place of an image, so no output may pass it for the prompt.
            table = _with(table, {Carried.PROMPT_TEXT: pl.Series([""] * len(table.rows))})
        elif self._keeps_texts and whole:
            table = _with_messages(table, kinds, whole)
            if has_id and self._by_text:
                table = _with(table, {Carried.PROMPT_ID: key[0]})
            elif has_id and left_out:
                table = _with(table, {Carried.PROMPT_TEXT: whole.text})

        if not whole or (has_id and not self._by_text):
            (name, *others), headers = key + text + left_out, key_headers + text_headers
        else:
            (name, *others), headers = text + key + left_out, text_headers + key_headers
        table = table.without(*kinds).with_columns(prompt=name)
        if others:
            # A hash tells prompts apart without becoming a part of what a model reads.
            rest = joined(*others).replace("", None)
            table = _with(table, {_REST: rest.hash() if self._by_text else rest})
        own = {prompt_role(place): header for place, header in enumerate(headers)}
        return replace(table, headers={**own, **table.headers})

    def _split_responses(self, table: RoleTable) -> tuple[RoleTable, Dialogue | None]:
        """The table with plain responses, and the context that the responses started with."""
        sides = next(
            s for s in (chats.SIDES, ("a", "b"), ("response",) * 2) if s[0] in table.headers
        )
        if sides[0] not in table.texts or not len(table.rows):
            return table, None
        stated = has_prompt(table.headers)
        first, second = (chats.turns(table, role, stated) for role in sides)
        if first is not None and second is not None:
            # MT-Bench repeats both whole conversations in the rows of each turn.
            judged = self._turns_judged(table) if sides[0] == "a" else None
            if judged is not None:
                first, second = (shared_start.first_turns(side, judged) for side in (first, second))
            start, responses = shared_start.split_chats(first, second, judged is not None)
            shared = Dialogue.of_turns(start, table.cells[sides[0]])
            if self._keeps_texts:
                for role, turns in zip(sides, (first, second), strict=True):
                    messages = chats.response_messages(table.cells[role], start.list.len(), turns)
                    table = _with(table, {messages_column(role): messages})
            implied = bool((first.list.len() > 1).any())
        elif first is not None or second is not None:
            names = " and ".join(table.headers[role] for role in sides)
            raise InputError(f"give {names} in one form; {chats.HOW_TO_WRITE}")
        elif stated or self._implicit is False or sides != chats.SIDES:
            return table, None
        else:
            start, responses = shared_start.split_texts(table)
            shared, implied = Dialogue.of(start, "user"), shared_start.implies_prompts(start)
        if self._implicit is None:
            self._implicit = implied
        if self._implicit and not stated:
            message = "the responses start with no common prompt; add a prompt column"
            table.refuse((shared.text == "").to_numpy(), message)
        elif first is None:
            return table, None
        table = _with(table, dict(zip(sides, responses, strict=True)))
        return table, shared if self._implicit or implied else None

    def _turns_judged(self, table: RoleTable) -> Floats | None:
        """How many turns of its conversations each row is about, if a column of the prompt says."""
        for role, header in table.headers.items():
            if is_prompt(role) and kind_of(header) == "turn":
                turn = table.text(role).cast(pl.Float64, strict=False).fill_null(np.inf).to_numpy()
                if (turn == 0).any() or words(header)[-1] in ("idx", "index"):
                    self._first_turn = 0
                return np.asarray(turn + 1 - self._first_turn)
        return None


def _prompt_kinds(table: RoleTable) -> dict[str, str]:
    return {role: kind_of(name) for role, name in table.headers.items() if is_prompt(role)}


def _with(table: RoleTable, columns: Mapping[str, pl.Series]) -> RoleTable:
    """The table with more columns, which play no role."""
    return table.with_columns(*(column.alias(str(name)) for name, column in columns.items()))


def _with_listed_messages(table: RoleTable, asked: Sequence[str]) -> RoleTable:
    """Keep the messages that flattening would lose: Arena's turns, or a chat's last message."""
    if asked and (found := listed.listed_turns_as_messages(table, asked[0])):
        columns = Carried.PROMPT_MESSAGES, *map(messages_column, "ab")
        return _with(table, dict(zip(columns, found, strict=True)))
    for role, header in table.headers.items():
        is_source = is_prompt(role) and table.headers.get("chosen") == f"{header}[-1].content"
        if is_source and (found := chats.last_and_rejected(table, role)):
            return _with(table, dict(zip(map(messages_column, chats.SIDES), found, strict=True)))
    return table


def _with_messages(table: RoleTable, kinds: Mapping[str, str], whole: Dialogue) -> RoleTable:
    """The table with its prompts' messages and tools, if they are more than one plain text."""
    for role, kind in kinds.items():
        if kind == "tools":
            tools = to_json(table.cells[role]).replace(["[]", "{}", '""', '"[]"'], None)
            table = _with(table, {Carried.TOOLS: tools}) if tools.count() else table
    is_chat = whole.is_chat or not {"system", "tools"}.isdisjoint(kinds.values())
    if not is_chat and Carried.PROMPT_MESSAGES not in table.cells:
        return table
    messages = whole.messages().replace("", None)
    return _with(table, {Carried.PROMPT_MESSAGES: "[" + messages + "]"})


def _key(table: RoleTable, roles: Sequence[str]) -> pl.Series:
    """Each row's ids and turn as one text, such as `81, turn 2`. Empty if the first id is."""

    def spelt(place: int, role: str) -> pl.Series:
        header, text = table.headers[role], table.text(role)
        if kind_of(header) == "turn":
            # pandas writes 2.0 in a column that has a gap.
            return prefixed("turn ", text.str.strip_suffix(".0"))
        return prefixed(f"{header} ", text) if place else text

    first, *others = starmap(spelt, enumerate(roles))
    return joined(first, *others, separator=", ").zip_with(first != "", first)


def number_prompts(table: RoleTable) -> tuple[pl.Series, Ints]:
    """The prompts' ids in order of first appearance, and each row's prompt.

    Rows with one id and different contexts are different prompts, and get the context in their ids.
    """
    ids, prompt = number_texts(table.text("prompt"), keep_spelling=True)
    if _REST not in table.cells:
        return ids, prompt
    # A spreadsheet often has a prompt's text in only the first of its rows.
    rest = table.cells[_REST]
    if rest.has_nulls() and kind_of(table.headers["prompt"]) == "id":
        frame = pl.DataFrame({"rest": rest, "prompt": prompt})
        rest = frame.select(pl.col("rest").forward_fill().backward_fill().over("prompt"))["rest"]
    some_row = np.empty(len(ids), np.int64)
    some_row[prompt] = np.arange(len(prompt))
    if rest.gather(some_row[prompt]).equals(rest):
        return ids, prompt
    contexts, context = number_texts(rest.cast(pl.String).fill_null(""), keep_spelling=True)
    key = prompt * len(contexts) + context
    _, first, found = np.unique(key, return_index=True, return_inverse=True)
    if len(first) == len(ids):
        return ids, prompt
    order = first.argsort()
    owner, ids = prompt[first[order]], ids.gather(prompt[first[order]])
    if rest.dtype == pl.String:
        longer = joined(ids, contexts.gather(context[first[order]]))
        ids = longer.zip_with(pl.Series(np.bincount(owner)[owner] > 1) & (ids != ""), ids)
    return ids, order.argsort()[found]
