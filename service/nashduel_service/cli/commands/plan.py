"""`nashduel plan`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nashduel_service.cli import flags
from nashduel_service.cli.commands import computing
from nashduel_service.schemas.plans import PlanOptions


@flags.with_flags(options=flags.option_flags(PlanOptions, skip=["labellers"]))
def plan(
    *,
    file: flags.File,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the pairs to .csv, .jsonl or .parquet."),
    ] = None,
    as_json: flags.AsJson = False,
    options: dict[str, Any],
    labellers: Annotated[
        str | None,
        typer.Option(help=PlanOptions.model_fields["labellers"].description, metavar="NAME,NAME"),
    ] = None,
    reading: flags.Reading,
    cache_dir: flags.CacheDir = None,
) -> None:
    """Choose the next pairs to have labelled, where they will change the answer most."""
    if labellers is not None:
        options["labellers"] = [name.strip() for name in labellers.split(",")]
    with computing(cache_dir) as (engine, progress):
        from nashduel_service.cli.render.plan import show_plan
        from nashduel_service.planning import check_output, plan_on

        if output:
            check_output(output, *file)
        progress("Reading")
        data = reading.input(file, progress)
        answer, source = plan_on(engine, data, options)
        if output:
            progress("Writing the pairs")
            answer.write(output)
    if as_json:
        typer.echo(answer.to_json())
    else:
        show_plan(answer, source, output)
