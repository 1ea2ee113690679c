"""How varied are a checkpoint's samples, and did it lose diversity?"""

from collections.abc import Iterator
from typing import NamedTuple

from nashduel_service.report.findings import Finding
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
# What a rise and a fall mean, for the measures that do not simply rise with diversity.
_READINGS = {
    "top_share": ("less diverse", "more diverse"),
    "self_bleu": ("less diverse", "more diverse"),
    "words": ("longer", "shorter"),
}
# In total variation: how much of the distance from the target may be left out of the retention.
_UNEXPLAINED_DISTANCE = 0.1
_CLASSED_BY = {
    "words": "Samples count as one answer by the words that they share, which is an estimate.",
    "encoder": "Samples count as one answer by their words and embeddings, which is an estimate.",
    "judge": "Samples count as one answer where the chat judge said so.",
}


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
        rose, fell = _READINGS.get(name, ("more diverse", "less diverse"))
        reading = {1: rose, -1: fell, 0: ""}[measure.direction(tolerance=tolerance or 0)]
        if measure.prompts:
            rows.append(Change(label, EXPLAINED[name], measure, reading))
    return rows


def means(samples: SamplesSummary) -> list[tuple[str, str, float]]:
    """Each measure that has a value: its label, what it means, and its mean."""
    found = ((label, EXPLAINED[x], getattr(samples, x).mean) for x, label in MEASURES.items())
    return [row for row in found if row[2] is not None]


def of_samples(summary: DiversitySummary, samples: SamplesSummary) -> Finding:
    if summary.verdict:
        question = "Did this checkpoint lose diversity?"
        lead, _, detail = summary.verdict.finding.partition(": ")
        verdict, reason = f"{lead}.", detail[0].upper() + detail[1:]
    else:
        question, (verdict, reason) = "How varied are these samples?", overview(samples)
    return Finding(question, verdict, [reason, *caveats(summary, samples)])


def overview(samples: SamplesSummary) -> tuple[str, str]:
    """Two sentences on one checkpoint alone."""
    count, answers = samples.count.mean or 0, samples.classes.mean or 0
    several = samples.prompts - samples.lone
    if not several:
        return "Every prompt has one sample, which can show no diversity.", "Draw several for each."
    return (
        f"On average a prompt's {counted(count, 'sample')} give {counted(answers, 'answer')}.",
        f"All of them give the same answer on {samples.one_class:,} of "
        f"{counted(several, 'prompt')} ({percent(samples.one_class / several)}).",
    )


def caveats(summary: DiversitySummary, samples: SamplesSummary) -> Iterator[str]:
    """What a reader needs so as not to misread the samples' numbers."""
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


def of_audit(summary: DiversitySummary) -> tuple[list[str], list[str]]:
    """How far a policy or samples are from the target: the findings, and how to read them."""
    found, cautions = [], []
    retention, distance = summary.minority_retention, summary.total_variation
    whose, keeps = ("the samples", "keep") if summary.samples else ("the policy", "keeps")
    if distance.mean is not None:
        found.append(
            f"To match the target, {percent(distance.mean)} of {whose} would have to change."
        )
    if retention.mean is not None and distance.mean is not None:
        # A collapse onto one minority answer raises the retention, and offsets losses elsewhere.
        explained = abs(retention.wanted - retention.kept) / distance.prompts
        if distance.mean - explained <= _UNEXPLAINED_DISTANCE:
            kept = f"{whose.capitalize()} {keeps} {percent(retention.mean)}"
            found.insert(0, f"{kept} of the share that the target gives to minority answers.")
        else:
            cautions.append(
                f"Do not rely on the minority retention of {percent(retention.mean)} here. Too "
                "much of one minority answer counts as kept, and hides the loss of others."
            )
    if summary.samples and distance.mean:
        cautions.append(
            "A few samples miss the target by chance too, so compare with an earlier checkpoint."
        )
    # Among a few samples, a response often has none by chance, which would count as a collapse.
    if summary.collapse_rate is not None and not summary.samples:
        found.append(
            f"The policy collapsed on {summary.collapsed_pairs:,} of "
            f"{counted(summary.pairs, 'compared pair')} ({summary.collapse_rate:.1%})."
        )
        cautions.append(
            "A pair has collapsed if its preference lies between 25% and 75%, and yet the policy "
            f"gives one side over 99%. The preference lies there on {summary.contested_pairs:,} "
            f"of {counted(summary.pairs, 'pair')}."
        )
    if summary.agreement is not None:
        found.append(
            f"The rewards agree with the majority vote on {summary.agreement:.1%} of pairs."
        )
    return found, cautions
