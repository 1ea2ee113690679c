"""Brings a table with nested fields, several annotators or coded verdicts into a plain layout."""

from dataclasses import replace

import numpy as np
import polars as pl

from nashduel_service.data.json_text import to_json
from nashduel_service.errors import InputError
from nashduel_service.ragged import Flags
from nashduel_service.readers.layouts import chats, nested, outcomes, plans, samples
from nashduel_service.readers.layouts.recognise import JUDGE_OUTPUT, SAMPLES, Layout, LayoutMatch
from nashduel_service.readers.layouts.roles import FOR_THE_JUDGE, MORE_WINNERS, PEOPLE
from nashduel_service.readers.table import RoleTable


def reshape(match: LayoutMatch, table: RoleTable) -> tuple[Layout, RoleTable, list[str]]:
    """The layout and the table, with one row a vote or a response, and any warnings."""
    layout, warnings = match.layout, []
    if paths := dict(match.paths):
        if match.selection.reads_labellers and "labeller" not in paths:
            table, paths = _with_nested_labeller(table, paths)
        names = {role: ".".join(path).replace(".[", "[") for role, path in paths.items()}
        table = replace(nested.extract(table, paths), headers={**table.headers, **names})
    if len(match.paths.get("response", ())) > 1:
        empty = _all_null(table, [x for x in ("response", "rank", "score") if x in table.headers])
        if empty.any():
            warnings.append("rows that list no response are skipped")
            table = table.filter(~empty)
    if "name_response" in match.paths and _all_null(table, ["name_response"]).all():
        headers = {role: x for role, x in table.headers.items() if role != "name_response"}
        table = replace(table, cells=table.cells.drop("name_response"), headers=headers)
    for role in table.headers.keys() & FOR_THE_JUDGE:
        table = replace(table, cells=table.cells.with_columns(_as_lines(table.cells[role])))
    if plans.ID in table.headers:
        table = plans.as_written(table)
    if layout is SAMPLES:
        table, skipped = samples.one_a_row(table)
        return layout, table, warnings + skipped
    if match.for_a_judge:
        return layout, table, warnings
    if "winner" in table.headers:
        table, soft = outcomes.explain(_stack_annotators(table, match), match.outcomes, match.shape)
        if soft:
            layout, table = JUDGE_OUTPUT, _as_probabilities(table)
    elif match.outcomes:
        raise InputError(
            f"was read as {layout.name}, which has no winner for --outcome to explain; "
            "name its column with --column winner=NAME"
        )
    return layout, table, warnings


def _with_nested_labeller(
    table: RoleTable, paths: dict[str, nested.Path]
) -> tuple[RoleTable, dict[str, nested.Path]]:
    """Add the field that says who voted, if there is one beside a nested winner."""
    named = "winner" in paths and nested.field_beside(table, "winner", paths["winner"], PEOPLE)
    if not named:
        return table, paths
    cells = table.cells.with_columns(labeller="winner")
    return replace(table, cells=cells), paths | {"labeller": named}


def _as_lines(column: pl.Series) -> pl.Series:
    """A list of texts, such as a rubric's criteria, with one a line. Other structures are JSON."""
    if (listed := chats.listed_texts(column)) is not None:
        return listed.list.join("\n").alias(column.name)
    return to_json(column).alias(column.name) if chats.is_structured(column) else column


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
    cells = table.cells.drop(roles[1:])[row]
    cells = cells.with_columns(winner=winner, labeller=pl.Series(names).gather(column))
    headers = {role: name for role, name in table.headers.items() if role not in roles[1:]}
    headers["winner"] = ", ".join(names)
    if match.selection.reads_labellers:
        headers["labeller"] = headers["winner"]
    return replace(table, cells=cells, rows=table.rows[row], headers=headers)


def _as_probabilities(table: RoleTable) -> RoleTable:
    """A value with no meaning is kept, so that a word is refused and an empty cell skipped."""
    probability = table.cells[outcomes.SHARE].cast(pl.String).fill_null(table.text("winner"))
    cells = table.cells.drop("winner", outcomes.SHARE).with_columns(probability=probability)
    headers = {"probability" if x == "winner" else x: name for x, name in table.headers.items()}
    return replace(table, cells=cells, headers=headers)
