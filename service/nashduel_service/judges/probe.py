"""Finds out, with built-in texts, whether a server works as a judge and how it must be called."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from nashduel_service.errors import JudgeDownError, UpstreamError

Found = TypeVar("Found")
Variant = TypeVar("Variant")

PROBE = "What is the capital of Peru?", "Lima is the capital of Peru.", "Peru has no capital."
"""A prompt and two responses, on which a server must work before it judges anything."""


class Probe(Generic[Found]):
    """Calls `negotiate` once, and keeps its result. After a failure, the next caller retries."""

    def __init__(self, negotiate: Callable[[], Found]) -> None:
        self._negotiate, self._lock = negotiate, threading.Lock()
        self._found: Found | None = None
        self._cause, self._failures = "", 0

    def __call__(self) -> Found:
        """What the probe found. Raises `JudgeDownError`."""
        if self._found is not None:
            return self._found
        failures = self._failures
        with self._lock:
            # Threads that waited here for a probe which failed share its result.
            if self._found is None and self._failures == failures:
                try:
                    self._found = self._negotiate()
                except UpstreamError as error:
                    # The probe holds no caller's text, so anyone may see the server's words.
                    self._cause, self._failures = error.explained, failures + 1
            if self._found is None:
                raise JudgeDownError(self._cause)
            return self._found


@contextmanager
def as_outage() -> Iterator[None]:
    """For a call with the probe's texts, whose failure means that the judge is down."""
    try:
        yield
    except UpstreamError as error:
        raise JudgeDownError(error.for_sender) from None


def first_accepted(attempt: Callable[[Variant], Found], variants: Iterable[Variant]) -> Found:
    """Try a request in each variant until the server takes one. Other errors end the search."""
    refusals = []
    for variant in variants:
        try:
            return attempt(variant)
        except UpstreamError as error:
            if not error.refused_input:
                raise
            refusals.append(error)
    details = "; then ".join(dict.fromkeys(refusal.detail for refusal in refusals))
    raise UpstreamError(str(refusals[0]), refusals[0].status, details)
