"""The engine, through which every kernel call goes."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from copy import copy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from nashduel_service.engine import buckets, float32
from nashduel_service.engine.compute import Chunk, compute
from nashduel_service.engine.device import HOST, Device, default_device
from nashduel_service.engine.disk import DiskCache
from nashduel_service.engine.programs import Programs
from nashduel_service.engine.settings import EngineSettings, JobHints
from nashduel_service.engine.tiers import TieredRunner, compiling_ahead
from nashduel_service.ragged import Floats, Ints, Segments

Result = TypeVar("Result")


class Engine:
    """Pads prompts to a few shapes, and compiles, caches and runs kernels. Threads may share it.

    Attributes:
        device: JAX's default device.
        exact_device: Where float64 work is done: `device`, or the host if that has no float64.
        programs: The compiled programs, with a count of the compilations.
    """

    def __init__(self, settings: EngineSettings, device: Device | None = None) -> None:
        _refuse_forked_child()
        self.settings = settings
        self.device = device or default_device()
        self.exact_device = self.device if self.device.float64 else HOST
        self.programs = Programs(DiskCache(settings.cache_dir))
        self._runner = TieredRunner(self.programs, settings.serving)
        self._hints = JobHints()

    def for_job(self, hints: JobHints) -> "Engine":
        """This engine, with the same programs, planning for one job."""
        engine = copy(self)
        engine._hints = hints
        return engine

    def expecting(self, seconds: float) -> "Engine":
        """This engine, for kernels that will run for about `seconds` if optimised.

        Long work then skips the quick programs, whose calls could not be stopped for seconds.
        Short work uses them even for large arrays. A step never lowers its job's estimate.
        """
        return self.for_job(self._hints._replace(seconds=max(seconds, self._hints.seconds or 0)))

    def at_width(self, responses: int) -> "Engine":
        """This engine, padding prompts of up to `responses` to one width so as to compile less."""
        return self.for_job(self._hints._replace(width=buckets.width_for(responses)))

    def wait_for_optimised(self) -> None:
        """Wait for the optimised programs that are compiling in the background."""
        wait(self._runner.optimising())

    def cancel_optimising(self) -> None:
        """Drop those that have not started, so that the process can end sooner."""
        for future in self._runner.optimising():
            future.cancel()

    def call(self, kernel: Callable[..., Result], /, *arguments: Any, **named: Any) -> Result:
        """Run `kernel(*arguments, **named)` in float64, as one compiled program.

        Args:
            kernel: A function that JAX can trace, defined at the top level of a module. Bind
                static options that are numbers with `functools.partial`.
            *arguments: Pytrees. Arrays and numbers are traced. Strings, booleans and None are
                static, and each new value or shape compiles another program.
            **named: Likewise.

        Returns:
            The kernel's result, with NumPy arrays as its leaves.

        Raises:
            AbandonedError: If nobody waits for the result any more.
        """
        result: Result = self._run(kernel, arguments, named, self.exact_device, batched=False)
        return result

    def call_batched(
        self, kernel: Callable[..., Result], /, *arguments: Any, **named: Any
    ) -> Result:
        """`call` for independent problems on every array's first axis, split over the devices."""
        result: Result = self._run(kernel, arguments, named, self.exact_device, batched=True)
        return result

    def call_checked(self, kernel: Callable[..., Result], /, *arguments: Any) -> Result:
        """`call_batched`, but a device without float64 solves in float32, and the host checks."""
        if self.device.float64:
            return self.call_batched(kernel, *arguments)
        on_device = partial(self._run, kernel, named={}, device=self.device, batched=True)
        result: Result = float32.solve(kernel, on_device, self.call_batched, *arguments)
        return result

    def plan(self, sizes: Ints, chunk_cells: int | None = None) -> Iterator[buckets.ChunkPlan]:
        """Group prompts with `sizes` responses into padded chunks of about `chunk_cells` cells."""
        cells, shards = chunk_cells or self.device.chunk_cells, self.device.shards
        narrow = self._hints.bulk or not self.settings.serving
        return buckets.plan(sizes, cells, shards, self._hints.width, narrow)

    def map_prompts(
        self,
        solve: Callable[[Chunk], Result],
        responses: Segments,
        wins: Floats,
        vectors: Mapping[str, NDArray[Any]],
        matrices: Mapping[str, Floats] | None = None,
    ) -> Result:
        """Pad prompts into chunks, call `solve` on each, and unpad its answers.

        `solve` may be called twice for a chunk, so it must have no side effects. `compute`
        describes the arguments.
        """

        def solve_chunk(chunk: Chunk) -> Result:
            return compiling_ahead(partial(solve, chunk))

        plans = self.plan(responses.lengths)
        if len(responses) == 1 and self.settings.serving and self.device.platform == "cpu":
            # The commonest request. It shares the quick programs, and gets its own optimised ones.
            plans = (planned._replace(rows=1) for planned in plans)
        return compute(solve_chunk, responses, wins, vectors, matrices or {}, plans)

    def _run(self, kernel: Any, arguments: Any, named: Any, device: Device, batched: bool) -> Any:
        _refuse_forked_child()
        return self._runner.run(kernel, arguments, named, device, batched, self._hints)


def shared_engine(settings: EngineSettings | None = None) -> Engine:
    """This process's engine for `settings`, so that repeated calls reuse their programs."""
    _refuse_forked_child()
    settings = settings or EngineSettings()
    if not settings.cache_dir and (folder := os.environ.get("NASHDUEL_CACHE_DIR")):
        settings = replace(settings, cache_dir=Path(folder))
    return _engine_for(settings)


_engine_for = cache(Engine)
_first_user = cache(os.getpid)


def _refuse_forked_child() -> None:
    """A fork copies none of the threads of JAX and Polars, so their next call would hang."""
    if _first_user() != os.getpid():
        raise RuntimeError(
            "nashduel cannot run in a process forked after its first use; start workers with "
            'multiprocessing.get_context("spawn")'
        )
