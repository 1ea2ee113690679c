"""A leaderboard for a person."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from rich.console import Group

from nashduel_service.cli.invocation import Invocation
from nashduel_service.cli.render.reading import about_dropped, how_read
from nashduel_service.cli.render.steps import after_leaderboard
from nashduel_service.cli.render.text import (
    Paragraphs,
    finding,
    headed_table,
    heading,
    plain_console,
    printable,
    show,
)
from nashduel_service.errors import shorten
from nashduel_service.readers.sources import Source
from nashduel_service.report.findings.leaderboard import of_leaderboard
from nashduel_service.report.rows import LOTTERY_KEY, RANGE_KEY, Rating, leading_rows
from nashduel_service.report.text import abridge, counted, interval, number
from nashduel_service.schemas.leaderboard import Coefficient, Item, Leaderboard

_RATING_HEADERS = ("Rating", "95% interval", "Nash\nshare", "Support", "Votes")
_ITEM_HEADERS = ("Rank", "Rank\nrange", "Name", *_RATING_HEADERS)
_COEFFICIENT_HEADERS = ("Name", "Log-odds", "Standard error", "95% interval")
_NAME_LENGTH = 60


def show_leaderboard(board: Leaderboard, source: Source, ran: Invocation) -> None:
    show(
        _paragraphs(board, source, ran),
        [*board.fit.notes, *how_ranked(board, source), *ran.wrote()],
    )


def _paragraphs(board: Leaderboard, source: Source, ran: Invocation) -> Paragraphs:
    names = [item.name for item in board.items]
    labels = dict(zip(names, map(printable, abridge(names, _NAME_LENGTH)), strict=True))
    steps = after_leaderboard(board, source, ran)
    yield from finding(of_leaderboard(board, labels.__getitem__), steps)
    # On a screen, a long table would push the finding out of sight.
    shown = board.items[: leading_rows(board.items)] if plain_console().is_terminal else board.items
    for component, items in groupby(shown, attrgetter("component")):
        rated = headed_table(_ITEM_HEADERS, (_item(x, labels[x.name]) for x in items), {"Name"}, 1)
        yield Group(heading(f"Component {component}"), rated) if board.fit.components > 1 else rated
    if rest := len(board.items) - len(shown):
        yield f"{counted(rest, 'more item')}: add -o FILE, or pipe this into less."
    if coefficients := [*board.covariates, *filter(None, [board.fit.log_tie])]:
        yield headed_table(_COEFFICIENT_HEADERS, map(_coefficient, coefficients), {"Name"}, 1)
    if board.items:
        yield f"{RANGE_KEY} {LOTTERY_KEY}"
    if board.items and source.layout == "votes" and not ran.flags["covariate"]:
        yield (
            "An item may lead only because its responses are longer. To take that out, add "
            "--covariate length=A/B, where columns A and B hold each side's text or its length."
        )


def _item(item: Item, label: str) -> tuple[str, ...]:
    rank, rank_range, *rest = Rating.of(item)
    return rank, rank_range, label, *rest


def _coefficient(found: Coefficient) -> tuple[str, ...]:
    name = shorten(found.name)
    if found.stderr is None or found.coefficient is None:
        return name, "undetermined", "", ""
    ends = interval(found.lower, found.upper, ".3g")
    return name, number(found.coefficient), number(found.stderr), ends


def how_ranked(board: Leaderboard, source: Source) -> Iterator[str]:
    fit = board.fit
    if board.items:
        clustered = fit.clustered_by != "vote" and fit.intervals != "model"
        clusters = f", from {fit.clusters:,.0f} clusters ({shorten(fit.clustered_by)})" * clustered
        yield f"{fit.votes:,.0f} votes or rankings. Intervals: {fit.intervals}{clusters}."
    yield from about_dropped(board.dropped_labellers, fit.dropped_rows)
    yield how_read(source)
