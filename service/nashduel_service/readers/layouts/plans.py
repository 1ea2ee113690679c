"""The layout of a plan's file, once its winners have been filled in."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from nashduel_service.data.plan_keys import ID_COLUMN, ID_PATTERN
from nashduel_service.errors import quote
from nashduel_service.readers.layouts.labelling_tools import (
    MTURK_STATUS,
    MTURK_WORKER,
    mturk_answer,
)
from nashduel_service.readers.layouts.nested import split_path
from nashduel_service.readers.layouts.roles import (
    EXTRA,
    MORE_WINNERS,
    VERDICT_HEADERS,
    Selection,
    plain,
)
from nashduel_service.readers.table import RoleTable

ID = f"{EXTRA}plan's id"
"""The role of `ID_COLUMN`."""
_TOOLS_VERDICT = f"{EXTRA}verdict"
"""The role of the column in which a labelling tool gives the winner, leaving `winner` empty."""
_STATUS = f"{EXTRA}status"
"""The role of the column that says whether the requester rejected a worker's answer."""


def selection_for(headers: Sequence[str], selection: Selection) -> Selection:
    """The user's choices, less those for the columns of other files that are read with it."""
    known = set(map(plain, headers))

    def applies(role: str, name: str) -> bool:
        if role in ("a", "b", "winner", "labeller") or role.startswith(MORE_WINNERS):
            return plain(name) in known or plain(split_path(name)[0]) in known
        return role.startswith(EXTRA)

    named = {role: name for role, name in selection.named.items() if applies(role, name)}
    verdict = mturk_answer(headers) or next((x for x in VERDICT_HEADERS if x in known), None)
    if MTURK_WORKER in headers:
        named.setdefault("labeller", MTURK_WORKER)  # A requester cannot choose the worker.
    if MTURK_STATUS in headers:
        named[_STATUS] = MTURK_STATUS
    if verdict and "winner" not in named:
        named[_TOOLS_VERDICT if "winner" in known else "winner"] = verdict
    usual: dict[str, tuple[str, ...]] = {f"name_{side}": (f"model_{side}",) for side in "ab"}
    for side in "ab":
        usual[side] = (f"model_{side}", side) if selection.purpose == "leaderboard" else (side,)
    return replace(selection, named=named | {ID: ID_COLUMN}, prompt=(), usual=usual)


def is_prompt(header: str, headers: Collection[str]) -> bool:
    """Whether a column is the plan's own prompt. Those that a labelling tool adds never are."""
    own = ("messages", "tools") if "messages" in map(plain, headers) else ("prompt",)
    return plain(header) in ("promptid", *own)


def as_written(table: RoleTable) -> RoleTable:
    """The table with its cells as they were before they were escaped for a spreadsheet."""
    flags = table.text(ID).str.extract(ID_PATTERN)
    message = f"column {quote(ID_COLUMN)} is not as `nashduel plan` wrote it; restore the cell"
    table.refuse(flags.is_null().to_numpy(), message)
    escaped, strings = pl.lit(flags.str.ends_with("e")), pl.selectors.string()
    unescaped = pl.when(escaped).then(strings.str.strip_prefix("'")).otherwise(strings)
    texts = frozenset() if flags.str.starts_with("n").any() else table.texts
    # Tools were written as JSON, which a table holds as bytes.
    tools = pl.col(
        [role for role, name in table.headers.items() if name.rpartition(".")[2] == "tools"]
    )
    cells = table.cells.with_columns(unescaped).with_columns(tools.cast(pl.Binary))
    return _with_winners(replace(table, cells=cells, texts=texts))


def _with_winners(table: RoleTable) -> RoleTable:
    """Fill an empty `winner` from the tool's own column, and clear the rejected answers."""
    if _TOOLS_VERDICT in table.headers and (table.text("winner") == "").all():
        headers = {**table.headers, "winner": table.headers[_TOOLS_VERDICT]}
        table = replace(table.with_columns(winner=pl.col(_TOOLS_VERDICT)), headers=headers)
    if _STATUS in table.headers:
        kept = pl.lit(table.text(_STATUS) != "Rejected")
        table = table.with_columns(winner=pl.when(kept).then("winner"))
    return table.without(_TOOLS_VERDICT, _STATUS)
