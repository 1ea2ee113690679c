"""Warms up the kernels, probes the judge, and knows whether the service is ready."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from nashduel_service.api import warm_up
from nashduel_service.engine.engine import Engine, shared_engine
from nashduel_service.errors import InputError, JudgeDownError, quote
from nashduel_service.judges.panel import Panel
from nashduel_service.operations.catalogue import OPERATIONS

# A service that is never idle still warms up, slowly.
_MAX_PAUSE_SECONDS, _POLL_SECONDS = 5, 0.05

_log = logging.getLogger(__name__)


class Readiness:
    def __init__(
        self,
        operations: Sequence[str] = (),
        responses: int = 0,
        judge: Panel | None = None,
        engine: Engine | None = None,
        idle_responses: int = 0,
    ) -> None:
        """The service is ready once `operations` have been compiled for up to `responses`.

        After that it compiles every operation for up to `idle_responses`, between requests.
        """
        for name in operations:
            if name not in OPERATIONS:
                raise InputError(f"cannot warm {quote(name)}; choose from {', '.join(OPERATIONS)}")
        self._operations = operations if responses else []
        self._responses, self._judge = responses, judge
        self._warm = not (self._operations or (judge and responses))
        self._idle_responses, self._stopping = idle_responses, False
        self.is_busy: Callable[[], bool] = lambda: False
        """Whether a request is in flight."""
        self._engine = engine or shared_engine()

    @property
    def ready(self) -> bool:
        return self._warm and not self._stopping

    def warm_up(self) -> None:
        if self._judge:
            # Readiness does not wait for it: most requests need no judge, and it may be starting.
            threading.Thread(target=_probe, args=[self._judge], daemon=True).start()
        started = time.perf_counter()
        warm_up.run_steps(warm_up.operation_steps(self._engine, self._operations, self._responses))
        if self._judge and self._responses:
            self._judge.warm_up(self._responses)
        self._warm = True
        _log.info("ready", extra={"fields": {"seconds": round(time.perf_counter() - started, 1)}})

    def warm_the_rest(self) -> None:
        if not self._idle_responses:
            return
        started = time.perf_counter()
        if self._judge:
            self._judge.warm_up(self._idle_responses)
        warm_up.warm_everything(self._engine, self._idle_responses, self._wait_until_idle)
        _log.info("warm", extra={"fields": {"seconds": round(time.perf_counter() - started, 1)}})

    def _wait_until_idle(self) -> None:
        deadline = time.monotonic() + _MAX_PAUSE_SECONDS
        while self.is_busy() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        self._stopping = True


def _probe(judge: Panel) -> None:
    try:
        judge.probe()
    except JudgeDownError as error:
        _log.error("%s. Requests with texts get 503 until it works", error)
