"""`diversity --report`: its destination is checked before anything is computed."""

from collections.abc import Sequence
from pathlib import Path

from nashduel_service.cli.render.summary import notes
from nashduel_service.destination import check_destination, draft_of
from nashduel_service.errors import InputError
from nashduel_service.operations.common.answer import Answer
from nashduel_service.readers.formats.unpack import STANDARD_INPUT
from nashduel_service.readers.sources import Source
from nashduel_service.report.generations import AnswerCounts, generations_page
from nashduel_service.report.page import Origin
from nashduel_service.schemas.diversity import DiversitySummary


class GenerationsReport(AnswerCounts):
    def __init__(
        self, path: Path, sources: Sequence[Path], current: Sequence[Path], baseline: Path | None
    ) -> None:
        super().__init__()
        check_destination(path, *sources, suffixes=(".html", ".htm"))
        self._path, self._name = path, ", ".join(map(_name, current))
        if baseline:
            self._name += f" against {_name(baseline)}"

    def write(self, answer: Answer, source: Source) -> None:
        summary = answer.summary
        if not (isinstance(summary, DiversitySummary) and summary.samples):
            raise InputError("--report shows samples, and there are none; add --samples FILE")
        origin = Origin(self._name, [*notes(answer, source), *source.summary.warnings])
        with draft_of(self._path) as draft:
            draft.write_bytes(generations_page(summary, self, origin).encode())


def _name(source: Path) -> str:
    """A report is passed on, so it leaves out the folders that a file is in."""
    return "standard input" if str(source) == STANDARD_INPUT else source.absolute().name
