"""`nashduel inspect`."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from nashduel_service.cli import flags
from nashduel_service.errors import InputError

# The flags that an error says to add, with each value as `shlex.quote` wrote it.
_REMEDY = re.compile(
    r"""add((?: --(?:column|outcome)[ =](?:'[^']*'(?:"'"'[^']*')*|[^\s']+?(?=[,;]?(?:\s|$))))+)"""
)


@flags.with_flags()
def inspect(
    *,
    file: flags.File,
    as_json: Annotated[bool, typer.Option("--json", help="Print the same as JSON.")] = False,
    whole: Annotated[
        bool, typer.Option("--whole", help="Read all of a large input, and not only its start.")
    ] = False,
    reading: flags.Reading,
) -> None:
    """Show how a file is read: its columns, counts and first rows, or why it is refused."""
    from nashduel_service.cli.render.inspection import show_inspection
    from nashduel_service.readers import inspection
    from nashduel_service.readers.blocks import ReadOptions
    from nashduel_service.readers.layouts.roles import Selection

    columns, outcomes = flags.roles("--column", reading.column), flags.outcomes(reading.outcome)
    chosen = Selection.of(columns, outcomes=outcomes)
    found = inspection.inspect(file, ReadOptions(chosen, reading.encoding), whole)
    if as_json:
        typer.echo(found.to_json())
    else:
        show_inspection(found, _remedies(found.error or "", file, reading))
    if found.error:
        raise InputError(found.error)


def _remedies(error: str, file: list[Path], reading: flags.Reading) -> list[str]:
    """This command again, with each set of flags that the error suggests in full."""
    command = ["nashduel", "inspect", *map(str, file)]
    command += [f"--column={x}" for x in reading.column or ()]
    command += [f"--outcome={x}" for x in reading.outcome or ()]
    command += [f"--encoding={reading.encoding}"] * (reading.encoding != "utf-8")
    suggested = (x for x in _REMEDY.findall(error) if "=NAME" not in x)
    return [shlex.join(command + shlex.split(x)) for x in suggested]
