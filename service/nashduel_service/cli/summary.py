"""The summary of an analysis, for a person."""

from collections.abc import Iterable

from rich.console import Console, JustifyMethod
from rich.table import Table

from nashduel_service.cli.terminal import printable
from nashduel_service.data.files.sources import Source
from nashduel_service.errors import shorten
from nashduel_service.operations.analyze import AnalyzeSummary
from nashduel_service.operations.answer import Answer

_FAULTS_SHOWN = 5


def show_analysis(answer: Answer, source: Source) -> None:
    summary = answer.summary
    assert isinstance(summary, AnalyzeSummary)
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(summary.finding, style="bold")
    if summary.prompts:
        console.print("", _table(_counts(summary), "left", "right", "right"))
    if summary.worst:
        console.print("\nWorst fitted, by misspecification", style="bold")
        console.print(_table(_worst(summary), "left", "right"))
    console.print()
    for note in _notes(answer, summary, source):
        console.print(printable(note), soft_wrap=True)


def _counts(summary: AnalyzeSummary) -> Iterable[tuple[str, ...]]:
    yield "Prompts", f"{summary.prompts:,}", ""
    counts = {
        "Could show a cycle": summary.could_show_cycle,
        "Could show a disagreement": summary.could_disagree,
        "With a cycle": summary.with_cycle,
        "With a winner": summary.with_winner,
        "  that is not the Bradley–Terry favourite": summary.favourite_differs,
        "Without a winner": summary.prompts - summary.with_winner,
        "  because of a cycle at the top": summary.no_winner_cycle,
        "  because of a tie": summary.no_winner_tie,
        "  because of pairs never compared": summary.no_winner_gap,
        "With a Bradley–Terry estimate": summary.identified,
    }
    for label, count in counts.items():
        yield label, f"{count:,}", f"{count / summary.prompts:.1%}"
    if summary.could_disagree:
        yield "Mean misspecification, in nats", f"{summary.mean_misspecification:.4f}", ""


def _worst(summary: AnalyzeSummary) -> Iterable[tuple[str, ...]]:
    for misfit in summary.worst:
        name = f"prompts[{misfit.prompt}]" if misfit.id is None else shorten(misfit.id)
        yield printable(name), f"{misfit.misspecification:.4f}"


def _notes(answer: Answer, summary: AnalyzeSummary, source: Source) -> Iterable[str]:
    roles = ", ".join(f"{role}={shorten(name)}" for role, name in source.columns.items())
    yield f"Read as {source.layout}: {roles}." if roles else f"Read as {source.layout}."
    if roles and "prompt" not in source.columns:
        yield "All rows are one prompt. If a column names the prompts, add --column prompt=NAME."
    if summary.dropped_rows:
        yield f"Rows dropped, as self-comparisons or for having no value: {summary.dropped_rows:,}."
    if summary.unconverged:
        yield f"Prompts with an uncertified answer (converged is false): {summary.unconverged:,}."
    if summary.failed:
        yield f"Prompts left out, for errors: {summary.failed:,}."
        yield from (f"  {fault}" for fault in answer.faults[:_FAULTS_SHOWN])


def _table(rows: Iterable[tuple[str, ...]], *sides: JustifyMethod) -> Table:
    table = Table.grid(padding=(0, 2))
    for side in sides:
        table.add_column(justify=side)
    for row in rows:
        table.add_row(*row)
    return table
