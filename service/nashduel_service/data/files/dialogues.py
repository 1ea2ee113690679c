"""Chat messages as text, and the prompt that a chosen and a rejected text hold within them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from nashduel_service.data.files.table import Table, number_texts
from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.ragged import Flags, Ints, Runs

SIDES = ("chosen", "rejected")
SPOKEN = ("prompt", *SIDES)
"""The roles that may hold chat messages."""
IMPLICIT = "(what chosen and rejected start with)"

# ShareGPT writes `from` and `value`.
_MESSAGE = pl.Struct(dict.fromkeys(("role", "content", "from", "value", "tool_calls"), pl.String))
_MESSAGES_IN_JSON = r'(?s)^(\[\s*\{.*"(role|content|from)"|\{(.*"role"|\s*"from".*"value"))\s*:'
_MESSAGES_IN_PYTHON = r"^\[\{'(role|content|from|value)': "
_SHAPE = 'write a text, or a list of messages such as [{"role": "user", "content": "Hi"}]'
_LONGEST_CHAIN = 64
_ANSWERS = r"(?i)^(assistant|gpt|model|bot|tool): "
_BREAK = "\n\n"
# A prompt ends where the assistant's last shared turn begins, or else at a whole word.
_TO_LAST_TURN = r"(?s)^(.*\n(?:Assistant|ASSISTANT):)"
_TO_LAST_WORD = r"(?s)^(.*\S)\s"


def as_texts(tables: Iterable[Table]) -> Iterator[Table]:
    """Tables whose cells are plain, with the prompt in a column wherever they imply one."""
    implicit = None
    for table in tables:
        chats = {role: _turns(table, role) for role in SPOKEN if role in table.headers}
        cells = table.cells
        if (turns := chats.get("prompt")) is not None:
            cells = cells.with_columns(prompt=_join(turns, "user"))
        if "chosen" not in chats:
            yield replace(table, cells=cells)
            continue
        chosen, rejected = chats["chosen"], chats["rejected"]
        if chosen is not None and rejected is not None:
            split = _split_chats(chosen, rejected)
        elif chosen is not None or rejected is not None:
            raise InputError(f"give chosen and rejected in one form; {_SHAPE}")
        elif "prompt" in chats or implicit is False:
            split = cells.select(SIDES)
        else:
            split = _split_texts(cells.select(pl.col(SIDES).cast(pl.String).fill_null("")))
        if implicit is None and len(cells):
            implicit = "prompt" not in chats and _implies_prompts(split["prompt"], chosen)
        if implicit:
            message = "chosen and rejected start with no common prompt; add a prompt column"
            _refuse((split["prompt"] == "").to_numpy(), table, message)
            headers = {"prompt": IMPLICIT, **table.headers}
            yield replace(table, cells=cells.with_columns(split), headers=headers)
        else:
            sides = cells if chosen is None else split
            yield replace(table, cells=cells.with_columns(sides.select(SIDES)))


def _implies_prompts(prompts: pl.Series, chats: pl.Series | None) -> bool:
    """Models' names have no prompt, though some begin alike, and all may."""
    if chats is not None:
        return bool((chats.list.len() > 1).any())
    return prompts.n_unique() > 1 and 2 * int((prompts != "").sum()) > len(prompts)


