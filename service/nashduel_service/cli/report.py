"""`--report`: its destination is checked before anything is computed, and written after."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from nashduel_service.cli.output import check_destination, draft_of
from nashduel_service.data.pooling.pool import Pool
from nashduel_service.operations.analyze import AnalyzeSummary
from nashduel_service.operations.leaderboard.results import Leaderboard
from nashduel_service.operations.operation import Operation
from nashduel_service.operations.results import Summary
from nashduel_service.report.analysis import analysis_page
from nashduel_service.report.digest import Digest
from nashduel_service.report.leaderboard import leaderboard_page
from nashduel_service.report.page import Origin


class Report:
    def __init__(self, path: Path, *sources: Path) -> None:
        check_destination(path, *sources, suffixes=(".html", ".htm"))
        self._path = path
        # A report is passed on, so it leaves out the folders of the files.
        self._name = ", ".join(source.name for source in sources)
        self._digest = Digest()

    def watching(self, operation: Operation[Any]) -> Operation[Any]:
        return replace(operation, watch=self._digest.add)

    def write_analysis(self, summary: Summary, notes: Iterable[str]) -> None:
        assert isinstance(summary, AnalyzeSummary)
        self._write(analysis_page(summary, self._digest, Origin(self._name, notes)))

    def write_leaderboard(self, board: Leaderboard, pool: Pool, notes: Iterable[str]) -> None:
        self._write(leaderboard_page(board, pool, Origin(self._name, notes)))

    def _write(self, page: str) -> None:
        with draft_of(self._path) as draft:
            draft.write_bytes(page.encode())
