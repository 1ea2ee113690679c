"""The report of a checkpoint's samples."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from math import ceil
from typing import Any

from nashduel_service.operations.common.answer import Answer
from nashduel_service.ragged import Ints
from nashduel_service.report.findings.samples import changes, means, of_audit, of_samples
from nashduel_service.report.page import Origin, render
from nashduel_service.schemas.diversity import DiversitySummary

_MOST_BARS = 10


class AnswerCounts:
    """How many prompts have each number of answers, gathered as the results pass."""

    def __init__(self) -> None:
        self._prompts = defaultdict[str, Counter[int]](Counter)

    def watch(self, answers: Iterable[Answer]) -> Iterator[Answer]:
        for answer in answers:
            for part in answer.parts:
                columns: Any = part.columns
                samples, compared = columns["samples"], columns["comparison"]
                self._add("alone", samples.fields["classes"][samples.present])
                for side in ("baseline", "current"):
                    self._add(side, compared.fields[side]["classes"][compared.present])
            yield answer

    def _add(self, side: str, answers: Ints) -> None:
        self._prompts[side].update(answers.clip(max=_MOST_BARS).tolist())

    def rows(self, *sides: str) -> list[tuple[str, list[int]]]:
        most = max(max(self._prompts[side], default=0) for side in sides)
        return [
            (f"{n}{' or more' * (n == _MOST_BARS)}", [self._prompts[side][n] for side in sides])
            for n in range(1, most + 1)
        ]


def generations_page(summary: DiversitySummary, counts: AnswerCounts, origin: Origin) -> str:
    samples, comparison = summary.samples, summary.comparison
    assert samples
    rows = changes(comparison, summary.tolerance) if comparison else []
    reach = max((abs(x) for row in rows for x in row.relative or ()), default=0)
    return render(
        "generations.html",
        origin,
        finding=of_samples(summary, samples),
        steps=(),
        summary=summary,
        samples=samples,
        audit=of_audit(summary),
        changes=rows,
        reach=max(ceil(10 * reach) / 10, 0.1),
        means=means(samples),
        answers=counts.rows("baseline", "current") if rows else counts.rows("alone"),
    )
