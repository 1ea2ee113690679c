"""Tiered compilation: a kernel runs as a quick program until it has earned an optimised one.

On a CPU most jobs spend far longer compiling than computing. So a kernel is first compiled without
optimisation, for one short batch, and a longer batch goes through that program a slice at a time.
Once quick programs have run for about as long as a compilation takes, each call that keeps coming
is compiled again in the background, optimised and for its exact shape.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from threading import Lock
from typing import Any, TypeVar

import jax
import numpy as np
from cachetools import LRUCache

import nashduel as nd
from nashduel import stages
from nashduel_service.engine.device import Device
from nashduel_service.engine.interruption import new_ticket, stop_if_abandoned
from nashduel_service.engine.programs import Program, Programs
from nashduel_service.engine.settings import JobHints
from nashduel_service.engine.signature import Signature, split_call
from nashduel_service.engine.threads import map_in_order, threads

Result = TypeVar("Result")

# A call is optimised once it has run this long, and all quick programs together that long.
OPTIMISE_AFTER_SECONDS, BUSY_AFTER_SECONDS = 0.05, 1.5
# The numbers in the largest array of a quick program's batch.
_QUICK_ELEMENTS = 2**11
# With more numbers than this in one problem, a quick program could run for seconds.
_MAX_QUICK_ELEMENTS = 2**16
# Work that takes longer than this when optimised loses more in a quick program than it saves.
_MAX_QUICK_SECONDS = 0.15
# From here on, asking the host whether to stop costs little beside a step of a solver.
_MIN_STOPPABLE_ELEMENTS = 2**19
# Fewer numbers than this are not worth splitting over devices.
_MIN_SHARDED_ELEMENTS = 2**14
_MIN_PARALLEL_SLICES = 16
_MAX_DRY_CALLS = 64
# Solvers whose later stages are compiled only when a problem needs them.
_IN_STAGES: Mapping[Any, Callable[..., Any]] = {nd.nash: stages.nash}


@dataclass
class _Usage:
    on_disk: bool
    """Whether an earlier process left the optimised program."""
    seconds: float = 0.0
    optimising: Future[None] | None = None


@dataclass
class _DryRun:
    calls: int = 0
    """Those that got zeros in place of a result."""


_dry_run: ContextVar[_DryRun | None] = ContextVar("dry_run", default=None)


def compiling_ahead(solve: Callable[[], Result]) -> Result:
    """`solve()`, with the programs that it lacks compiled side by side. It must be repeatable.

    From the first program that is not ready, `solve` continues as a dry run: each kernel call
    starts its compilation and returns zeros. Then it runs again, waiting for each program in turn.
    """
    if _dry_run.get():
        return solve()
    with _dry_run_on_a_miss() as dry:
        result = solve()
    return solve() if dry.calls else result


@contextmanager
def _dry_run_on_a_miss() -> Iterator[_DryRun]:
    token = _dry_run.set(dry := _DryRun())
    try:
        with np.errstate():  # restores the warnings that a dry run turns off
            yield dry
    except Exception:
        # Zeros need not make sense to the caller. A real error comes again in the real run.
        if not dry.calls:
            raise
    finally:
        _dry_run.reset(token)


class TieredRunner:
    """Runs each kernel call with the best program that is worth having."""

    def __init__(self, programs: Programs, serving: bool) -> None:
        self._programs, self._serving = programs, serving
        self._usage: LRUCache[Signature, _Usage] = LRUCache(1024)
        self._quick_seconds = 0.0
        self._lock = Lock()
        # A service keeps its other cores for requests.
        self._optimisers = ThreadPoolExecutor(1 if serving else threads(), "nashduel-optimise")

    def run(
        self,
        kernel: Callable[..., Any],
        arguments: Sequence[Any],
        named: Mapping[str, Any],
        device: Device,
        batched: bool,
        hints: JobHints,
    ) -> Any:
        """The kernel's result, as NumPy arrays."""
        stop_if_abandoned()
        signature, arrays = split_call(kernel, arguments, named, device, batched)
        if device.shards > 1 and not _worth_sharding(signature):
            signature = signature._replace(device=device._replace(shards=1))
        if self._serving and _may_run_for_seconds(signature, arrays):
            signature = signature._replace(stoppable=True)
        if program := self._programs.if_ready(signature):
            return _execute(program, signature, arrays)
        if signature.stoppable or not _has_quick_program(signature, hints.seconds):
            return _execute(self._start(signature), signature, arrays)
        usage = _Usage(on_disk=False) if hints.warm_up else self._usage_of(signature)
        if not self._serving and (usage.on_disk or self._would_compile_twice(signature, hints)):
            return _execute(self._start(signature), signature, arrays)

        def stage(kernel: Callable[..., Any], *arguments: Any) -> Any:
            return self._run_quick(
                *split_call(kernel, arguments, {}, signature.device, True), usage
            )

        if batched and kernel in _IN_STAGES:
            result = _IN_STAGES[kernel](stage, *arguments, **named)
        else:
            result = self._run_quick(signature, arrays, usage)
        if self._has_earned(usage, hints) and (
            not usage.optimising or usage.optimising.cancelled()
        ):
            usage.optimising = self._optimisers.submit(self._optimise, signature)
        return result

    def optimising(self) -> list[Future[None]]:
        with self._lock:
            usages = list(self._usage.values())
        return [x.optimising for x in usages if x.optimising and not x.optimising.done()]

    def _has_earned(self, usage: _Usage, hints: JobHints) -> bool:
        """Whether a call is worth optimising, by the time that it has taken so far."""
        if hints.warm_up or usage.on_disk:
            return usage.on_disk
        if self._serving or self._is_large(hints):
            return usage.seconds > OPTIMISE_AFTER_SECONDS
        return usage.seconds > BUSY_AFTER_SECONDS

    def _is_large(self, hints: JobHints) -> bool:
        """A job with a `width` is known to be modest, and would end before a compilation did."""
        return not hints.width and self._quick_seconds > BUSY_AFTER_SECONDS

    def _would_compile_twice(self, signature: Signature, hints: JobHints) -> bool:
        """In a job that has proved large, a new quick program would soon be replaced."""
        if not self._is_large(hints) or signature.kernel in _IN_STAGES:
            return False
        quick = _quick(signature)
        return not (self._programs.if_ready(quick) or self._programs.disk.has(quick))

    def _usage_of(self, signature: Signature) -> _Usage:
        with self._lock:
            if signature not in self._usage:
                self._usage[signature] = _Usage(self._programs.disk.has(signature))
            return self._usage[signature]

    def _optimise(self, signature: Signature) -> None:
        self._programs.start(signature, "in the background").executable.result()
        with self._lock:  # if the program is ever evicted, it starts afresh
            self._usage.pop(signature, None)

    def _start(self, signature: Signature) -> Program:
        # A caller with nothing else to start does not queue behind the others' compilations.
        return self._programs.start(
            signature, "queued" if _dry_run.get() or self._serving else "now"
        )

    def _run_quick(self, signature: Signature, arrays: list[Any], usage: _Usage) -> Any:
        types, rows = signature.arrays, _rows(signature)
        quick = _quick(signature)
        program, step = self._start(quick), _rows(quick)
        if _is_dry(program):
            return _zeros(program, rows)
        program.wait()

        def run_slice(start: int) -> Any:
            # The last slice repeats its last problem.
            taken = np.minimum(np.arange(start, start + step), rows - 1)
            sliced = [x[taken] if t.batched else x for x, t in zip(arrays, types, strict=True)]
            return _execute(program, quick, sliced)

        begun, cpu_before = time.perf_counter(), time.process_time()
        if rows in (0, step):
            result = _execute(program, quick, arrays)
        else:
            batched = [x for x, t in zip(arrays, types, strict=True) if t.batched]
            needed = _rows_to_solve(batched) if rows > step else rows
            parallel = not self._serving and needed >= _MIN_PARALLEL_SLICES * step
            slices = map_in_order(run_slice, range(0, needed, step), parallel)
            source = np.minimum(np.arange(rows), needed - 1)
            result = jax.tree.map(lambda *parts: np.concatenate(parts)[source], *slices)
        # Time that other processes took from this one does not count.
        seconds = min(time.perf_counter() - begun, time.process_time() - cpu_before)
        usage.seconds += seconds
        self._quick_seconds += seconds
        return result


