"""What is known of the labellers, for a person."""

from collections.abc import Iterable, Sequence

from rich.table import Table

from nashduel_service.cli.render.reading import how_read
from nashduel_service.cli.render.steps import Invocation, after_labellers
from nashduel_service.cli.render.text import Paragraphs, finding, printable, show
from nashduel_service.errors import shorten
from nashduel_service.readers.sources import Source
from nashduel_service.report.findings import Step
from nashduel_service.report.findings.labellers import FLAG_NAMES, of_crowd, of_judge
from nashduel_service.report.text import abridge, percent
from nashduel_service.schemas.labellers import Labeller, Labellers

_LABELLERS_SHOWN, _PAIRS_SHOWN, _TEXT_LENGTH = 10, 5, 40
_TRAITS = {"skill": "Skill", "side_bias": "Side bias", "length_bias": "Length bias"}
_KEY = (
    "Skill is 1 if typical and 0 at chance. A bias is in log-odds, for the side shown first or for "
    "a text twice as long. Intervals are 95%."
)


def show_labellers(answer: Labellers, source: Source, ran: Invocation) -> None:
    show(_paragraphs(answer, after_labellers(answer, ran)), [*answer.fit.notes, how_read(source)])


def _paragraphs(answer: Labellers, steps: list[Step]) -> Paragraphs:
    for judge in answer.judges:
        yield from finding(of_judge(answer, judge))
        rows = [
            [*_pair(x.prompt, x.preferred, x.other), f"{x.votes_for:,g}–{x.votes_against:,g}"]
            for x in judge.mistakes[:_PAIRS_SHOWN]
        ]
        yield from _table(
            ["The judge is most clearly wrong on", "People prefer", "It prefers"], ["Votes"], rows
        )
    yield from finding(of_crowd(answer), steps)

    rows = [
        [*_pair(x.prompt, x.a, x.b), *map(percent, x.preferences)]
        for x in answer.dividing_prompts[:_PAIRS_SHOWN]
    ]
    groups = [f"Group {index}" for index in range(len(answer.groups))]
    yield from _table(["The groups differ most on", "Preference for", "Over"], groups, rows)

    # The flagged come first, so a small crowd is shown whole, and of a large one only them.
    small = len(answer.labellers) <= _LABELLERS_SHOWN
    shown = [x for x in answer.labellers[:_LABELLERS_SHOWN] if small or x.flags or x.spared]
    rest = "" if small else f"Add -o FILE for all {len(answer.labellers):,} labellers."
    if listed := [*(judge.as_labeller for judge in answer.judges), *shown]:
        yield from _roster(listed, len(answer.groups) > 1)
        yield f"{_KEY} {rest}".rstrip()
    else:
        yield rest


def _pair(prompt: str, *responses: str) -> list[str]:
    return [shorten(prompt, _TEXT_LENGTH), *abridge(responses, _TEXT_LENGTH)]


def _roster(labellers: list[Labeller], has_groups: bool) -> Paragraphs:
    measured = [name for name in _TRAITS if any(getattr(x, name) is not None for x in labellers)]

    def row(labeller: Labeller) -> list[str]:
        found = ", ".join(FLAG_NAMES[flag] for flag in labeller.flags) or labeller.status
        found += "".join(f", {FLAG_NAMES[x]} or a taste" for x in labeller.spared if x != "random")
        found += f", group {labeller.group}" * (has_groups and labeller.group is not None)
        traits = (_trait(labeller, name) for name in measured)
        return [shorten(labeller.name), found, f"{labeller.votes:,}", *traits]

    numbers = ["Votes", *map(_TRAITS.__getitem__, measured)]
    yield from _table(["Labeller", "Finding"], numbers, list(map(row, labellers)))


def _trait(labeller: Labeller, name: str) -> str:
    value, lower, upper = (getattr(labeller, name + end) for end in ("", "_lower", "_upper"))
    return "" if value is None else f"{value:z.1f} ({lower:z.1f}, {upper:z.1f})"


def _table(texts: Iterable[str], numbers: Iterable[str], rows: Sequence[list[str]]) -> Paragraphs:
    """Columns of `texts` and then of `numbers`, or nothing if there are no rows."""
    table = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0))
    for header in texts:
        table.add_column(header, overflow="fold")
    for header in numbers:
        table.add_column(header, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(printable, row))
    if rows:
        yield table
