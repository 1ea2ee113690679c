"""`nashduel export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nashduel_service.cli import flags
from nashduel_service.cli.commands import computing
from nashduel_service.schemas.export import ExportOptions
from nashduel_service.schemas.settings import EncoderSettings, JudgeSettings


@flags.with_flags(options=flags.option_flags(ExportOptions), encoder=flags.ENCODER)
def export(
    *,
    file: flags.File,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Write the rows to .jsonl or .parquet.")
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the summary and the settings as JSON.")
    ] = False,
    options: dict[str, Any],
    reading: flags.Reading,
    table: flags.ResponseTable,
    cache_dir: flags.CacheDir = None,
    model: flags.Model = None,
    encoder: EncoderSettings,
) -> None:
    """Write an objective's target as a file for TRL's DPO, reward, SFT or KTO trainer."""
    with computing(cache_dir) as (engine, progress):
        from nashduel_service.cli.render import export as render
        from nashduel_service.destination import check_destination
        from nashduel_service.exporting import SUFFIXES, export_on
        from nashduel_service.judges.settings import open_scheduler

        check_destination(output, *filter(None, (*file, table.responses)), suffixes=SUFFIXES)
        data = reading.input(file, progress)
        responses = table.input(reading.encoding)
        scheduler = open_scheduler(JudgeSettings(model, encoder), engine)
        progress("Reading")
        written, source = export_on(engine, data, output, options, responses, scheduler)
    if as_json:
        typer.echo(render.as_json(written))
    else:
        render.show_export(written, source, output, options)