def _quick(signature: Signature) -> Signature:
    """The one quick program that serves this call, however long its batch."""
    rows = max(1, _QUICK_ELEMENTS // _problem_elements(signature))
    return signature.with_rows(rows)._replace(optimised=False)


def _rows_to_solve(arrays: Sequence[Any]) -> int:
    """A batch ends in rows of padding, which are all the same problem. Only the first is needed."""
    if not all(isinstance(x, np.ndarray) for x in arrays):  # such as JAX's typed keys
        return len(arrays[0])
    differs = np.zeros(len(arrays[0]), bool)
    for array in arrays:
        content = np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)
        differs |= (content != content[-1]).any(axis=1)
    return int(differs.nonzero()[0].max(initial=-1)) + 2


def _execute(program: Program, signature: Signature, arrays: list[Any]) -> Any:
    if _is_dry(program):
        return _zeros(program)
    program.wait()
    stop_if_abandoned()
    with signature.device.running():
        if not signature.stoppable:
            return program(arrays)
        with new_ticket() as ticket:
            return program([*arrays, ticket])


def _is_dry(program: Program) -> bool:
    dry = _dry_run.get()
    if not dry or (not dry.calls and program.executable.done()):
        return False
    dry.calls += 1
    if dry.calls > _MAX_DRY_CALLS:
        raise RuntimeError("a loop in a dry run may never end")
    np.seterr(all="ignore")
    return True


def _zeros(program: Program, rows: int = 0) -> Any:
    return jax.tree.map(
        lambda x: np.zeros((rows, *x.shape[1:]) if rows else x.shape, x.dtype), program.outputs
    )


def _rows(signature: Signature) -> int:
    """The length of the call's batch, or 0 if it has none."""
    return next((x.shape[0] for x in signature.arrays if x.batched), 0)


def _problem_elements(signature: Signature) -> int:
    """The numbers in the largest array of one problem."""
    arrays = [x for x in signature.arrays if x.batched] or signature.arrays
    return max([1, *(math.prod(x.shape[x.batched :]) for x in arrays)])


def _on_one_cpu(signature: Signature) -> bool:
    return signature.device.platform == "cpu" and signature.device.shards == 1


def _has_quick_program(signature: Signature, seconds: float | None) -> bool:
    if seconds is not None:
        return _on_one_cpu(signature) and seconds <= _MAX_QUICK_SECONDS
    return _on_one_cpu(signature) and _problem_elements(signature) <= _MAX_QUICK_ELEMENTS


def _may_run_for_seconds(signature: Signature, arrays: Sequence[Any]) -> bool:
    """Work on a whole data set is cut into steps. A solver on one wide prompt cannot be."""
    if all(x.size < _MIN_STOPPABLE_ELEMENTS for x in arrays):
        return False
    wide = _rows(signature) > 0 and _problem_elements(signature) >= _MIN_STOPPABLE_ELEMENTS
    return wide and _on_one_cpu(signature)


def _worth_sharding(signature: Signature) -> bool:
    rows = _rows(signature)
    large = rows * _problem_elements(signature) >= _MIN_SHARDED_ELEMENTS
    return large and rows % signature.device.shards == 0
