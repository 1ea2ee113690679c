"""Brings a table with nested fields, several annotators or coded verdicts into a plain layout."""

from dataclasses import replace

import numpy as np
import polars as pl

from nashduel_service.data.json_text import to_json
from nashduel_service.errors import InputError
from nashduel_service.ragged import Flags
from nashduel_service.readers.layouts import chats, nested, outcomes, plans, samples
from nashduel_service.readers.layouts.listed import listed_texts
from nashduel_service.readers.layouts.recognise import JUDGE_OUTPUT, SAMPLES, Layout, LayoutMatch
from nashduel_service.readers.layouts.roles import FOR_THE_JUDGE, MORE_WINNERS, PEOPLE
from nashduel_service.readers.table import RoleTable


def reshape(match: LayoutMatch, table: RoleTable) -> tuple[Layout, RoleTable, list[str]]:
    """The layout and the table, with one row a vote or a response, and any warnings."""
    layout, warnings = match.layout, []
    if paths := dict(match.paths):
        wants_labeller = match.selection.reads_labellers and "labeller" not in paths
        if wants_labeller and (who := nested.field_beside(table, "winner", paths, PEOPLE)):
            table, paths["labeller"] = table.with_columns(labeller=table.cells["winner"]), who
        names = {role: ".".join(path).replace(".[", "[") for role, path in paths.items()}
        table = replace(nested.extract(table, paths), headers={**table.headers, **names})
    if len(match.paths.get("response", ())) > 1:
        empty = _all_null(table, [x for x in ("response", "rank", "score") if x in table.headers])
        if empty.any():
            warnings.append("rows that list no response are skipped")
            table = table.filter(~empty)
    if "name_response" in match.paths and _all_null(table, ["name_response"]).all():
        table = table.without("name_response")
    for role in table.headers.keys() & FOR_THE_JUDGE:
        table = table.with_columns(_as_lines(table.cells[role]).alias(role))
    if plans.ID in table.headers:
        table = plans.as_written(table)
    if layout is SAMPLES:
        table, skipped = samples.one_a_row(table)
        return layout, table, warnings + skipped
    if match.for_a_judge:
        return layout, table, warnings
    if "winner" in table.headers:
        table = _stack_annotators(table, match)
        table, soft = outcomes.explain(table, match.selection.outcomes, match.shape)
        if soft:
            layout, table = JUDGE_OUTPUT, _as_probabilities(table)
    elif match.selection.outcomes:
        raise InputError(
            f"was read as {layout.name}, which has no winner for --outcome to explain; "
            "name its column with --column winner=NAME"
        )
    return layout, table, warnings


def _as_lines(column: pl.Series) -> pl.Series:
    """A list of texts, such as a rubric's criteria, with one a line. Other structures are JSON."""
    if (listed := listed_texts(column)) is not None:
        return listed.list.join("\n")
    return to_json(column) if chats.is_structured(column) else column


def _all_null(table: RoleTable, roles: list[str]) -> Flags:
    return table.cells.select(pl.all_horizontal(pl.col(roles).is_null())).to_series().to_numpy()


def _stack_annotators(table: RoleTable, match: LayoutMatch) -> RoleTable:
    """One row for each column of verdicts, whose header is the labeller."""
    roles = ["winner", *(role for role in table.headers if role.startswith(MORE_WINNERS))]
    if len(roles) == 1:
        return table
    names = [table.headers[role] for role in roles]
    row, column = np.divmod(np.arange(len(table.rows) * len(roles)), len(roles))
    winner = pl.concat(map(table.text, roles)).gather(column * len(table.rows) + row)
    table = table.without(*roles[1:])
    cells = table.cells[row].with_columns(winner=winner, labeller=pl.Series(names).gather(column))
    headers = {**table.headers, "winner": ", ".join(names)}
    if match.selection.reads_labellers:
        headers["labeller"] = headers["winner"]
    return replace(table, cells=cells, rows=table.rows[row], headers=headers)


def _as_probabilities(table: RoleTable) -> RoleTable:
    """A value with no meaning is kept, so that a word is refused and an empty cell skipped."""
    probability = table.cells[outcomes.SHARE].cast(pl.String).fill_null(table.text("winner"))
    cells = table.cells.drop("winner", outcomes.SHARE).with_columns(probability=probability)
    headers = {"probability" if x == "winner" else x: name for x, name in table.headers.items()}
    return replace(table, cells=cells, headers=headers)
