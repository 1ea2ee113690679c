"""The report of a checkpoint's samples, and the words that the terminal shares with it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from nashduel_service.operations.common.answer import Answer
from nashduel_service.operations.common.columns import to_frame
from nashduel_service.report.findings import Finding
from nashduel_service.report.page import Origin, render
from nashduel_service.report.text import counted, percent
from nashduel_service.schemas.diversity import DiversitySummary
from nashduel_service.schemas.generations import CheckpointComparison, Difference, SamplesSummary

MEASURES = {
    "distinct": "Distinct texts",
    "classes": "Answers",
    "effective_classes": "Effective answers",
    "top_share": "Top answer's share",
    "vendi": "Vendi score",
    "embedding_vendi": "Embedding Vendi",
    "distinct_ngrams": "Distinct n-grams",
    "self_bleu": "Self-BLEU",
    "words": "Words in a sample",
}
EXPLAINED = {
    "distinct": "samples that differ at all",
    "classes": "groups of samples that say the same",
    "effective_classes": "answers, with rare ones counting less",
    "top_share": "lower is more diverse",
    "vendi": "the effective number of unlike wordings",
    "embedding_vendi": "the effective number of unlike meanings",
    "distinct_ngrams": "phrases that are not repeats",
    "self_bleu": "lower is more diverse",
    "words": "length moves every measure above",
}
_RISES_WITH_COLLAPSE = ("top_share", "self_bleu")
_CLASSED_BY = {
    "words": "Samples count as one answer by the words that they share, which is an estimate.",
    "encoder": "Samples count as one answer by their words and embeddings, which is an estimate.",
    "judge": "Samples count as one answer where the chat judge said so.",
}
_MOST_BARS = 10


class Change(NamedTuple):
    """A row of the comparison."""

    label: str
    explained: str
    measure: Difference
    reading: str
    """What its own interval says beyond the tolerance, in a word or two."""

    @property
    def relative(self) -> list[float] | None:
        """The lower bound, the difference and the upper bound, as shares of the larger mean."""
        values = self.measure.lower, self.measure.difference, self.measure.upper
        known = [x for x in values if x is not None]
        larger = max(self.measure.baseline or 0, self.measure.current or 0)
        return [x / larger for x in known] if larger and len(known) == 3 else None


def changes(comparison: CheckpointComparison, tolerance: float | None) -> list[Change]:
    rows = []
    for name, label in MEASURES.items():
        measure: Difference = getattr(comparison, name)
        way = measure.direction(tolerance=tolerance or 0) * (
            -1 if name in _RISES_WITH_COLLAPSE else 1
        )
        readings = (
            ("", "longer", "shorter") if name == "words" else ("", "more diverse", "less diverse")
        )
        if measure.prompts:
            rows.append(Change(label, EXPLAINED[name], measure, readings[way]))
    return rows


def means(samples: SamplesSummary) -> list[tuple[str, str, float]]:
    """Each measure that has a value: its label, what it means, and its mean."""
    found = ((label, EXPLAINED[x], getattr(samples, x).mean) for x, label in MEASURES.items())
    return [row for row in found if row[2] is not None]


def overview(samples: SamplesSummary) -> str:
    count, answers = samples.count.mean or 0, samples.classes.mean or 0
    several = samples.prompts - samples.lone
    if not several:
        return "Every prompt has one sample, which can show no diversity. Draw several for each."
    return (
        f"On average a prompt's {counted(count, 'sample')} give {counted(answers, 'answer')}. "
        f"All of them give the same answer on {samples.one_class:,} of "
        f"{counted(several, 'prompt')} ({percent(samples.one_class / several)})."
    )


def caveats(summary: DiversitySummary) -> Iterator[str]:
    """What a reader needs so as not to misread the samples' numbers."""
    samples = summary.samples
    assert samples
    if summary.verdict and summary.verdict.length_note:
        yield summary.verdict.length_note
    if 0 < samples.lone < samples.prompts:
        effect = "are left out" if summary.comparison else "lower the means"
        yield f"Prompts with only one sample, which {effect}: {samples.lone:,}."
    if samples.matched.mean is not None:
        yield (
            f"{percent(samples.matched.mean)} of the samples give one of their prompt's "
            "responses. Only those are audited, in the prompts where they are the majority."
        )
    if samples.unjudged_pairs:
        pairs = counted(samples.unjudged_pairs, "pair")
        yield f"The judge gave no verdict on {pairs} of samples, so their words decided."
    yield _CLASSED_BY[samples.classed_by]


class AnswerCounts:
    """How many prompts have each number of answers, gathered as the results pass."""

    def __init__(self) -> None:
        self._prompts = {side: Counter[int]() for side in ("alone", "baseline", "current")}

    def watch(self, answers: Iterable[Answer]) -> Iterator[Answer]:
        for answer in answers:
            for part in answer.parts:
                frame = to_frame({name: part.columns[name] for name in ("samples", "comparison")})
                compared = frame["comparison"].drop_nulls().struct.unnest()
                for side, blocks in ({"alone": frame["samples"]} | compared.to_dict()).items():
                    if side in self._prompts:
                        classes = blocks.drop_nulls().struct["classes"].to_numpy()
                        self._prompts[side].update(np.minimum(classes, _MOST_BARS).tolist())
            yield answer

    def rows(self, *sides: str) -> list[tuple[str, list[int]]]:
        most = max(max(self._prompts[side], default=0) for side in sides)
        return [
            (f"{n}{' or more' * (n == _MOST_BARS)}", [self._prompts[side][n] for side in sides])
            for n in range(1, most + 1)
        ]


def generations_page(summary: DiversitySummary, counts: AnswerCounts, origin: Origin) -> str:
    samples, comparison, verdict = summary.samples, summary.comparison, summary.verdict
    assert samples
    if verdict:
        lead, _, detail = verdict.finding.partition(": ")
        reasons = [detail[0].upper() + detail[1:], *caveats(summary)]
        finding = Finding("Did this checkpoint lose diversity?", f"{lead}.", reasons)
    else:
        lead, _, detail = overview(samples).partition(". ")
        reasons = [detail, *caveats(summary)]
        finding = Finding("How varied are these samples?", f"{lead}.", reasons)
    rows = changes(comparison, summary.tolerance) if comparison else []
    reach = max((abs(x) for row in rows for x in row.relative or ()), default=0)
    return render(
        "generations.html",
        origin,
        finding=finding,
        steps=(),
        summary=summary,
        samples=samples,
        changes=rows,
        reach=max(ceil(10 * reach) / 10, 0.1),
        means=means(samples),
        answers=counts.rows("baseline", "current") if rows else counts.rows("alone"),
    )
