"""`nashduel train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nashduel_service.cli import flags
from nashduel_service.cli.commands import computing
from nashduel_service.schemas.settings import EncoderSettings
from nashduel_service.schemas.training import TrainOptions


@flags.with_flags(options=flags.option_flags(TrainOptions), encoder=flags.ENCODER)
def train(
    *,
    file: flags.File,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The model's folder.")
    ],
    options: dict[str, Any],
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    reading: flags.Reading,
    encoder: EncoderSettings,
    cache_dir: flags.CacheDir = None,
) -> None:
    """Train a reward or preference model on texts or embeddings, with held-out prompts."""
    TrainOptions.parse(options)
    with computing(cache_dir) as (engine, progress):
        from nashduel_service.cli.render.training import embedding_log, log_epoch, show_training
        from nashduel_service.engine.process import cache_training
        from nashduel_service.training import train_on

        cache_training(engine)
        progress("Reading")
        # A run may take hours in a batch job, so its log gets lines in place of the bar.
        advance = progress if progress.console.is_terminal else embedding_log()
        data = reading.input(file, advance)
        training, source = train_on(data, output, encoder, options, log_epoch)
    if as_json:
        typer.echo(training.to_json())
    else:
        show_training(training, source, output)
