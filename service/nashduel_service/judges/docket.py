"""Puts callers' questions to one judge: each question once, a few at a time, callers in turn.

Threads of its own do the waiting, and end when there is nothing left to ask.
"""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import InvalidStateError
from contextlib import suppress

from nashduel_service.engine.interruption import AbandonedError, abandoned
from nashduel_service.judges.hearing import Call, Hearing, Outcome
from nashduel_service.judges.judge import Judge, Question
from nashduel_service.judges.stores import Store
from nashduel_service.upstream import UpstreamError

OUTCOMES = ("verdict", "no_verdict", "refused", "failed", "abandoned", "cached", "shared")
_SECONDS_BETWEEN_WARNINGS = 10

_log = logging.getLogger(__name__)


class DocketFullError(Exception):
    pass


class Docket:
    def __init__(self, judge: Judge, store: Store, most_calls: int | None = None) -> None:
        self.judge, self._store, self._most_calls = judge, store, most_calls
        self.in_flight = 0
        """The calls that are waiting or running."""
        self.outcomes: Counter[str] = Counter(dict.fromkeys(OUTCOMES, 0))
        self.last_error: UpstreamError | None = None
        self.timed: Callable[[float], None] = lambda _: None
        """Takes the seconds of each of the judge's answers, with their retries."""
        # A hearing that ends calls `_leave`, in the thread that holds this.
        self._lock = threading.RLock()
        self._calls: dict[bytes, Call] = {}
        self._turns: dict[Hearing, None] = {}
        self._threads = 0
        self._last_answer = self._quiet_until = -math.inf

    def open(self, questions: Sequence[Question]) -> Hearing:
        """Start on them, unless those that are new would not fit beside others in flight."""
        hearing, unknown = Hearing(), []
        with self._lock:
            for key, question in {question.key: question for question in questions}.items():
                if (verdict := self._store.get(key)) is None:
                    unknown.append(question)
                else:
                    hearing.answers[key] = verdict
            new = sum(question.calls for question in unknown if question.key not in self._calls)
            if self._most_calls and new and self.in_flight > max(self._most_calls - new, 0):
                raise DocketFullError
            self.in_flight += new
            needed = sum(question.calls for question in unknown)
            self.outcomes["shared"] += needed - new
            self.outcomes["cached"] += sum(question.calls for question in questions) - needed
            for question in unknown:
                call = self._calls.setdefault(question.key, Call(question))
                call.hearings.add(hearing)
                hearing.awaited.add(call)
                self._enqueue(hearing, call)
            hearing.done.add_done_callback(lambda _: self._leave(hearing))
            self._end_if_over(hearing)
        return hearing

    def _enqueue(self, hearing: Hearing, call: Call) -> None:
        hearing.queue.append(call)
        self._turns[hearing] = None
        if self._threads < self.judge.concurrency:
            threading.Thread(target=self._work, name="nashduel-judge", daemon=True).start()
            self._threads += 1

    def _leave(self, hearing: Hearing) -> None:
        """Drop the calls that only it was waiting for. Those running stop between attempts."""
        with self._lock:
            self._turns.pop(hearing, None)
            hearing.queue.clear()
            while hearing.awaited:
                call = hearing.awaited.pop()
                call.hearings.remove(hearing)
                if not call.hearings and call.started is None:
                    self._close(call, "abandoned")

    def _work(self) -> None:
        while calls := self._next_calls():
            outcomes = self._ask(calls)
            with self._lock:
                for call, outcome in zip(calls, outcomes, strict=True):
                    self._settle(call, outcome)

    def _next_calls(self) -> list[Call]:
        """A batch of the hearing whose turn it is. With none left, the thread is counted out."""
        with self._lock:
            while self._turns:
                hearing, calls, size = next(iter(self._turns)), [], 0
                del self._turns[hearing]
                while hearing.queue and size < self.judge.batch:
                    call = hearing.queue.popleft()
                    if call in hearing.awaited and call.started is None:
                        call.started = time.monotonic()
                        calls.append(call)
                        size += call.question.calls
                if hearing.queue:
                    self._turns[hearing] = None
                if calls:
                    return calls
            self._threads -= 1
            return []

    def _ask(self, calls: Sequence[Call]) -> Sequence[Outcome]:
        abandoned.set(lambda: not any(call.hearings for call in calls))
        started = time.monotonic()
        try:
            return self.judge.answer([call.question for call in calls])
        except Exception as error:
            failure = error
        finally:
            self.timed(time.monotonic() - started)
        if len(calls) > 1 and isinstance(failure, UpstreamError) and failure.refused_input:
            # The one that was refused must not take the others with it.
            return [self._ask([call])[0] for call in calls]
        return [failure] * len(calls)

    def _settle(self, call: Call, outcome: Outcome) -> None:
        if isinstance(outcome, AbandonedError) and call.hearings:
            # They came just as it was given up.
            call.started = None
            for hearing in call.hearings:
                self._enqueue(hearing, call)
            return
        if isinstance(outcome, UpstreamError):
            self._warn(outcome)
        elif outcome is not None and not isinstance(outcome, Exception):
            try:
                self._store.put(call.question.key, outcome)
            except Exception as error:
                outcome = error
        self._close(call, name := _name(outcome))
        if name in ("verdict", "no_verdict", "refused"):
            self._last_answer = time.monotonic()
        working = call.started is not None and self._last_answer >= call.started
        for hearing in list(call.hearings):
            hearing.note(call, outcome, working)
            self._end_if_over(hearing)

    def _close(self, call: Call, outcome: str) -> None:
        del self._calls[call.question.key]
        self.in_flight -= call.question.calls
        self.outcomes[outcome] += call.question.calls

    def _end_if_over(self, hearing: Hearing) -> None:
        # Its caller may be cancelling it at this moment.
        with suppress(InvalidStateError):
            if hearing.failure:
                hearing.done.set_exception(hearing.failure)
            elif not hearing.awaited:
                hearing.done.set_result(None)

    def _warn(self, error: UpstreamError) -> None:
        self.last_error = error
        if time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            _log.warning("A call to the judge failed: %s", error)


def _name(outcome: Outcome) -> str:
    if isinstance(outcome, UpstreamError) and outcome.refused_input:
        return "refused"
    if isinstance(outcome, Exception):
        return "abandoned" if isinstance(outcome, AbandonedError) else "failed"
    return "no_verdict" if outcome is None else "verdict"
