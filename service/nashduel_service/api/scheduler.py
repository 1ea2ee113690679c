"""Shares out the worker threads, so that slow work never holds up quick work.

There are four pools of workers, and a task goes to the one that suits its cost. In a pool, tasks
that need the same compiled kernels share a queue, which may use only some of the workers, so a
compilation stalls nothing else. A free worker takes the next task together with all waiting tasks
that have the same batch key, and there is no batching delay. A task that turns out to cost more, or
must wait for the judge, gives up its worker and is queued again. A full pool, or too long a wait,
gives status 429.
"""

from __future__ import annotations

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any, Literal, Self

from starlette.exceptions import HTTPException

from nashduel_service.api.metrics import Metrics
from nashduel_service.api.problems import BusyError
from nashduel_service.engine.interruption import AbandonedError, abandoned
from nashduel_service.errors import InputError
from nashduel_service.schemas.settings import Limits

PoolName = Literal["opening", "small", "medium", "large"]
"""Metrics and the docs call a pool a lane."""

_MAX_BATCH = 128


class Task(ABC):
    """The part of a request's work that runs on one worker."""

    pool: PoolName
    size: int
    """The bytes to reserve for it."""
    queue_key: Hashable = None
    """Tasks that need the same kernels have the same key."""
    batch_key: Hashable = None
    """Tasks of a queue that also share this key run as one batch. None runs alone."""

    @abstractmethod
    def run(self, others: Sequence[Self]) -> Sequence[Any]:
        """The outcome, or the exception, of this task and then of each other one in its batch."""


@dataclass(eq=False, slots=True)
class _Entry:
    task: Task
    future: asyncio.Future[Any]
    queued_at: float


@dataclass
class _Queue:
    workers: int = 0
    waiting: dict[Hashable, dict[_Entry, None]] = field(default_factory=dict)
    """By batch key. A dictionary keeps its order, and lets a cancelled entry leave at once."""


class WorkerPool:
    def __init__(
        self,
        name: PoolName,
        metrics: Metrics,
        *,
        workers: int,
        workers_per_queue: int,
        max_queued: int,
        max_wait: float,
    ) -> None:
        """A task is refused if `max_queued` are waiting, or after waiting `max_wait` seconds."""
        self._executor = ThreadPoolExecutor(workers, thread_name_prefix=f"nashduel-{name}")
        self._workers_per_queue = workers_per_queue
        self._max_queued, self._max_wait = max_queued, max_wait
        self._lock = threading.Lock()
        self._queues: dict[Hashable, _Queue] = {}
        self._queued = 0
        metrics.queued.labels(name).set_function(lambda: self._queued)
        self._busy = metrics.busy_workers.labels(name)
        self._wait = metrics.queue_wait.labels(name)
        self._merged = metrics.batch_requests.labels(name)
        self._duration = metrics.batch_duration.labels(name)

    async def run(self, task: Task) -> Any:
        loop = asyncio.get_running_loop()
        entry = _Entry(task, loop.create_future(), time.monotonic())
        self._enqueue(entry)
        timer = loop.call_later(self._max_wait, self._expire, entry)
        try:
            return await entry.future
        except asyncio.CancelledError:
            self._withdraw(entry)
            raise
        finally:
            timer.cancel()
            # An error's traceback holds this frame, so the entry would keep its body in a cycle.
            del entry, timer

    def _enqueue(self, entry: _Entry) -> None:
        with self._lock:
            if self._queued >= self._max_queued:
                raise BusyError("the queue is full")
            self._queued += 1
            queue = self._queues.setdefault(entry.task.queue_key, _Queue())
            queue.waiting.setdefault(entry.task.batch_key or entry, {})[entry] = None
            if queue.workers < self._workers_per_queue:
                queue.workers += 1
                self._executor.submit(self._serve, entry.task.queue_key, queue)

    def _withdraw(self, entry: _Entry) -> bool:
        """Remove an entry, unless it has started."""
        with self._lock:
            queue, key = self._queues.get(entry.task.queue_key), entry.task.batch_key or entry
            if not queue or entry not in queue.waiting.get(key, ()):
                return False
            del queue.waiting[key][entry]
            if not queue.waiting[key]:
                del queue.waiting[key]
            self._queued -= 1
            return True

    def _expire(self, entry: _Entry) -> None:
        if self._withdraw(entry):
            _settle([(entry.future, BusyError("the request's turn did not come in time"))])

    def _serve(self, queue_key: Hashable, queue: _Queue) -> None:
        try:
            if entries := self._next_batch(queue):
                self._work(entries)
        finally:
            with self._lock:
                if queue.waiting:
                    # Go behind the other queues that are waiting for a worker.
                    self._executor.submit(self._serve, queue_key, queue)
                else:
                    queue.workers -= 1
                    if not queue.workers:
                        del self._queues[queue_key]

    def _next_batch(self, queue: _Queue) -> list[_Entry]:
        with self._lock:
            if not queue.waiting:
                return []
            key = next(iter(queue.waiting))
            waiting = iter(queue.waiting.pop(key))
            entries = list(islice(waiting, _MAX_BATCH))
            if rest := dict.fromkeys(waiting):
                queue.waiting[key] = rest
            self._queued -= len(entries)
            return entries

    def _work(self, entries: list[_Entry]) -> None:
        self._wait.observe(time.monotonic() - entries[0].queued_at)
        self._merged.observe(len(entries))
        token = abandoned.set(lambda: all(entry.future.cancelled() for entry in entries))
        with self._duration.time(), self._busy.track_inprogress():
            outcomes = _outcomes([entry.task for entry in entries])
        abandoned.reset(token)
        # Each wake-up of an event loop is a system call, so a batch makes only one.
        settled = zip([entry.future for entry in entries], outcomes, strict=True)
        for loop, own in groupby(settled, lambda pair: pair[0].get_loop()):
            loop.call_soon_threadsafe(_settle, list(own))


def open_pools(limits: Limits, metrics: Metrics) -> dict[PoolName, WorkerPool]:
    large = limits.large_requests
    plans: dict[PoolName, tuple[int, int, int]] = {
        "opening": (1, 1, limits.queued_requests),
        "small": (8, 1, limits.queued_requests),
        "medium": (4, 2, limits.queued_requests),
        "large": (large, large, limits.queued_large_requests),
    }
    return {
        name: WorkerPool(
            name,
            metrics,
            workers=workers,
            workers_per_queue=workers_per_queue,
            max_queued=max_queued,
            max_wait=limits.request_timeout / 2,
        )
        for name, (workers, workers_per_queue, max_queued) in plans.items()
    }


def _outcomes(tasks: Sequence[Task]) -> Sequence[Any]:
    try:
        return tasks[0].run(tasks[1:])
    except Exception as error:
        if isinstance(error, InputError | HTTPException | AbandonedError):
            # Its frames would keep the body in a cycle, long after its bytes are released.
            error.__traceback__ = error.__context__ = None
        if len(tasks) == 1:
            return [error]
    # Run each task alone, so that only the one at fault fails.
    return [_outcomes([task])[0] for task in tasks]


def _settle(outcomes: Sequence[tuple[asyncio.Future[Any], Any]]) -> None:
    for future, outcome in outcomes:
        if future.done():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
