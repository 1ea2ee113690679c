"""The alignment objectives: their options, and the policy that each ends at."""

from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import nashduel as nd
from nashduel_service.data import needs
from nashduel_service.operations import bradley_terry, nash
from nashduel_service.operations.common.components import components
from nashduel_service.operations.common.padded import PaddedBatch
from nashduel_service.operations.nash import for_kernels
from nashduel_service.schemas.alignment import ObjectiveOptions, ThresholdOptions
from nashduel_service.schemas.estimates import PseudoVoteOptions

VECTORS = ("reference", "rewards")

_NEEDS_REFERENCE = needs.vector("reference", "alpha is a threshold on it")


class Scores(NamedTuple):
    rewards: NDArray[Any]
    given: NDArray[np.bool_]
    """Whether they are the prompt's own, and not a fit to its preferences."""
    converged: NDArray[np.bool_]


class TargetPolicy(NamedTuple):
    policy: Any
    log_policy: Any
    from_rewards: Any
    conventional: Any
    """It shares its mass among unbeaten components, which no vote compares."""
    converged: Any


def threshold_needs(options: ThresholdOptions) -> list[needs.Need]:
    return [_NEEDS_REFERENCE] if options.log_threshold > -inf else []


def objective_needs(options: ObjectiveOptions) -> list[needs.Need]:
    """What the objective needs beside preferences or rewards."""
    threshold = threshold_needs(options) if options.objective == "conditional" else []
    return [needs.distinct_names, *threshold]


def scores(padded: PaddedBatch, options: PseudoVoteOptions) -> Scores:
    """Each prompt's own rewards or, without them, a Bradley–Terry fit to its preferences."""
    own = padded.vectors["rewards"]
    given = ~np.isnan(own[:, 0])
    if given.all():
        return Scores(own, given, given)
    if (given | padded.shrunk | ~padded.mask[:, 0]).all() and padded.shrunk.any():
        fit: Any = padded.posterior()
    else:
        # In float64 on any device, since objectives turn on whether rewards are equal.
        fit = padded.call(nd.bradley_terry, padded.wins, options.prior or 0.0, padded.mask)
        # Marked as unidentified, every prompt with votes takes the posterior's rewards.
        fit = bradley_terry.with_posterior(padded, fit._replace(identified=np.False_))
    rewards = np.where(given[:, None], own, fit.rewards)
    return Scores(rewards, given, given | (fit.converged & padded.has_evidence))


def target_policy(padded: PaddedBatch, options: ObjectiveOptions) -> TargetPolicy:
    if options.uses_rewards:
        return _from_rewards(padded, options)
    p = padded.estimated.p
    if options.objective == "nash":
        tau = options.tau or 0.0
        found = nash.equilibrium(padded, p, tau, options.psi)
        log_policy = nash.log_policy(padded, p, found.policy, tau, options.psi)
        return from_preferences(padded, found.policy, log_policy, found.converged)
    reference, psi = padded.vectors["reference"], for_kernels(options.psi)
    target = padded.call(nd.targets.psi_po, p, reference, _or_one(options.tau), psi, padded.mask)
    return from_preferences(padded, target.policy, target.log_policy, is_policy(target.policy))


def from_preferences(
    padded: PaddedBatch, policy: Any, log_policy: Any, converged: Any
) -> TargetPolicy:
    allowed = padded.mask & (padded.vectors["reference"] > -inf)
    conventional = ~padded.shrunk
    if not padded.all_shrunk:
        conventional &= components(padded, padded.wins > 0, allowed).several
    if padded.shrunk.any():
        converged = converged & (padded.posterior().converged | ~padded.shrunk)
    from_rewards = padded.vectors["from_rewards"][:, 0]
    return TargetPolicy(
        policy, log_policy, from_rewards, conventional, converged & padded.has_evidence
    )


def is_policy(policy: Any) -> NDArray[np.bool_]:
    return np.asarray(~np.isnan(np.asarray(policy).sum(axis=1)))


def work(options: ObjectiveOptions) -> float:
    return nash.work_of(options.psi)


def _from_rewards(padded: PaddedBatch, options: ObjectiveOptions) -> TargetPolicy:
    scored = scores(padded, options)
    rewards, conventional = scored.rewards, padded.mask[:, 0] & ~scored.given & ~padded.shrunk
    if conventional.any():
        # The fit's gaps between components are finite by convention, and μ could outweigh them.
        indifferent = _optimum(padded, np.zeros_like(rewards), options)
        beats = padded.wins > 0
        if options.prior:
            beats = beats | beats.swapaxes(1, 2)
        found = components(padded, beats, indifferent.log_policy > -inf)
        rewards = np.where(conventional[:, None], found.limit(rewards), rewards)
        conventional &= found.several
    target = _optimum(padded, rewards, options)
    converged = scored.converged & is_policy(target.policy)
    return TargetPolicy(target.policy, target.log_policy, scored.given, conventional, converged)


def _optimum(padded: PaddedBatch, rewards: NDArray[Any], options: ObjectiveOptions) -> Any:
    reference, mask = padded.vectors["reference"], padded.mask
    if options.objective == "preference_matching":
        return padded.call(nd.targets.preference_matching, rewards, mask)
    if options.objective == "conditional":
        return padded.call(nd.targets.conditional, rewards, reference, options.log_threshold, mask)
    alpha = _or_one(options.alpha) if options.objective == "pmo" else 0.0
    return padded.call(nd.targets.pmo, rewards, reference, alpha, _or_one(options.beta), mask)


def _or_one(weight: float | None) -> float:
    return 1.0 if weight is None else weight
