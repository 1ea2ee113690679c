"""What is known of the labellers, for a person."""

from nashduel_service.cli.invocation import Invocation
from nashduel_service.cli.render.reading import how_read
from nashduel_service.cli.render.steps import after_labellers
from nashduel_service.cli.render.text import Paragraphs, finding, headed_table, show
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
    "a text twice as long."
)


def show_labellers(answer: Labellers, source: Source, ran: Invocation) -> None:
    saved = ran.wrote("To save every labeller's figures and 95% intervals, add -o FILE.")
    notes = [*answer.fit.notes, how_read(source), *saved]
    show(_paragraphs(answer, after_labellers(answer, ran)), notes)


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

    # A small crowd is shown whole. Of a large one, only those who need a look, the worst first.
    small = len(answer.labellers) <= _LABELLERS_SHOWN
    shown = [x for x in answer.labellers if small or x.flags or x.spared]
    shown.sort(key=lambda x: (not x.flags, x.status != "unexplained"))
    if listed := [*(judge.as_labeller for judge in answer.judges), *shown[:_LABELLERS_SHOWN]]:
        yield from _roster(listed, len(answer.groups) > 1)


def _pair(prompt: str, *responses: str) -> list[str]:
    return [shorten(prompt, _TEXT_LENGTH), *abridge(responses, _TEXT_LENGTH)]


def _roster(labellers: list[Labeller], has_groups: bool) -> Paragraphs:
    measured = [name for name in _TRAITS if any(getattr(x, name) is not None for x in labellers)]
    # With all three traits, their intervals would not fit in 80 columns.
    intervals = len(measured) < len(_TRAITS)

    def row(labeller: Labeller) -> list[str]:
        found = ", ".join(FLAG_NAMES[flag] for flag in labeller.flags) or labeller.status
        if labeller.spared and labeller.status != "unexplained":
            found = "may be a taste"
        found += f", group {labeller.group}" * (has_groups and labeller.group is not None)
        traits = (_trait(labeller, name, intervals) for name in measured)
        return [shorten(labeller.name), found, f"{labeller.votes:,}", *traits]

    numbers = ["Votes", *map(_TRAITS.__getitem__, measured)]
    yield from _table(["Labeller", "Finding"], numbers, list(map(row, labellers)))
    yield _KEY + " Intervals are 95%." * intervals


def _trait(labeller: Labeller, name: str, with_interval: bool) -> str:
    value, lower, upper = (getattr(labeller, name + end) for end in ("", "_lower", "_upper"))
    if value is None:
        return ""
    return f"{value:z.1f} ({lower:z.1f}, {upper:z.1f})" if with_interval else f"{value:z.1f}"


def _table(texts: list[str], numbers: list[str], rows: list[list[str]]) -> Paragraphs:
    if rows:
        yield headed_table(texts + numbers, rows, texts)
