"""Linear systems, with the batch as the last axis.

Each function factors its matrix once and returns a function that solves for a right-hand side.
Small systems are eliminated across the lanes, since a LAPACK call would cost more than its work.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, lu_factor, lu_solve

from nashduel._batching import diagonal, positions

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

Solver = Callable[[Array], Array]

SMALL = 16


def factor(matrix: Float[Array, "n n b"]) -> Solver:
    """For any matrix: LU with partial pivoting."""
    factors = lu_factor(jnp.moveaxis(matrix, -1, 0))
    return lambda rhs: lu_solve(factors, rhs.T[..., None])[..., 0].T


def factor_definite(matrix: Float[Array, "n n b"]) -> Solver:
    """For a symmetric positive definite matrix."""
    n = len(matrix)
    if n > SMALL:
        return factor(matrix)

    def sweep(k: Array, swept: Array) -> Array:  # Goodnight's sweep operator
        row, is_pivot = swept[k], positions(n) == k
        edge = jnp.where(is_pivot, -1, row) / row[k][None]
        inner = swept - row[:, None] * edge[None]
        return jnp.where(
            is_pivot[:, None], edge[None], jnp.where(is_pivot[None], edge[:, None], inner)
        )

    negated_inverse = lax.fori_loop(0, n, sweep, matrix)
    return lambda rhs: -jnp.sum(negated_inverse * rhs[:, None], axis=0)


def solve_laplacian(
    weights: Float[Array, "n n b"], grounded: Bool[Array, "n b"], rhs: Float[Array, "n b"]
) -> Float[Array, "n b"]:
    """The x with Σⱼ weights[i, j] (xᵢ − xⱼ) = rhsᵢ that is 0 where `grounded`.

    `weights` is symmetric with a zero diagonal, and `grounded` marks the last response of each of
    its connected components.
    """
    n = len(weights)
    if n <= SMALL:
        return _eliminate(weights, rhs)
    degree = jnp.where(grounded, 1, weights.sum(axis=0))
    free = ~grounded[:, None] & ~grounded[None]
    laplacian = jnp.where(diagonal(n), degree[None], jnp.where(free, -weights, 0))
    root = lax.linalg.cholesky(laplacian.T, symmetrize_input=False)
    pivots = jnp.diagonal(root, axis1=1, axis2=2).T ** 2
    accurate = pivots > degree * jnp.finfo(rhs.dtype).eps ** 0.75
    solution: Array = lax.cond(
        accurate.all(),
        lambda: cho_solve((root, True), jnp.where(grounded, 0, rhs).T[..., None])[..., 0].T,
        lambda: _eliminate(weights, rhs),
    )
    return solution


def _eliminate(weights: Float[Array, "n n b"], rhs: Float[Array, "n b"]) -> Float[Array, "n b"]:
    """Gauss–Jordan elimination after Grassmann, Taksar and Heyman (1985).

    Each pivot is a sum of weights, never a difference, so one weak link among strong ones keeps
    all its digits. The last response of a component has no pivot, which grounds it.
    """
    n = len(weights)

    def eliminate(k: Array, system: Array) -> Array:
        later = positions(n + 1) > k
        row = jnp.where(later, system[k], 0)
        pivot = row[:n].sum(axis=0, keepdims=True)
        row = jnp.where(pivot > 0, row / pivot, 0)
        updated = system + system[:, k, None] * row[None]
        return jnp.where(positions(n)[:, None] == k, row[None], updated)

    system = jnp.concatenate([weights, rhs[:, None]], axis=1)
    solution: Array = lax.fori_loop(0, n, eliminate, system)[:, n]
    return solution
