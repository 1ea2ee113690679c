"""`diversity --report`."""

from collections.abc import Sequence
from pathlib import Path

from nashduel_service.cli.render.html import ReportFile, file_name
from nashduel_service.cli.render.summary import notes
from nashduel_service.errors import InputError
from nashduel_service.operations.common.answer import Answer
from nashduel_service.readers.sources import Source
from nashduel_service.report.generations import AnswerCounts, generations_page
from nashduel_service.schemas.diversity import DiversitySummary


class GenerationsReport(ReportFile):
    def __init__(
        self, path: Path, sources: Sequence[Path], current: Sequence[Path], baseline: Path | None
    ) -> None:
        super().__init__(path, *sources)
        self.counts = AnswerCounts()
        self.name = ", ".join(map(file_name, current))
        if baseline:
            self.name += f" against {file_name(baseline)}"

    def write_generations(self, answer: Answer, source: Source) -> None:
        summary = answer.summary
        if not (isinstance(summary, DiversitySummary) and summary.samples):
            raise InputError("--report shows samples, and there are none; add --samples FILE")
        origin = self.origin(*notes(answer, source), *source.summary.warnings)
        self.write(generations_page(summary, self.counts, origin))
