"""Pair by pair: is a policy faithful to the preferences, and a reward model to the votes?"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nashduel._bradley_terry.fit import Sides, valid_wins
from nashduel._bradley_terry.model import bradley_terry, misfit
from nashduel._core.batching import pairs_of, transpose
from nashduel._core.game import TIE, margins
from nashduel._core.kernel import kernel
from nashduel._core.policies import nan_unless, rounding
from nashduel._core.prompts import Prompts
from nashduel._core.threads import MAX_THREADED
from nashduel._preferences import preferences

if TYPE_CHECKING:
    from jaxtyping import Float, Int

# A pair has collapsed if the policy is surer than 0.99 while P is within 0.25 of ½.
COLLAPSED_LOG_ODDS = math.log(99)
CONTESTED_MARGIN = 0.25


class Matching(NamedTuple):
    """How closely a policy splits each pair as the labellers do.

    Attributes:
        divergence: Shape (...). The mean of KL(P[i, j] ‖ πᵢ/(πᵢ+πⱼ)) over compared pairs, but those
            with πᵢ = πⱼ = 0.
        pairs: Shape (...). The compared pairs. All three counts are 0 for a prompt with a bad
            value.
        contested_pairs: Shape (...). Those with P in [0.25, 0.75].
        collapsed_pairs: Shape (...). The contested pairs in which the policy gives one side more
            than 0.99.
    """

    divergence: Float[Array, "*batch"]
    pairs: Int[Array, "*batch"]
    contested_pairs: Int[Array, "*batch"]
    collapsed_pairs: Int[Array, "*batch"]


class Audit(NamedTuple):
    """A reward model's scores, compared with the votes.

    Attributes:
        agreement: Shape (...). The share of the majorities that the rewards order rightly. Equal
            rewards count half.
        majorities: Shape (...). The pairs that have one: the weight of this prompt's agreement in a
            data set's.
        misfit: Shape (...). The total KL divergence from the pairs' preferences to these rewards'
            predictions.
        excess_misfit: Shape (...). The misfit beyond `misspecification`: the part that better
            rewards could remove.
    """

    agreement: Float[Array, "*batch"]
    majorities: Int[Array, "*batch"]
    misfit: Float[Array, "*batch"]
    excess_misfit: Float[Array, "*batch"]


@kernel(threaded_up_to=MAX_THREADED)
def matching(
    p: ArrayLike,
    log_policy: ArrayLike,
    observed: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> Matching:
    """Whether the policy splits each pair as the labellers do (Xiao et al., arXiv 2405.16455).

    Args:
        p: Shape (..., n, n). The probability that the row's response is preferred to the column's.
        log_policy: Shape (..., n). The log of the policy π, up to a constant.
        observed: Shape (..., n, n). Which pairs were compared; all of them by default.
        mask: Shape (..., n). False on padding.

    Returns:
        A `Matching`: the mean `divergence` and three counts of pairs, each of shape (...).
    """
    prompts = Prompts.of_matrix(p)
    policy = prompts.vector(log_policy)
    return prompts.map(_matching, policy, prompts.observed(observed), prompts.mask(mask))


@jax.jit
def collapse_rate(counts: Matching) -> Float[Array, ""]:
    """The share of all the batch's compared pairs that collapsed. The counts add across batches.

    Args:
        counts: The result of `matching`, for a batch of any shape.

    Returns:
        A scalar from 0 to 1, or NaN if no pair was compared.
    """
    dtype = counts.divergence.dtype
    return counts.collapsed_pairs.sum(dtype=dtype) / counts.pairs.sum(dtype=dtype)


@kernel()
def audit(wins: ArrayLike, rewards: ArrayLike, mask: ArrayLike | None = None) -> Audit:
    """A reward model's scores against the votes, and against the best that any scores could do.

    Args:
        wins: Shape (..., n, n). The votes for the row over the column. A tie is half a vote each
            way.
        rewards: Shape (..., n). The reward model's scores.
        mask: Shape (..., n). False on padding.

    Returns:
        An `Audit`: agreement with the majorities and misfit, each of shape (...).
    """
    prompts = Prompts.of_matrix(wins)
    return prompts.map(
        _audit,
        (preferences(wins, mask, missing="tie").p, 2),
        prompts.vector(rewards),
        prompts.option(bradley_terry(wins, mask=mask).misspecification),
        prompts.mask(mask),
    )


def _matching(p: Array, log_policy: Array, observed: Array, mask: Array) -> Matching:
    def count(pairs: Array) -> Array:
        return pairs.sum(axis=0, dtype=jnp.int32).sum(axis=0).astype(p.dtype) / 2

    compared = observed & transpose(observed) & pairs_of(mask)
    margin = jnp.where(compared, margins(p, mask), 0)
    lead = log_policy[:, None] - log_policy[None]
    played = compared & ~jnp.isnan(lead)
    contested = compared & (jnp.abs(margin) <= CONTESTED_MARGIN + TIE)
    # Odds of exactly 99 to 1 have not collapsed, however their two logarithms were rounded.
    magnitude = jnp.abs(jnp.maximum(log_policy[:, None], log_policy[None])) + COLLAPSED_LOG_ODDS
    collapsed = contested & (jnp.abs(lead) > COLLAPSED_LOG_ODDS + TIE + rounding(magnitude))

    total = misfit(played * (0.5 + margin), 0.5 + margin, lead)
    valid = ~jnp.isnan(total) & (~mask | (log_policy < jnp.inf)).all(axis=0)
    valid &= (mask & (log_policy > -jnp.inf)).any(axis=0)
    counts = (jnp.where(valid, count(x), 0) for x in (compared, contested, collapsed))
    return Matching(nan_unless(valid, total / count(played)), *(x.astype("int32") for x in counts))


def _audit(wins: Array, p: Array, rewards: Array, least: Array, mask: Array) -> Audit:
    wins, valid = valid_wins(wins, mask)
    valid &= (~mask | jnp.isfinite(rewards)).all(axis=0)
    votes = jnp.add(*Sides.of(wins).rescaled())
    lead = rewards[:, None] - rewards[None]

    majority = (margins(p, mask) > 0) & valid[None, None]
    majorities = majority.sum(axis=(0, 1), dtype=jnp.int32)
    agreed = jnp.where(majority, (1 + jnp.sign(lead)) / 2, 0).sum(axis=(0, 1))

    weight = jnp.where(
        votes > 0, votes / jnp.mean(votes, (0, 1), keepdims=True, where=votes > 0), 0
    )
    loss = nan_unless(valid, misfit(weight * p, p, lead))
    return Audit(agreed / majorities, majorities, loss, jnp.maximum(loss - least, 0))
