"""Audits a policy against its target, and a reward model against the votes."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import nashduel as nd
from nashduel_service.data.batch import Batch
from nashduel_service.data.vectors import cosine_factors
from nashduel_service.operations import targets
from nashduel_service.operations.common import objectives
from nashduel_service.operations.common.objectives import TargetPolicy
from nashduel_service.operations.common.operation import Findings
from nashduel_service.operations.common.padded import PaddedBatch
from nashduel_service.operations.diversity.pooling import CLASSES
from nashduel_service.ragged import Flags, Floats
from nashduel_service.schemas.diversity import (
    DiversityOptions,
    DiversitySummary,
    PolicyDiversity,
    Retention,
    RewardModel,
)
from nashduel_service.schemas.generations import Mean

_COUNTS = ("pairs", "contested_pairs", "collapsed_pairs", "majorities")
_MEANS = [name for name, field in DiversitySummary.model_fields.items() if field.annotation is Mean]


class Audited(NamedTuple):
    target: TargetPolicy
    has_evidence: Any
    """Whether there are votes or rewards to base a target on."""
    diversity: Mapping[str, Any]
    reward_model: Mapping[str, Any]


def solve(padded: PaddedBatch, options: DiversityOptions) -> Audited:
    compared = padded.wins.any(axis=(1, 2))
    target = objectives.target_policy(padded, options)
    # With neither votes nor rewards to go by, the target would be made up.
    has_evidence = compared | target.from_rewards | (padded.mask.sum(axis=1) == 1)
    target = target._replace(
        policy=np.where(has_evidence[:, None], target.policy, np.nan),
        log_policy=np.where(has_evidence[:, None], target.log_policy, np.nan),
        conventional=has_evidence & target.conventional,
    )
    policy, log_policy, mask = padded.policy, padded.vectors["policy"], padded.mask
    diversity = {
        **padded.call(nd.diversity.spread, policy, mask)._asdict(),
        # Counted from the logarithms, since mass that underflows is still mass.
        "support_size": (mask & (log_policy > -np.inf)).sum(axis=1),
        **padded.call(nd.diversity.distance, log_policy, target.log_policy, mask)._asdict(),
        **_against_preferences(padded, target, options.tau or 0.0, compared),
        "vendi": np.full(len(mask), np.nan),
    }
    if "embeddings" in padded.vectors:
        diversity["vendi"] = padded.call(
            nd.diversity.vendi, padded.vectors["embeddings"], policy, mask
        )
    return Audited(target, has_evidence, diversity, _reward_model(padded, compared))


def solve_alone(padded: PaddedBatch, options: DiversityOptions) -> Audited:
    """What `solve` finds for samples with no target, without compiling its kernels."""
    absent, zero = np.full(len(padded.mask), np.nan), np.zeros(len(padded.mask), int)
    no_policy, no = np.full(padded.mask.shape, np.nan), zero.astype(bool)
    names = [*PolicyDiversity.model_fields, *nd.diversity.Distance._fields]
    diversity = {name: zero if name in _COUNTS else absent for name in names}
    policy = np.exp(padded.vectors["policy"])
    diversity |= padded.call(nd.diversity.spread, policy, padded.mask)._asdict()
    reward_model = {name: zero if name in _COUNTS else absent for name in RewardModel.model_fields}
    return Audited(TargetPolicy(no_policy, no_policy, no, no, no), no, diversity, reward_model)


def _against_preferences(
    padded: PaddedBatch, target: TargetPolicy, tau: float, compared: Any
) -> dict[str, Any]:
    (p, observed), policy, mask = padded.estimated, padded.policy, padded.mask
    matching = padded.call(
        nd.diversity.matching, p, padded.vectors["policy"], observed, mask
    )._asdict()
    in_the_game = {
        "win_rate": padded.call(nd.diversity.win_rate, p, policy, padded.shares("reference"), mask),
        "win_rate_against_target": padded.call(
            nd.diversity.win_rate, p, policy, target.policy, mask
        ),
        "exploitability": padded.call(
            nd.exploitability, p, policy, padded.vectors["reference"], tau, mask
        ),
    }
    with np.errstate(invalid="ignore"):
        rate = matching["collapsed_pairs"] / matching["pairs"]
    return {
        "matching_divergence": matching.pop("divergence"),
        **matching,
        "collapse_rate": rate,
        **{name: np.where(compared, values, np.nan) for name, values in in_the_game.items()},
    }


def _reward_model(padded: PaddedBatch, compared: Any) -> dict[str, Any]:
    rewards = padded.vectors["rewards"]
    audited = compared & ~np.isnan(rewards[:, 0])
    nothing = np.full(len(audited), np.nan)
    absent = nd.diversity.Audit(nothing, np.zeros(len(audited), int), nothing, nothing)  # type: ignore[arg-type]
    audit = (
        padded.call(nd.diversity.audit, padded.wins, rewards, padded.mask)
        if audited.any()
        else absent
    )
    if (audited & padded.shrunk).any():
        # Only infinite rewards fit a unanimous pair, so the misfit is measured from the estimate.
        expected = padded.estimated.p * (padded.wins + padded.wins.swapaxes(1, 2))
        wins = np.where(padded.shrunk[:, None, None], expected, padded.wins)
        estimated = padded.call(nd.diversity.audit, wins, rewards, padded.mask)
        audit = audit._replace(misfit=estimated.misfit, excess_misfit=estimated.excess_misfit)
    values = (np.where(audited, *choice) for choice in zip(audit, absent, strict=True))
    return dict(zip(audit._fields, values, strict=True))


def describe(audited: Audited, batch: Batch) -> Findings:
    # A lone class is its own target, which would pass total collapse off as a perfect match.
    audited = _without_target(audited, batch, batch.has(CLASSES) & (batch.sizes == 1))
    findings = targets.describe(audited.target, batch)
    measures = {**audited.diversity, **audited.reward_model}
    blocks = {
        block: {name: measures[name] for name in schema.model_fields}
        for block, schema in (("diversity", PolicyDiversity), ("reward_model", RewardModel))
    }
    measures["support_size"] = np.where(measures["support_size"], measures["support_size"], np.nan)
    agreed = np.nan_to_num(measures["agreement"] * measures["majorities"])
    totals = {
        **findings.totals,
        # An audit of a policy alone has no target, and nothing failed to converge.
        "unconverged": ~audited.target.converged & audited.has_evidence,
        **{name: measures[name] for name in _COUNTS},
        "agreed_halves": np.rint(2 * agreed).astype(int),
        "minority_retention": partial(_retention, measures["log_kept"], measures["log_wanted"]),
        **{name: partial(mean_of, measures[name]) for name in _MEANS},
    }
    return Findings({**findings.columns, **blocks}, totals)


def _without_target(audited: Audited, batch: Batch, prompts: Flags) -> Audited:
    policy = np.where(prompts.repeat(batch.sizes), np.nan, audited.target.policy)
    target = audited.target._replace(policy=policy, converged=audited.target.converged & ~prompts)
    blank = {
        x: np.where(prompts, np.nan, audited.diversity[x]) for x in nd.diversity.Distance._fields
    }
    diversity = {**audited.diversity, **blank}
    return Audited(target, audited.has_evidence & ~prompts, diversity, audited.reward_model)


def mean_of(measure: Floats, prompts: slice) -> Mean:
    values = measure[prompts]
    finite = values[np.isfinite(values)]
    mean = float((finite / len(finite)).sum()) if len(finite) else None
    return Mean(mean=mean, prompts=len(finite), infinite=int(np.isinf(values).sum()))


def _retention(log_kept: Floats, log_wanted: Floats, prompts: slice) -> Retention:
    kept, wanted = log_kept[prompts], log_wanted[prompts]
    pooled = np.isfinite(wanted)
    return Retention(
        kept=float(np.exp(kept[pooled]).sum()),
        wanted=float(np.exp(wanted[pooled]).sum()),
        prompts=int(pooled.sum()),
        infinite=int((np.isneginf(wanted) & np.isfinite(kept)).sum()),
    )


def embeddings(batch: Batch) -> dict[str, Floats]:
    return {"embeddings": cosine_factors(batch)} if batch.has("embeddings").any() else {}
