"""`nashduel diversity`, which also compares two checkpoints, and can gate a release."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nashduel_service.cli import flags
from nashduel_service.cli.commands import check_output, computing
from nashduel_service.errors import InputError
from nashduel_service.schemas.diversity import DiversityOptions, DiversitySummary
from nashduel_service.schemas.settings import JudgeSettings

# 1 and 2 are taken by failures and bad input.
_EXIT_STATUS = {"less_diverse": 3, "too_few_prompts": 4}


@flags.with_flags(options=flags.option_flags(DiversityOptions), judge=flags.OPTIONAL_JUDGE)
def diversity(
    *,
    context: typer.Context,
    file: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="A checkpoint's samples, as rows of prompt and response or a list for each "
            "prompt; or preferences. Several files or a folder are one data set.",
        ),
    ],
    baseline: Annotated[
        Path | None,
        typer.Option(help="Another checkpoint's samples, to compare with.", metavar="FILE"),
    ] = None,
    samples: Annotated[
        Path | None,
        typer.Option(help="Samples to audit, where FILE has the votes.", metavar="FILE"),
    ] = None,
    as_json: flags.AsJson = False,
    output: flags.Output = None,
    report: flags.Report = None,
    options: dict[str, Any],
    reading: flags.Reading,
    samples_column: Annotated[
        list[str] | None,
        typer.Option(
            help="The column of --baseline and --samples that plays a role, where it is not as in "
            "--column.",
            metavar="ROLE=NAME",
        ),
    ] = None,
    table: flags.ResponseTable,
    cache_dir: flags.CacheDir = None,
    judge: JudgeSettings,
) -> None:
    """How varied each prompt's samples or policy are, and how faithful to the preferences.

    With a baseline, the exit status is 3 if diversity fell, and 4 if there are too few prompts to
    tell.
    """
    if samples_column and not (baseline or samples):
        raise InputError("--samples-column needs --baseline or --samples; for FILE, use --column")
    with computing(cache_dir) as (engine, progress):
        from nashduel_service.cli.invocation import Invocation
        from nashduel_service.cli.render.operations import show_answer
        from nashduel_service.cli.streamed import StreamedAnswer
        from nashduel_service.judges.settings import open_scheduler
        from nashduel_service.library import diversity_on

        sources = check_output(output, *file, baseline, samples, table.responses)
        page = None
        if report:
            from nashduel_service.cli.render.html import SamplesReport

            page = SamplesReport(report, sources, [samples] if samples else file, baseline)
        data = reading.input(file, progress)
        responses = table.input(reading.encoding)
        roles = flags.roles("--samples-column", samples_column) or None
        scheduler = open_scheduler(judge, engine)

        progress("Reading")
        answers, source = diversity_on(
            engine, data, options, responses, scheduler, judge.encoder, baseline, samples, roles
        )
        streamed = StreamedAnswer(as_json)
        answer = streamed.consume(page.counts.watch(answers) if page else answers, output)
        if page:
            progress("Writing the report")
            page.write_samples(answer, source)

    if as_json:
        streamed.print_body()
    else:
        show_answer("diversity", answer, source, Invocation(context.params))
    assert isinstance(answer.summary, DiversitySummary)
    if verdict := answer.summary.verdict:
        raise typer.Exit(_EXIT_STATUS.get(verdict.outcome, 0))
    if baseline:
        # A gate must not pass because every prompt failed, and so nothing was compared.
        raise typer.Exit(_EXIT_STATUS["too_few_prompts"])