def _turns(table: Table, role: str) -> pl.Series | None:
    """Each row's messages as `role: content`, or None if the column holds plain text."""
    column, header = table.cells[role], quote(table.headers[role])
    if column.dtype == pl.String:
        if not (column.str.starts_with("[") | column.str.starts_with("{")).any():
            return None
        if "prompt" not in table.headers:
            printed = column.str.contains(_MESSAGES_IN_PYTHON).fill_null(False).to_numpy()
            _refuse(
                printed, table, f"column {header} holds messages as Python prints them; use JSON"
            )
        chat = column.str.contains(_MESSAGES_IN_JSON).drop_nulls()
        # A response may itself be JSON, but hardly most responses.
        if 2 * chat.sum() <= len(chat):
            return None
        chat = column.str.contains(r"^[\[{]").fill_null(True)
        _refuse(~chat.to_numpy(), table, f"column {header} mixes texts and messages; use one form")
        listed = column.str.replace_all("\n", " ").str.replace(r"(?s)^(\{.*)$", "[${1}]")
        lines = ('{"m":' + listed.fill_null("null") + "}").str.join("\n").item()
    elif column.dtype.is_nested():
        lines = column.to_frame("m").select(pl.concat_list("m")).write_ndjson()
    else:
        return None
    part = pl.element().struct.field
    words = pl.concat_str(
        pl.coalesce(part("content", "value")), part("tool_calls"), ignore_nulls=True
    )
    turn = pl.coalesce(part("role", "from")).str.strip_chars() + ": " + words
    try:
        chats = pl.read_ndjson(lines.encode() or b"{}", schema={"m": pl.List(_MESSAGE)})["m"]
    except pl.exceptions.PolarsError:
        raise InputError(f"column {header} holds something other than messages; {_SHAPE}") from None
    turns = chats.head(len(column)).list.eval(turn)
    unread = turns.list.len() != turns.list.drop_nulls().list.len()
    _refuse(unread.fill_null(False).to_numpy(), table, f"column {header} is no chat; {_SHAPE}")
    return turns


def _join(turns: pl.Series, speaker: str) -> pl.Series:
    """A transcript. One message from the usual speaker is its content alone."""
    speakers = {"user": "user|human", "assistant": "assistant|gpt"}[speaker]
    text = turns.list.join(_BREAK)
    return text.str.replace(f"(?i)^({speakers}): ", "").zip_with(
        turns.list.len().eq_missing(1), text
    )


def _split_chats(chosen: pl.Series, rejected: pl.Series) -> pl.DataFrame:
    """The prompt runs to the last message of the user that both sides share."""
    lengths = (
        side.list.len().fill_null(0).to_numpy().astype(np.int64) for side in (chosen, rejected)
    )
    rows = Runs(np.maximum(np.minimum(*lengths) - 1, 0))
    mine, theirs = (
        side.list.head(pl.lit(rows.lengths)).explode(empty_as_null=False, keep_nulls=False)
        for side in (chosen, rejected)
    )
    shared = rows.lengths.copy()
    differs = (mine != theirs).to_numpy()
    np.minimum.at(shared, rows.owner[differs], rows.place[differs])
    asks = ~mine.str.contains(_ANSWERS).to_numpy() & (rows.place < shared[rows.owner])
    cut = np.zeros_like(shared)
    np.maximum.at(cut, rows.owner[asks], rows.place[asks] + 1)
    return pl.DataFrame(
        {
            "prompt": _join(chosen.list.head(pl.lit(cut)), "user").fill_null(""),
            "chosen": _join(chosen.list.slice(pl.lit(cut)), "assistant"),
            "rejected": _join(rejected.list.slice(pl.lit(cut)), "assistant"),
        }
    )


def _split_texts(sides: pl.DataFrame) -> pl.DataFrame:
    """Texts that rows link together share one prompt, the shortest that any of those rows has."""
    shared = sides["chosen"].str.head(pl.Series(_common_length(sides)))
    prompt = shared.str.extract(_TO_LAST_TURN).fill_null(shared.str.extract(_TO_LAST_WORD))
    cut = prompt.str.len_chars().fill_null(0).to_numpy().astype(np.int64)
    texts, codes = number_texts(pl.concat(sides.get_columns()))
    pairs, shortest = codes.reshape(2, -1), np.full(len(texts), cut.max(initial=0))
    for _ in range(_LONGEST_CHAIN):
        if (shortest[pairs] == cut).all():
            break
        np.minimum.at(shortest, codes, np.tile(cut, 2))
        cut = shortest[pairs].min(axis=0)
    at = pl.lit(cut)
    return sides.select(pl.col(SIDES).str.slice(at), prompt=pl.col("chosen").str.head(at))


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


def _refuse(broken: Flags, table: Table, message: str) -> None:
    if broken.any():
        raise InputError(Fault(message, row=int(table.rows[broken.argmax()])))
