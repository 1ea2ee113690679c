"""`nashduel leaderboard`."""

from typing import Annotated, Any

import typer

from nashduel_service.cli import flags
from nashduel_service.cli.commands import check_output, computing
from nashduel_service.schemas.leaderboard import LeaderboardOptions


# In a request `covariates` are numbers. Here they are columns of the file.
@flags.with_flags(
    options=flags.option_flags(LeaderboardOptions, skip=["covariates"], negatable=True)
)
def leaderboard(
    *,
    context: typer.Context,
    file: flags.File,
    as_json: flags.AsJson = False,
    output: flags.Output = None,
    report: flags.Report = None,
    options: dict[str, Any],
    covariate: Annotated[
        list[str] | None,
        typer.Option(
            help="A column to adjust for: side a's value less side b's. For length, write "
            "length=A/B, where columns A and B hold each side's text or its length. Repeatable.",
            metavar="COLUMN",
        ),
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(
            help="The column to cluster by; by default the prompt or the ranking.", metavar="COLUMN"
        ),
    ] = None,
    reading: flags.Reading,
    cache_dir: flags.CacheDir = None,
) -> None:
    """Rate every item over all prompts, with intervals, ranges of ranks and the Nash lottery."""
    with computing(cache_dir) as (engine, progress):
        from nashduel_service.cli.invocation import Invocation
        from nashduel_service.cli.output import write_results
        from nashduel_service.cli.render.leaderboard import how_ranked, show_leaderboard
        from nashduel_service.cli.render.steps import after_leaderboard
        from nashduel_service.library import rank_on

        check_output(output, *file)
        if report:
            from nashduel_service.cli.render.html import ReportFile
            from nashduel_service.report.leaderboard import leaderboard_page

            page = ReportFile(report, *file)
        progress("Reading")
        data = reading.input(file, progress)
        board, source, pool = rank_on(engine, data, options, covariate or (), cluster)
        if output:
            write_results([board], output)
        if report:
            progress("Writing the report")
            steps = after_leaderboard(board, source, Invocation(context.params, for_page=True))
            page.write(
                leaderboard_page(board, pool, page.origin(*how_ranked(board, source)), steps)
            )
    if as_json:
        typer.echo(board.to_json())
    else:
        show_leaderboard(board, source, Invocation(context.params))
