"""The table of votes, and sums over it that take a window of rows at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from nashduel._core import control
from nashduel._core.batching import Tree, tree_map
from nashduel._core.kernel import Parameters, Result

if TYPE_CHECKING:
    from jaxtyping import Float, Int

Call = Callable[..., Any]
"""`call(function, *arguments)` compiles and runs one step, and returns NumPy arrays."""

PARTS = 5
_WINDOW_ROWS = 512


class Votes(NamedTuple):
    """Votes on pairs of responses. Every field has shape (v,).

    Attributes:
        a: The first response. Responses are numbered across all prompts.
        b: The second.
        labeller: Who voted, from 0.
        share: The part of the vote that goes to `a`. A tie is 0.5.
        weight: 1 for a vote of its own, less for a pair of a ranking, and 0 for padding at the end.
        side: 1 if `a` was shown first, and 0 if the order is unknown.
        length: log₂ of the length of `a` over that of `b`, or 0 if unknown.
        part: From 0 to 4. Votes are held out a part at a time, so a ranking's must share one.
    """

    a: Int[Array, " v"]
    b: Int[Array, " v"]
    labeller: Int[Array, " v"]
    share: Float[Array, " v"]
    weight: Float[Array, " v"]
    side: Float[Array, " v"]
    length: Float[Array, " v"]
    part: Int[Array, " v"]

    @property
    def decisive(self) -> Float[Array, " v"]:
        """The weight, or 0 for a tie."""
        return self.weight * (self.share != 0.5)


def broadcasting(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A step's arrays broadcast along their last axes, even if its caller has forbidden that."""

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with jax.numpy_rank_promotion("allow"):
            return function(*args, **kwargs)

    return call


def fold(add: Callable[[Tree, Votes], Tree], total: Tree, votes: Votes) -> Tree:
    """`add(total, window)` for each window of votes, so that memory does not grow with them."""
    size = len(votes.weight)
    length = min(size, _WINDOW_ROWS)
    rows = jnp.where(votes.weight > 0, jnp.arange(1, size + 1), 0).max()

    def add_window(index: Array, total: Tree) -> Tree:
        first = jnp.minimum(index * length, size - length)
        window = tree_map(lambda x: lax.dynamic_slice_in_dim(x, first, length), votes)
        unseen = first + jnp.arange(length) >= index * length
        return add(total, window._replace(weight=window.weight * unseen))

    folded: Tree = control.fori_loop(0, -(-rows // length), add_window, total)
    return folded


def take(values: Array, index: Array) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(total: Array, index: Array, values: Array) -> Array:
    return total.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def sigmoid(logit: Array) -> Array:
    """In float32, for speed. Its error is far below a vote's noise."""
    return (1 + jnp.tanh(logit.astype(jnp.float32) / 2)).astype(logit.dtype) / 2


def log_likelihood(share: Array, logit: Array) -> Array:
    # XLA vectorises `log` on a CPU, and not the `log1p` of `softplus`.
    excess = jnp.log(1 + jnp.exp(-jnp.abs(logit).astype(jnp.float32)))
    return share * logit - jnp.maximum(logit, 0) - excess.astype(logit.dtype)


def jit_call(function: Callable[..., Any], *arguments: Any) -> Any:
    """The default `Call`."""
    with jax.enable_x64(True):
        return jax.device_get(_jit(function)(*arguments))


_jit = cache(jax.jit)
