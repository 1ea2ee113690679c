"""One request, sent until it is answered. The service keeps no state, so any may be sent again."""

import logging
import math
import time
from collections.abc import Container
from http import HTTPStatus
from typing import Any

import httpx

from nashduel_service.backoff import Backoff
from nashduel_service.client.failures import (
    UnavailableError,
    describe,
    failure,
    read_object,
    refusal,
)
from nashduel_service.client.settings import Settings
from nashduel_service.client.steps import Pause, Send, Steps

BUSY = {HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE}
SLOW = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.GATEWAY_TIMEOUT}

# A caller would rather have an error than wait longer than this.
_LONGEST_RETRY_AFTER = 300.0
# A node that has died does not refuse connections, it ignores them.
_CONNECT_SECONDS = 5.0

_log = logging.getLogger("nashduel_service.client")


class Call:
    """The requests that one method makes, under one deadline."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._end = math.inf if settings.deadline is None else time.monotonic() + settings.deadline

    def request(
        self, name: str, body: bytes | None = None, retried: Container[int] = BUSY | SLOW
    ) -> Steps[dict[str, Any]]:
        method, path = "GET" if body is None else "POST", f"/v1/{name}"
        place = f"{method} {path}"
        backoff = Backoff(self.settings.retries, _LONGEST_RETRY_AFTER, self._end)
        while (left := self._end - time.monotonic()) > 0:
            seconds = min(self.settings.patience, left)
            timeout = httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
            outcome = yield Send(method, path, body, timeout)

            retry_after = None
            if isinstance(outcome, httpx.Response):
                if outcome.is_success and (answer := read_object(outcome)) is not None:
                    return answer
                if outcome.status_code not in retried:
                    raise refusal(place, outcome)
                retry_after = outcome.headers.get("retry-after")

            if (pause := backoff.pause(retry_after)) is None:
                raise failure(UnavailableError, f"gave up on {place}", outcome)
            _log.warning("%s: %s; trying again in %.1f s", place, describe(outcome), pause)
            yield Pause(pause)
        raise UnavailableError(f"gave up on {place}: the deadline has passed")
