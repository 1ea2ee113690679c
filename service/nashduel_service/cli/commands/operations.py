"""A command for each operation in `schemas.catalogue`, which runs it on a file."""

from typing import Any

import typer

from nashduel_service.cli import flags
from nashduel_service.cli.commands import check_output, computing
from nashduel_service.schemas.catalogue import ANALYZE, DIVERSITY, SCHEMAS, OperationSchema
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
        reading: flags.Reading,
        table: flags.ResponseTable,
        cache_dir: flags.CacheDir = None,
        model: flags.Model = None,
        encoder: EncoderSettings,
    ) -> None:
        with computing(cache_dir) as (engine, progress):
            from nashduel_service.cli.invocation import Invocation
            from nashduel_service.cli.render.operations import show_answer
            from nashduel_service.cli.streamed import StreamedAnswer
            from nashduel_service.judges.settings import open_scheduler
            from nashduel_service.library import stream_on
            from nashduel_service.operations.catalogue import OPERATIONS

            sources = check_output(output, *file, table.responses)
            operation, page = OPERATIONS[schema.name], None
            if report:
                from nashduel_service.cli.render.html import AnalysisReport

                page = AnalysisReport(report, *sources)
                operation = page.watching(operation)
            data = reading.input(file, progress)
            responses = table.input(reading.encoding)
            scheduler = open_scheduler(JudgeSettings(model, encoder), engine)

            progress("Reading")
            answers, source = stream_on(engine, operation, data, options, responses, scheduler)
            streamed = StreamedAnswer(as_json)
            answer, ran = streamed.consume(answers, output), Invocation(context.params)
            if page:
                progress("Writing the report")
                answer = page.write_analysis(engine, answer, source, options, ran)

        if as_json:
            streamed.print_body()
        else:
            show_answer(schema.name, answer, source, ran)

    command.__doc__ = schema.description
    return command


# A command is named like its endpoint, except that `/v1/samples` is the verb `sample`.
# `diversity` reads more files, and has a module of its own.
COMMANDS = {
    "sample" if name == "samples" else name: _command(schema)
    for name, schema in SCHEMAS.items()
    if schema is not DIVERSITY
}
