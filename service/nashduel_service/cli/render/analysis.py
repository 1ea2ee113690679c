"""An analysis, for a person."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Group

from nashduel_service.cli.render.reading import vote_rows
from nashduel_service.cli.render.steps import Run, after_analysis
from nashduel_service.cli.render.text import Paragraphs, finding, heading, largest, printable, table
from nashduel_service.errors import shorten
from nashduel_service.report import rows
from nashduel_service.report.findings.analysis import of_analysis
from nashduel_service.report.text import abridge, counted, nats
from nashduel_service.schemas.analysis import AnalyzeSummary, TournamentSummary
from nashduel_service.schemas.estimates import CLEAR_WINNER, UncertaintySummary

_ID_LENGTH = 60
_NAMES_SHOWN = 8
_MAY_BE_CHANCE = "Few votes and many responses inflate a misfit, so a large one can be chance."


def analysis(summary: AnalyzeSummary, run: Run) -> Paragraphs:
    yield from finding(of_analysis(summary), after_analysis(summary, run))
    if summary.prompts == 1 and not summary.failed:
        yield table(_one_prompt(run.answer.results.row(0, named=True)), "left", "left")
    yield from prompt_counts(summary)
    if summary.uncertainty:
        yield from how_sure(summary.uncertainty)
    elif summary.with_winner:
        yield (
            "A winner beats every other response in the votes as cast. "
            "To see which prompts have enough votes to be sure of, add --uncertainty."
        )
    if (test := summary.misfit) and test.p_value is not None and not summary.inconclusive:
        compared = [("", "Observed", "Chance alone"), *(x[:3] for x in rows.beside_chance(test))]
        yield Group(table(compared, "left", "right", "right"), rows.tested(test))
    if summary.worst and summary.prompts > 1:
        names = [f"prompts[{x.prompt}]" if x.id is None else x.id for x in summary.worst]
        misfits = (nats(x.misspecification) for x in summary.worst)
        worst = zip(map(printable, abridge(names, _ID_LENGTH)), misfits, strict=True)
        title = heading("The prompts with the most misfit, in nats")
        where = "The report" if run.ran.flags.get("report") else "--report"
        note = f"{_MAY_BE_CHANCE} {where} shows each prompt's votes, and marks a real misfit."
        yield Group(title, table(worst, "left", "right"), note)
    if summary.votes:
        yield table(vote_rows(summary.votes, run.source), "left", "right", "right")


def prompt_counts(summary: TournamentSummary) -> Paragraphs:
    if summary.prompts:
        counts = (row.cells for row in rows.counts(summary))
        yield table([("Prompts", f"{summary.prompts:,}", ""), *counts], "left", "right", "right")


def how_sure(sure: UncertaintySummary) -> Paragraphs:
    if total := sure.clear_winner + sure.near_tie + sure.need_votes:
        counts = {
            f"Have a clear favourite (at least {CLEAR_WINNER:.0%} sure)": sure.clear_winner,
            "Are well measured, and too close to call": sure.near_tie,
            "Need more votes": sure.need_votes,
        }
        cells = [(label, f"{count:,}", f"{count / total:.1%}") for label, count in counts.items()]
        title = heading(f"Of {counted(total, 'prompt')} given as votes")
        yield Group(title, table(cells, "left", "right", "right"), rows.FAVOURITE)


def _one_prompt(result: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    tournament, names = result["tournament"], result["responses"]
    if result["id"] is not None:
        yield "Prompt", printable(shorten(result["id"]))
    yield "Responses", f"{len(names):,}, with {result['coverage']:.0%} of their pairs compared"
    if (winner := tournament["condorcet_winner"]) is not None:
        yield "Winner", printable(shorten(winner))
    if cycle := tournament["cycle"]:
        ring = [printable(shorten(name)) for name in [*cycle, cycle[0]][:_NAMES_SHOWN]]
        yield "A cycle", " beats ".join(ring + ["…"] * (len(cycle) >= _NAMES_SHOWN))
    policies = {"Nash policy": result["nash"]["policy"], "Matching target": result["target"]}
    for label, policy in policies.items():
        shares = ((name, p) for name, p in zip(names, policy, strict=True) if p and p > 5e-4)
        yield label, largest(shares, "{:.1%}")
