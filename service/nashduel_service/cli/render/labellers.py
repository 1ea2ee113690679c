"""What is known of the labellers, for a person."""

from collections.abc import Iterable, Sequence

from rich.table import Table

from nashduel_service.cli.render.summary import how_read
from nashduel_service.cli.render.text import Paragraphs, heading, plain_console, printable
from nashduel_service.errors import shorten
from nashduel_service.readers.sources import Source
from nashduel_service.report.findings import Finding
from nashduel_service.report.labellers_findings import FLAG_NAMES, of_crowd, of_judge
from nashduel_service.schemas.labellers import Labeller, Labellers

_LABELLERS_SHOWN, _PAIRS_SHOWN, _TEXT_LENGTH = 10, 5, 40
_TRAITS = {"skill": "Skill", "side_bias": "Side", "length_bias": "Length"}
_KEY = (
    "Skill is 1 if typical and 0 at chance. A bias is in log-odds, for the side shown first or for "
    "a text twice as long. ± is half of a 95% interval."
)


def show_labellers(answer: Labellers, source: Source) -> None:
    console = plain_console()
    for paragraph in (*_paragraphs(answer), *map(printable, answer.fit.notes)):
        console.print(paragraph, soft_wrap=not isinstance(paragraph, Table))
    console.print(printable(how_read(source)), soft_wrap=True)


def _paragraphs(answer: Labellers) -> Paragraphs:
    for judge in answer.judges:
        yield from _finding(of_judge(answer, judge))
        rows = [
            [x.prompt, x.preferred, x.other, f"{x.votes_for:,g}–{x.votes_against:,g}"]
            for x in judge.mistakes[:_PAIRS_SHOWN]
        ]
        yield from _table(["Most clearly wrong on", "People prefer", "It prefers"], ["Votes"], rows)
    yield from _finding(of_crowd(answer))

    rows = [
        [x.prompt, x.a, x.b, *(f"{preference:.0%}" for preference in x.preferences)]
        for x in answer.dividing_prompts[:_PAIRS_SHOWN]
    ]
    groups = [f"Group {index}" for index in range(len(answer.groups))]
    yield from _table(["Dividing prompt", "Preference for", "Over"], groups, rows)

    # The flagged come first, so a small crowd is shown whole, and a large one's flagged alone.
    small = len(answer.labellers) <= _LABELLERS_SHOWN
    shown = [x for x in answer.labellers[:_LABELLERS_SHOWN] if small or x.flags]
    if listed := [*(judge.as_labeller for judge in answer.judges), *shown]:
        yield from _roster(listed, len(answer.groups) > 1)
        yield _KEY
    if not small:
        yield f"-o OUT.csv lists all {len(answer.labellers):,} labellers."


def _finding(finding: Finding) -> Paragraphs:
    yield heading(printable(f"{finding.question} {finding.verdict}"))
    yield from map(printable, finding.reasons)
    yield ""


def _roster(labellers: list[Labeller], has_groups: bool) -> Paragraphs:
    measured = [name for name in _TRAITS if any(getattr(x, name) is not None for x in labellers)]

    def row(labeller: Labeller) -> list[str]:
        found = ", ".join(FLAG_NAMES[flag] for flag in labeller.flags) or labeller.status
        found += f", group {labeller.group}" * (has_groups and labeller.group is not None)
        agreement = "" if labeller.agreement is None else f"{labeller.agreement:.0%}"
        traits = (_trait(labeller, name) for name in measured)
        return [labeller.name, found, f"{labeller.votes:,}", agreement, *traits]

    numbers = ["Votes", "Agrees", *map(_TRAITS.__getitem__, measured)]
    yield from _table(["Labeller", "Finding"], numbers, list(map(row, labellers)))


def _trait(labeller: Labeller, name: str) -> str:
    value, lower, upper = (getattr(labeller, name + end) for end in ("", "_lower", "_upper"))
    return "" if value is None else f"{value:z.2f} ±{(upper - lower) / 2:.2f}"


def _table(texts: Iterable[str], numbers: Iterable[str], rows: Sequence[list[str]]) -> Paragraphs:
    """Columns of `texts` and then of `numbers`, or nothing if there are no rows."""
    table = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0))
    for header in texts:
        table.add_column(header, overflow="fold")
    for header in numbers:
        table.add_column(header, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(printable(shorten(cell, _TEXT_LENGTH)) for cell in row))
    yield from (table, "") if rows else ()
