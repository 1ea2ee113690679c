"""One caller's questions, and what has come of them so far."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from http import HTTPStatus

import numpy as np

from nashduel_service.errors import JudgeDownError
from nashduel_service.judges.judge import Question
from nashduel_service.ragged import Floats
from nashduel_service.upstream import UpstreamError

# After so many calls in a row have used up their retries, the rest are not worth waiting for.
_OUTAGES_IN_A_ROW = 8
# Some servers give status 500 for an input that they dislike, so it says less of their health.
_ERRORS_IN_A_ROW = 128

Outcome = Floats | Exception | None
"""A verdict, what was raised in its place, or None if the judge answered without one."""


@dataclass(eq=False)
class Call:
    """A question in flight, which any number of hearings may wait for."""

    question: Question
    hearings: set[Hearing] = field(default_factory=set)
    started: float | None = None
    """On the monotonic clock, once it is running."""


@dataclass(eq=False)
class Hearing:
    done: Future[None] = field(default_factory=Future)
    """Cancel it to leave. It may raise `JudgeDownError`."""
    answers: dict[bytes, Floats] = field(default_factory=dict)
    awaited: set[Call] = field(default_factory=set)
    queue: deque[Call] = field(default_factory=deque)
    """Those of `awaited` that it has yet to start, unless another hearing has."""
    heard: bool = False
    """Whether the judge has shown itself to be working during any of its calls."""
    failure: Exception | None = None
    _outages: int = 0

    def note(self, call: Call, outcome: Outcome, working: bool) -> None:
        """`working` says that the judge answered some call, of any hearing, while this one ran."""
        self.awaited.remove(call)
        if isinstance(outcome, Exception) and not isinstance(outcome, UpstreamError):
            self.failure = outcome
        elif isinstance(outcome, UpstreamError) and not working:
            self._note_outage(outcome)
        else:
            self.heard, self._outages = True, 0
            if isinstance(outcome, np.ndarray):
                self.answers[call.question.key] = outcome

    def _note_outage(self, error: UpstreamError) -> None:
        self._outages += 1
        if error.status == HTTPStatus.INTERNAL_SERVER_ERROR and self.answers:
            down = self._outages >= _ERRORS_IN_A_ROW
        else:
            down = self._outages >= _OUTAGES_IN_A_ROW or not (self.awaited or self.heard)
        if down:
            self.failure = JudgeDownError(error)
