"""The summary of each operation that has a result for each prompt.

It opens with what was found, shows the first results, and says what to do next.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rich.console import Group

from nashduel_service.cli.invocation import Invocation
from nashduel_service.cli.render import analysis, diversity, steps
from nashduel_service.cli.render.reading import (
    CYCLES_BY_CHANCE,
    about_prior,
    about_target,
    notes,
    shrinks_votes,
    smooths_cycles,
)
from nashduel_service.cli.render.steps import Run
from nashduel_service.cli.render.text import (
    Paragraphs,
    heading,
    largest,
    next_steps,
    printable,
    show,
    table,
)
from nashduel_service.errors import shorten
from nashduel_service.operations.common.answer import Answer
from nashduel_service.readers.sources import Source
from nashduel_service.report.findings.analysis import about_cycles
from nashduel_service.report.text import counted, nats
from nashduel_service.schemas.alignment import ObjectiveSummary, RewardSummary, TargetSummary
from nashduel_service.schemas.analysis import (
    BradleyTerrySummary,
    NashSummary,
    PreferenceSummary,
    TournamentSummary,
)
from nashduel_service.schemas.results import Summary

Result = Mapping[str, Any]

_PROMPTS_SHOWN = 5
_NO_ANSWER = "no answer"
_TRAINER_SETTINGS = {
    "preference_matching": "Set your trainer's KL coefficient to 0",
    "nash_rs": "Set your trainer's KL coefficient to 1",
    "win_rate": "Without a KL penalty, a 60/40 split ends at 100/0. Set one in your trainer",
}


def show_answer(operation: str, answer: Answer, source: Source, ran: Invocation) -> None:
    summary = answer.summary
    paragraphs = _SUMMARIES.get(operation, _totals)(summary, Run(answer, source, ran))
    saved = ran.wrote("To save every prompt's result, add -o FILE.")
    show([*paragraphs, *about_prior(summary)], [*notes(summary, answer.faults, source), *saved])


def _tournaments(summary: TournamentSummary, run: Run) -> Paragraphs:
    yield _opening(
        f"Found a winner in {summary.with_winner:,} of {counted(summary.prompts, 'prompt')}, "
        f"and a cycle in {summary.with_cycle:,}.",
        "A winner beats every other response in the votes as cast.",
        about_cycles(summary),
    )
    if summary.with_cycle:
        why = "Few votes give cycles by chance. Test whether they rule out a reward model."
        yield from next_steps(steps.misfit_test(run.ran, why))
    yield from analysis.prompt_counts(summary)


def _nash(summary: NashSummary, run: Run) -> Paragraphs:
    meaning = "It is the mixture of responses that no response beats on average"
    if run.option("psi") not in (None, "identity"):
        meaning += ", by the payoff --psi"
    if run.option("tau"):
        meaning += ", once straying from the reference policy is penalised"
    several = f"In {counted(summary.not_unique, 'prompt')}, other mixtures are as good."
    yield _opening(
        f"Found the Nash policy of {_solved(summary, summary.unconverged)}.",
        f"{meaning}.",
        *[several] * bool(summary.not_unique),
    )
    yield from _preview(
        run.answer, lambda x: _shares(x, x["nash"]["policy"]) if x["nash"]["converged"] else None
    )


def _bradley_terry(summary: BradleyTerrySummary, run: Run) -> Paragraphs:

    def rewards(result: Result) -> str | None:
        fit = result["bradley_terry"]
        return _rewards_of(result, fit["rewards"]) if fit["converged"] else None

    reasons = ["A reward that is 1 higher predicts 73% of a pair's votes."]
    if summary.mean_misspecification is not None:
        reasons.append(
            "The misfit, or how far the votes lie from the best reward model, is "
            f"{nats(summary.mean_misspecification)} nats on average. Few votes give some by chance."
        )
    if unidentified := summary.prompts - summary.identified:
        reasons.append(
            f"In {counted(unidentified, 'prompt')} the votes alone cannot fix the rewards, as when "
            "a response never lost, so the prior or a convention decides them."
        )
    yield _opening(f"Fitted the rewards of {_solved(summary, summary.unconverged)}.", *reasons)
    yield from _preview(run.answer, rewards)
    if summary.could_show_cycle:
        yield from next_steps(steps.misfit_test(run.ran))


def _targets(summary: TargetSummary, run: Run) -> Paragraphs:
    found = f"Found the target of {_solved(summary, summary.unconverged)}"
    if unsure := summary.uncertainty.need_votes:
        found += f", but {unsure:,} {'needs' if unsure == 1 else 'need'} more votes"
    yield _opening(f"{found}.", about_target(summary, run.option("objective")))
    yield from _preview(run.answer, lambda x: _shares(x, x["target"]) if x["converged"] else None)
    yield from analysis.how_sure(summary.uncertainty)
    if unsure and smooths_cycles(run.option):
        yield CYCLES_BY_CHANCE
    elif unsure and shrinks_votes(run.option):
        yield (
            "Few votes are weak evidence, so even a response that lost them all can keep a share. "
            "To take the votes as final, add --estimate observed."
        )
    yield from next_steps(steps.after_targets(summary, run))


def _samples(summary: ObjectiveSummary, run: Run) -> Paragraphs:
    count = counted(run.option("count") or 1, "response")
    drew = f"Drew {count} a prompt, for {_solved(summary, summary.unconverged)}"
    if run.option("objective") == "nash_rs":
        yield _opening(f"{drew}.", "They are opponents: draws from the best reply to the policy.")
    else:
        yield _opening(f"{drew}, from each target.", about_target(summary, run.option("objective")))
    yield from _preview(
        run.answer, lambda x: x["samples"] and largest(Counter(x["samples"]).items(), "×{:,}")
    )


def _rewards(summary: RewardSummary, run: Run) -> Paragraphs:
    objective, reasons = run.option("objective"), []
    if summary.unrewarded:
        reasons.append(f"Too few pairs were compared in {counted(summary.unrewarded, 'prompt')}.")
    if summary.flat:
        flat = counted(summary.flat, "prompt")
        reasons.append(f"In {flat}, all responses get the same reward, which teaches nothing.")
    found = f"Found the {objective} rewards of {_solved(summary, summary.unrewarded)}."
    yield _opening(found, *reasons)
    yield from _preview(run.answer, lambda x: _rewards_of(x, x["rewards"]))
    yield (
        f"{_TRAINER_SETTINGS[objective]}, and turn off its division of the rewards by their "
        "standard deviation."
    )


def _preferences(summary: PreferenceSummary, run: Run) -> Paragraphs:
    missing = (
        f"Pairs with no vote or verdict: {summary.missing_pairs:,}. "
        "Their probabilities are estimated from other pairs, or are null."
    )
    yield _opening(
        f"Found how likely each response is to beat each other, in {_solved(summary, 0)}.",
        *[missing] * bool(summary.missing_pairs),
    )


def _totals(summary: Summary, run: Run) -> Paragraphs:
    """For an operation with no summary of its own."""
    rows = [
        (name.replace("_", " ").capitalize(), f"{round(value, 4):,}")
        for name, value in summary
        if isinstance(value, int | float)
    ]
    yield table(rows, "left", "right")
    yield "To see each prompt's result, add --json."


_SUMMARIES: Mapping[str, Callable[[Any, Run], Paragraphs]] = {
    "analyze": analysis.analysis,
    "tournaments": _tournaments,
    "nash": _nash,
    "bradley-terry": _bradley_terry,
    "targets": _targets,
    "samples": _samples,
    "rewards": _rewards,
    "diversity": diversity.diversity,
    "preferences": _preferences,
}


def _opening(found: str, *reasons: str) -> Group:
    return Group(heading(found), *reasons)


def _solved(summary: Summary, unsolved: int) -> str:
    """“4 prompts”, or “3 of 4 prompts” if one has no answer or has an error."""
    solved, total = summary.prompts - unsolved, summary.prompts + summary.failed
    return f"{solved:,} of " * (solved < total) + counted(total, "prompt")


def _named(result: Result, values: list[float | None]) -> Iterator[tuple[str, float]]:
    return ((name, x) for name, x in zip(result["responses"], values, strict=True) if x is not None)


def _shares(result: Result, policy: list[float | None]) -> str:
    return largest(((name, p) for name, p in _named(result, policy) if p), "{:.1%}")


def _rewards_of(result: Result, rewards: list[float | None]) -> str:
    return largest(_named(result, rewards), "{:+z.2f}")


def _preview(answer: Answer, describe: Callable[[Result], str | None]) -> Paragraphs:
    """A line for each of the first prompts. `describe` gives nothing for one with no answer."""
    rows = []
    for index, result in enumerate(answer.results.head(_PROMPTS_SHOWN).iter_rows(named=True)):
        if result["responses"]:
            name = f"prompts[{index}]" if result["id"] is None else printable(shorten(result["id"]))
            rows.append((name, describe(result) or _NO_ANSWER))
    if len(answer.results) > _PROMPTS_SHOWN:
        rows.append(("…", ""))
    if rows:
        yield table(rows, "left", "left")
