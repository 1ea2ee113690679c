"""Judges the pieces of a file in the calling thread, with no limit on their calls."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass

from nashduel_service.data.files.spoken import names_as_texts
from nashduel_service.data.needs import Need
from nashduel_service.data.validate import Validated
from nashduel_service.judges.admission import take
from nashduel_service.judges.cases import Cases, with_matrices
from nashduel_service.judges.docket import Docket
from nashduel_service.ragged import Floats

_GLANCE_SECONDS = 0.2
# A question in flight takes a hundred times the memory of its answer.
_CELLS_AT_ONCE = 2**15


@dataclass(frozen=True)
class FileJudge:
    docket: Docket
    tabular: bool
    advance: Callable[[float], None]
    """Takes the share of a piece that is done."""

    def take(self, prompts: Validated, needs: Sequence[Need], report: bool) -> Validated:
        prompts = names_as_texts(prompts) if self.tabular else prompts
        return take(self.docket.judge, prompts, needs, report)

    def hear(self, prompts: Validated, max_pairs: int | None) -> Validated:
        """The prompts, with probabilities for those that were taken."""
        matrices: dict[int, Floats] = {}
        parts = list(prompts.batch.split(_CELLS_AT_ONCE))
        for done, part in enumerate(parts):
            cases = Cases(self.docket.judge, [part], max_pairs)
            hearing = self.docket.open(cases.questions)
            try:
                while wait([hearing.done], _GLANCE_SECONDS).not_done:
                    left = len(hearing.awaited) / len(cases.questions)
                    self.advance((done + 1 - left) / len(parts))
                hearing.done.result()
            finally:
                hearing.done.cancel()
            matrices |= cases.matrices(hearing.answers)
        return prompts._replace(batch=with_matrices(matrices, prompts.batch))
