"""`nashduel labellers`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nashduel_service.cli import flags
from nashduel_service.cli.commands import check_output, computing
from nashduel_service.schemas.labellers import LabellersOptions
from nashduel_service.schemas.options import refuse


@flags.with_flags(options=flags.option_flags(LabellersOptions, skip=["judge_labellers"]))
def labellers(
    *,
    context: typer.Context,
    file: flags.File,
    as_json: flags.AsJson = False,
    output: flags.Output = None,
    report: flags.Report = None,
    judge: Annotated[
        Path | None,
        typer.Option(
            help="A model's verdicts on the same prompts, to score against the people.",
            metavar="FILE",
        ),
    ] = None,
    judge_column: Annotated[
        list[str] | None, typer.Option(help="Like --column, for that file.", metavar="ROLE=NAME")
    ] = None,
    judge_labellers: Annotated[
        list[str] | None,
        typer.Option(help="A labeller of FILE that is a model. Repeatable.", metavar="NAME"),
    ] = None,
    options: dict[str, Any],
    reading: flags.Reading,
    cache_dir: flags.CacheDir = None,
) -> None:
    """Tell careless labellers from a consistent minority, and score a judge against them."""
    if judge_column and not judge:
        refuse("judge_column", "there is no such file; add --judge FILE")
    options |= {"judge_labellers": judge_labellers} if judge_labellers else {}
    with computing(cache_dir) as (engine, progress):
        from nashduel_service.cli.invocation import Invocation
        from nashduel_service.cli.output import write_results
        from nashduel_service.cli.render.labellers import show_labellers
        from nashduel_service.cli.render.steps import after_labellers
        from nashduel_service.library import Input, study_on

        sources = check_output(output, *file, judge)
        if report:
            from nashduel_service.cli.render.html import ReportFile
            from nashduel_service.cli.render.reading import how_read
            from nashduel_service.report.labellers import labellers_page

            page = ReportFile(report, *sources)
        progress("Reading")
        data, verdicts = reading.input(file, progress), None
        if judge:
            columns = flags.roles("--judge-column", judge_column)
            verdicts = Input(judge, columns, reading.encoding, outcomes=data.outcomes)
        answer, source = study_on(engine, data, options, verdicts)
        if output:
            write_results([answer], output)
        if report:
            progress("Writing the report")
            steps = after_labellers(answer, Invocation(context.params, for_page=True))
            page.write(labellers_page(answer, page.origin(how_read(source)), steps))
    if as_json:
        typer.echo(answer.to_json())
    else:
        show_labellers(answer, source, Invocation(context.params))
