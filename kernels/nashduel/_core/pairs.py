"""From values on responses to values on their pairs, with the batch last."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from nashduel._core.arithmetic import column_sums
from nashduel._core.batching import diagonal, transpose

if TYPE_CHECKING:
    from jaxtyping import Float


def differences(values: Float[Array, "n b"]) -> Float[Array, "n n b"]:
    return values[:, None] - values[None]


def variance_of_differences(covariance: Float[Array, "n n b"]) -> Float[Array, "n n b"]:
    """The variance of xᵢ − xⱼ, given the covariance of x."""
    own = column_sums(jnp.where(diagonal(len(covariance)), covariance, 0))
    return own[:, None] + own[None] - covariance - transpose(covariance)


def laplacian(weights: Float[Array, "n n b"]) -> Float[Array, "n n b"]:
    return jnp.where(diagonal(len(weights)), column_sums(weights)[None], -weights)
