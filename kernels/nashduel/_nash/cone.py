"""The set of all equilibria of a symmetric game, and its point nearest a reference.

By Tucker's theorem each response is either *essential*, played in some equilibrium, or beaten
by some equilibrium; never both. So each response has one number that can be positive: its
probability πᵢ if it is essential, and its slack −(Aπ)ᵢ if not. Over all equilibria, up to scale,
those numbers fill the non-negative part of a subspace. The equilibrium is unique exactly when
that subspace is a line.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from nashduel._batching import diagonal, positions
from nashduel._game import apply
from nashduel._linalg import factor_definite
from nashduel._nash.interior import Newton, Point, follow_central_path

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Cone(NamedTuple):
    basis: Float[Array, "k n b"]
    """The first `dimension` rows span the subspace, if k is that large. The rest are 0."""
    dimension: Int[Array, " b"]
    essential: Bool[Array, "n b"]


def to_policy(numbers: Float[Array, "n b"], essential: Bool[Array, "n b"]) -> Float[Array, "n b"]:
    """The equilibrium at a point of the subspace."""
    weights = jnp.where(essential, numbers, 0)
    weights = jnp.maximum(weights / weights.sum(axis=0, keepdims=True), 0)
    return weights / weights.sum(axis=0, keepdims=True)


def nearest(
    cone: Cone, log_reference: Float[Array, "n b"], max_steps: Int[Array, " b"]
) -> tuple[Float[Array, "n b"], Bool[Array, " b"]]:
    """The equilibrium of least KL(π‖μ), and whether it was found."""
    k, essential = len(cone.basis), cone.essential
    dtype, eps = cone.basis.dtype, jnp.finfo(cone.basis.dtype).eps

    # Neither the length of a basis vector nor the unit of a slack matters, so equalise them.
    basis = cone.basis / _nonzero(jnp.abs(cone.basis * essential[None]).max(axis=1))[:, None]
    reach = jnp.abs(basis).max(axis=0)
    basis /= jnp.where(essential, 1, _nonzero(reach))[None]
    bounded = reach > 0
    mass = apply(basis, essential.astype(dtype))
    unused = diagonal(k) & (positions(k) >= cone.dimension[None])[None]

    def combine(coordinates: Array) -> Array:
        return jnp.sum(basis * coordinates[:, None], axis=0)

    def linearise(point: Point) -> Newton:
        numbers, prices, coordinates = point
        gradient = jnp.where(essential, jnp.log(numbers) - log_reference, 0) - prices
        # The multiplier of Σπ = 1 is about this mean. Taking it out keeps the right side small.
        mean = jnp.where(essential, numbers * gradient, 0).sum(axis=0, keepdims=True)
        gradient -= jnp.where(essential, mean, 0)
        offset = jnp.where(bounded, numbers - combine(coordinates), 0)
        excess = (mass * coordinates).sum(axis=0) - 1
        curvature = (essential + prices) / numbers
        solve = factor_definite(_gram(basis, curvature) + unused)
        along_mass = solve(mass)

        def newton(push: Array) -> tuple[Array, Array]:
            free = solve(apply(basis, push - gradient + curvature * offset))
            multiplier = ((mass * free).sum(axis=0) + excess) / (mass * along_mass).sum(axis=0)
            change = free - multiplier[None] * along_mass
            return combine(change) - offset, change

        return newton

    size = essential.sum(axis=0, dtype=dtype, keepdims=True)
    cheapest = jnp.where(essential, log_reference, -jnp.inf).max(axis=0, keepdims=True)
    cost = jnp.where(essential, cheapest - log_reference, 0).max(axis=0, keepdims=True)
    start = Point(
        primal=jnp.broadcast_to(1 / size, essential.shape),
        dual=jnp.where(bounded, 1 + cost, 0),
        free=jnp.zeros_like(mass),
    )
    # The floor caps the curvature, so that the soft directions keep some digits in its sum.
    point, found = follow_central_path(
        linearise, start, bounded, max_steps, gap=4 * eps, step=8 * eps**0.5, floor=eps**0.8
    )
    return to_policy(combine(point.free), essential), found


def _gram(basis: Float[Array, "k n b"], weights: Float[Array, "n b"]) -> Float[Array, "k k b"]:
    weighted = basis * weights[None]
    if len(basis) > 8:
        return jnp.einsum("inb,jnb->ijb", weighted, basis, precision="highest")
    return jnp.sum(weighted[:, None] * basis[None], axis=2)


def _nonzero(scale: Array) -> Array:
    return jnp.where(scale > 0, scale, 1)
