"""Spreads the chunks of one job over the cores. NumPy, Arrow and XLA let go of the GIL."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import lru_cache
from operator import length_hint
from threading import Lock
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

Item = TypeVar("Item")
Result = TypeVar("Result")

# More would mostly wait for the GIL.
_MOST_THREADS = 4

_limiting = Lock()


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], parallel: bool = True
) -> Generator[Result, None, None]:
    """Unlike an executor's `map`, this runs only a little ahead, and in the caller's context."""
    count = min(length_hint(items, _MOST_THREADS), threads()) if parallel else 1
    if count <= 1:
        yield from map(function, items)
        return
    started: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(count, thread_name_prefix="nashduel-chunk")
    try:
        for item in items:
            started.append(pool.submit(copy_context().run, function, item))
            if len(started) > 2 * count:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For work that is already side by side, where BLAS's idle threads would spin against it."""
    # The limit is the whole process's, so only the first to enter sets it and puts it back.
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas"):
            yield
    finally:
        _limiting.release()


@lru_cache(1)
def _thread_pools(modules: int) -> Any:
    """The search takes 5 ms, so it is repeated only once an import may have loaded another BLAS."""
    return ThreadpoolController()


def threads() -> int:
    """How many threads one job may use."""
    return min(cores(), _MOST_THREADS)


def cores() -> int:
    """As many as XLA uses. A container's quota does not show in the count of cores."""
    stated = os.environ.get("PJRT_NPROC", "")
    return int(stated) if stated.isdecimal() else os.cpu_count() or 1
