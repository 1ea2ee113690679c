"""Maximum-likelihood rewards, fitted within each strongly connected component of the wins."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nashduel import _batching as batching
from nashduel import _newton as newton
from nashduel._batching import iterate, pairs_of, positions, transpose
from nashduel._game import column_sums
from nashduel._graph import reaches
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
        return self.reach & transpose(self.reach)


def flatten_wins(
    wins: ArrayLike, mask: ArrayLike | None, *options: ArrayLike
) -> tuple[tuple[int, ...], list[Array], int]:
    """The batch's shape, the arguments on one batch axis, and the lanes of a chunk."""
    wins = batching.as_float(wins)
    n = batching.side_of(wins, "wins")
    mask = batching.per_response(mask, n, True, bool, "mask")
    scalars = [(jnp.asarray(option, wins.dtype), 0) for option in options]
    lanes = batching.lanes_for(4 * n * n, wide=True)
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
    together = reach & transpose(reach)
    wins, losses = both_sides(jnp.where(together, wins, 0))
    votes = wins + losses
    tolerance = newton.tolerance(wins.dtype)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        rewards, _ = state
        lead = rewards[None] - rewards[:, None]  # of the column over the row
        odds = jnp.exp(-jnp.abs(lead))
        favourite = 1 / (1 + odds)
        surprise = favourite * jnp.where(lead > 0, losses * odds - wins, losses - wins * odds)
        curvature = votes * odds * favourite**2
        direction = solve_laplacian(curvature, surprise, tolerance**0.75)
        change = jnp.where(votes > 0, direction[None] - direction[:, None], 0)
        size = change.reshape(len(change), -1).max(axis=0).reshape(rewards.shape).max(axis=0)
        return rewards + direction * newton.damping(size)[None], size

    won, lost = column_sums(losses), column_sums(wins)
    members = together.sum(axis=0, dtype=jnp.int32).astype(wins.dtype)
    start = jnp.where(lost > 0, (jnp.log(won) - jnp.log(lost)) * (1 - 1 / members), 0)
    state = start, jnp.full_like(start[0], jnp.inf)
    rewards, size = iterate(step, state, lambda state: ~(state[1] > tolerance), newton.MAX_STEPS)
    return Fit(rewards, reach, (size <= tolerance) & jnp.isfinite(rewards).all(axis=0))
