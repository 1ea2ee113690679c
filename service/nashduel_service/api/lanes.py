"""Shares out the threads that compute, so that slow work never holds up quick work.

Each lane has threads of its own. Within a lane, tasks that need the same kernels form a track,
which may use only some of those threads, so a compilation stalls just the tasks that need it.
Nothing waits for company: a task starts at once if its track has room, and otherwise it is merged
with whatever has gathered there by the time that room is made.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

from starlette.exceptions import HTTPException

from nashduel_service.api.metrics import Metrics
from nashduel_service.api.problems import BusyError
from nashduel_service.api.tasks import LaneName, Outcome, Reply, Task, Wait
from nashduel_service.engine.interruption import AbandonedError, abandoned
from nashduel_service.errors import InputError
from nashduel_service.limits import Limits

_MOST_MERGED = 128


@dataclass(eq=False, slots=True)
class _Job:
    task: Task
    future: asyncio.Future[Reply | Task | Wait]
    queued_at: float


@dataclass
class _Track:
    threads: int = 0
    waiting: dict[Hashable, dict[_Job, None]] = field(default_factory=dict)
    """By kin. Dictionaries keep their order, and let an abandoned job leave at once."""


class Lane:
    def __init__(
        self,
        name: LaneName,
        metrics: Metrics,
        *,
        threads: int,
        threads_a_track: int,
        places: int,
        patience: float,
    ) -> None:
        """A task is turned away if `places` are waiting, or once it has waited `patience`."""
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix=f"nashduel-{name}")
        self._threads_a_track, self._places, self._patience = threads_a_track, places, patience
        self._lock = threading.Lock()
        self._tracks: dict[Hashable, _Track] = {}
        self._queued = 0
        metrics.queued.labels(name).set_function(lambda: self._queued)
        self._wait = metrics.queue_wait.labels(name)
        self._merged = metrics.batch_requests.labels(name)
        self._duration = metrics.batch_duration.labels(name)

    async def run(self, task: Task) -> Reply | Task | Wait:
        loop = asyncio.get_running_loop()
        job = _Job(task, loop.create_future(), time.monotonic())
        self._enqueue(job)
        timer = loop.call_later(self._patience, self._turn_away, job)
        try:
            return await job.future
        except asyncio.CancelledError:
            self._withdraw(job)
            raise
        finally:
            timer.cancel()
            # An error's traceback holds this frame, so the job would keep its body in a cycle.
            del job, timer

    def _enqueue(self, job: _Job) -> None:
        with self._lock:
            if self._queued >= self._places:
                raise BusyError("the queue is full")
            self._queued += 1
            track = self._tracks.setdefault(job.task.kernels, _Track())
            track.waiting.setdefault(job.task.kin or job, {})[job] = None
            if track.threads < self._threads_a_track:
                track.threads += 1
                self._pool.submit(self._take_turn, job.task.kernels, track)

    def _withdraw(self, job: _Job) -> bool:
        """Remove a job, unless it has started."""
        with self._lock:
            track, kin = self._tracks.get(job.task.kernels), job.task.kin or job
            if not track or job not in track.waiting.get(kin, ()):
                return False
            del track.waiting[kin][job]
            if not track.waiting[kin]:
                del track.waiting[kin]
            self._queued -= 1
            return True

    def _turn_away(self, job: _Job) -> None:
        if self._withdraw(job):
            _settle(job.future, BusyError("the request's turn did not come in time"))

    def _take_turn(self, kernels: Hashable, track: _Track) -> None:
        try:
            if jobs := self._next_jobs(track):
                self._work(jobs)
        finally:
            with self._lock:
                if track.waiting:
                    # Behind the other tracks that are waiting for a thread.
                    self._pool.submit(self._take_turn, kernels, track)
                else:
                    track.threads -= 1
                    if not track.threads:
                        del self._tracks[kernels]

    def _next_jobs(self, track: _Track) -> list[_Job]:
        with self._lock:
            if not track.waiting:
                return []
            kin = next(iter(track.waiting))
            waiting = iter(track.waiting.pop(kin))
            jobs = list(islice(waiting, _MOST_MERGED))
            if rest := dict.fromkeys(waiting):
                track.waiting[kin] = rest
            self._queued -= len(jobs)
            return jobs

    def _work(self, jobs: list[_Job]) -> None:
        self._wait.observe(time.monotonic() - jobs[0].queued_at)
        self._merged.observe(len(jobs))
        token = abandoned.set(lambda: all(job.future.cancelled() for job in jobs))
        with self._duration.time():
            outcomes = _outcomes([job.task for job in jobs])
        abandoned.reset(token)
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.future.get_loop().call_soon_threadsafe(_settle, job.future, outcome)


def open_lanes(limits: Limits, metrics: Metrics) -> dict[LaneName, Lane]:
    large = limits.large_requests
    plans: dict[LaneName, tuple[int, int, int]] = {
        "opening": (1, 1, limits.queued_requests),
        "small": (8, 1, limits.queued_requests),
        "medium": (4, 2, limits.queued_requests),
        "large": (large, large, limits.queued_large_requests),
    }
    return {
        name: Lane(
            name,
            metrics,
            threads=threads,
            threads_a_track=threads_a_track,
            places=places,
            patience=limits.request_timeout / 2,
        )
        for name, (threads, threads_a_track, places) in plans.items()
    }


def _outcomes(tasks: Sequence[Task]) -> Sequence[Outcome]:
    try:
        return tasks[0].run(tasks[1:])
    except Exception as error:
        if isinstance(error, InputError | HTTPException | AbandonedError):
            # Its frames would keep the body in a cycle, long after its bytes are released.
            error.__traceback__ = error.__context__ = None
        if len(tasks) == 1:
            return [error]
    # Whichever task was the cause must not take the others with it.
    return [_outcomes([task])[0] for task in tasks]


def _settle(future: asyncio.Future[Reply | Task | Wait], outcome: Outcome) -> None:
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
