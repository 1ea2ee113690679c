"""Schedules the calls to the judges: deduplicated, cached, limited, and fair between callers.

Each judge has a queue and threads of its own, which end after a few idle seconds.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import numpy as np

from nashduel_service.engine.interruption import AbandonedError, abandoned, stop_if_abandoned
from nashduel_service.errors import JudgeDownError, UpstreamError
from nashduel_service.judges.judge import Context, JudgeInput, Query, QueryFailure, UnjudgedError
from nashduel_service.judges.panel import Member, Panel
from nashduel_service.judges.stores import Store
from nashduel_service.ragged import Floats

if TYPE_CHECKING:
    from nashduel_service.judges.template import Template

OUTCOMES = ("verdict", "no_verdict", "refused", "failed", "abandoned", "cached", "shared")
_SECONDS_BETWEEN_WARNINGS = 10
_IDLE_SECONDS = 5.0

_log = logging.getLogger(__name__)

# The judge counts as down once this many calls in a row have used up their retries.
_OUTAGES_IN_A_ROW = 8
# Some servers answer a bad input with status 500, so it is weaker evidence of an outage.
_ERRORS_IN_A_ROW = 128

Outcome = Floats | Exception
"""A verdict, or what was raised in its place."""


@dataclass(eq=False)
class JudgeQueue:
    """One judge's calls."""

    member: Member
    has_work: threading.Condition
    in_flight: int = 0
    """The calls that are waiting or running."""
    running: int = 0
    outcomes: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(OUTCOMES, 0)))
    callers: dict[PendingJudgement, deque[InFlightQuery]] = field(default_factory=dict)
    """Each caller's calls that have not been dispatched for it, in round-robin order."""
    last_error: str | None = None
    """The latest failure with the server's words, which may quote a caller's text."""
    threads: int = 0
    idle_threads: int = 0
    waking: bool = False
    """Whether a thread is on its way to take the next batch."""
    last_answer: float = -math.inf
    """When the judge last showed that it works, on the monotonic clock."""
    next_warning: float = -math.inf

    @property
    def name(self) -> str:
        return self.member.name

    @property
    def waiting(self) -> int:
        return max(self.in_flight - self.running, 0)

    def enqueue(self, pending: PendingJudgement, call: InFlightQuery) -> None:
        self.callers.setdefault(pending, deque()).append(call)

    def next_batch(self) -> list[InFlightQuery]:
        """The next caller's calls, in round-robin order, which now count as running."""
        calls: list[InFlightQuery] = []
        while self.callers and not calls:
            pending, size = next(iter(self.callers)), 0
            own = self.callers.pop(pending)
            while own and size < self.member.judge.batch:
                call = own.popleft()
                if call in pending.awaited and call.started is None:
                    call.started = time.monotonic()
                    calls.append(call)
                    size += call.query.calls
            if own:
                self.callers[pending] = own
            self.running += size
        return calls


@dataclass(eq=False)
class InFlightQuery:
    """A query in flight, which any number of callers may wait for."""

    query: Query
    queue: JudgeQueue
    waiters: set[PendingJudgement] = field(default_factory=set)
    started: float | None = None
    """On the monotonic clock, once it is running."""


@dataclass
class _Health:
    """What one caller has seen of one judge."""

    awaited: int = 0
    """The queries that have not finished."""
    has_verdict: bool = False
    answered: bool = False
    """Whether the judge answered anyone while one of this caller's queries ran."""
    outages: int = 0
    """The calls in a row that failed while the judge answered no one."""

    def is_down(self, error: UpstreamError) -> bool:
        if error.status == HTTPStatus.INTERNAL_SERVER_ERROR and self.has_verdict:
            return self.outages >= _ERRORS_IN_A_ROW
        return self.outages >= _OUTAGES_IN_A_ROW or not (self.awaited or self.answered)


@dataclass(eq=False)
class PendingJudgement:
    """One caller's queries, and their results so far."""

    panel: Panel
    done: Future[None] = field(default_factory=Future)
    """Resolves when every query has finished, or raises `JudgeDownError`. Cancel it to give up."""
    answers: dict[bytes, Floats] = field(default_factory=dict)
    failures: dict[bytes, QueryFailure] = field(default_factory=dict)
    awaited: set[InFlightQuery] = field(default_factory=set)
    health: defaultdict[JudgeQueue, _Health] = field(default_factory=lambda: defaultdict(_Health))
    error: Exception | None = None
    """An error that fails all of the queries at once."""

    def check_heard_from(self) -> None:
        """After a time-out, raise `JudgeDownError` for a server that has answered nothing."""
        cause = "it answered no call in time; if it is only slow, raise --request-timeout"
        for queue, health in self.health.items():
            if health.awaited and not health.answered and queue.member.judge.kind != "model":
                raise JudgeDownError(self.panel.about(queue.member, cause)) from None

    def record(self, call: InFlightQuery, outcome: Outcome, working: bool) -> None:
        """`working` says that the judge answered some call, of any caller, while this one ran."""
        self.awaited.remove(call)
        health, member = self.health[call.queue], call.queue.member
        health.awaited -= 1
        if isinstance(outcome, UpstreamError):
            accepted = outcome.accepted if isinstance(outcome, UnjudgedError) else {}
            cause = self.panel.about(member, outcome.for_sender)
            self.failures[call.query.key] = QueryFailure(cause, accepted)
            if not working:
                health.outages += 1
                if health.is_down(outcome):
                    self.error = JudgeDownError(cause)
                return
        elif isinstance(outcome, JudgeDownError):
            self.error = JudgeDownError(self.panel.about(member, *outcome.args))
            return
        elif isinstance(outcome, Exception):
            self.error = outcome
            return
        else:
            self.answers[call.query.key] = outcome
            health.has_verdict = True
        health.answered, health.outages = True, 0


