"""What is logged of each group. The trainer averages each metric over the groups of a step."""

from collections.abc import Iterator
from statistics import fmean

from nashduel_service.client.schema import DiversityResult, PreferenceResult, RewardResult
from nashduel_service.integrations.groups.rollouts import Group
from nashduel_service.integrations.judging import win_rates

Metrics = Iterator[tuple[str, float | None]]
"""Names and values. None is not logged."""


def of_rollouts(group: Group) -> Metrics:
    yield "distinct_texts", len({row.text for row in group})
    if surprises := [-row.log_policy for row in group if row.log_policy is not None]:
        yield "sequence_entropy", fmean(surprises)
    if group[0].log_reference is not None:
        yield "sequence_kl", fmean(row.log_ratio for row in group)


def of_rewards(result: RewardResult, members: int) -> Metrics:
    yield "coverage", result["coverage"]
    yield "order_bias", result["order_bias"]
    yield "refused_texts", len(result["refused"])
    yield "effective_sample_size", result["effective_sample_size"]
    judges = result.get("judges") or []
    for judge in judges:
        scores = [score for score in (judge["scores"] or [])[:members] if score is not None]
        yield f"judges/{judge['name']}/score", fmean(scores) if scores else None
        if len(judges) > 1:
            yield f"judges/{judge['name']}/agreement", judge["agreement"]
            yield f"judges/{judge['name']}/coverage", judge["coverage"]
            yield f"judges/{judge['name']}/refused_texts", len(judge["refused"])
    if len(judges) > 1 and (panel := result.get("panel")):
        yield "panel_disagreement", panel["disagreement"]
        yield "panel_cycles", panel["cycle"]


def of_baseline(result: PreferenceResult, members: int) -> Metrics:
    if rates := [rate for rate in win_rates(result, members) if rate is not None]:
        yield "baseline_win_rate", fmean(rates)


def of_diversity(result: DiversityResult) -> Metrics:
    if samples := result.get("samples"):
        yield "classes", samples["classes"]
        yield "effective_classes", samples["effective_classes"]
        yield "top_share", samples["top_share"]
        yield "vendi", samples["vendi"]
        yield "distinct_ngrams", samples["distinct_ngrams"]
        yield "self_bleu", samples["self_bleu"]
