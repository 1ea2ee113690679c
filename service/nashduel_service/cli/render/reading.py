"""The notes that end a summary or a report: how the input was read, and what was used."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nashduel_service.cli.render.text import largest
from nashduel_service.errors import Fault, quote, shorten
from nashduel_service.readers.layouts.roles import ROLES, plain
from nashduel_service.readers.sources import Source
from nashduel_service.report.text import counted, percent, readable, some_of
from nashduel_service.schemas.alignment import ObjectiveSummary
from nashduel_service.schemas.analysis import VoteSummary
from nashduel_service.schemas.results import Summary

NAME_THE_PROMPTS = "If a column names the prompts, add --column prompt=NAME."
CYCLES_BY_CHANCE = (
    "A cycle that its votes could give by chance is smoothed away, and the Nash policy then picks "
    "one response. To keep every cycle, add --estimate observed; for more variety, --tau 0.1."
)

_FAULTS_SHOWN = 5
_LABELLERS_SHOWN = 20
_UNUSED_LENGTH = 200
_HOLDS_TEXTS = ("response", "answer", "completion", "text", "output")
_TARGETS = {
    "preference_matching": "preference matching: a 60/40 split stays 60/40",
    "conditional": "preference matching, among the responses that are likely under the reference",
    "pmo": "PMO: the reward plus an entropy bonus, less a KL penalty towards the reference",
    "rlhf": "RLHF: the highest reward, less a KL penalty towards the reference",
    "psi_po": "ΨPO: the highest win rate against the reference, less a KL penalty",
    "nash": "the Nash policy, which no response beats on average, allowing for any --tau or --psi",
}


def notes(summary: Summary, faults: Sequence[Fault], source: Source) -> Iterator[str]:
    """All the notes of an operation that has a result for each prompt."""
    yield how_read(source)
    yield from about_prompt_column(source)
    yield from about_dropped(summary.dropped_labellers, summary.dropped_rows)
    if conventional := getattr(summary, "conventional", 0):
        yield (
            f"In {counted(conventional, 'prompt')}, no vote compares the unbeaten responses, so "
            "they share the target by convention."
        )
    if unconverged := getattr(summary, "unconverged", 0):
        yield f"Prompts with no votes or no certified answer (converged is false): {unconverged:,}."
    if source.judge is not None:
        yield f"Responses were judged by {quote(source.judge)}, in place of any votes."
    if summary.failed:
        yield f"Prompts left out, for errors: {summary.failed:,}."
        yield from (f"  {fault}" for fault in faults[:_FAULTS_SHOWN])


def how_read(source: Source) -> str:
    summary = source.summary
    roles = ", ".join(
        f"{role}={shorten(name)}"
        for role, names in summary.columns.items()
        for name in ([names] if isinstance(names, str) else names)
        if role in ROLES
    )
    read = f"Read {source.files:,} files" if source.files > 1 else "Read"
    unused = shorten(", ".join(summary.unused_columns), _UNUSED_LENGTH)
    ignored = f" Columns not used: {unused}." * bool(unused)
    return f"{read} as {source.layout}{f': {roles}' * bool(roles)}.{ignored}"


def about_prompt_column(source: Source) -> Iterator[str]:
    if source.columns and "prompt" not in source.columns:
        yield f"All rows are one prompt. {NAME_THE_PROMPTS}"


def about_dropped(labellers: list[str] | None, rows: int = 0) -> Iterator[str]:
    """`labellers` are those whom `drop_flagged` left out, or None without that option."""
    if labellers:
        shown = some_of(list(map(readable, labellers)), _LABELLERS_SHOWN)
        yield f"Left out {counted(len(labellers), 'flagged labeller')}: {shown}."
    elif labellers is not None:
        yield "No labeller is flagged, so none was left out."
    if rows:
        yield f"Rows dropped, as self-comparisons or for having no value: {rows:,}."


def about_target(summary: ObjectiveSummary, objective: str | None) -> str:
    """Which objective the targets are those of, and what they were computed from."""
    basis = "the preferences"
    if summary.from_rewards:
        basis = "the given rewards"
    if 0 < summary.from_rewards < summary.prompts:
        basis += f" in {counted(summary.from_rewards, 'prompt')}, and the preferences in the rest"
    return (
        f"A target is each response's share once training ends. These come from {basis}. "
        f"The objective is {_TARGETS[objective or 'preference_matching']}."
    )


def shrinks_votes(option: Callable[[str], Any]) -> bool:
    """Whether a run took the posterior. `option` gives a flag's value, or None if it was unset."""
    return option("estimate") != "observed" and option("prior") is None


def smooths_cycles(option: Callable[[str], Any]) -> bool:
    """Whether `CYCLES_BY_CHANCE` holds for the run's targets from votes."""
    return shrinks_votes(option) and option("objective") == "nash" and not option("tau")


def about_prior(summary: Summary) -> Iterator[str]:
    """What `learn_prior` chose, if it was given."""
    if prior := getattr(summary, "prior", None):
        means = "No names recur and predict the votes."
        if prior.means:
            strongest = largest(prior.means.items(), "{:+.2f}")
            means = f"Means for {len(prior.means):,} names, all in --json: {strongest}"
        spread = f"The learnt spread is {prior.spread:.2f}."
        if prior.spread == 1:
            spread = "The votes gave no reason to change the spread from 1."
        yield f"{spread} {means}"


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
