"""The options and the steps that commands have in common."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nashduel_service.errors import InputError, quote

if TYPE_CHECKING:
    from nashduel_service.data.files.sources import Source
    from nashduel_service.operations.answer import Answer
    from nashduel_service.operations.operation import Operation


def setting(name: str, description: str, **bounds: Any) -> Any:
    """An option that can also come from the environment."""
    return typer.Option(envvar=f"NASHDUEL_{name}", help=description, **bounds)


File = Annotated[
    Path, typer.Argument(help="Votes, rankings, ratings or prompts: CSV, JSON or Parquet.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the REST body and nothing else.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write results to .jsonl, .parquet or .csv.")
]
Columns = Annotated[
    list[str] | None, typer.Option(metavar="ROLE=NAME", help="The column that plays a role.")
]
Encoding = Annotated[str, typer.Option(help="The file's text encoding.")]
CacheDir = Annotated[
    Path | None,
    setting("CACHE_DIR", "Where compiled kernels are kept; by default the user's cache."),
]


def run_on_file(
    operation: Operation[Any],
    show: Callable[[Answer, Source], None],
    *,
    file: Path,
    as_json: bool,
    output: Path | None,
    column: list[str] | None,
    encoding: str,
    cache_dir: Path | None,
    **options: Any,
) -> None:
    """Run an operation with the options that were given, and write and print its answer."""
    from nashduel_service.cli.output import check_destination, write_results
    from nashduel_service.engine.compilation import cache_on_disk
    from nashduel_service.library import run_on

    if output:
        check_destination(output, file)
    cache_on_disk(cache_dir)
    given = {name: value for name, value in options.items() if value is not None}
    answer, source = run_on(operation, file, _roles(column or []), encoding, given)
    if output:
        write_results(answer, output)
    if as_json:
        sys.stdout.buffer.writelines([answer.to_json(), b"\n"])
    else:
        show(answer, source)


def _roles(flags: list[str]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for flag in flags:
        role, equals, name = flag.partition("=")
        if not equals or role in roles:
            raise InputError(f"--column {quote(flag)}: write ROLE=NAME, once for a role")
        roles[role] = name
    return roles
