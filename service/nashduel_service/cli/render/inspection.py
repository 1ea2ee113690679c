"""What `nashduel inspect` prints."""

from collections.abc import Sequence

from rich.console import Group
from rich.text import Text

from nashduel_service.cli.render.text import (
    Paragraphs,
    heading,
    lines,
    printable,
    show,
    table,
)
from nashduel_service.errors import shorten
from nashduel_service.readers.layouts.roles import names_people
from nashduel_service.schemas.input import Inspection

_CHARACTERS_SHOWN = 30


def show_inspection(found: Inspection, commands: Sequence[str]) -> None:
    """`commands` are those that would get past the error."""
    show(_paragraphs(found, commands))


def _paragraphs(found: Inspection, commands: Sequence[str]) -> Paragraphs:
    if read := found.input:
        people = [name for name in read.unused_columns if names_people(name)]
        others = [name for name in read.unused_columns if name not in people]
        roles = {**read.columns, "labeller, if needed": people, "not used": others}
        columns = table(
            (role, printable(names if isinstance(names, str) else ", ".join(names)))
            for role, names in roles.items()
            if names
        )
        yield Group(
            heading(f"Read as {read.layout}" + f" ({found.shape})" * bool(found.shape)), columns
        )
        if read.columns and "prompt" not in read.columns:
            yield "All rows are one prompt. If a column names them, add --column prompt=NAME."
    if found.counts:
        partly = " in the start of the input; --whole reads the rest" * (not found.complete)
        counts = ((x.replace("_", " "), f"{round(n, 2):,}") for x, n in found.counts.items())
        yield Group(heading(f"Counts{partly}"), table(counts, "left", "right"))
    if found.rows:
        rows = [[*found.rows[0]], *([*row.values()] for row in found.rows)]
        yield Group(heading("First rows"), table(map(_cell, row) for row in rows))
    if found.values:
        values = table(map(_cell, [name, *values]) for name, values in found.values.items())
        yield Group(heading("Each column's first different values (these are not rows)"), values)
    if commands:
        title = "If it says what the file means, run" + " one of" * (len(commands) > 1)
        yield Group(heading(title), lines(*(f"  {command}" for command in commands)))


def _cell(value: object) -> Text:
    text = f"{value:g}" if isinstance(value, float) else "" if value is None else str(value)
    return Text(shorten(printable(text), _CHARACTERS_SHOWN))
