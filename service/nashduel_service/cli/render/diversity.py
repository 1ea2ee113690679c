"""The diversity of a checkpoint's samples, and the audit of a policy against its target."""

from rich.console import Group
from rich.text import Text

from nashduel_service.cli.render.reading import about_target
from nashduel_service.cli.render.steps import Run
from nashduel_service.cli.render.text import Paragraphs, heading, table
from nashduel_service.report.findings import samples as words
from nashduel_service.report.text import counted, interval, readable
from nashduel_service.schemas.diversity import DiversitySummary
from nashduel_service.schemas.generations import (
    DECISIVE,
    CollapsedPrompt,
    SampleClass,
    SamplesSummary,
)

_PROMPTS_SHOWN, _CLASSES_SHOWN, _CHARACTERS_SHOWN = 3, 3, 60
_AUDIT = {
    "entropy": ("Entropy, in nats", "0 is one response"),
    "effective_responses": ("Effective responses", "1 is one response"),
    "top_mass": ("Top response's share", "1 is one response"),
    "vendi": ("Vendi score", "1 is one meaning"),
    "kl": ("KL divergence to the target", "0 is on target"),
    "total_variation": ("Total variation to the target", "0 is on target"),
    "minority_retention": ("Minority retention", "0 is no minority"),
    "matching_divergence": ("Matching divergence", "0 follows the votes"),
    "win_rate": ("Win rate against the reference", "0.5 is no better"),
    "exploitability": ("Exploitability", "0 is a Nash policy"),
    "excess_misfit": ("The reward model's excess misfit", "0 is the best fit"),
}


def diversity(summary: DiversitySummary, run: Run) -> Paragraphs:
    samples = summary.samples
    # With no target to hold samples to, the audit would only repeat their own measures.
    audited = not samples or samples.prompts < summary.prompts or summary.total_variation.prompts
    audit = list(_audit(summary, run.option("objective"))) if audited else []
    own = list(_samples(summary, samples)) if samples else []
    yield from own + audit if summary.verdict else audit + own


def _audit(summary: DiversitySummary, objective: str | None) -> Paragraphs:
    found, cautions = words.of_audit(summary)
    yield heading(" ".join(found) or f"Audited {counted(summary.prompts, 'prompt')}.")
    if reasons := cautions + [about_target(summary, objective)] * bool(
        summary.total_variation.prompts
    ):
        yield Group(*reasons)
    rows = []
    for name, (label, meaning) in _AUDIT.items():
        mean = getattr(summary, name)
        if mean.mean is not None:
            meaning += f"; ∞ in {mean.infinite:,} more" * bool(mean.infinite)
            rows.append((label, f"{mean.mean:.4g}", f"{mean.prompts:,}", meaning))
        elif mean.prompts or mean.infinite:
            rows.append((label, "∞", f"{mean.prompts + mean.infinite:,}", meaning))
    if rows:
        yield table([("", "Mean", "Prompts", ""), *rows], "left", "right", "right", "left")


def _samples(summary: DiversitySummary, samples: SamplesSummary) -> Paragraphs:
    yield heading(summary.verdict.finding if summary.verdict else " ".join(words.overview(samples)))
    if changes := summary.comparison and words.changes(summary.comparison, summary.tolerance):
        header = "", "Baseline", "Current", "95% interval of change", ""
        compared = table([header, *map(_row, changes)], "left", "right", "right", "right", "left")
        yield Group(compared, *(f"{words.MEASURES[x]}: {words.EXPLAINED[x]}." for x in DECISIVE))
    else:
        rows = [(label, f"{mean:,.3f}", meaning) for label, meaning, mean in words.means(samples)]
        over = f"Over {counted(samples.prompts, 'prompt')}"
        yield table([(over, "Mean", ""), *rows], "left", "right", "left")
    if shown := summary.most_collapsed[:_PROMPTS_SHOWN]:
        yield Group(heading("The prompts that collapsed most"), *map(_case, shown))
    yield "\n".join(words.caveats(summary, samples))
    if not summary.verdict and not summary.total_variation.prompts:
        yield (
            "Next: Some prompts have only one good answer. To see whether training lost diversity, "
            "add --baseline FILE, with an earlier checkpoint's samples."
        )


def _row(change: words.Change) -> tuple[str, ...]:
    measure = change.measure
    bounds = "" if measure.lower is None else interval(measure.lower, measure.upper, "+.3f")
    return (
        change.label,
        f"{measure.baseline:,.3f}",
        f"{measure.current:,.3f}",
        bounds,
        change.reading,
    )


def _wording(answer: SampleClass) -> str:
    others = f" (1 of {answer.distinct} wordings)" * (answer.distinct > 1)
    return (readable(answer.text, _CHARACTERS_SHOWN - len(others)) or "(empty)") + others


def _case(case: CollapsedPrompt) -> Group:
    rows = []
    for side, shown in (("baseline", case.baseline), ("current", case.current)):
        if not shown:
            continue
        largest = shown.largest[:_CLASSES_SHOWN]
        lines = [(x.count, _wording(x)) for x in largest]
        if others := shown.count - sum(x.count for x in largest):
            lines.append((others, "(other answers)"))
        for number, (count, text) in enumerate(lines):
            label = side if case.baseline and not number else ""
            rows.append((f"  {label}", f"{count}×", text))
    name = readable(case.prompt or case.id or "(a prompt with no text)")
    return Group(Text(name), table(rows, "left", "right", "left"))
