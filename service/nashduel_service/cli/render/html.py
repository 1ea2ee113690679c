"""`--report`: its destination is checked before anything is computed, and written after."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nashduel_service.activity import doing
from nashduel_service.cli.invocation import Invocation
from nashduel_service.cli.render.reading import notes, vote_rows
from nashduel_service.cli.render.steps import Run, after_analysis
from nashduel_service.cli.render.text import printable
from nashduel_service.destination import check_destination, draft_of
from nashduel_service.engine.engine import Engine
from nashduel_service.errors import InputError
from nashduel_service.operations.common.answer import Answer
from nashduel_service.operations.common.operation import Operation
from nashduel_service.readers.formats.unpack import STANDARD_INPUT
from nashduel_service.readers.sources import Source
from nashduel_service.report.analysis import analysis_page
from nashduel_service.report.digest import Digest
from nashduel_service.report.generations import AnswerCounts, generations_page
from nashduel_service.report.misfit import with_misfit
from nashduel_service.report.page import Origin
from nashduel_service.schemas.analysis import AnalyzeOptions, AnalyzeSummary
from nashduel_service.schemas.diversity import DiversitySummary


class ReportFile:
    """Where a page goes. `sources` are the inputs, which it must not replace."""

    def __init__(self, path: Path, *sources: Path) -> None:
        check_destination(path, *sources, suffixes=(".html", ".htm"))
        self._path = path
        self.name = ", ".join(map(_file_name, sources))

    def origin(self, *notes: str) -> Origin:
        """Notes quote headers in mid-sentence, so a direction mark in one is spelt out."""
        return Origin(self.name, list(map(printable, notes)))

    def write(self, page: str) -> None:
        with draft_of(self._path) as draft:
            draft.write_bytes(page.encode())


class AnalysisReport(ReportFile):
    def __init__(self, path: Path, *sources: Path) -> None:
        super().__init__(path, *sources)
        self._digest = Digest()

    def watching(self, operation: Operation[Any]) -> Operation[Any]:
        return replace(operation, on_batch=self._digest.add)

    def write_analysis(
        self,
        engine: Engine,
        answer: Answer,
        source: Source,
        given: Mapping[str, Any],
        ran: Invocation,
    ) -> Answer:
        """Returns the answer with the report's misfit test, so that the terminal agrees with it."""
        options = AnalyzeOptions.parse({**source.options, **given})
        with doing("Testing the misfit"):
            tested = with_misfit(engine, answer, self._digest.sample, options)
        summary = tested.answer.summary
        assert isinstance(summary, AnalyzeSummary)
        rows = list(vote_rows(summary.votes, source)) if summary.votes else []
        origin = self.origin(*notes(summary, answer.faults, source), *_describe(options))
        steps = after_analysis(summary, Run(tested.answer, source, replace(ran, for_page=True)))
        self.write(analysis_page(tested, self._digest, rows, origin, steps))
        return tested.answer


class SamplesReport(ReportFile):
    def __init__(
        self, path: Path, sources: Sequence[Path], current: Sequence[Path], baseline: Path | None
    ) -> None:
        super().__init__(path, *sources)
        self.counts = AnswerCounts()
        self.name = ", ".join(map(_file_name, current))
        if baseline:
            self.name += f" against {_file_name(baseline)}"

    def write_samples(self, answer: Answer, source: Source) -> None:
        summary = answer.summary
        if not (isinstance(summary, DiversitySummary) and summary.samples):
            raise InputError("--report shows samples, and there are none; add --samples FILE")
        origin = self.origin(*notes(summary, answer.faults, source), *source.summary.warnings)
        self.write(generations_page(summary, self.counts, origin))


def _describe(options: AnalyzeOptions) -> list[str]:
    chosen = options.model_dump(exclude_defaults=True, exclude={"misfit"})
    return [f"Option {name}: {value}." for name, value in chosen.items()]


def _file_name(source: Path) -> str:
    """A report is passed on, so it leaves out the folders that a file is in."""
    return "standard input" if str(source) == STANDARD_INPUT else source.absolute().name
