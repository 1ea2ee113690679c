"""What a plan asks for, what it is expected to buy, and what to do with its file."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Group

from nashduel_service.cli.render.reading import about_dropped, about_prompt_column, how_read
from nashduel_service.cli.render.text import (
    Paragraphs,
    heading,
    lines,
    printable,
    show,
    table,
)
from nashduel_service.errors import shorten
from nashduel_service.planning import PlanAnswer
from nashduel_service.readers.sources import Source
from nashduel_service.report.text import counted
from nashduel_service.schemas.estimates import CLEAR_WINNER
from nashduel_service.schemas.plans import MAX_VOTES_A_PROMPT, PlanSummary

_PAIRS_SHOWN, _CHARACTERS_SHOWN = 5, 24
_FEW_MORE_RIGHT, _LITTLE_LESS_ERROR = 0.02, 0.005


def show_plan(answer: PlanAnswer, source: Source, output: Path | None) -> None:
    dropped = about_dropped(answer.dropped_labellers)
    show(_paragraphs(answer, output), [how_read(source), *dropped, *about_prompt_column(source)])


def _paragraphs(answer: PlanAnswer, output: Path | None) -> Paragraphs:
    summary = answer.summary
    prompts = f"{summary.planned_prompts:,} of {counted(summary.prompts, 'prompt')}"
    yield heading(f"Planned {counted(summary.votes, 'vote')}, on {prompts}.")
    if summary.votes < summary.budget:
        yield (
            f"That is short of the budget of {summary.budget:,}. No labeller gets a pair twice, a "
            f"settled prompt gets no votes, and none gets over {MAX_VOTES_A_PROMPT:,} at once."
        )
    if not summary.votes:
        return
    yield Group(*_forecast(summary))
    if output:
        yield lines(*_instructions(answer, output))
    else:
        first = answer.pairs.select("prompt", "a", "b").head(_PAIRS_SHOWN)
        rows = ([printable(shorten(x, _CHARACTERS_SHOWN)) for x in row] for row in first.rows())
        yield table([first.columns, *rows], "left", "left", "left")
        yield "Next: To write all of the pairs, add -o pairs.csv."


def _forecast(summary: PlanSummary) -> Paragraphs:
    measures = (
        ("Prompts whose top response is right", summary.right_winners, "{:.0%}"),
        (
            f"Prompts with a clear favourite ({CLEAR_WINNER:.0%} sure)",
            summary.clear_winners,
            "{:,.1f}",
        ),
        ("Total variation to the true target", summary.target_error, "{:.3f}"),
    )
    rows = [(label, *(form.format(x) for _, x in found)) for label, found, form in measures]
    header = "Expected", "Now", "With this plan", "With random pairs"
    yield table([header, *rows], "left", "right", "right", "right")
    if summary.clear_winners.planned < summary.clear_winners.now:
        yield "A favourite that is only just clear can stop being so as its votes come in."
    elif summary.clear_winners.planned < summary.clear_winners.random:
        yield "Random pairs make more favourites clear, since the plan spends on the closest calls."
    right, error = (abs(x.planned - x.now) for x in (summary.right_winners, summary.target_error))
    if right < _FEW_MORE_RIGHT and error < _LITTLE_LESS_ERROR:
        each = round(summary.votes / summary.prompts, 3)
        yield (
            f"At {each:,g} votes a prompt, these averages hardly move. Where answers are still "
            "open, spend more, or plan for fewer prompts."
        )
    yield "The forecast assumes that new votes come from the same population as the old."


def _instructions(answer: PlanAnswer, output: Path) -> Iterator[str]:
    yield f"Wrote {output}."
    yield "Next: Fill in each row's winner with left (a), right (b) or tie."
    if "batch" in answer.pairs and (batches := answer.summary.most_repeats) > 1:
        yield (
            f"Some pairs repeat, so give each of the {batches:,} batches to a different person, "
            "or name your people with --labellers."
        )
    if "exclude" in answer.pairs:
        yield "The column exclude lists those who have voted on a pair, and must not get it again."
    yield f"Then add {output} to the files that you give to plan, or to any other command."
    yield "Several small rounds gain more than one large one."
