"""Sums, products and logarithms across lanes, in the forms that XLA vectorises on a CPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from nashduel._core.batching import materialise, positions
from nashduel._core.control import stop_point

if TYPE_CHECKING:
    from jaxtyping import Float, Int


def apply(matrix: Float[Array, "m n b"], vector: Float[Array, "n b"]) -> Float[Array, "m b"]:
    """The product in each lane, in full precision on every device."""
    if vector.shape[-1] == 1:
        return jnp.dot(matrix[..., 0].astype(vector.dtype), vector, precision="highest")
    return sum_over(matrix * vector[None], axis=1)


def matmul(left: Float[Array, "n n b"], right: Float[Array, "n n b"]) -> Float[Array, "n n b"]:
    """The matrix product in each lane, in full precision on every device."""
    if len(left) <= 8:
        return materialise(lambda: sum_over(left[:, :, None] * right[None], axis=1))
    return stop_point(jnp.einsum("ikb,kjb->ijb", left, right, precision="highest"))


def column_sums(matrix: Float[Array, "n n b"]) -> Float[Array, "n b"]:
    if matrix.shape[-1] == 1:  # XLA does not vectorise a sum over a single lane
        ones = jnp.ones(len(matrix), matrix.dtype)
        return jnp.dot(ones, matrix[..., 0], precision="highest")[:, None]
    return sum_over(matrix, axis=0)


def sum_over(terms: Array, axis: int) -> Array:
    """A short sum is written out, so that it fuses with its terms and they are never stored."""
    if terms.shape[axis] > 8:
        return terms.sum(axis=axis)
    return functools.reduce(jnp.add, jnp.unstack(terms, axis=axis))


def total(matrix: Float[Array, "n n b"]) -> Float[Array, " b"]:
    # In one step, a sum over two axes is ten times slower.
    return materialise(lambda: column_sums(matrix)).sum(axis=0)


def argmax(values: Float[Array, "n b"]) -> tuple[Int[Array, " b"], Float[Array, " b"]]:
    """The place of the largest value, and that value."""
    # Two plain reductions vectorise, where the pairs of `jnp.argmax` do not.
    best = values.max(axis=0)
    return jnp.where(values == best[None], positions(len(values)), 0).max(axis=0), best


def with_finite_gradient(function: Callable[..., Array]) -> Callable[..., Array]:
    """An elementwise `function` whose derivative is 0 wherever it would be infinite or NaN.

    `jnp.where` can discard a value such as 0 · log 0, but its gradient would still be 0 · NaN. The
    usual cure, a second `where` on the arguments, would slow every call that needs no gradient.
    """
    guarded: Any = jax.custom_jvp(lambda *arguments: function(*arguments))

    @guarded.defjvp  # type: ignore[untyped-decorator]
    def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        def change(i: int) -> Array:
            def of_one(x: Array) -> Array:
                return function(*primals[:i], x, *primals[i + 1 :])

            slope: Array = jax.jvp(of_one, (primals[i],), (jnp.ones_like(primals[i]),))[1]
            return jnp.where(jnp.isfinite(slope), slope, 0) * tangents[i]

        return function(*primals), functools.reduce(jnp.add, map(change, range(len(primals))))

    return cast("Callable[..., Array]", guarded)


@jax.custom_jvp
def log_of_normal(x: Array) -> Array:
    """The logarithm of positive, finite numbers that are not subnormal.

    XLA's own is not vectorised in float64. With it, `diversity.matching` takes 1.3 times as long.
    """
    if x.dtype != jnp.float64:
        return jnp.log(x)
    # x = 2ᵏ·m with m within a factor √2 of 1, where log m = 2 artanh z converges quickly.
    bits = lax.bitcast_convert_type(x, jnp.int64)
    k = (bits - 0x3FE6A09E667F3BCD) >> 52
    m = lax.bitcast_convert_type(bits - (k << 52), x.dtype)
    z = (m - 1) / (m + 1)
    series = functools.reduce(lambda rest, odd: rest * (z * z) + 2 / odd, range(19, 0, -2), z * 0)
    return k.astype(jnp.int32).astype(x.dtype) * math.log(2) + z * series


# The bit casts have no derivative.
log_of_normal.defjvps(lambda tangent, _, x: tangent / x)
