"""What terminal summaries are made of: findings, tables, and users' text made safe to print."""

from collections.abc import Container, Iterable, Iterator
from typing import TYPE_CHECKING

from rich.console import Console, Group, JustifyMethod, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from nashduel_service.errors import shorten

if TYPE_CHECKING:
    from nashduel_service.report.findings import Finding, Step

Paragraphs = Iterator[RenderableType]

_RESPONSES_SHOWN = 5
_NAME_LENGTH = 30


def plain_console() -> Console:
    """Standard output, on which no user's text is taken for markup."""
    return Console(markup=False, emoji=False, highlight=False)


def show(paragraphs: Iterable[RenderableType], notes: Iterable[str] = ()) -> None:
    """Print a summary: its paragraphs with blank lines between them, and then a line a note."""
    console, notes = plain_console(), list(notes)
    for number, paragraph in enumerate([*paragraphs, *[lines(*notes)] * bool(notes)]):
        if number:
            console.print()
        console.print(paragraph, crop=False)


def heading(text: str) -> Text:
    return Text(text, style="bold")


def lines(*texts: str) -> Segments:
    """Lines that are never wrapped, so that a command or a path in them can be copied."""
    return Segments(Segment(f"{printable(text)}\n") for text in texts)


def finding(found: "Finding", steps: Iterable["Step"] = ()) -> Paragraphs:
    """The verdict, its reasons, and what to run next. Users' text must be printable already."""
    yield Group(found.question, heading(found.verdict))
    if found.reasons:
        yield Group(*found.reasons)
    yield from next_steps(steps)


def next_steps(steps: Iterable["Step"]) -> Paragraphs:
    for number, step in enumerate(steps):
        yield Group(
            f"{'Also' if number else 'Next'}: {step.why}", lines(f"  {' '.join(step.words)}")
        )


def table(rows: Iterable[Iterable[RenderableType]], *sides: JustifyMethod) -> Table:
    grid = Table.grid(padding=(0, 2))
    for side in sides:
        grid.add_column(justify=side)
    for row in rows:
        grid.add_row(*row)
    return grid


def headed_table(
    headers: Iterable[str], rows: Iterable[Iterable[str]], texts: Container[str], gap: int = 2
) -> Table:
    """A table of numbers, apart from the columns named in `texts`, which alone may wrap."""
    grid = Table(box=None, pad_edge=False, padding=(0, gap, 0, 0))
    for header in headers:
        if header in texts:
            grid.add_column(header, overflow="fold")
        else:
            grid.add_column(header, justify="right", no_wrap=True)
    for row in rows:
        grid.add_row(*map(printable, row))
    return grid


def largest(amounts: Iterable[tuple[str, float]], form: str) -> str:
    """The first few names by their amounts.

    >>> largest([("coffee", 0.4), ("tea", 0.6)], "{:.0%}")
    'tea 60%, coffee 40%'
    """
    ordered = sorted(amounts, key=lambda pair: -pair[1])
    shown = [
        f"{printable(shorten(name, _NAME_LENGTH))} {form.format(amount)}"
        for name, amount in ordered[:_RESPONSES_SHOWN]
    ]
    return ", ".join(shown + ["…"] * (len(ordered) > _RESPONSES_SHOWN))


def printable(text: str) -> str:
    """`text` with control characters written out, so that they cannot act on the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
