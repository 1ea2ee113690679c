"""`--report`: its destination is checked before anything is computed, and written after."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nashduel_service.activity import doing
from nashduel_service.cli.render.leaderboard import how_ranked
from nashduel_service.cli.render.steps import Invocation, after_analysis, after_leaderboard
from nashduel_service.cli.render.summary import notes, vote_rows
from nashduel_service.cli.render.text import printable
from nashduel_service.data.pool import Pool
from nashduel_service.destination import check_destination, draft_of
from nashduel_service.engine.engine import Engine
from nashduel_service.operations.common.answer import Answer
from nashduel_service.operations.common.operation import Operation
from nashduel_service.readers.formats.unpack import STANDARD_INPUT
from nashduel_service.readers.sources import Source
from nashduel_service.report.analysis import analysis_page
from nashduel_service.report.digest import Digest
from nashduel_service.report.leaderboard import leaderboard_page
from nashduel_service.report.misfit import with_misfit
from nashduel_service.report.page import Origin
from nashduel_service.schemas.analysis import AnalyzeOptions
from nashduel_service.schemas.leaderboard import Leaderboard


class ReportFile:
    """Where a page goes. `sources` are the inputs, which it must not replace."""

    def __init__(self, path: Path, *sources: Path) -> None:
        check_destination(path, *sources, suffixes=(".html", ".htm"))
        self._path = path
        self.name = ", ".join(map(file_name, sources))

    def origin(self, *notes: str) -> Origin:
        """Notes quote headers in mid-sentence, so a direction mark in one is spelt out."""
        return Origin(self.name, list(map(printable, notes)))

    def write(self, page: str) -> None:
        with draft_of(self._path) as draft:
            draft.write_bytes(page.encode())


class Report(ReportFile):
    """In each method, `flags` are the running command's parameters."""

    def __init__(self, path: Path, *sources: Path) -> None:
        super().__init__(path, *sources)
        self._digest = Digest()

    def watching(self, operation: Operation[Any]) -> Operation[Any]:
        return replace(operation, watch=self._digest.add)

    def write_analysis(
        self,
        engine: Engine,
        answer: Answer,
        source: Source,
        given: Mapping[str, Any],
        flags: Mapping[str, Any],
    ) -> Answer:
        """Returns the answer with the report's misfit test, so that the terminal agrees with it."""
        options = AnalyzeOptions.parse({**source.options, **given})
        with doing("Testing the misfit"):
            tested = with_misfit(engine, answer, self._digest.sample, options)
        votes = getattr(answer.summary, "votes", None)
        rows = list(vote_rows(votes, source)) if votes else []
        origin = self.origin(*notes(answer, source), *_describe(options))
        steps = after_analysis(tested.answer, source, Invocation(flags, for_page=True))
        self.write(analysis_page(tested, self._digest, rows, origin, steps))
        return tested.answer

    def write_leaderboard(
        self, board: Leaderboard, pool: Pool, source: Source, flags: Mapping[str, Any]
    ) -> None:
        steps = after_leaderboard(board, source, Invocation(flags, for_page=True))
        self.write(leaderboard_page(board, pool, self.origin(*how_ranked(board, source)), steps))


def _describe(options: AnalyzeOptions) -> list[str]:
    chosen = options.model_dump(exclude_defaults=True, exclude={"misfit"})
    return [f"Option {name}: {value}." for name, value in chosen.items()]


def file_name(source: Path) -> str:
    """A report is passed on, so it leaves out the folders that a file is in."""
    return "standard input" if str(source) == STANDARD_INPUT else source.absolute().name
