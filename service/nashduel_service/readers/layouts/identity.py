"""What identifies a prompt and a response, in every table that any command reads.

A prompt is all of its context: ids, turn, system message, earlier messages, instruction and input.
It is named by its ids if it has any, and otherwise by its text. A response is its text if the
table has one, byte for byte, and otherwise its name. A leaderboard rates names before texts.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import starmap

import numpy as np
import polars as pl

from nashduel_service.data.batch import Carried
from nashduel_service.data.numbering import number_texts
from nashduel_service.errors import InputError
from nashduel_service.ragged import Floats, Ints
from nashduel_service.readers.layouts import chats
from nashduel_service.readers.layouts.chats import BREAK, Dialogue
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
_ENOUGH = {"id", "text", "messages", "input", "context", "other"}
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
    if not any(_KINDS[name] in _ENOUGH for name in found.values()):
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
    return any(kind_of(name) in _ENOUGH for role, name in headers.items() if is_prompt(role))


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
        asked = [x for x in table.headers if is_prompt(x) and kind_of(table.headers[x]) == "text"]
        table = chats.one_pair_a_row(table)
        if self._keeps_texts and asked and (x := chats.listed_turns_as_messages(table, asked[0])):
            columns = Carried.PROMPT_MESSAGES, *map(messages_column, "ab")
            table = _with(table, dict(zip(columns, x, strict=True)))
        if self._keeps_texts:
            table = _with_last_message(table)
        table, shared = self._split_responses(chats.join_listed_turns(table, asked))
        roles = list(filter(is_prompt, table.headers))
        if not roles and shared is None:
            return table
        if len(roles) == 1 and shared is None and chats.is_plain(table, "prompt"):
            return table

        kinds = {role: kind_of(table.headers[role]) for role in roles}
        keys = [role for kind in ("id", "turn") for role in roles if kinds[role] == kind]
        said = [role for role in roles if role not in keys]
        whole, rest = _context(table, {role: kinds[role] for role in said}, shared)
        text = whole.text if whole else None
        headers = [table.headers[role] for role in said] + [IMPLICIT] * (shared is not None)
        key_headers = [table.headers[role] for role in keys]
        key = _key(table, keys)
        if self._keeps_texts and any(chats.holds_bytes(table.cells[role]) for role in said):
            # Its text has a digest in place of an image, so no output may pass it for the prompt.
            table = _with(table, {Carried.PROMPT_TEXT: pl.Series([""] * len(table.rows))})
        elif self._keeps_texts and whole:
            table = _with_messages(table, kinds, whole)
            if key is not None and "id" in kinds.values():
                if self._by_text:
                    table = _with(table, {Carried.PROMPT_ID: key})
                elif rest is not None:
                    table = _with(table, {Carried.PROMPT_TEXT: whole.text})
        if text is None or ("id" in kinds.values() and not self._by_text):
            assert key is not None
            called, rest, headers = key, _joined([text, rest]), key_headers + headers
        else:
            called, rest, headers = text, _joined([key, rest]), headers + key_headers

        cells = table.cells.drop(roles).with_columns(prompt=called)
        if rest is not None:
            # A hash tells prompts apart without becoming a part of what a model reads.
            rest = rest.replace("", None)
            cells = cells.with_columns((rest.hash() if self._by_text else rest).alias(_REST))
        others = {role: name for role, name in table.headers.items() if role not in roles}
        own = {prompt_role(place): name for place, name in enumerate(headers)}
        return replace(table, cells=cells, headers=own | others)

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
                first, second = (chats.first_turns(side, judged) for side in (first, second))
            start, responses = chats.split_chats(first, second, judged is not None)
            shared = Dialogue.of_turns(start, table.cells[sides[0]])
            for role, turns in (
                zip(sides, (first, second), strict=True) if self._keeps_texts else ()
            ):
                messages = chats.response_messages(table.cells[role], start.list.len(), turns)
                table = _with(table, {messages_column(role): messages})
            implied = bool((first.list.len() > 1).any())
        elif first is not None or second is not None:
            names = " and ".join(table.headers[role] for role in sides)
            raise InputError(f"give {names} in one form; {chats.SHAPE}")
        elif stated or self._implicit is False or sides != chats.SIDES:
            return table, None
        else:
            shared, responses = chats.split_texts(table)
            implied = chats.implies_prompts(shared.text)
        if self._implicit is None:
            self._implicit = implied
        if self._implicit and not stated:
            message = "the responses start with no common prompt; add a prompt column"
            table.refuse((shared.text == "").to_numpy(), message)
        elif first is None:
            return table, None
        cells = table.cells.with_columns(**dict(zip(sides, responses, strict=True)))
        return replace(table, cells=cells), shared if self._implicit or implied else None

    def _turns_judged(self, table: RoleTable) -> Floats | None:
        """How many turns of its conversations each row is about, if a column of the prompt says."""
        for role, header in table.headers.items():
            if is_prompt(role) and kind_of(header) == "turn":
                turn = table.text(role).cast(pl.Float64, strict=False).fill_null(np.inf).to_numpy()
                if (turn == 0).any() or words(header)[-1] in ("idx", "index"):
                    self._first_turn = 0
                return np.asarray(turn + 1 - self._first_turn)
        return None


def _with(table: RoleTable, columns: Mapping[str, pl.Series]) -> RoleTable:
    """The table with more columns, which play no role."""
    named = (column.alias(str(name)) for name, column in columns.items())
    return replace(table, cells=table.cells.with_columns(named))


def _with_last_message(table: RoleTable) -> RoleTable:
    """Where `chosen` is the content of a chat's last message, keep its tool calls and the like."""
    for role, header in table.headers.items():
        is_source = is_prompt(role) and table.headers.get("chosen") == f"{header}[-1].content"
        if is_source and (found := chats.last_and_rejected(table, role)):
            return _with(table, dict(zip(map(messages_column, chats.SIDES), found, strict=True)))
    return table


