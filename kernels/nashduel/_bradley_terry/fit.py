"""Maximum-likelihood rewards, fitted within each strongly connected component of the wins."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid
from jax.typing import ArrayLike

from nashduel._core import batching, control, newton
from nashduel._core.arithmetic import column_sums
from nashduel._core.batching import iterate, pairs_of, select, transpose
from nashduel._core.graph import Components
from nashduel._core.layout import lanes_for
from nashduel._core.linalg import solve_laplacian

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Fit(NamedTuple):
    rewards: Float[Array, "n b"]
    """Comparable within a component only."""
    components: Components
    """Of the graph of wins."""
    converged: Bool[Array, " b"]


def flatten_wins(
    wins: ArrayLike, mask: ArrayLike | None, *options: ArrayLike
) -> tuple[tuple[int, ...], list[Array], int]:
    """The batch's shape, the arguments on one batch axis, and the lanes of a chunk."""
    wins = batching.as_float(wins)
    n = wins.shape[-1]
    mask = batching.per_response(mask, n, True, bool)
    scalars = [(jnp.asarray(option, wins.dtype), 0) for option in options]
    lanes = lanes_for(4 * n * n, fill_vectors=n <= 64)
    return *batching.flatten((wins, 2), (mask, 1), *scalars), lanes


def valid_wins(
    wins: Float[Array, "n n b"], mask: Bool[Array, "n b"]
) -> tuple[Float[Array, "n n b"], Bool[Array, " b"]]:
    """The wins between real responses, and whether they are all finite and non-negative."""
    wins = jnp.where(pairs_of(mask), wins, 0)
    marked = batching.materialise(lambda: jnp.where((wins >= 0) & (wins < jnp.inf), wins, -1))
    return jnp.maximum(marked, 0), marked.min(axis=0).min(axis=0) >= 0


class Sides(NamedTuple):
    """Wins, with their transpose stored beside them."""

    wins: Float[Array, "n n b"]
    losses: Float[Array, "n n b"]

    @classmethod
    def of(cls, wins: Float[Array, "n n b"]) -> Sides:
        # Flattening forces a real transposed copy. Otherwise XLA would only change the layout tag.
        flat = batching.materialise(lambda: transpose(wins).ravel())
        return cls(wins, flat.reshape(wins.shape))

    def rescaled(self) -> Sides:
        """Counts of at most 1, so that no sum of them overflows."""
        tiny = jnp.finfo(self.wins.dtype).tiny
        scale = 1 / jnp.clip(self.wins.max(axis=(0, 1), keepdims=True), tiny, 1 / tiny)
        return Sides(self.wins * scale, self.losses * scale)


def fit(sides: Sides) -> Fit:
    """The maximum-likelihood rewards within each strongly connected component."""
    components = Components.of(sides.wins > 0)
    together = components.together
    wins, losses = sides = Sides(*(jnp.where(together, x, 0) for x in sides)).rescaled()
    won, lost = column_sums(losses), column_sums(wins)
    members = together.sum(axis=0, dtype=jnp.int32).astype(wins.dtype)
    start = jnp.where(lost > 0, (jnp.log(won) - jnp.log(lost)) * (1 - 1 / members), 0)
    rewards, converged = maximise_likelihood(sides, start)
    return Fit(rewards, components, converged)


def maximise_likelihood(
    sides: Sides, start: Float[Array, "n b"]
) -> tuple[Float[Array, "n b"], Bool[Array, " b"]]:
    """Newton's method on the log-likelihood, whose Hessian is a graph Laplacian.

    The counts must be at most 1, and every win must lie within a strongly connected component.
    Returns the rewards, and whether they converged.
    """
    tolerance = newton.tolerance(start.dtype)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        rewards, _ = state
        direction = solve_laplacian(*_derivatives(sides, rewards), tolerance**0.75, far=1e-2)
        size = _largest_change(sides, direction)
        return rewards + direction * newton.damping(size)[None], size

    state = start, jnp.full_like(start[0], jnp.inf)
    rewards, size = iterate(step, state, lambda state: ~(state[1] > tolerance), newton.MAX_STEPS)
    return rewards, (size <= tolerance) & jnp.isfinite(rewards).all(axis=0)


def _derivatives(
    sides: Sides, rewards: Float[Array, "n b"]
) -> tuple[Float[Array, "n n b"], Float[Array, "n n b"]]:
    """Each pair's Hessian weight and gradient term, accurate even for tiny probabilities."""
    (wins, losses), strength = sides, jnp.exp(rewards)
    in_range = (jnp.abs(rewards) < math.log(jnp.finfo(rewards.dtype).max) / 4).all(axis=0)

    def from_chances(p: Array, q: Array) -> tuple[Array, Array]:
        return (wins + losses) * p * q, losses * p - wins * q

    def by_strength() -> tuple[Array, Array]:
        share = 1 / (strength[:, None] + strength[None])
        return from_chances(strength[:, None] * share, strength[None] * share)

    def by_lead() -> tuple[Array, Array]:  # with exponentials for each pair
        lead = rewards[:, None] - rewards[None]
        return select(in_range, by_strength(), from_chances(sigmoid(lead), sigmoid(-lead)))

    found: tuple[Array, Array] = control.cond(in_range.all(), by_strength, by_lead)
    return found


def _largest_change(sides: Sides, direction: Float[Array, "n b"]) -> Float[Array, " b"]:
    """The largest change in a compared pair's log-odds, or a cheap bound if that is safe."""
    bound = direction.max(axis=0) - direction.min(axis=0)
    harmless = bound <= newton.SAFE_STEP

    def exactly() -> Array:
        change = jnp.where(sides.wins + sides.losses > 0, direction[None] - direction[:, None], 0)
        return jnp.where(harmless, bound, change.max(axis=(0, 1)))

    size: Array = control.cond(harmless.all(), lambda: bound, exactly)
    return size
