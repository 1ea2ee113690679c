"""Compiles programs side by side, or loads them from disk, and keeps a bounded number in memory."""

import ctypes
import logging
import pickle
import platform
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from threading import Lock, local
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from cachetools import LRUCache
from jax.experimental import serialize_executable

from nashduel_service.engine.disk import DiskCache
from nashduel_service.engine.interruption import AbandonedError, abandoned, stop_if_abandoned
from nashduel_service.engine.signature import Signature
from nashduel_service.engine.threads import threads

MAX_FUSIONS = 13_000
"""The bound on the programs in memory. XLA maps each fusion's code separately, in up to two memory
maps, and Linux allows a process 65,530."""

Urgency = Literal["now", "queued", "in the background"]
"""A caller waits for the first two. Only a queued program compiles on another thread."""

# Without LLVM's optimisation, a kernel compiles in under half the time and runs five times slower.
_QUICK: dict[str, Any] = {"xla_backend_optimization_level": 0}
# By default XLA leaves half of an AVX-512 register unused.
_OPTIMISED: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# JAX 0.10 still has the older code generator, which compiles sooner and runs a little slower.
_AWAITED: dict[str, Any] = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__[:2] == (0, 10) else {}
)
_POLL_SECONDS = 0.1

_log = logging.getLogger(__name__)
_this_thread = local()


def _note_cache_hit(event: str, **kwargs: str | int) -> None:
    if event == "/jax/compilation_cache/cache_hits":
        _this_thread.from_jax_cache = True


jax.monitoring.register_event_listener(_note_cache_hit)


class Program(NamedTuple):
    """A program that may still be compiling."""

    outputs: Any
    """A pytree of the results' shapes and types."""
    executable: "Future[jax.stages.Compiled]"

    def wait(self) -> None:
        while not self.executable.done():
            wait([self.executable], _POLL_SECONDS)
            stop_if_abandoned()

    def __call__(self, arrays: Sequence[Any]) -> Any:
        leaves, tree = jax.tree.flatten(self.executable.result()(*arrays))
        return jax.tree.unflatten(tree, map(np.asarray, leaves))


class _Stored(NamedTuple):
    """A program as it is on disk."""

    outputs: Any
    fusions: int
    serialised: tuple[bytes, Any, Any]


class _Started(NamedTuple):
    """A program that is being traced, compiled or loaded."""

    program: "Future[Program]"
    callers: set[Callable[[], bool]]
    """Each says whether its caller has left."""


class Programs:
    """Programs by signature. Threads that ask for the same one share its compilation.

    A compilation that is still queued when all of its callers have left is dropped.

    Attributes:
        compilations: How many programs have been compiled, or loaded from disk.
        compilation_seconds: The time spent on that.
    """

    def __init__(self, disk: DiskCache, max_fusions: int = MAX_FUSIONS) -> None:
        self.disk = disk
        self.compilations, self.compilation_seconds = 0, 0.0
        self._ready: LRUCache[Signature, tuple[Program, int]] = LRUCache(
            max_fusions, getsizeof=lambda entry: min(entry[1], max_fusions)
        )
        self._started: dict[Signature, _Started] = {}
        self._lock = Lock()
        self._compilers = ThreadPoolExecutor(threads(), thread_name_prefix="nashduel-compile")

    def if_ready(self, signature: Signature) -> Program | None:
        with self._lock:
            entry = self._ready.get(signature)
        return entry[0] if entry else None

    def start(self, signature: Signature, urgency: Urgency = "queued") -> Program:
        """The program. If it is queued, it is returned once its outputs' shapes are known."""
        with self._lock:
            if entry := self._ready.get(signature):
                return entry[0]
            mine = _Started(Future(), set())
            started = self._started.setdefault(signature, mine)
            started.callers.add(abandoned.get())
        if started is mine:
            try:
                program, finish = self._prepare(signature, urgency)
            except BaseException as error:
                with self._lock:
                    self._started.pop(signature, None)
                mine.program.set_exception(error)
                raise
            mine.program.set_result(program)
            if urgency == "queued":
                self._compilers.submit(finish)
            else:
                finish()
        return started.program.result()

    def _prepare(self, signature: Signature, urgency: Urgency) -> tuple[Program, Any]:
        """Read or trace the program. Also gives the function that loads or compiles it."""
        begun = time.perf_counter()
        stored, traced = self._read(signature), None
        if stored:
            outputs = stored.outputs
        else:
            traced = signature.trace()
            outputs = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), traced.out_info
            )
        program, preparing = Program(outputs, Future()), time.perf_counter() - begun

        def finish() -> None:
            begun = time.perf_counter() - preparing
            with self._lock:
                if all(has_left() for has_left in self._started[signature].callers):
                    self._started.pop(signature, None)
                    program.executable.set_exception(AbandonedError())
                    return
            try:
                with signature.device.in_use():
                    loaded = _load(stored, signature.device.devices) if stored else None
                    compiled, fusions = loaded or self._compile(signature, traced, outputs, urgency)
                with self._lock:
                    self._ready[signature] = program, fusions
                    self.compilations += 1
                    self.compilation_seconds += time.perf_counter() - begun
                    self._started.pop(signature, None)
                program.executable.set_result(compiled)
            except BaseException as error:
                with self._lock:
                    self._started.pop(signature, None)
                program.executable.set_exception(error)

        return program, finish

    def _read(self, signature: Signature) -> _Stored | None:
        content = self.disk.read(signature)
        try:
            return pickle.loads(content) if content else None
        except Exception:
            _log.debug("A cached program could not be read", exc_info=True)
            return None

    def _compile(
        self, signature: Signature, traced: jax.stages.Traced | None, outputs: Any, urgency: Urgency
    ) -> tuple[jax.stages.Compiled, int]:
        options = _OPTIMISED if signature.optimised else _QUICK
        options = options if urgency == "in the background" else options | _AWAITED
        lowered = (traced or signature.trace()).lower()
        _this_thread.from_jax_cache = False
        compiled = lowered.compile(options if signature.device.platform == "cpu" else {})
        # Each program also has a cost of its own, however small it is.
        fusions = 10 + (compiled.as_text() or "").count(" fusion(")
        try:
            # An executable that the caller's own JAX cache supplied serialises without its code.
            if not _this_thread.from_jax_cache:
                stored = _Stored(outputs, fusions, serialize_executable.serialize(compiled))
                self.disk.write(signature, pickle.dumps(stored))
        except Exception:
            _log.debug("A program could not be serialised", exc_info=True)
        _release_free_memory()
        return compiled, fusions


def _release_free_memory() -> None:
    """glibc keeps what the compiler has freed, which is several times a program's own size."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _load(stored: _Stored, devices: list[Any]) -> tuple[jax.stages.Compiled, int] | None:
    if b"lapack_" in stored.serialised[0]:
        _load_lapack()
    try:
        compiled = serialize_executable.deserialize_and_load(
            *stored.serialised, backend=devices[0].client, execution_devices=devices
        )
    except Exception:
        _log.debug("A cached program could not be loaded", exc_info=True)
        return None
    return compiled, stored.fusions


@cache
def _load_lapack() -> None:
    """jaxlib binds LAPACK when it first lowers a call to it. Until then such a call crashes."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1, dtype=np.float32))
