"""How varied a policy is, and how faithful to the preferences."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import entr

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float, Int

__all__ = ["Spread", "spread"]


class Spread(NamedTuple):
    """How a policy spreads its mass. Entropy is in nats."""

    entropy: Float[Array, "..."]
    effective_responses: Float[Array, "..."]
    top_mass: Float[Array, "..."]
    support_size: Int[Array, "..."]
    gini_simpson: Float[Array, "..."]


@jax.jit
def spread(policy: Float[ArrayLike, "... n"]) -> Spread:
    """The diversity of a policy taken alone. Padding has no mass, so it needs no mask."""
    policy = jnp.asarray(policy)
    entropy = entr(policy).sum(-1)
    return Spread(
        entropy=entropy,
        effective_responses=jnp.exp(entropy),
        top_mass=policy.max(-1),
        support_size=(policy > 0).sum(-1),
        gini_simpson=1 - jnp.square(policy).sum(-1),
    )