def _with_messages(table: RoleTable, kinds: Mapping[str, str], whole: Dialogue) -> RoleTable:
    """The table with its prompts' messages and tools, if they are more than one plain text."""
    for role, kind in kinds.items():
        if kind == "tools" and (tools := chats.tools_to_json(table.cells[role])).count():
            table = _with(table, {Carried.TOOLS: tools})
    is_chat = whole.is_chat or not {"system", "tools"}.isdisjoint(kinds.values())
    if not is_chat and Carried.PROMPT_MESSAGES not in table.cells:
        return table
    messages = whole.messages().replace("", None)
    return _with(table, {Carried.PROMPT_MESSAGES: "[" + messages + "]"})


def _key(table: RoleTable, roles: Sequence[str]) -> pl.Series | None:
    """Each row's ids and turn as one text, such as `81, turn 2`. Empty if the first id is."""
    if not roles:
        return None

    def spelt(place: int, role: str) -> pl.Series:
        header, text = table.headers[role], table.text(role)
        if kind_of(header) == "turn":
            # pandas writes 2.0 in a column that has a gap.
            return _prefixed("turn ", text.str.strip_suffix(".0"))
        return _prefixed(f"{header} ", text) if place else text

    first, *others = starmap(spelt, enumerate(roles))
    key = _joined([first, *others], ", ")
    assert key is not None
    return key.zip_with(first != "", first)


def _context(
    table: RoleTable, kinds: Mapping[str, str], shared: Dialogue | None
) -> tuple[Dialogue | None, pl.Series | None]:
    """Each row's whole prompt, and the columns left out of it as seeming to repeat it."""

    def having(*wanted: str) -> list[str]:
        return [role for kind in wanted for role in kinds if kinds[role] == kind]

    alone = [x for x in having("context", "other") if table.cells[x].dtype == pl.String]
    main = next(iter(having("text", "input") or alone * (len(kinds) == 1)), None)
    asked = chats.read(table, main, "user") if main else None
    if asked and Carried.PROMPT_MESSAGES in table.cells:
        # Of a list of turns, only the first comes before the responses.
        first = table.cells[Carried.PROMPT_MESSAGES].str.strip_chars("[]")
        asked = replace(asked, messages=lambda: first)
    leading, rest = [], []
    for role in having("system", "tools", "other", "context", "text", "input", "history"):
        if role == main:
            continue
        title = _title(table.headers[role])
        part = chats.read(table, role, title)
        if kinds[role] == "history":
            part = chats.with_paired_turns(part, table.cells[role])
        if main and asked and kinds[role] in ("text", "input", "context") and not part.is_chat:
            # A column `prompt` often has the others filled into a template already.
            templated = plain(table.headers[main]) == "prompt"
            said = part.text.str.strip_prefix(f"{title}: ")
            repeated = asked.text.str.contains(pl.lit(said), literal=True) & templated
            rest.append(part.only(repeated).text)
            part = part.only(~repeated)
            if kinds[role] == "input" and not asked.is_chat:
                both = _joined([asked.text, said.zip_with(~repeated, part.text)])
                assert both is not None
                asked = Dialogue.of(both, "user")
                continue
        leading.append(part)

    earlier = [chats.read_messages(table, role, asked) for role in having("messages")]
    parts = [*earlier, *([shared] if shared else [])]
    if asked and not asked.is_chat:
        # Where a chat is one message in other words, the prompt's own column is the text.
        for place, chat in enumerate(parts):
            reworded = chat.is_one_message & (asked.text != "") & (chat.text != asked.text)
            rest.append(chat.only(reworded).text)
            parts[place] = chat.only(~reworded)
    if asked:
        parts.insert(len(earlier), asked)
    whole = reduce(Dialogue.merge, parts) if parts else None
    for part in reversed(leading):
        whole = part.before(whole) if whole else part
    if whole:
        whole = replace(whole, is_chat=any(part.is_chat for part in (*leading, *parts)))
    return whole, _joined(rest)


def _title(header: str) -> str:
    kind = kind_of(header)
    return kind if kind in ("system", "tools") else header


def _prefixed(prefix: str, texts: pl.Series) -> pl.Series:
    return (prefix + texts).zip_with(texts != "", texts)


def _joined(texts: Sequence[pl.Series | None], separator: str = BREAK) -> pl.Series | None:
    """Join each row's non-empty texts."""
    given = [text for text in texts if text is not None]
    if len(given) < 2:
        return given[0] if given else None
    filled = (pl.lit(text.replace("", None)) for text in given)
    return pl.select(pl.concat_str(filled, separator=separator, ignore_nulls=True)).to_series()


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
    _, first, found = np.unique(prompt * len(contexts) + context, True, True)
    if len(first) == len(ids):
        return ids, prompt
    order = first.argsort()
    owner, ids = prompt[first[order]], ids.gather(prompt[first[order]])
    if rest.dtype == pl.String:
        longer = _joined([ids, contexts.gather(context[first[order]])])
        assert longer is not None
        ids = longer.zip_with(pl.Series(np.bincount(owner)[owner] > 1) & (ids != ""), ids)
    return ids, order.argsort()[found]
