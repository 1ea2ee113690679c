"""What a plan asks for, what it is expected to buy, and what to do with its file."""

from pathlib import Path

from nashduel_service.cli.render.summary import how_read
from nashduel_service.cli.render.text import Paragraphs, heading, plain_console, printable, table
from nashduel_service.errors import shorten
from nashduel_service.planning import PlanAnswer
from nashduel_service.readers.sources import Source
from nashduel_service.report.labellers_findings import about_dropped
from nashduel_service.schemas.plans import MAX_VOTES_A_PROMPT, PlanSummary

_PAIRS_SHOWN, _CHARACTERS_SHOWN = 5, 24
_A_SMALL_GAIN = 0.005


def show_plan(answer: PlanAnswer, source: Source, output: Path | None) -> None:
    console = plain_console()
    for paragraph in _paragraphs(answer, source, output):
        console.print(paragraph, soft_wrap=isinstance(paragraph, str))


def _paragraphs(answer: PlanAnswer, source: Source, output: Path | None) -> Paragraphs:
    summary = answer.summary
    prompts = f"{summary.planned_prompts:,} of {_count(summary.prompts, 'prompt')}"
    yield heading(f"Planned {_count(summary.votes, 'vote')}, on {prompts}.")
    if summary.votes < summary.budget:
        yield (
            f"That is short of the budget of {summary.budget:,}. No labeller gets a pair twice, a "
            f"settled prompt gets no votes, and none gets over {MAX_VOTES_A_PROMPT:,} at once."
        )
    if summary.votes:
        yield from ("", *_forecast(summary), "")
        yield from _next_steps(answer, output)
    yield ""
    yield printable(how_read(source))
    yield from map(printable, about_dropped(answer.dropped_labellers))
    if source.columns and "prompt" not in source.columns:
        yield "All rows are one prompt. If a column names the prompts, add --column prompt=NAME."


def _forecast(summary: PlanSummary) -> Paragraphs:
    measures = (
        ("Prompts whose leader is truly the best", summary.right_winners, "{:.0%}"),
        ("Prompts with a clear winner", summary.clear_winners, "{:,.1f}"),
        ("Distance from the true target", summary.target_error, "{:.3f}"),
    )
    rows = [(label, *(form.format(x) for _, x in found)) for label, found, form in measures]
    header = "Expected", "Now", "With this plan", "With random pairs"
    yield table([header, *rows], "left", "right", "right", "right")
    if summary.clear_winners.planned < summary.clear_winners.now:
        yield "A winner that is only just clear can fall back below 90% as its votes come in."
    gains = (abs(x.planned - x.now) for x in (summary.right_winners, summary.target_error))
    if max(gains) < _A_SMALL_GAIN:
        each = round(summary.votes / summary.prompts, 3)
        yield (
            f"At {each:,g} votes a prompt, these averages hardly move. Where answers are still "
            "open, spend more, or plan for fewer prompts."
        )
    yield "The forecast assumes that new votes come from the same population as the old."


def _next_steps(answer: PlanAnswer, output: Path | None) -> Paragraphs:
    if not output:
        first = answer.pairs.select("prompt", "a", "b").head(_PAIRS_SHOWN)
        rows = ([printable(shorten(x, _CHARACTERS_SHOWN)) for x in row] for row in first.rows())
        yield table([first.columns, *rows], "left", "left", "left")
        yield "To write all of the pairs, add -o pairs.csv."
        return
    yield printable(f"Wrote {output}. Fill in each row's winner with left (a), right (b) or tie.")
    if "batch" in answer.pairs and (batches := answer.summary.most_repeats) > 1:
        yield (
            f"Some pairs repeat, so give each of the {batches:,} batches to a different person, "
            "or name your people with --labellers."
        )
    if "exclude" in answer.pairs:
        yield "The column exclude lists those who have voted on a pair, and must not get it again."
    yield "Then read it beside the same files. Several small rounds buy more than one large one."


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
