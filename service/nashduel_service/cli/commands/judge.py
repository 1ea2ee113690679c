"""`nashduel judge`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nashduel_service.cli import flags
from nashduel_service.cli.commands import computing
from nashduel_service.errors import InputError
from nashduel_service.schemas.options import Options
from nashduel_service.schemas.settings import JudgeSettings


@flags.with_flags(
    options=flags.option_flags(Options, skip=["unranked", "missing", "panel", "drop_flagged"]),
    judge=flags.JUDGE,
)
def judge(
    *,
    file: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Prompts with texts, or a table of prompt and response, or chosen and rejected.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Write preferences to .jsonl or .parquet.")
    ],
    options: dict[str, Any],
    as_json: flags.AsJson = False,
    reading: flags.Reading,
    cache_dir: flags.CacheDir = None,
    judge: JudgeSettings,
) -> None:
    """Have a model, a server or a panel compare texts, and write what `analyze` reads.

    After an interruption, the same command goes on from the verdicts that it has.
    """
    with computing(cache_dir) as (engine, progress):
        from nashduel_service.cli.judge_run import judge_file
        from nashduel_service.cli.streamed import StreamedAnswer
        from nashduel_service.destination import check_destination
        from nashduel_service.judges.settings import open_judge

        check_destination(output, *file, suffixes=(".jsonl", ".parquet"))
        if not (opened := open_judge(judge, engine)):
            raise InputError("choose a judge, with --model DIR, --judge-url or --judges FILE")
        progress("Reading")
        data = reading.input(file, progress)
        streamed = StreamedAnswer(as_json)
        summary = judge_file(engine, opened, data, options, output, streamed)
    if as_json:
        streamed.print_body()
    typer.echo(summary, err=as_json)
