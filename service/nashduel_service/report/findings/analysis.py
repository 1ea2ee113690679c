"""Can a reward model represent these preferences?"""

from collections.abc import Iterator

from nashduel_service.report.findings import (
    CANNOT_TELL,
    Finding,
    Fit,
    error_in_words,
    has_few_votes,
)
from nashduel_service.report.text import counted, nats
from nashduel_service.schemas.analysis import AnalyzeSummary, TournamentSummary
from nashduel_service.schemas.misfit import MisfitTest


def of_analysis(summary: AnalyzeSummary) -> Finding:
    question, test = "Can a reward model represent these preferences?", summary.misfit
    if summary.inconclusive:
        return Finding(question, CANNOT_TELL, [f"That is because {summary.inconclusive.value}"])
    fit = Fit.of_analysis(summary)
    reasons = [*(_about_test(test, fit) if test else ()), *_about_prompts(summary)]
    return Finding(question, _verdict(summary, fit), reasons)


def _verdict(summary: AnalyzeSummary, fit: Fit) -> str:
    have = "has" if summary.with_cycle == 1 else "have"
    cycles = f"{summary.with_cycle:,} of {counted(summary.prompts, 'prompt')} {have} a cycle"
    if not (test := summary.misfit):
        return f"Not tested yet, {'but' if summary.with_cycle else 'and'} {cycles}."
    return {
        Fit.UNKNOWN: CANNOT_TELL,
        Fit.CYCLES: f"Not as they stand: {cycles}.",
        Fit.WITHIN_NOISE: "Nothing rules it out: the votes stray from one no more than by chance.",
        Fit.CLOSE: f"Nearly: its win rates are off by {error_in_words(test)}.",
        Fit.POOR: f"No: {cycles}, too many to be chance."
        if test.too_many_cycles
        else f"No: its win rates are off by {error_in_words(test)}.",
    }[fit]


def _about_test(test: MisfitTest, fit: Fit) -> Iterator[str]:
    if test.p_value is None or not (misfit := test.misspecification):
        yield f"There is no test against chance: {test.why_unknown}"
        return
    tested = f" on average over {test.prompts:,} prompts" * (test.prompts > 1)
    if test.too_many_cycles:
        outcome = f"Even equally good responses would give fewer cycles ({test.p})."
    elif fit is Fit.WITHIN_NOISE:
        outcome = f"The difference could be chance too ({test.p})."
    else:
        outcome = f"The difference is more than chance ({test.p}), and gives the error above."
    yield (
        f"The misfit, or how far the votes lie from the best reward model, is "
        f"{nats(misfit.observed)} nats{tested}. Chance alone would give {nats(misfit.noise)}. "
        f"{outcome}"
    )
    if fit is not Fit.POOR and has_few_votes(test):
        votes = counted(test.votes / test.pairs, "vote")
        yield f"A compared pair has only {votes} on average, so a larger misfit could go unseen."
    if fit is not Fit.POOR and test.discoveries and test.prompts > 1:
        yield f"Tested alone, {counted(test.discoveries, 'prompt')} had a misfit beyond chance."
    if test.too_sparse:
        yield f"The test left out {counted(test.too_sparse, 'prompt')} with too few votes."


def about_cycles(summary: TournamentSummary) -> str:
    return (
        "In a cycle, majorities prefer A to B, B to C and C to A, which no reward model can "
        f"follow. {summary.could_show_cycle:,} of {counted(summary.prompts, 'prompt')} could show "
        f"one, and {summary.with_cycle:,} did."
    )


def _about_prompts(summary: AnalyzeSummary) -> Iterator[str]:
    yield about_cycles(summary)
    if summary.favourite_differs:
        yield (
            f"On {counted(summary.favourite_differs, 'prompt')}, one response beats every other, "
            "and a reward model would still favour another."
        )
