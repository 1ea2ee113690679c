"""The decorator of every public function: `jax.jit`, made safe inside a caller's own program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from nashduel._core.arguments import SHARED, SPECS, Spec, batch_shapes, from_host
from nashduel._core.policies import as_keys
from nashduel._core.sharding import on_each_device
from nashduel._core.threads import Threaded

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def kernel(
    *,
    static: tuple[str, ...] = (),
    differentiable: bool = True,
    threaded_up_to: int = 0,
    **specs: Spec,
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Compile a function of a batch of problems, check its arguments, and follow the caller's mesh.

    Args:
        static: The arguments that are fixed at compile time.
        differentiable: If false, a gradient through the result is an error that says so.
        threaded_up_to: With at most this many responses, a direct call shares its batch among the
            cores; see `threads`.
        specs: The arguments whose meaning is not the one in `arguments.SPECS`.
    """

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        signature = inspect.signature(function)
        own = {name: specs.get(name) or SPECS.get(name, SHARED) for name in signature.parameters}

        def traced(**given: Any) -> Any:
            fixed = {name: x for name, x in given.items() if name in static or x is None}
            dynamic = {name: given[name] for name in own if name in given and name not in fixed}
            arrays = {k: jnp.asarray(x) for k, x in dynamic.items() if own[k].axes is not None}
            if "key" in arrays:
                arrays["key"] = as_keys(arrays["key"])
            run = partial(on_each_device, partial(function, **fixed), batch_shapes(arrays, own))
            if differentiable:
                return run(dynamic | arrays)
            return _refuse_gradient(function.__name__.lstrip("_"), run, dynamic | arrays)

        traced.__name__ = function.__name__  # for profiles and compilation logs
        compiled = jax.jit(traced, static_argnames=static)
        direct = Threaded(traced, static, own, threaded_up_to) if threaded_up_to else None

        @wraps(function)
        def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            given = signature.bind(*args, **kwargs).arguments
            given = {name: from_host(name, x, own[name]) for name, x in given.items()}
            result: Result = (direct if direct and direct.suits(given) else compiled)(**given)
            return result

        return call

    return decorate


def _refuse_gradient(name: str, run: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """`run(arguments)`. Inside `jax.grad` the result can be logged or held fixed, but no more."""

    def forward(arguments: Any) -> tuple[Any, None]:
        return run(custom_vjp_primal_tree_values(arguments)), None

    def backward(_: None, cotangents: Any) -> tuple[None]:
        if not all(isinstance(x, SymbolicZero) for x in jax.tree.leaves(cotangents)):
            raise TypeError(f"{name} is not differentiable; put jax.lax.stop_gradient around it")
        return (None,)

    guarded: Any = jax.custom_vjp(lambda arguments: run(arguments))
    guarded.defvjp(forward, backward, symbolic_zeros=True)
    return guarded(arguments)
