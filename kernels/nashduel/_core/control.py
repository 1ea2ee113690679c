"""`jax.lax`'s control flow, for kernels that may run inside a caller's `shard_map`.

There a loop's state must vary over the same mesh axes before and after a step, and so must the
results of both branches of a `cond`. A constant, such as a state of zeros, varies over none. These
functions mark such values as varying like the kernel's arguments. Elsewhere they add nothing.

They also let a caller stop a long program, which XLA cannot: see `stop_point`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

State = TypeVar("State")

# A counted loop often has one step for each response, and each takes about a millisecond.
_STEPS_A_CHECK = 64

_varying = jax.make_user_context(default_value=frozenset())
_check = jax.make_user_context(default_value=None)


def checking(check: Callable[[Array], Array]) -> AbstractContextManager[Any]:
    """Trace kernels so that they call `check` during their loops and after each factorisation.

    Args:
        check: Takes a boolean scalar, which only fixes when it runs, and returns true. It stops
            the program by raising from a `jax.pure_callback`.

    Returns:
        A context manager. The calls cost about 0.1 ms each, so it suits large matrices alone.
    """
    context: AbstractContextManager[Any] = _check(check)
    return context


def stop_point(tree: State) -> State:
    """`tree`, unchanged. Under `checking`, the check runs between its computation and its use."""
    if not (_check.value and jax.tree.leaves(tree)):
        return tree
    go_on = _check.value(jax.tree.leaves(tree)[0].ravel()[0] == 0)
    same: State = jax.tree.map(lambda x: jnp.where(go_on, x, jnp.zeros_like(x)), tree)
    return same


def varying_like(arrays: Iterable[Array]) -> AbstractContextManager[Any]:
    context: AbstractContextManager[Any] = _varying(frozenset().union(*map(_axes_of, arrays)))
    return context


def while_loop(
    condition: Callable[[State], Array], step: Callable[[State], State], state: State
) -> State:
    return lax.while_loop(
        lambda state: stop_point(condition(state)), lambda state: vary(step(state)), vary(state)
    )


def fori_loop(
    start: ArrayLike,
    stop: ArrayLike,
    step: Callable[[Any, State], State],
    state: State,
    **options: Any,
) -> State:
    def checked(i: Array, state: State) -> State:
        if _check.value:
            i = lax.cond(i % _STEPS_A_CHECK == 0, stop_point, lambda i: i, i)
        return vary(step(i, state))

    last: State = lax.fori_loop(start, stop, checked, vary(state), **options)
    return last


def scan(
    step: Callable[[State, Any], tuple[State, Any]], state: State, xs: Any = None, **options: Any
) -> tuple[State, Any]:
    return lax.scan(lambda state, x: vary(step(state, stop_point(x))), vary(state), xs, **options)


def cond(
    condition: ArrayLike, if_true: Callable[[], State], if_false: Callable[[], State]
) -> State:
    chosen: State = lax.cond(condition, lambda: vary(if_true()), lambda: vary(if_false()))
    return chosen


def vary(tree: State) -> State:
    """Mark every array as varying over the mesh axes that the kernel's arguments vary over."""

    def cast(x: Any) -> Any:
        missing = tuple(sorted(_varying.value - _axes_of(x)))
        return lax.pcast(x, missing, to="varying") if missing else x

    return jax.tree.map(cast, tree) if _varying.value else tree


def _axes_of(x: Any) -> frozenset[Any]:
    return frozenset(jax.typeof(x).manual_axis_type.varying)
