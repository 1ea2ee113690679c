"""Adds the votes of filled-in plans to the prompts of the files that they were planned from.

They are matched by the keys in each row, so those files may have any layout.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl

from nashduel_service.data.batch import Batch, Votes
from nashduel_service.data.plan_keys import (
    ID_COLUMN,
    ID_PATTERN,
    PROMPT_KEY_BYTES,
    keys_of,
    prompt_keys,
    response_keys,
)
from nashduel_service.data.validate import Validated
from nashduel_service.errors import Fault, InputError
from nashduel_service.ragged import Ints, Segments
from nashduel_service.readers.layouts import pairs, plans
from nashduel_service.readers.layouts.cells import Cells
from nashduel_service.readers.table import RoleTable


class FilledPlans:
    """The rows of some plans that have a verdict, waiting for their prompts."""

    def __init__(self, tables: list[RoleTable], warn: Callable[[str], None]) -> None:
        self._dropped, self._start = 0, 0
        self._rows = pl.concat(map(self._read, tables))
        if self._dropped and not len(self._rows):
            message = (
                "has no winner filled in; if another column has them, add --column winner=NAME"
            )
            raise InputError(Fault(message, row=int(np.concatenate([x.rows for x in tables])[0])))
        if self._dropped:
            warn(f"Rows of plans with no winner, which a new plan may repeat: {self._dropped:,}")
        self._waiting = np.ones(len(self._rows), bool)
        self._of_prompt = defaultdict[str, list[int]](list)
        # A judge and a model know a prompt by its text, so the cell's own key is tried as well.
        for row, keys in enumerate(self._rows.select("prompt", "prompt cell").iter_rows()):
            for key in set(keys):
                self._of_prompt[key].append(row)

    def _read(self, table: RoleTable) -> pl.DataFrame:
        cells = Cells(table, report=False)
        pairs.read_votes(cells)
        assert cells.shares is not None
        keys = table.text(plans.ID).str.extract_groups(ID_PATTERN).struct.unnest()
        who = [None] * len(table.rows) if cells.labeller is None else cells.labeller.tolist()
        asked = keys_of((x or "" for x in cells.ids), PROMPT_KEY_BYTES)
        columns = {
            **{role: keys[group] for role, group in (("prompt", "2"), ("a", "3"), ("b", "4"))},
            "prompt cell": pl.Series(asked, dtype=pl.String).gather(cells.prompt),
            **{f"{side} cell": table.text(side) for side in "ab"},
            "labeller": pl.Series(who, dtype=pl.String),
        }
        self._dropped += int(np.isnan(cells.shares).sum())
        frame = pl.DataFrame({**columns, "share": cells.shares, "row": table.rows})
        return frame.filter(~np.isnan(cells.shares))

    def join(self, prompts: Validated) -> Validated:
        """Add their votes to the input's next chunk."""
        batch, start = prompts.batch, self._start
        self._start += prompts.size
        for key in keys_of((x.id for x in prompts.faults if x.id), PROMPT_KEY_BYTES):
            self._waiting[self._of_prompt.get(key, [])] = False
        matched = [
            (prompt, row)
            for prompt, key in enumerate(prompt_keys(batch, start))
            for row in self._of_prompt.pop(key, ())
            if self._waiting[row]
        ]
        prompts = prompts._replace(dropped_rows=prompts.dropped_rows + self._dropped)
        self._dropped = 0  # so that only the first chunk counts them
        if not matched:
            return prompts
        prompt, row = np.array(matched).T
        rows = self._rows[row]
        a, b = _find_responses(batch, prompt, rows)
        found = (a >= 0) & (b >= 0)
        self._waiting[row[found]] = False
        share, who = rows["share"].to_numpy(), rows["labeller"]
        labeller = who.to_numpy() if who.count() else None
        new = Votes(prompt, rows["row"].to_numpy(), a, b, share, np.ones(len(a)), labeller=labeller)
        votes = Votes.concatenate([(x, 0) for x in (batch.votes, new.take(found)) if x])
        unjudged = np.setdiff1d(prompts.unjudged, batch.index[prompt[found]])
        return prompts._replace(batch=replace(batch, votes=votes), unjudged=unjudged)

    @property
    def unmatched(self) -> int:
        """The votes that no chunk so far has taken."""
        return int(self._waiting.sum())

    def refuse_unmatched(self) -> None:
        if self.unmatched:
            message = (
                "votes on a prompt or a response that the other files lack; give the files that "
                "it was planned from, or read the plans alone"
            )
            raise InputError(Fault(message, row=self._rows["row"][int(self._waiting.argmax())]))


def _find_responses(batch: Batch, prompt: Ints, rows: pl.DataFrame) -> Ints:
    """Shape (2, rows). Each row's `a` and `b` within its prompt, or -1."""
    responses = batch.responses.segments
    used = responses.elements(np.unique(prompt))[::-1]
    owners, places = responses.owner[used].tolist(), responses.place[used].tolist()
    known: dict[tuple[int, str], int] = {}
    # Of equal keys the last one stays, which is the first response with that text.
    for keys in (keys_of(batch.responses.values[used]), response_keys(batch, used)):
        known.update(zip(zip(owners, keys, strict=True), places, strict=True))

    def find(keys: list[str]) -> Ints:
        return np.array([known.get(key, -1) for key in zip(prompt.tolist(), keys, strict=True)])

    by_id = np.array([find(rows[side].to_list()) for side in "ab"])
    by_cell = np.array([find(keys_of(rows[f"{side} cell"])) for side in "ab"])
    # The winner is a side of the row as it stands, and a tool may have shuffled the sides.
    swapped = ((by_cell >= 0) & (by_cell == by_id[::-1])).any(axis=0)
    by_id = np.where(swapped, by_id[::-1], by_id)
    mismatched = ((by_cell >= 0) & (by_id >= 0) & (by_cell != by_id)).any(axis=0)
    if mismatched.any():
        message = f"has another response than its {ID_COLUMN} says; were the columns sorted apart?"
        raise InputError(Fault(message, row=rows["row"][int(mismatched.argmax())]))
    return np.where(by_id >= 0, by_id, by_cell)


def once_each(tables: list[RoleTable], warn: Callable[[str], None]) -> list[RoleTable]:
    """The plans without the votes that an earlier copy has, all with the same roles."""
    if named := next((x.headers["labeller"] for x in tables if "labeller" in x.headers), None):
        tables = [_with_labeller(table, named) for table in tables]
    roles = [plans.ID, "winner", "labeller"] if named else [plans.ID, "winner"]
    said = [pl.DataFrame({role: table.text(role) for role in roles}) for table in tables]
    if not named:
        # Two people may have filled in copies of one plan, and agreed.
        if any(x.equals(y) and (x["winner"] != "").any() for x, y in combinations(said, 2)):
            warn("Two plans have the same rows and winners, and both are counted")
        return tables
    filled = (pl.col("winner") != "") & (pl.col("labeller") != "")
    again = pl.concat(said).select(filled & ~pl.struct(pl.all()).is_first_distinct()).to_series()
    if again.any():
        warn(f"Votes that the plans have twice from one labeller, and count once: {again.sum():,}")
    own = Segments(np.array([len(table.rows) for table in tables])).slices()
    return [x.filter(~again.to_numpy()[rows]) for x, rows in zip(tables, own, strict=True)]


def _with_labeller(table: RoleTable, header: str) -> RoleTable:
    if "labeller" in table.headers:
        return table
    table = table.with_columns(labeller=pl.lit(None, pl.String))
    return replace(table, headers={**table.headers, "labeller": header})
