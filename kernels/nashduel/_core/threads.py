"""Shares a batch of small problems among a CPU's cores, when a kernel is called directly.

XLA shares out single operations. On a chunk that fits the cache each takes microseconds, about as
long as waking a thread. So that is turned off here, and each core gets a part of the batch instead.
Neither can be done inside a caller's `jit`, where the kernel runs as one program.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import get_opaque_trace_state

from nashduel._core.arguments import Shape, Spec, batch_shapes

_OPTIONS = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,  # by default half of an AVX-512 register is unused
}
MAX_THREADED = 181
"""With more responses, a single operation is worth sharing out."""
# A part with this many cells takes about a millisecond, which repays the start of a thread.
_MIN_CELLS = 2**18

with jax.core.eval_context():
    _NOT_TRACING = get_opaque_trace_state()


class Threaded:
    """A kernel whose first argument is a batch of matrices, outside any transformation."""

    def __init__(
        self,
        function: Callable[..., Any],
        static: tuple[str, ...],
        specs: Mapping[str, Spec],
        max_responses: int,
    ) -> None:
        self._jitted = jax.jit(function, static_argnames=static, compiler_options=_OPTIONS)
        self._static, self._specs, self._max_responses = static, specs, max_responses

    def suits(self, arguments: Mapping[str, Any]) -> bool:
        shape: Shape = getattr(next(iter(arguments.values())), "shape", ())
        return (
            get_opaque_trace_state() == _NOT_TRACING
            and jax.default_backend() == "cpu"
            and jax.sharding.get_abstract_mesh().empty
            and not jax.config.values["jax_disable_jit"]
            and len(shape) >= 2
            and shape[-1] <= self._max_responses
            and all(map(_is_plain, arguments.values()))
        )

    def __call__(self, **arguments: Any) -> Any:
        first = next(iter(arguments.values()))
        size = len(first)
        count = min(_cores(), first.size // _MIN_CELLS, size)
        if count < 2 or not (batched := self._batched(arguments, first.shape[:-2])):
            return self._jitted(**arguments)

        # The parts are equally long, so that they share a program, and the last overlaps.
        length = -(-size // count)

        def part(start: int) -> dict[str, Any]:
            rows = slice(min(start, size - length), start + length)
            # On a CPU neither conversion copies, where slicing a JAX array would.
            own = arguments | {name: np.asarray(arguments[name])[rows] for name in batched}
            return {k: jax.device_put(x) for k, x in own.items() if k not in self._static}

        # JAX's settings belong to this thread, so the others get a finished program.
        mine, *others = map(part, range(0, size, length))
        program = self._jitted.lower(**(arguments | mine)).compile()
        # JAX runs the calls of one thread in order, and those of several side by side.
        with ThreadPoolExecutor(len(others)) as pool:
            running = pool.map(lambda part: jax.block_until_ready(program(**part)), others)
            results = [program(**mine), *running]

        def join(*pieces: Array) -> Any:
            *whole, last = map(np.asarray, pieces)
            return np.concatenate([*whole, last[len(pieces) * length - size :]])

        return jax.device_put(jax.tree.map(join, *results))

    def _batched(self, arguments: Mapping[str, Any], batch: Shape) -> list[str]:
        """The arguments to cut, or none unless every other one is the same for all problems."""
        arrays = {
            name: np.asarray(x)
            for name, x in arguments.items()
            if x is not None and self._specs[name].axes is not None
        }
        shapes = batch_shapes(arrays, self._specs)
        shared = (x for x in shapes.values() if x != batch)
        if not batch or any(math.prod(x) != 1 or len(x) > len(batch) for x in shared):
            return []
        return [name for name, x in shapes.items() if x == batch]


def _is_plain(value: Any) -> bool:
    """A value that the caller has put on a device, or on several, keeps its results there."""
    if isinstance(value, Array):
        return not isinstance(value, jax.core.Tracer) and not value.committed
    return not isinstance(value, list | tuple)


def _cores() -> int:
    """As many as XLA uses."""
    stated = os.environ.get("PJRT_NPROC", "")
    return int(stated) if stated.isdecimal() else os.cpu_count() or 1
