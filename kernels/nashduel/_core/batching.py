"""Run a kernel over a batch of problems, in chunks that fit the cache.

Public functions take the batch first. Inside a chunk the batch is the *last* axis, `b`, so that
even the smallest matrices fill the SIMD registers. A *lane* is one problem's place on that axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from nashduel._core import control

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

Tree = TypeVar("Tree")


def as_float(values: ArrayLike) -> Array:
    """`values` in the precision that JAX gives them, and no less than float32."""
    array = jnp.asarray(values)
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(jnp.promote_types(array.dtype, jnp.float32))
    return array.astype(float)


def per_response(values: ArrayLike | None, n: int, default: Any, dtype: Any) -> Array:
    """An optional vector over the responses, with its default filled in."""
    return jnp.full(n, default, dtype) if values is None else jnp.asarray(values, dtype)


def flatten(*arguments: tuple[Array, int]) -> tuple[tuple[int, ...], list[Array]]:
    """Broadcast the batch dimensions of (array, rank of one problem) pairs into a single axis."""
    batch = jnp.broadcast_shapes(*(x.shape[: x.ndim - rank] for x, rank in arguments))
    cores = [(x, x.shape[x.ndim - rank :]) for x, rank in arguments]
    flat = [jnp.broadcast_to(x, batch + core).reshape(math.prod(batch), *core) for x, core in cores]
    return batch, flat


def unflatten(batch: tuple[int, ...], results: Tree) -> Tree:
    return tree_map(lambda x: x.reshape(batch + x.shape[1:]), results)


def map_chunks(kernel: Callable[..., Tree], *arrays: Any, lanes: int) -> Tree:
    """`kernel` on every problem. It sees and returns arrays with the batch last."""
    size = jax.tree.leaves(arrays)[0].shape[0]
    lanes = min(lanes, size)
    if size == lanes > 0:
        return _on_lanes(kernel, arrays)
    traced_once: Callable[..., Tree] = jax.jit(kernel)  # for the shapes and for the loop

    def run(start: ArrayLike) -> Tree:
        chunk = tree_map(lambda x: lax.dynamic_slice_in_dim(x, start, lanes), arrays)
        return _on_lanes(traced_once, chunk)

    def store(index: Array, results: Tree) -> Tree:
        start = jnp.minimum(index * lanes, size - lanes)  # the last chunk overlaps its neighbour
        return tree_map(
            lambda x, part: lax.dynamic_update_slice_in_dim(x, part, start, 0), results, run(start)
        )

    abstract_chunk = tree_map(
        lambda x: jax.ShapeDtypeStruct((*x.shape[1:], lanes or 1), x.dtype), arrays
    )
    zeros: Tree = tree_map(
        lambda x: jnp.zeros((size, *x.shape[:-1]), x.dtype),
        jax.eval_shape(traced_once, *abstract_chunk),
    )
    results: Tree = control.fori_loop(0, -(-size // lanes), store, zeros) if size else zeros
    return results


def redo_where(
    needed: Bool[Array, " batch"],
    results: Tree,
    kernel: Callable[..., Tree],
    *arrays: Any,
    lanes: int,
) -> Tree:
    """Run `kernel` on the `needed` problems alone, and replace their entries in `results`."""
    size = needed.shape[0]
    if size == 0:
        return results
    lanes = min(lanes, size)
    count = needed.sum(dtype=jnp.int32)

    def redo() -> Tree:
        places = jnp.where(needed, needed.cumsum(dtype=jnp.int32) - 1, size)
        problems = jnp.arange(size, dtype=jnp.int32)
        queue = jnp.zeros_like(problems).at[places].set(problems, mode="drop")

        def store(index: Array, results: Tree) -> Tree:
            # Spare lanes repeat the last problem, and so store the same answer.
            rows = queue[jnp.minimum(index * lanes + jnp.arange(lanes), count - 1)]
            parts = _on_lanes(kernel, tree_map(lambda x: x[rows], arrays))
            return tree_map(lambda x, part: x.at[rows].set(part), results, parts)

        stored: Tree = control.fori_loop(0, -(-count // lanes), store, results)
        return stored

    redone: Tree = control.cond(count > 0, redo, lambda: results)
    return redone


def iterate(
    step: Callable[[Tree], Tree],
    state: Tree,
    finished: Callable[[Tree], Bool[Array, " b"]],
    max_steps: ArrayLike,
) -> Tree:
    """Repeat `step`, freezing each lane once it is `finished`, so results ignore the batch."""

    def unfinished(carry: tuple[Array, Tree]) -> Array:
        return (carry[0] < max_steps) & ~finished(carry[1]).all()

    def advance(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
        count, state = carry
        return count + 1, select(finished(state), state, step(state))

    return control.while_loop(unfinished, advance, (jnp.int32(0), state))[1]


def materialise(compute: Callable[[], Tree]) -> Tree:
    """`compute()`, written to memory once instead of fused into each of its consumers.

    On a CPU, XLA would repeat a transposed read in every consumer, at several times the cost. It
    drops optimisation barriers before it fuses, but never fuses across a `cond`.
    """

    def in_branch() -> Tree:
        zeros = partial(tree_map, jnp.zeros_like, jax.eval_shape(compute))
        stored: Tree = control.cond(lax.optimization_barrier(True), compute, zeros)
        return stored

    result: Tree = lax.platform_dependent(cpu=in_branch, default=lambda: control.vary(compute()))
    return result


def one_by_one(function: Callable[..., Tree], *arrays: Any) -> Tree:
    """`vmap(function)(*arrays)`, for a function that calls LAPACK.

    On a CPU, jaxlib hands a batch of matrices to XLA's threads and waits for them, often from one
    of those threads. Two kernels that do so at once can use up the pool and deadlock.
    """
    result: Tree = lax.platform_dependent(
        arrays,
        cpu=partial(lax.map, lambda arrays: function(*arrays)),
        default=lambda arrays: jax.vmap(function)(*arrays),
    )
    return control.stop_point(result)


def select(condition: Bool[Array, " b"], if_true: Tree, if_false: Tree) -> Tree:
    return tree_map(
        lambda x, y: jnp.where(jnp.broadcast_to(condition, x.shape), x, y), if_true, if_false
    )


def take(values: Array, index: Int[Array, " b"]) -> Array:
    """`values[index]`, with an index for each lane."""
    index = lax.expand_dims(index, range(values.ndim - 1))
    return jnp.take_along_axis(values, index, axis=0, mode="promise_in_bounds")[0]


def positions(n: int) -> Int[Array, "n 1"]:
    return jnp.arange(n, dtype=jnp.int32)[:, None]


def diagonal(n: int) -> Bool[Array, "n n 1"]:
    return jnp.eye(n, dtype=bool)[:, :, None]


def pairs_of(mask: Bool[Array, "n b"]) -> Bool[Array, "n n b"]:
    """The ordered pairs of distinct responses that are both in `mask`."""
    return mask[:, None] & mask[None] & ~diagonal(len(mask))


def transpose(matrix: Array) -> Array:
    return jnp.swapaxes(matrix, 0, 1)


def tree_map(function: Callable[..., Any], tree: Tree, *others: Any) -> Tree:
    mapped: Tree = jax.tree.map(function, tree, *others)
    return mapped


def _on_lanes(kernel: Callable[..., Tree], arrays: tuple[Any, ...]) -> Tree:
    def to_lanes(x: Array) -> Array:
        moved = partial(jnp.moveaxis, x, 0, -1)
        return materialise(moved) if x.ndim > 2 and len(x) > 1 else moved()

    results = kernel(*tree_map(to_lanes, arrays))
    return tree_map(lambda x: jnp.moveaxis(x, -1, 0), results)
