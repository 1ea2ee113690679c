"""What is logged of each group. The trainer averages each metric over the groups of a step."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import Any

from nashduel_service.client import ServiceError
from nashduel_service.client.schema import DiversityResult, Failure, PreferenceResult, RewardResult
from nashduel_service.errors import InputError, quote
from nashduel_service.integrations.groups.rollouts import Group
from nashduel_service.integrations.judging import win_rates

LogMetric = Callable[[str, float], None]
Metrics = Iterable[tuple[str, float | None]]
"""Names and values. None is not logged."""

_log = logging.getLogger("nashduel_service.integrations")


def record(log: LogMetric, found: Metrics) -> None:
    for name, value in found:
        if value is not None and math.isfinite(value):
            log(f"nashduel/{name}", float(value))


def record_or_warn(
    log: LogMetric,
    name: str,
    request: Callable[[], Mapping[str, Any]],
    read: Callable[[int, Any], Metrics],
) -> None:
    """Log metrics that need a request of their own. A failure must not end a run that works.

    Args:
        log: The trainer's.
        name: What is measured, for the warning.
        request: Returns the service's answer.
        read: Takes a result's place and the result.
    """
    try:
        results = request()["results"]
        causes = [describe_failure(result) for result in results if "error" in result]
    except (InputError, ServiceError) as error:
        results, causes = [], [str(error)]
    for place, result in enumerate(results):
        record(log, () if "error" in result else read(place, result))
    if causes:
        _log.warning("%s was not logged for every group (%s)", name, causes[0])


def describe_failure(result: Failure) -> str:
    return f"{result['error']['field']}: {result['error']['message']}"


def warn_of_refusals(results: Iterable[RewardResult | Failure]) -> None:
    """A judge with a short context would otherwise be a length penalty that nobody chose."""
    refused: Counter[str] = Counter()
    for result in results:
        if "error" not in result:
            views = result.get("judges") or []
            refused.update({f"the judge {quote(v['name'])}": len(v["refused"]) for v in views})
            refused["the judge"] += 0 if views else len(result["refused"])
    for judge, count in (+refused).items():
        _log.warning("%s refused %d texts of this batch, and ranks them last", judge, count)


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
