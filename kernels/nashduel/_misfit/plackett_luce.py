"""The Plackett–Luce likelihood of ballots with ties (Efron's form), and rewards drawn given it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from nashduel._batching import positions
from nashduel._policies import as_keys
from nashduel._random import Stream, to_uniform

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

SWEEPS = 200
# The prior on the rewards' spread is worth this many rewards, of spread 1.
PRIOR_REWARDS = 3


class Places(NamedTuple):
    """The shape of ballots, whoever stands in them."""

    listed: Bool[Array, "m k b"]
    tied: Int[Array, "m k b"]
    """The size of the place's tier."""
    score: Int[Array, "m k b"]
    """Twice its Borda score, plus one. Padding is far below."""
    in_choice: Float[Array, "m k k b"]
    """The chance that the row's response is still to be placed when the column is filled."""

    @classmethod
    def of(cls, order: Int[Array, "m k b"], tiers: Int[Array, "m k b"]) -> Places:
        listed, index = order >= 0, positions(order.shape[1])
        below = listed[:, :, None] & (tiers[:, :, None] > tiers[:, None])
        level = listed[:, :, None] & (tiers[:, :, None] == tiers[:, None])
        tied = level.sum(axis=1, dtype=jnp.int32)
        score = jnp.where(listed, 2 * below.sum(axis=1, dtype=jnp.int32) + tied, -4 * len(index))
        left = (level & (index[:, None] >= index[None])[None]).sum(axis=1, dtype=jnp.int32)
        in_choice = jnp.where(level, (left / tied)[:, None], below).astype(jnp.float32)
        return cls(listed, tied, score, in_choice)

    def rivalry(self, order: Array, strengths: Float[Array, "n b"]) -> Float[Array, "m k b"]:
        """The strength of all who compete for each place: the likelihood's denominators."""
        response = jnp.maximum(order, 0).reshape(-1, order.shape[-1])
        own = jnp.take_along_axis(strengths, response, axis=0, mode="promise_in_bounds")
        total = (self.in_choice * own.reshape(self.listed.shape)[:, :, None]).sum(axis=1)
        return jnp.where(self.listed, total, 1)


@jax.jit
def draw_rewards(
    key: Array, order: ArrayLike, tiers: ArrayLike, start: ArrayLike
) -> Float[Array, "prompts n"]:
    """One draw from the posterior of every prompt's rewards, by Gibbs sampling from `start`.

    The prior is normal, with a spread that the prompts share and that is drawn along with them.
    `order` and `tiers` have shape (prompts, m, k), as for `reshuffle_rankings`.
    """
    order, tiers, start = (jnp.moveaxis(jnp.asarray(x), 0, -1) for x in (order, tiers, start))
    places, (n, lanes) = Places.of(order, tiers), start.shape
    streams = Stream.of(jax.random.split(as_keys(key), lanes))
    place = jnp.arange(order.size // lanes).reshape(*order.shape[:2], 1)

    def by_response(values: Array) -> Array:
        totals = jnp.zeros((n, lanes), jnp.float32)
        return totals.at[jnp.maximum(order, 0), jnp.arange(lanes)[None, None]].add(values)

    chosen = by_response(places.listed.astype(jnp.float32))
    freedom = (chosen > 0).sum(dtype=jnp.float32) + PRIOR_REWARDS

    def sweep(index: Array, rewards: Array) -> Array:
        stream = streams.branch(index)

        def uniform(draw: int) -> Array:
            return to_uniform(stream.words(place.size + draw * n + positions(n)))

        # Given how long each place took to fill, the rewards are independent of one another.
        waits = -jnp.log(to_uniform(stream.words(place))) / places.rivalry(order, jnp.exp(rewards))
        waits = jnp.where(places.listed, waits, 0)
        exposure = by_response((places.in_choice * waits[:, None]).sum(axis=2))
        squares = jnp.where(chosen > 0, rewards**2, 0).sum() + PRIOR_REWARDS
        precision = _chi_squared(uniform(0)[0, 0], freedom) / squares

        def log_density(r: Array) -> Array:
            return chosen * r - exposure * jnp.exp(r) - precision * r**2 / 2

        for draw in (1, 3):
            moved = rewards + (uniform(draw) - 0.5) * 7 * lax.rsqrt(chosen + precision)
            accepted = jnp.log(uniform(draw + 1)) < log_density(moved) - log_density(rewards)
            rewards = jnp.where(accepted, moved, rewards)
        return rewards

    drawn: Array = lax.fori_loop(0, SWEEPS, sweep, start.astype(jnp.float32))
    return jnp.where(chosen > 0, drawn, 0).T


def _chi_squared(quantile: Array, freedom: Array) -> Array:
    """Wilson and Hilferty's approximation."""
    spread = 2 / (9 * freedom)
    root = 1 - spread + jax.scipy.special.ndtri(quantile) * jnp.sqrt(spread)
    return freedom * jnp.maximum(root, 0.1) ** 3
