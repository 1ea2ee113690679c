"""Rewards for training on a group of responses, as GRPO and RLOO do."""

from typing import Any, NamedTuple, get_args

import numpy as np

import nashduel as nd
from nashduel_service.data.batch import Batch
from nashduel_service.operations import targets
from nashduel_service.operations.common import objectives
from nashduel_service.operations.common.operation import Findings, Operation, per_response
from nashduel_service.operations.common.padded import PaddedBatch
from nashduel_service.operations.preferences import refused_names
from nashduel_service.operations.rewards import groups
from nashduel_service.operations.rewards.groups import Group
from nashduel_service.operations.rewards.needs import drawn_from_policy, required
from nashduel_service.ragged import Flags, Floats
from nashduel_service.schemas import catalogue
from nashduel_service.schemas.alignment import NASH_RS_TAU, Estimator, RewardOptions

# `groups` counts the verdicts, since it knows which responses are copies.
_NO_MINIMUM = 0
# Every pair counts, since the uncompared ones are completed from a fit. A mean over the
# compared pairs alone would reward a response for having met weak rivals.
_ALL_PAIRS = None
# In nats: how far a refused text's matching reward lies below the lowest of the others.
_REFUSED_GAP = 1.0
_ESTIMATORS = get_args(Estimator)


class Rewarded(NamedTuple):
    rewards: Any
    estimator: Any
    """An index into `_ESTIMATORS`, or −1."""
    effective_sample_size: Any


def solve(padded: PaddedBatch, options: RewardOptions) -> Rewarded:
    group = groups.group_of(padded, options, options.min_verdicts)
    valid = group.judged
    estimator, effective = np.full(len(valid), -1), np.full(len(valid), np.nan)
    if options.objective == "nash_rs":
        rewards, estimator, effective = _nash_rs(padded, group, options)
    elif options.objective == "win_rate":
        rewards = padded.call(nd.rewards.win_rate, group.p, _ALL_PAIRS, padded.mask, _NO_MINIMUM)
    else:
        # A fit to the whole group would count a response's votes once for each of its copies.
        scored = objectives.scores(groups.distinct(padded, options), options)
        copied = np.take_along_axis(scored.rewards, padded.vectors["original"], axis=1)
        given = scored.given[:, None]
        rewards = _matching(padded, np.where(given, scored.rewards, copied), options)
        rewards = _ranked_last(rewards, padded.vectors["refused"] & ~given, padded.mask)
        valid = (valid | scored.given) & scored.converged
    rewards = np.where(valid[:, None] & group.members, rewards, np.nan)
    return Rewarded(rewards, estimator, np.where(valid, effective, np.nan))


def _matching(padded: PaddedBatch, rewards: Any, options: RewardOptions) -> Any:
    policy, reference, lengths = (padded.vectors[v] for v in ("policy", "reference", "lengths"))
    arguments = policy, reference, options.log_threshold, lengths, options.length_penalty
    return padded.call(nd.rewards.preference_matching, rewards, *arguments, mask=padded.mask)


def _ranked_last(rewards: Floats, refused: Flags, mask: Flags) -> Floats:
    """Centred rewards with the refused texts lowest. Else −log π would put a long one first."""
    if not refused.any():
        return rewards
    lowest = rewards.min(axis=1, where=mask & ~refused, initial=np.inf, keepdims=True)
    rewards = np.where(refused & np.isfinite(lowest), lowest - _REFUSED_GAP, rewards)
    mean = rewards.sum(axis=1, where=mask) / np.maximum(mask.sum(axis=1), 1)
    return np.asarray(rewards - mean[:, None])


def _nash_rs(padded: PaddedBatch, group: Group, options: RewardOptions) -> Rewarded:
    tau = options.tau or NASH_RS_TAU
    p, mask, vectors = group.p, padded.mask, padded.vectors
    log_policy, reference, opponents = (vectors[v] for v in ("policy", "reference", "opponents"))

    def estimate(name: Estimator) -> Any:
        if name == "exact":
            return padded.call(nd.rewards.nash_rs, p, padded.policy, reference, tau, mask)
        if name == "group":
            arguments = p, log_policy, reference, tau, _ALL_PAIRS, mask, _NO_MINIMUM
            return padded.call(nd.rewards.nash_rs_group, *arguments)
        sides = group.members, group.opponents
        return padded.call(nd.rewards.nash_rs_opponents, p, tau, _ALL_PAIRS, *sides, _NO_MINIMUM)

    drawn = drawn_from_policy(options, vectors["sequence_policy"][:, 0])
    estimator = np.where(drawn, _ESTIMATORS.index("group"), _ESTIMATORS.index("exact"))
    estimator[opponents.any(axis=1)] = _ESTIMATORS.index("opponents")
    rewards, effective = np.full(mask.shape, np.nan), np.full(len(mask), np.nan)
    for index in np.unique(estimator[mask[:, 0]]):
        found, chosen = estimate(_ESTIMATORS[index]), estimator == index
        rewards = np.where(chosen[:, None], found.rewards, rewards)
        effective = np.where(chosen, _distinct_opponents(found.opponent, padded), effective)
    return Rewarded(rewards, estimator, effective)


def _distinct_opponents(weights: Any, padded: PaddedBatch) -> Floats:
    """1 / Σ q², with copies as one opponent. Counted apart, a collapsed group would look varied."""
    merged = np.zeros(weights.shape)
    np.add.at(merged, (np.arange(len(merged))[:, None], padded.vectors["original"]), weights)
    with np.errstate(divide="ignore"):
        return np.asarray(1 / np.square(merged).sum(axis=1))


def describe(rewarded: Rewarded, batch: Batch) -> Findings:
    starts = batch.responses.segments.starts
    highest, lowest = (pick.reduceat(rewarded.rewards, starts) for pick in (np.fmax, np.fmin))
    columns = {
        "rewards": per_response(rewarded.rewards, batch),
        "refused": refused_names(batch),
        "estimator": np.array([*_ESTIMATORS, None])[rewarded.estimator],
        "effective_sample_size": rewarded.effective_sample_size,
    }
    return Findings(columns, {"unrewarded": np.isnan(highest), "flat": highest == lowest})


REWARDS = Operation(
    catalogue.REWARDS,
    solve,
    describe,
    vectors=(*objectives.VECTORS, *groups.VECTORS, "policy", "sequence_policy", "lengths"),
    needs=required,
    keeps_copies=True,
    warm_options=[{"objective": "nash_rs", "estimator": name} for name in ("group", "exact")],
    examples={
        "self-play": {
            "prompts": [{"responses": ["yes", "yes", "no"], "rankings": [["yes", "no"]]}],
            "objective": "win_rate",
        },
        "Nash-RS": {
            "prompts": [
                targets.SPLIT | {"policy_logprobs": [-41, -38], "reference_logprobs": [-42, -38]}
            ],
            "objective": "nash_rs",
            "tau": 0.1,
        },
        "preference matching": {
            "prompts": [{"rewards": [1.2, 0.3], "policy_logprobs": [-41, -38]}],
            "objective": "preference_matching",
        },
    },
)
