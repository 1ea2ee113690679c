"""95% intervals and ranges of ranks that stay honest on small data."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nashduel._leaderboard.estimate import Estimate
from nashduel._leaderboard.fit import block_mean, block_size, same_block
from nashduel._leaderboard.sandwich import Spread

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

# The 97.5% point of Student's t, by the reciprocal of its degrees of freedom.
T_QUANTILES = {
    0: 1.959964,
    1 / 30: 2.042272,
    1 / 10: 2.228139,
    1 / 5: 2.570582,
    1 / 3: 3.182446,
    1 / 2: 4.302653,
    1: 12.706205,
}
# Residuals that show less than this share of the model's variance are an accident of few clusters.
DEGENERATE = 0.02
FEWEST_CLUSTERS = 2 - 1e-9
EQUAL_REWARDS = 1e-8


class Intervals(NamedTuple):
    value: Float[Array, " n"]
    stderr: Float[Array, " n"]
    """With no small-sample factor. It is infinite if either side is."""
    lower: Float[Array, " n"]
    upper: Float[Array, " n"]
    from_model: Bool[Array, " n"]
    """Where the residuals were degenerate, so that `stderr` is the model's."""


class Ranks(NamedTuple):
    """From 1, within each group."""

    rank: Int[Array, " n"]
    best: Int[Array, " n"]
    worst: Int[Array, " n"]


@jax.jit
def intervals(fitted: Estimate, spread: Spread | None = None, anchor: ArrayLike = -1) -> Intervals:
    """Each parameter's interval, from `spread` or else from the model.

    Rewards are measured from their group's mean, or from `anchor` in the group that has it.
    """
    index = jnp.arange(len(fitted.group))
    anchored = (fitted.group == fitted.group[anchor]) & (jnp.asarray(anchor) >= 0)

    def variance(covariance: Array) -> Array:
        own = jnp.diagonal(covariance)
        return jnp.maximum(own + anchored * (own[anchor] - 2 * covariance[anchor]), 0)

    model = found = variance(fitted.covariance)
    multiplier, from_model = jnp.full_like(model, T_QUANTILES[0]), jnp.ones_like(anchored)
    if spread is not None:
        clusters = _clusters(fitted, spread, anchored, anchor)
        found = variance(spread.covariance)
        from_model = ~(found > DEGENERATE * model) | (clusters < FEWEST_CLUSTERS)
        found = jnp.where(from_model, model, found)
        # Independent votes vary no more than the model says, which bounds what few can hide.
        bound = multiplier * jnp.sqrt(jnp.maximum(model / found, 1))
        multiplier = jnp.fmin(_widened(clusters), jnp.where(spread.independent, bound, jnp.inf))

    above, below = _bounded(fitted, anchored, anchor)
    is_anchor = index == anchor
    value = fitted.parameters - anchored * fitted.parameters[anchor]
    stderr = jnp.where(is_anchor, 0, jnp.sqrt(found))
    return Intervals(
        value,
        jnp.where(above & below | is_anchor, stderr, jnp.inf),
        jnp.where(below | is_anchor, value - multiplier * stderr, -jnp.inf),
        jnp.where(above | is_anchor, value + multiplier * stderr, jnp.inf),
        from_model & above & below & ~is_anchor,
    )


@jax.jit
def ranks(centred: Intervals, group: Int[Array, " n"]) -> Ranks:
    """An item is surely ahead of another if their intervals, with no anchor, do not overlap."""
    rivals = (group[:, None] == group[None]) & ~jnp.eye(len(group), dtype=bool)
    ahead = rivals & (centred.value[:, None] > centred.value[None] + EQUAL_REWARDS)
    surely = rivals & (centred.lower[:, None] > centred.upper[None])
    return Ranks(1 + ahead.sum(axis=0), 1 + surely.sum(axis=0), 1 + (rivals & ~surely).sum(axis=1))


def _clusters(fitted: Estimate, spread: Spread, anchored: Array, anchor: ArrayLike) -> Array:
    """The effective clusters of each contrast: its items' own, pooled by their variances."""
    informed = fitted.information > 0
    variance = jnp.where(informed, 1 / fitted.information, 0)
    parts = jnp.stack([variance, variance / spread.clusters], axis=1)
    members = block_size(fitted.group)
    share = jnp.where(members > 0, 1 / members, 0)[:, None]
    from_mean = (1 - 2 * share) * parts + share * block_mean(parts, fitted.group)
    total, concentrated = jnp.where(anchored[:, None], parts + parts[anchor][None], from_mean).T
    return jnp.where(concentrated > 0, total / concentrated, jnp.inf)


def _widened(clusters: Float[Array, " n"]) -> Float[Array, " n"]:
    """The standard errors to each side: t on G − 1 degrees of freedom, times √(G / (G − 1))."""
    inverse = 1 / jnp.maximum(clusters - 1, 1)
    knots = jnp.array(list(T_QUANTILES.items()), clusters.dtype)
    quantile = jnp.exp(jnp.interp(inverse, knots[:, 0], jnp.log(knots[:, 1])))
    return quantile * jnp.sqrt(1 + inverse)


def _bounded(fitted: Estimate, anchored: Array, anchor: ArrayLike) -> tuple[Array, Array]:
    """Whether the data bound each parameter from above, and from below.

    A reward is held by chains of wins to the anchor, or else to its group's largest blocks.
    """
    together = same_block(fitted.group)
    members = block_size(fitted.block)
    largest = members == jnp.where(together, members[:, None], 0).max(axis=0)
    base = together & jnp.where(anchored, jnp.arange(len(members)) == anchor, largest)[:, None]
    known = ~fitted.undetermined & ~(anchored & fitted.undetermined[anchor])
    known &= block_size(fitted.group) != 1
    above, below = ((reach | ~base).all(axis=0) for reach in (fitted.reach, fitted.reach.T))
    return known & above, known & below
