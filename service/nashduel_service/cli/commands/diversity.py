"""`nashduel diversity`, which also compares two checkpoints, and can gate a release."""

from collections import deque
from pathlib import Path
from typing import Annotated, Any

import typer

from nashduel_service.cli import flags
from nashduel_service.cli.commands import computing, file_input, responses_input
from nashduel_service.errors import InputError, quote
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
    column: flags.Columns = None,
    samples_column: Annotated[
        list[str] | None,
        typer.Option(
            help="The column of --baseline and --samples that plays a role, where it is not as in "
            "--column.",
            metavar="ROLE=NAME",
        ),
    ] = None,
    outcome: flags.Outcomes = None,
    responses: flags.Responses = None,
    responses_column: flags.ResponsesColumns = None,
    encoding: flags.Encoding = "utf-8",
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
        from nashduel_service.cli.output import write_results
        from nashduel_service.cli.render.operations import show_answer
        from nashduel_service.cli.render.steps import Invocation
        from nashduel_service.cli.streamed import StreamedAnswer
        from nashduel_service.destination import check_destination
        from nashduel_service.judges.settings import open_scheduler
        from nashduel_service.library import diversity_on

        sources = list(filter(None, (*file, baseline, samples, responses)))
        if output:
            check_destination(output, *sources)
        page = None
        if report:
            from nashduel_service.cli.render.html import SamplesReport

            page = SamplesReport(report, sources, [samples] if samples else file, baseline)
        data = file_input(file, column, outcome, encoding, progress)
        table = responses_input(responses, responses_column, encoding)
        roles = flags.roles("--samples-column", samples_column) or None
        scheduler = open_scheduler(judge, engine)

        progress("Reading")
        answers, source = diversity_on(
            engine, data, options, table, scheduler, judge.encoder, baseline, samples, roles
        )
        streamed = StreamedAnswer(as_json)
        answers = streamed.watch(page.counts.watch(answers) if page else answers)
        if output:
            write_results(answers, output)
        else:
            deque(answers, maxlen=0)
        if page:
            progress("Writing the report")
            page.write_samples(streamed.answer, source)

    summary = streamed.answer.summary
    assert isinstance(summary, DiversitySummary)
    if as_json:
        streamed.print_body()
    else:
        show_answer("diversity", streamed.answer, source, Invocation(context.params))
        if scheduler and options.get("audit", True) and not (samples and scheduler.judge.has_chat):
            name = quote(scheduler.judge.name)
            typer.echo(f"Responses were judged by {name}, in place of any votes.")
    # A gate must not pass because every prompt failed, and so nothing was compared.
    outcome_name = summary.verdict.outcome if summary.verdict else baseline and "too_few_prompts"
    raise typer.Exit(_EXIT_STATUS.get(str(outcome_name), 0))
