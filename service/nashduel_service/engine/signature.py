"""Splits a kernel call into its arrays and its signature, which is all that decides a program."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

import nashduel as nd
from nashduel_service.engine.device import Device
from nashduel_service.engine.interruption import TICKET, stoppable


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    batched: bool
    """Whether its first axis runs over independent problems."""


class _Partial(NamedTuple):
    """A `functools.partial` that compares by value."""

    function: Any
    arguments: tuple[Any, ...]
    named: tuple[tuple[str, Any], ...]

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*self.arguments, *arguments, **dict(self.named), **named)


class Signature(NamedTuple):
    kernel: Callable[..., Any]
    tree: Any
    """The structure of the positional and named arguments."""
    leaves: tuple[Any, ...]
    """An `ArrayType` for each array or number. A static leaf stands for itself."""
    device: Device
    optimised: bool = True
    stoppable: bool = False
    """Whether the program takes a ticket after its arrays: see `interruption`."""

    @property
    def arrays(self) -> list[ArrayType]:
        return [leaf for leaf in self.leaves if isinstance(leaf, ArrayType)]

    def with_rows(self, rows: int) -> "Signature":
        """The same call, on a batch of another length."""
        leaves = (
            x._replace(shape=(rows, *x.shape[1:])) if isinstance(x, ArrayType) and x.batched else x
            for x in self.leaves
        )
        return self._replace(leaves=tuple(leaves))

    def name(self) -> str | None:
        """Identifies the signature across processes. None if it holds an address or a callback."""
        text = f"{_describe(self.kernel)} {self[1:]}"
        local = self.stoppable or " at 0x" in text or "<locals>" in text or "<lambda>" in text
        return None if local else text

    def modules(self) -> set[str]:
        """The modules that define the kernel, and any functions that are bound to it."""
        return _modules(self.kernel)

    def trace(self) -> jax.stages.Traced:
        """The kernel as a function of its arrays alone."""

        def of_arrays(*arrays: Any) -> Any:
            rest = iter(arrays)
            filled = (next(rest) if isinstance(x, ArrayType) else x for x in self.leaves)
            arguments, named = jax.tree.unflatten(self.tree, filled)
            with stoppable(next(rest)) if self.stoppable else nullcontext():
                return self.kernel(*arguments, **named)

        function: Callable[..., Any] = of_arrays
        if self.device.shards > 1:
            # Problems are independent, so each device runs its own loops and waits for no other.
            mesh, batch = Mesh(np.array(jax.local_devices()), "batch"), PartitionSpec("batch")
            specs = tuple(batch if x.batched else PartitionSpec() for x in self.arrays)
            function = jax.shard_map(
                function, mesh=mesh, in_specs=specs, out_specs=batch, check_vma=False
            )
        with self.device.in_use():
            canonical = jax.dtypes.canonicalize_dtype
            types = [
                jax.ShapeDtypeStruct(x.shape, canonical(x.dtype, allow_extended_dtype=True))
                for x in self.arrays
            ]
            return jax.jit(function).trace(*types, *[TICKET] * self.stoppable)


def split_call(
    kernel: Callable[..., Any],
    arguments: Sequence[Any],
    named: Mapping[str, Any],
    device: Device,
    batched: bool,
) -> tuple[Signature, list[Any]]:
    """The call's signature, and the arrays and numbers that its program takes."""
    leaves, tree = jax.tree.flatten((arguments, named))
    # A payoff's table is the one kind of array that a whole batch shares.
    tables = (x for x in (*arguments, *named.values()) if isinstance(x, nd.payoffs.Table))
    shared = [id(array) for table in tables for array in table]
    types, arrays = [], []
    for leaf in leaves:
        if isinstance(leaf, str | bool):
            types.append(leaf)
            continue
        array = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
        has_rows = batched and array.ndim > 0 and id(leaf) not in shared
        types.append(ArrayType(array.shape, array.dtype, has_rows))  # type: ignore[arg-type]
        arrays.append(array)
    return Signature(_by_value(kernel), tree, tuple(types), device), arrays


def _by_value(value: Any) -> Any:
    if not isinstance(value, partial):
        return value
    named = tuple((name, _by_value(x)) for name, x in value.keywords.items())
    return _Partial(value.func, tuple(map(_by_value, value.args)), named)


def _describe(value: Any) -> str:
    if isinstance(value, tuple):
        return f"{type(value).__name__}({', '.join(map(_describe, value))})"
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"
    return repr(value)


def _modules(value: Any) -> set[str]:
    if isinstance(value, tuple):
        return set().union(*map(_modules, value))
    return {value.__module__} if hasattr(value, "__qualname__") else set()
