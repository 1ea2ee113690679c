"""Maximum-likelihood rewards, fitted within each strongly connected component of the wins."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from nashduel import _batching as batching
from nashduel import _newton as newton
from nashduel._arithmetic import column_sums
from nashduel._batching import iterate, pairs_of, positions, select, transpose
from nashduel._graph import mutual, reaches
from nashduel._layout import lanes_for
from nashduel._linalg import solve_laplacian

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Fit(NamedTuple):
    rewards: Float[Array, "n b"]
    """Comparable within a component only."""
    reach: Bool[Array, "n n b"]
    """Whether a chain of wins leads from the row to the column."""
    converged: Bool[Array, " b"]

    @property
    def together(self) -> Bool[Array, "n n b"]:
        return mutual(self.reach)


def flatten_wins(
    wins: ArrayLike, mask: ArrayLike | None, *options: ArrayLike
) -> tuple[tuple[int, ...], list[Array], int]:
    """The batch's shape, the arguments on one batch axis, and the lanes of a chunk."""
    wins = batching.as_float(wins)
    n = batching.side_of(wins, "wins")
    mask = batching.per_response(mask, n, True, bool, "mask")
    scalars = [(jnp.asarray(option, wins.dtype), 0) for option in options]
    lanes = lanes_for(4 * n * n, transposing=True)
    return *batching.flatten((wins, 2), (mask, 1), *scalars), lanes


def valid_wins(
    wins: Float[Array, "n n b"], mask: Bool[Array, "n b"]
) -> tuple[Float[Array, "n n b"], Bool[Array, " b"]]:
    """The wins between real responses, and whether they are all finite and non-negative."""
    wins = jnp.where(pairs_of(mask), wins, 0)
    usable = (wins >= 0) & (wins < jnp.inf)
    return jnp.where(usable, wins, 0), usable.all(axis=0).all(axis=0)


def last_of_component(together: Bool[Array, "n n b"]) -> Bool[Array, "n b"]:
    index = positions(len(together))
    return ~(together & (index[:, None] > index[None])).any(axis=0)


def rescale(wins: Float[Array, "n n b"]) -> Float[Array, "n n b"]:
    """Counts of at most 1, so that no sum of them overflows."""
    largest = wins.max(axis=(0, 1), keepdims=True)
    tiny = jnp.finfo(wins.dtype).tiny
    return wins * (1 / jnp.clip(largest, tiny, 1 / tiny))


def both_sides(wins: Float[Array, "n n b"]) -> tuple[Float[Array, "n n b"], Float[Array, "n n b"]]:
    """The rescaled wins and their transpose."""
    wins = rescale(wins)
    return wins, batching.materialise(lambda: transpose(wins))


def fit(wins: Float[Array, "n n b"]) -> Fit:
    """Newton's method on the log-likelihood, whose Hessian is a graph Laplacian."""
    reach = reaches(wins > 0)
    together = mutual(reach)
    wins, losses = both_sides(jnp.where(together, wins, 0))
    votes = wins + losses
    tolerance = newton.tolerance(wins.dtype)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        rewards, _ = state
        p, q = _chances(rewards), _chances(-rewards)
        direction = solve_laplacian(votes * p * q, losses * p - wins * q, tolerance**0.75)
        change = jnp.where(votes > 0, direction[None] - direction[:, None], 0)
        size = change.reshape(len(change), -1).max(axis=0).reshape(rewards.shape).max(axis=0)
        return rewards + direction * newton.damping(size)[None], size

    won, lost = column_sums(losses), column_sums(wins)
    members = together.sum(axis=0, dtype=jnp.int32).astype(wins.dtype)
    start = jnp.where(lost > 0, (jnp.log(won) - jnp.log(lost)) * (1 - 1 / members), 0)
    state = start, jnp.full_like(start[0], jnp.inf)
    rewards, size = iterate(step, state, lambda state: ~(state[1] > tolerance), newton.MAX_STEPS)
    return Fit(rewards, reach, (size <= tolerance) & jnp.isfinite(rewards).all(axis=0))


def _chances(rewards: Float[Array, "n b"]) -> Float[Array, "n n b"]:
    """That the row beats the column, to its last digit however small it is."""
    strength = jnp.exp(rewards)
    in_range = (jnp.abs(rewards) < math.log(jnp.finfo(rewards.dtype).max) / 4).all(axis=0)

    def by_strength() -> Array:
        return strength[:, None] / (strength[:, None] + strength[None])

    def by_lead() -> Array:  # with an exponential for each pair
        return select(in_range, by_strength(), jax.nn.sigmoid(rewards[:, None] - rewards[None]))

    chances: Array = lax.cond(in_range.all(), by_strength, by_lead)
    return chances
