"""An answer for a person: what was found, and then how the input was read."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from nashduel_service.cli.render import alignment, analysis
from nashduel_service.cli.render.steps import Invocation, after_analysis
from nashduel_service.cli.render.text import Paragraphs, plain_console, printable, table
from nashduel_service.errors import shorten
from nashduel_service.operations.common.answer import Answer
from nashduel_service.readers.layouts.roles import ROLES, plain
from nashduel_service.readers.sources import Source
from nashduel_service.report.labellers_findings import about_dropped
from nashduel_service.report.text import percent
from nashduel_service.schemas.analysis import AnalyzeSummary, VoteSummary

_FAULTS_SHOWN = 5
_IGNORED_LENGTH = 200
_FINDINGS = {
    "targets": alignment.targets,
    "samples": alignment.samples,
    "diversity": alignment.diversity,
}


def show(
    operation: str, answer: Answer, source: Source, flags: Mapping[str, Any] | None = None
) -> None:
    """`flags` are the running command's parameters, from which an analysis writes the next."""
    console = plain_console()
    if isinstance(answer.summary, AnalyzeSummary):
        steps = after_analysis(answer, source, Invocation(flags)) if flags else []
        found = analysis.analysis(answer, steps)
    else:
        found = _FINDINGS.get(operation, _totals)(answer)
    for paragraph in (*found, *alignment.learnt_prior(answer)):
        console.print(paragraph, crop=False)
        console.print()
    if votes := getattr(answer.summary, "votes", None):
        console.print(table(vote_rows(votes, source), "left", "right", "right"), "")
    for note in notes(answer, source):
        console.print(printable(note), soft_wrap=True)


def _totals(answer: Answer) -> Paragraphs:
    """For an operation with no summary of its own."""
    rows = [
        (
            name.replace("_", " ").capitalize(),
            f"{value:,}" if type(value) is int else f"{value:.4f}",
        )
        for name, value in answer.summary
        if isinstance(value, int | float)
    ]
    yield table(rows, "left", "right")
    yield "-o FILE or --json gives each prompt's result."


def how_read(source: Source) -> str:
    summary = source.summary
    roles = ", ".join(
        f"{role}={shorten(name)}"
        for role, names in summary.columns.items()
        for name in ([names] if isinstance(names, str) else names)
        if role in ROLES
    )
    read = f"Read {source.files:,} files" if source.files > 1 else "Read"
    unused = shorten(", ".join(summary.unused_columns), _IGNORED_LENGTH)
    ignored = f" Columns not used: {unused}." * bool(unused)
    return f"{read} as {source.layout}{f': {roles}' * bool(roles)}.{ignored}"


def notes(answer: Answer, source: Source) -> Iterable[str]:
    summary = answer.summary
    yield how_read(source)
    if source.columns and "prompt" not in source.columns:
        yield "All rows are one prompt. If a column names the prompts, add --column prompt=NAME."
    yield from about_dropped(summary.dropped_labellers)
    if summary.dropped_rows:
        yield f"Rows dropped, as self-comparisons or for having no value: {summary.dropped_rows:,}."
    if conventional := getattr(summary, "conventional", 0):
        yield f"Prompts whose unbeaten responses share by convention: {conventional:,}."
    if unconverged := getattr(summary, "unconverged", 0):
        yield f"Prompts with no votes or no certified answer (converged is false): {unconverged:,}."
    if summary.failed:
        yield f"Prompts left out, for errors: {summary.failed:,}."
        yield from (f"  {fault}" for fault in answer.faults[:_FAULTS_SHOWN])


_HOLDS_TEXTS = ("response", "answer", "completion", "text", "output")


def vote_rows(votes: VoteSummary, source: Source) -> Iterator[tuple[str, str, str]]:
    """Only the figures that mean something in the source's layout."""
    yield "Pairs compared", f"{votes.pairs:,}", ""
    if source.layout != "counts":
        yield _row("  with the same verdict more than once", votes.duplicated, votes.pairs)
    yield _row("  labelled both ways", votes.both_ways, votes.pairs)
    chosen = "chosen" in source.columns
    if votes.decisive:
        yield "Votes that are not ties", f"{votes.decisive:,.0f}", ""
    # Counts often list the better side first, and `chosen` always does.
    if votes.decisive and not chosen and source.layout != "counts":
        yield _row("  won by the first side", votes.first_wins, votes.decisive)
    header = plain(source.columns.get("chosen" if chosen else "a", ""))
    if votes.unequal_length and (header == "chosen" or any(w in header for w in _HOLDS_TEXTS)):
        yield _row("  between responses of unequal length", votes.unequal_length, votes.decisive)
        yield _row("    won by the longer", votes.longer_wins, votes.unequal_length)


def _row(label: str, part: float, whole: float) -> tuple[str, str, str]:
    return label, f"{part:,.0f}", percent(part / whole, 1) if whole else ""
