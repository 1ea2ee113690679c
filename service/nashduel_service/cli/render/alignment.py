"""Targets, samples and audits, for a person."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rich.console import Group

from nashduel_service.cli.render.generations import generations
from nashduel_service.cli.render.text import Paragraphs, heading, printable, prompt_name, table
from nashduel_service.errors import shorten
from nashduel_service.operations.common.answer import Answer
from nashduel_service.schemas.alignment import ObjectiveSummary
from nashduel_service.schemas.diversity import DiversitySummary
from nashduel_service.schemas.estimates import CLEAR_WINNER, UncertaintySummary
from nashduel_service.schemas.generations import Mean

_PROMPTS_SHOWN = 5
_RESPONSES_SHOWN = 5
_NAME_LENGTH = 30
_MEASURES = {
    "entropy": "Entropy, in nats",
    "effective_responses": "Effective responses",
    "top_mass": "Top mass",
    "vendi": "Vendi score",
    "kl": "KL divergence to the target",
    "total_variation": "Total variation to the target",
    "minority_retention": "Minority retention",
    "matching_divergence": "Matching divergence",
    "win_rate": "Win rate against the reference",
    "exploitability": "Exploitability",
    "excess_misfit": "The reward model's excess misfit",
}


def targets(answer: Answer) -> Paragraphs:
    def weights(result: Mapping[str, Any]) -> Counter[str]:
        pairs = zip(result["responses"], result["target"], strict=True)
        return Counter({name: weight for name, weight in pairs if weight})

    yield heading(f"Targets for {_prompts(answer.summary.prompts)}. {_sources(answer)}")
    yield from _preview(answer, weights, "{:.1%}")
    yield from how_sure(answer)


def how_sure(answer: Answer) -> Paragraphs:
    sure: UncertaintySummary | None = getattr(answer.summary, "uncertainty", None)
    if sure and (total := sure.clear_winner + sure.near_tie + sure.need_votes):
        counts = {
            f"Have a clear winner (at least {CLEAR_WINNER:.0%} sure)": sure.clear_winner,
            "Are well measured, and too close to call": sure.near_tie,
            "Need more votes": sure.need_votes,
        }
        rows = [(label, f"{count:,}", f"{count / total:.1%}") for label, count in counts.items()]
        title = heading(f"Of {_prompts(total)} given as votes")
        yield Group(title, table(rows, "left", "right", "right"))


def learnt_prior(answer: Answer) -> Paragraphs:
    if prior := getattr(answer.summary, "prior", None):
        means = "No names recur and predict the votes."
        if prior.means:
            strongest = largest(Counter(prior.means), "{:+.2f}")
            means = f"Means for {len(prior.means):,} names, all in --json: {strongest}"
        spread = f"The learnt spread is {prior.spread:.2f}."
        if prior.spread == 1:
            spread = "The votes gave no reason to change the spread from 1."
        yield f"{spread} {means}"


def samples(answer: Answer) -> Paragraphs:
    yield heading(f"Draws for {_prompts(answer.summary.prompts)}. {_sources(answer)}")
    yield from _preview(answer, lambda result: Counter(result["samples"]), "×{:,}")


def diversity(answer: Answer) -> Paragraphs:
    summary = answer.summary
    assert isinstance(summary, DiversitySummary)
    yield from generations(summary)
    # With nothing to hold samples to, the policy's measures would only repeat those above.
    if (
        summary.samples
        and summary.samples.prompts == summary.prompts
        and not summary.total_variation.prompts
    ):
        return
    yield heading(" ".join(_findings(summary)) or f"Audited {_prompts(summary.prompts)}.")
    means: dict[str, Mean] = {label: getattr(summary, name) for name, label in _MEASURES.items()}
    rows = [_row(label, mean) for label, mean in means.items() if mean.prompts or mean.infinite]
    if rows:
        yield table([("", "Mean", "Prompts", ""), *rows], "left", "right", "right", "left")


def _findings(summary: DiversitySummary) -> Iterable[str]:
    if summary.samples and (kept := summary.minority_retention.mean) is not None:
        yield f"The samples keep {kept:.0%} of the share that the target gives to minority answers."
    if summary.collapse_rate is not None:
        yield (
            f"The policy collapsed on {summary.collapsed_pairs:,} of {summary.pairs:,} compared "
            f"pairs ({summary.collapse_rate:.1%}); {summary.contested_pairs:,} were contested."
        )
    if summary.agreement is not None:
        yield f"The rewards agree with {summary.agreement:.1%} of the majorities."


def _row(label: str, mean: Mean) -> tuple[str, ...]:
    value = "" if mean.mean is None else f"{mean.mean:.4g}"
    infinite = f"and infinite in {mean.infinite:,}" if mean.infinite else ""
    return label, value, f"{mean.prompts:,}", infinite


def _prompts(count: int) -> str:
    return f"{count:,} prompt{'s' * (count != 1)}"


def _sources(answer: Answer) -> str:
    summary = answer.summary
    assert isinstance(summary, ObjectiveSummary)
    from_preferences = summary.prompts - summary.from_rewards
    return f"From preferences: {from_preferences:,}. From rewards: {summary.from_rewards:,}."


def largest(amounts: Counter[str], form: str) -> str:
    shown = [
        f"{printable(shorten(name, _NAME_LENGTH))} {form.format(amount)}"
        for name, amount in amounts.most_common(_RESPONSES_SHOWN)
    ]
    return ", ".join(shown + ["…"] * (len(amounts) > _RESPONSES_SHOWN))


def _preview(
    answer: Answer, amounts: Callable[[Mapping[str, Any]], Counter[str]], form: str
) -> Paragraphs:
    rows = []
    for index, result in enumerate(answer.results.head(_PROMPTS_SHOWN).iter_rows(named=True)):
        if result["responses"]:
            shown = largest(amounts(result), form) if result["converged"] else "no answer"
            rows.append((prompt_name(index, result["id"]), shown))
    if len(answer.results) > _PROMPTS_SHOWN:
        rows.append(("…", "-o FILE or --json gives them all"))
    if rows:
        yield table(rows, "left", "left")
