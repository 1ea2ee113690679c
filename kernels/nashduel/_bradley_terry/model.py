"""The best reward model for a prompt's votes, its matching target, and how badly it fits."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nashduel._bradley_terry import hodge
from nashduel._bradley_terry.fit import (
    Fit,
    Sides,
    fit,
    flatten_wins,
    valid_wins,
)
from nashduel._core import batching, control
from nashduel._core.arithmetic import column_sums, log_of_normal, total
from nashduel._core.kernel import kernel
from nashduel._core.pairs import differences
from nashduel._core.threads import MAX_THREADED

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

# The most that the softmax of the rewards gives to responses whose target is 0.
LEAK = 1e-7


class BradleyTerry(NamedTuple):
    """The best reward model for a prompt's votes.

    Attributes:
        rewards: Shape (..., n). Centred on 0. If not `identified`, the gaps between components are
            a convention.
        target: Shape (..., n). The preference-matching policy: the softmax of the rewards, or its
            limit.
        identified: Shape (...). Whether the votes have a finite maximum-likelihood estimate.
        misspecification: Shape (...). The least total KL divergence, in nats, from the pairs'
            preferences to any reward model's.
        cyclic_share: Shape (...). The share of the squared margins that no ranking explains.
        converged: Shape (...). Whether the solver reached its tolerance.
    """

    rewards: Float[Array, "*batch n"]
    target: Float[Array, "*batch n"]
    identified: Bool[Array, "*batch"]
    misspecification: Float[Array, "*batch"]
    cyclic_share: Float[Array, "*batch"]
    converged: Bool[Array, "*batch"]


@kernel(differentiable=False, threaded_up_to=MAX_THREADED)
def bradley_terry(
    wins: ArrayLike, prior: ArrayLike = 0.0, mask: ArrayLike | None = None
) -> BradleyTerry:
    """Fit P(i beats j) = σ(rᵢ − rⱼ) by maximum likelihood, with no hidden smoothing.

    Misspecification follows Zhang et al., *The Price of Transitivity*, and the target Xiao et al.,
    arXiv 2405.16455.

    Args:
        wins: Shape (..., n, n). The votes for the row over the column. A tie is half a vote each
            way.
        prior: Shape (...). Votes added to every compared pair, half each way. They change the
            rewards and the target only.
        mask: Shape (..., n). False on padding.

    Returns:
        A `BradleyTerry`: `rewards` and `target` (..., n), and how well the model fits.

    >>> [round(float(x), 6) for x in bradley_terry(jnp.array([[0, 3], [2, 0]])).target]
    [0.6, 0.4]
    """
    batch, arrays, lanes = flatten_wins(wins, mask, prior)
    return batching.unflatten(batch, batching.map_chunks(_bradley_terry, *arrays, lanes=lanes))


def _bradley_terry(
    wins: Float[Array, "n n b"], mask: Bool[Array, "n b"], prior: Float[Array, " b"]
) -> BradleyTerry:
    wins, valid = valid_wins(wins, mask)
    valid &= (prior >= 0) & (prior < jnp.inf) & mask.any(axis=0)
    prior = jnp.where(valid, prior, 0)
    sides = Sides.of(wins)
    compared = (sides.wins > 0) | (sides.losses > 0)

    fit_once = jax.jit(fit)  # traced for the shapes and for the loop

    # A loop of one or two rounds compiles the fit once and, with no prior, runs it once.
    def refit(round_: Array, fits: tuple[Fit, Fit]) -> tuple[Fit, Fit]:
        added = jnp.where(compared, (round_ * prior / 2)[None, None], 0)
        latest = fit_once(Sides(sides.wins + added, sides.losses + added))
        return batching.select(round_ == 0, latest, fits[0]), latest

    blank = batching.tree_map(jnp.zeros_like, jax.eval_shape(fit_once, sides))
    raw, smoothed = control.fori_loop(0, 1 + (prior > 0).any(), refit, (blank, blank))

    rewards, target = _across_components(smoothed, mask)
    sides = sides.rescaled()
    numbers = rewards, target, _misspecification(*sides, raw), hodge.split(*sides).cyclic_share
    undefined = batching.tree_map(lambda x: jnp.full_like(x, jnp.nan), numbers)
    rewards, target, misspecification, cyclic_share = batching.select(valid, numbers, undefined)
    identified = valid & ((raw.components.is_last & mask).sum(axis=0, dtype=jnp.int32) == 1)
    converged = valid & raw.converged & smoothed.converged
    return BradleyTerry(rewards, target, identified, misspecification, cyclic_share, converged)


def _across_components(
    fitted: Fit, mask: Bool[Array, "n b"]
) -> tuple[Float[Array, "n b"], Float[Array, "n b"]]:
    """The rewards and the target. Unbeaten components share the target by their sizes."""
    together, dtype = fitted.components.together, fitted.rewards.dtype

    def over_component(values: Array) -> Array:
        return column_sums(jnp.where(together, values[:, None], 0))

    peak = jnp.where(together, fitted.rewards[:, None], -jnp.inf).max(axis=0)
    below_peak = fitted.rewards - peak
    strength = jnp.exp(below_peak)
    share = together.sum(axis=0, dtype=jnp.int32).astype(dtype) / over_component(strength)

    depth = fitted.components.depth.astype(dtype)
    weight = jnp.where(mask & (depth == 0), strength * share, 0)

    count = mask.sum(axis=0, dtype=dtype, keepdims=True)
    rewards = below_peak + jnp.log(share)
    spread = rewards.max(axis=0, keepdims=True) - rewards.min(axis=0, keepdims=True)
    rewards = jnp.where(mask, rewards - depth * (spread + jnp.log(count / LEAK)), 0)
    rewards = jnp.where(mask, rewards - rewards.sum(axis=0, keepdims=True) / count, 0)
    return rewards, weight / weight.sum(axis=0, keepdims=True)


def _misspecification(
    wins: Float[Array, "n n b"], losses: Float[Array, "n n b"], fitted: Fit
) -> Float[Array, " b"]:
    votes = wins + losses
    pairs = (votes > 0).sum(axis=0, dtype=jnp.int32).sum(axis=0).astype(wins.dtype)
    p = wins / jnp.where(votes > 0, votes, 1)
    mass = jnp.where(fitted.components.together, wins, 0)
    divergence = misfit(mass, p, differences(fitted.rewards))
    return jnp.where(pairs > 0, divergence * pairs / column_sums(votes).sum(axis=0), 0)


def misfit(
    mass: Float[Array, "n n b"], p: Float[Array, "n n b"], lead: Float[Array, "n n b"]
) -> Float[Array, " b"]:
    """Σ weight · KL(P ‖ σ(lead)) over pairs, given `mass` = weight · P in both orders."""
    lead = jnp.where(mass > 0, lead, 0)
    floored = jnp.maximum(p, jnp.finfo(p.dtype).tiny)
    ratio = floored * (1 + jnp.exp(-jnp.abs(lead)))
    # At lead = 0 this takes the same side as `abs`, so the gradient of the sum is right there.
    deficit = jnp.where(lead >= 0, 0, -lead)
    terms = batching.materialise(lambda: mass * (log_of_normal(ratio) + deficit))
    return jnp.maximum(total(terms), 0)
