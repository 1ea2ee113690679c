"""Counts the memory that requests hold, and refuses or delays those that would not fit."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from threading import Lock

from starlette.exceptions import HTTPException

from nashduel_service.api.metrics import Metrics
from nashduel_service.api.problems import BusyError
from nashduel_service.engine.interruption import stop_if_abandoned
from nashduel_service.schemas.settings import Limits

# About what a connection and its request hold, whatever the body.
_LEAST_BYTES = 2**14
_MODEST_BYTES = 2**20
# The rest is kept for modest requests, which large ones therefore cannot crowd out.
_LARGE_SHARE = 7 / 8
_POLL_SECONDS = 0.05


class Admission:
    """`computing` is for the workers, and the other methods for the event loop."""

    def __init__(self, limits: Limits, metrics: Metrics) -> None:
        self.limits = limits
        self._held: dict[object, int] = {}
        self._total = self._working = 0
        self._lock = Lock()
        metrics.bytes_in_flight.set_function(lambda: self._total)
        metrics.requests_in_flight.set_function(self._held.__len__)

    def is_busy(self) -> bool:
        return bool(self._held)

    def reserve(self, request: object, size: int) -> None:
        """Raise what a request holds to `size`, if there is room or it is alone."""
        size, held = max(size, _LEAST_BYTES), self._held.get(request, 0)
        if size <= held:
            return
        others, share = self._total - held, 1 if size <= _MODEST_BYTES else _LARGE_SHARE
        if others and others + size > self.limits.bytes_in_flight * share:
            raise BusyError("the service holds as many bytes as it may")
        self.record(request, size)

    def record(self, request: object, size: int) -> None:
        """Count what a request already holds."""
        self._total += size - self._held.get(request, 0)
        self._held[request] = size

    def release(self, request: object) -> None:
        self._total -= self._held.pop(request, 0)

    @contextmanager
    def computing(self, estimate: int) -> Iterator[None]:
        """Wait until work of so many bytes fits beside the other work and the unsent answers."""
        while not self._start(estimate):
            stop_if_abandoned()
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            with self._lock:
                self._working -= estimate

    def _start(self, estimate: int) -> bool:
        with self._lock:
            # Work that exceeds the limit by itself still runs, but alone. It waits for unsent
            # answers that are over their own limit, though never for its own request's bytes.
            sent = self._total <= self.limits.bytes_in_flight or len(self._held) == 1
            alone = sent and not self._working
            fits = alone or self._working + self._total + estimate <= self.limits.working_bytes
            self._working += estimate * fits
            return fits


def check_size(size: int, limit: int, what: str = "a body") -> None:
    if size > limit:
        message = f"{what} may have at most {limit:,} bytes; send fewer prompts at a time"
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