class SchedulerFullError(Exception):
    """The new queries would exceed the limit on calls in flight."""


class JudgeScheduler:
    def __init__(self, judge: Panel, store: Store, max_calls: int | None = None) -> None:
        self.judge, self._store, self._max_calls = judge, store, max_calls
        self.timed: Callable[[float], None] = lambda _: None
        """Takes the seconds of each of the judges' answers, with their retries."""
        # Re-entrant, because resolving a future runs `_release` while the lock is held.
        self._lock = threading.RLock()
        self._calls: dict[bytes, InFlightQuery] = {}
        self.queues = [JudgeQueue(x, threading.Condition(self._lock)) for x in judge.members]

    @property
    def in_flight(self) -> int:
        """The calls that are waiting or running."""
        return sum(queue.in_flight for queue in self.queues)

    @property
    def outcomes(self) -> Counter[str]:
        """How many calls of all judges have ended in each of `OUTCOMES`."""
        return sum((queue.outcomes for queue in self.queues), Counter())

    def ask(
        self, queries: Sequence[Sequence[Query]]
    ) -> Generator[PendingJudgement, None, PendingJudgement]:
        """Ask each judge its own queries, all at once.

        Yields:
            What to wait for, unless every answer is cached.

        Returns:
            The same, finished.

        Raises:
            SchedulerFullError: If too many calls are in flight.
            JudgeDownError: If any judge cannot be used.
        """
        stop_if_abandoned()
        pending = self._submit(queries)
        try:
            if not pending.done.done():
                yield pending
            pending.done.result()
        finally:
            # This also cancels the calls that nobody else waits for.
            pending.done.cancel()
        return pending

    def ask_question(
        self, question: Template, pairs: Iterable[tuple[str, str, str]]
    ) -> Generator[PendingJudgement, None, Floats]:
        """Ask the first chat judge another question that is answered with A or B, as `ask` does.

        Args:
            question: The message.
            pairs: A prompt and two texts for each call.

        Returns:
            The chance of A for each, or NaN where there is no verdict.
        """
        place = [member.judge.kind for member in self.judge.members].index("chat")
        chat: Any = self.judge.members[place].judge
        items = (JudgeInput(Context(prompt), texts, np.array([[0, 1]])) for prompt, *texts in pairs)
        queries = [query for item in items for query in chat.queries(item, question)]
        asked = yield from self.ask(
            [queries if i == place else [] for i in range(len(self.queues))]
        )
        return np.array([asked.answers.get(query.key, [np.nan])[0] for query in queries])

    def _submit(self, queries: Sequence[Sequence[Query]]) -> PendingJudgement:
        """Queue the queries that are neither cached nor in flight."""
        pending = PendingJudgement(self.judge)
        awaited: dict[bytes, InFlightQuery] = {}
        reused: Counter[tuple[JudgeQueue, str]] = Counter()
        with self._lock:
            for queue, own in zip(self.queues, queries, strict=True):
                for query in own:
                    if query.key in awaited:
                        reused[queue, "cached"] += query.calls
                    elif (verdict := self._store.get(query.key)) is not None:
                        pending.answers[query.key] = verdict
                        pending.health[queue].has_verdict = True
                        reused[queue, "cached"] += query.calls
                    elif shared := self._calls.get(query.key):
                        awaited[query.key] = shared
                        reused[queue, "shared"] += query.calls
                    else:
                        awaited[query.key] = InFlightQuery(query, queue)
            new = [call for key, call in awaited.items() if key not in self._calls]
            calls = sum(call.query.calls for call in new)
            if self._max_calls and new and self.in_flight > max(self._max_calls - calls, 0):
                raise SchedulerFullError
            for (queue, outcome), count in reused.items():
                queue.outcomes[outcome] += count
            for call in new:
                self._calls[call.query.key] = call
                call.queue.in_flight += call.query.calls
            for call in awaited.values():
                call.waiters.add(pending)
                pending.awaited.add(call)
                pending.health[call.queue].awaited += 1
                call.queue.enqueue(pending, call)
            for queue in self.queues:
                self._add_worker(queue)
            pending.done.add_done_callback(lambda _: self._release(pending))
            self._resolve_if_done(pending)
        return pending

    def _add_worker(self, queue: JudgeQueue) -> None:
        """Wake or start one more thread, which does the same once it has taken a batch.

        A judge that answers quickly then needs few threads, and a slow one soon has them all.
        """
        if queue.waking or not queue.callers:
            return
        if queue.idle_threads:
            queue.has_work.notify()
        elif queue.threads < queue.member.judge.concurrency:
            name = "nashduel-judge"
            threading.Thread(target=self._run_worker, args=[queue], name=name, daemon=True).start()
            queue.threads += 1
        else:
            return
        queue.waking = True

    def _release(self, pending: PendingJudgement) -> None:
        """Drop the calls that only this caller needed. Running calls stop between attempts."""
        with self._lock:
            for queue in self.queues:
                queue.callers.pop(pending, None)
            while pending.awaited:
                call = pending.awaited.pop()
                call.waiters.remove(pending)
                if not call.waiters and call.started is None:
                    self._remove(call, "abandoned")

    def _run_worker(self, queue: JudgeQueue) -> None:
        with self._lock:
            queue.waking = False
            calls = self._next_calls(queue)
        while calls:
            outcomes = self._send(calls)
            with self._lock:
                for call, outcome in zip(calls, outcomes, strict=True):
                    self._finish(call, outcome)
                calls = self._next_calls(queue)

    def _next_calls(self, queue: JudgeQueue) -> list[InFlightQuery]:
        """Wait for a batch. If it is empty, the thread must exit."""
        woken = True
        while not (calls := queue.next_batch()) and woken:
            queue.idle_threads += 1
            woken = queue.has_work.wait(_IDLE_SECONDS)
            queue.idle_threads -= 1
            queue.waking = False
        queue.threads -= not calls
        self._add_worker(queue)
        return calls

    def _send(self, calls: Sequence[InFlightQuery]) -> Sequence[Outcome]:
        abandoned.set(lambda: not any(call.waiters for call in calls))
        started = time.monotonic()
        try:
            return calls[0].queue.member.judge.answer([call.query for call in calls])
        except Exception as error:
            failure = error
        finally:
            self.timed(time.monotonic() - started)
        if len(calls) > 1 and isinstance(failure, UpstreamError) and failure.refused_input:
            # Retry one by one, so that one refused query does not fail the whole batch.
            return [self._send([call])[0] for call in calls]
        return [failure] * len(calls)

    def _finish(self, call: InFlightQuery, outcome: Outcome) -> None:
        """Store a call's outcome, and pass it to every caller who waits for it."""
        queue = call.queue
        queue.running -= call.query.calls
        if isinstance(outcome, AbandonedError) and call.waiters:
            # A new caller joined while this call was being cancelled, so queue it again.
            call.started = None
            for pending in call.waiters:
                queue.enqueue(pending, call)
            return
        if isinstance(outcome, UpstreamError | JudgeDownError):
            self._warn(queue, outcome)
        elif not isinstance(outcome, Exception):
            try:
                self._store.put(call.query.key, outcome)
            except Exception as error:
                outcome = error
        self._remove(call, label := _outcome_label(outcome))
        if label in ("verdict", "no_verdict", "refused"):
            queue.last_answer = time.monotonic()
        working = call.started is not None and queue.last_answer >= call.started
        for pending in list(call.waiters):
            pending.record(call, outcome, working)
            self._resolve_if_done(pending)

    def _remove(self, call: InFlightQuery, outcome: str) -> None:
        del self._calls[call.query.key]
        call.queue.in_flight -= call.query.calls
        call.queue.outcomes[outcome] += call.query.calls

    def _resolve_if_done(self, pending: PendingJudgement) -> None:
        # Its caller may be cancelling it at this moment.
        with suppress(InvalidStateError):
            if pending.error:
                pending.done.set_exception(pending.error)
            elif not pending.awaited:
                pending.done.set_result(None)

    def _warn(self, queue: JudgeQueue, error: UpstreamError | JudgeDownError) -> None:
        if isinstance(error, UpstreamError):
            queue.last_error = self.judge.about(queue.member, error.explained)
        if time.monotonic() > queue.next_warning:
            queue.next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            _log.warning(
                "A call to the judge failed: %s", self.judge.about(queue.member, str(error))
            )


def _outcome_label(outcome: Outcome) -> str:
    if isinstance(outcome, UpstreamError) and outcome.refused_input:
        return "refused"
    if isinstance(outcome, UnjudgedError):
        return "no_verdict"
    if isinstance(outcome, Exception):
        return "abandoned" if isinstance(outcome, AbandonedError) else "failed"
    return "verdict"
