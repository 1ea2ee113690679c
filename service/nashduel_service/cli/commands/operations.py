"""A command for each operation in `schemas.catalogue`, which runs it on a file."""

from collections import deque
from typing import Any

import typer

from nashduel_service.cli import flags
from nashduel_service.cli.commands import computing, file_input, responses_input
from nashduel_service.errors import quote
from nashduel_service.schemas.catalogue import ANALYZE, SCHEMAS, OperationSchema
from nashduel_service.schemas.settings import EncoderSettings, JudgeSettings


def _command(schema: OperationSchema[Any]) -> flags.Command:
    without_report = {} if schema is ANALYZE else {"report": flags.NO_FLAGS}

    @flags.with_flags(
        options=flags.option_flags(schema.options), encoder=flags.ENCODER, **without_report
    )
    def command(
        *,
        context: typer.Context,
        file: flags.File,
        as_json: flags.AsJson = False,
        output: flags.Output = None,
        report: flags.Report = None,
        options: dict[str, Any],
        column: flags.Columns = None,
        outcome: flags.Outcomes = None,
        responses: flags.Responses = None,
        responses_column: flags.ResponsesColumns = None,
        encoding: flags.Encoding = "utf-8",
        cache_dir: flags.CacheDir = None,
        model: flags.Model = None,
        encoder: EncoderSettings,
    ) -> None:
        with computing(cache_dir) as (engine, progress):
            from nashduel_service.cli.output import write_results
            from nashduel_service.cli.render.operations import show_answer
            from nashduel_service.cli.render.steps import Invocation
            from nashduel_service.cli.streamed import StreamedAnswer
            from nashduel_service.destination import check_destination
            from nashduel_service.judges.settings import open_scheduler
            from nashduel_service.library import stream_on
            from nashduel_service.operations.catalogue import OPERATIONS

            sources = list(filter(None, (*file, responses)))
            if output:
                check_destination(output, *sources)
            operation, page = OPERATIONS[schema.name], None
            if report:
                from nashduel_service.cli.render.html import AnalysisReport

                page = AnalysisReport(report, *sources)
                operation = page.watching(operation)
            data = file_input(file, column, outcome, encoding, progress)
            table = responses_input(responses, responses_column, encoding)
            scheduler = open_scheduler(JudgeSettings(model, encoder), engine)

            progress("Reading")
            answers, source = stream_on(engine, operation, data, options, table, scheduler)
            streamed = StreamedAnswer(as_json)
            if output:
                write_results(streamed.watch(answers), output)
            else:
                deque(streamed.watch(answers), maxlen=0)
            answer, ran = streamed.answer, Invocation(context.params)
            if page:
                progress("Writing the report")
                answer = page.write_analysis(engine, answer, source, options, ran)

        if as_json:
            streamed.print_body()
            return
        show_answer(schema.name, answer, source, ran)
        if scheduler:
            name = quote(scheduler.judge.name)
            typer.echo(f"Responses were judged by {name}, in place of any votes.")

    command.__doc__ = schema.description
    return command


# A command is named like its endpoint, except that `/v1/samples` is the verb `sample`.
COMMANDS = {
    "sample" if name == "samples" else name: _command(schema) for name, schema in SCHEMAS.items()
}
