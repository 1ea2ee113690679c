"""A checkpoint's samples, and their comparison with a baseline's, for a person."""

from rich.console import Group
from rich.text import Text

from nashduel_service.cli.render.text import Paragraphs, heading, table
from nashduel_service.report import generations as words
from nashduel_service.report.text import counted, interval, readable
from nashduel_service.schemas.diversity import DiversitySummary
from nashduel_service.schemas.generations import CollapsedPrompt, SampleClass

_PROMPTS_SHOWN, _CLASSES_SHOWN, _CHARACTERS_SHOWN = 3, 3, 60


def generations(summary: DiversitySummary) -> Paragraphs:
    if not (samples := summary.samples):
        return
    yield heading(summary.verdict.finding if summary.verdict else words.overview(samples))
    if changes := summary.comparison and words.changes(summary.comparison, summary.tolerance):
        header = "", "Baseline", "Current", "95% interval of change", ""
        yield table([header, *map(_row, changes)], "left", "right", "right", "right", "left")
    else:
        rows = [(label, f"{mean:,.3f}") for label, _, mean in words.means(samples)]
        yield table(
            [(f"Over {counted(samples.prompts, 'prompt')}", "Mean"), *rows], "left", "right"
        )
    if shown := summary.most_collapsed[:_PROMPTS_SHOWN]:
        yield Group(heading("The prompts that collapsed most"), *map(_case, shown))
    yield "\n".join(words.caveats(summary))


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
