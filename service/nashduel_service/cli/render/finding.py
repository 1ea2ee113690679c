"""A finding in the terminal: the verdict, its reasons, and what to run next."""

from rich.console import Group
from rich.segment import Segment, Segments

from nashduel_service.cli.render.text import Paragraphs, heading
from nashduel_service.report.findings import Finding


def finding(found: Finding) -> Paragraphs:
    """Users' text in `found` must be printable already."""
    yield Group(found.question, heading(found.verdict))
    if found.reasons:
        yield Group(*found.reasons)
    for number, step in enumerate(found.steps):
        # A segment is never wrapped, so the command can be copied.
        yield Group(
            f"{'Also' if number else 'Next'}: {step.why}",
            Segments([Segment(f"  {' '.join(step.words)}\n")]),
        )
