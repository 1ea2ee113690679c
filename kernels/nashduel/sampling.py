"""Seeded draws from a target, and from the opponent of Nash rejection sampling.

Give each prompt a key of its own, from `keys`. Its draws then depend on nothing else: not on the
rest of the batch, nor on the padding, and a smaller `count` gives a prefix of a larger one. A
single key also works, but then all prompts use the same random numbers.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nashduel._arithmetic import apply
from nashduel._game import margins
from nashduel._policies import (
    as_keys,
    best_opponent,
    draw,
    nan_unless,
    relative,
    shares,
    softmax,
    usable,
)
from nashduel._prompts import Prompts
from nashduel._rejection import Rejection, rejection_sample

if TYPE_CHECKING:
    from jaxtyping import Float, Int, Key

__all__ = ["Opponents", "Rejection", "keys", "nash_rs", "rejection_sample", "sample"]


class Opponents(NamedTuple):
    samples: Int[Array, "*batch count"]
    opponent: Float[Array, "*batch n"]
    """The distribution of the samples."""
    acceptance_rate: Float[Array, "*batch"]
    """The share of proposals from μ that a rejection sampler would accept."""


@jax.jit
def keys(key: Array, ids: ArrayLike) -> Key[Array, "*batch"]:
    """One key for each 32-bit id. Take the ids from the prompts, never from their positions."""
    ids = jnp.asarray(ids)
    flat: Array = jax.vmap(partial(jax.random.fold_in, as_keys(key)))(ids.ravel())
    return flat.reshape(ids.shape)


@partial(jax.jit, static_argnames="count")
def sample(
    key: Array, policy: ArrayLike, count: int = 1, mask: ArrayLike | None = None
) -> Int[Array, "*batch count"]:
    """The indices of `count` independent draws, or −1 if `policy` is not a distribution.

    `key` has shape (...), and `policy` and `mask` (..., n). The policy need not be normalised.

    >>> sample(jax.random.key(0), jnp.array([0.0, 1.0, 0.0]), 3).tolist()
    [1, 1, 1]
    """

    def kernel(policy: Array, key: Array, mask: Array) -> Array:
        return draw(key, usable(policy, mask), count)

    prompts = Prompts.of_vector(policy, "policy")
    return prompts.map(kernel, (as_keys(key), 0), prompts.mask(mask))


@partial(jax.jit, static_argnames="count")
def nash_rs(
    key: Array,
    p: ArrayLike,
    policy: ArrayLike,
    count: int = 1,
    log_reference: ArrayLike | None = None,
    tau: ArrayLike = 0.1,
    mask: ArrayLike | None = None,
) -> Opponents:
    """Opponents of π from q ∝ μ · exp(−P(π ≻ ·)/τ) (Liu et al., arXiv 2503.10990v1).

    Over a finite set q is known, so nothing is rejected and any τ > 0 costs the same.
    """

    def kernel(
        p: Array, key: Array, policy: Array, log_mu: Array, tau: Array, mask: Array
    ) -> Opponents:
        margin, policy, log_mu = margins(p, mask), shares(policy, mask), relative(log_mu, mask)
        tau = nan_unless(tau > 0, tau)
        opponent = best_opponent(margin, policy, log_mu, tau)
        acceptance = jnp.exp(jnp.minimum(apply(margin, policy) - 0.5, 0) / tau[None])
        return Opponents(
            draw(key, opponent, count), opponent, (softmax(log_mu) * acceptance).sum(0)
        )

    prompts = Prompts.of_matrix(p)
    vectors = prompts.vector(policy, "policy"), prompts.vector(log_reference, "log_reference")
    return prompts.map(kernel, (as_keys(key), 0), *vectors, prompts.option(tau), prompts.mask(mask))
