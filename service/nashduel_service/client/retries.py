"""Sends one request until it is answered, and turns a failure into an exception.

The service keeps no state, so any request may be sent again.
"""

import logging
import math
import time
from collections.abc import Container
from dataclasses import replace
from http import HTTPStatus
from typing import Any

import httpx
import msgspec

from nashduel_service.backoff import Backoff
from nashduel_service.client.transport import Send, Settings, Sleep, Steps
from nashduel_service.errors import Fault, InputError, shorten

BUSY = {HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE}
SLOW = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.GATEWAY_TIMEOUT}
# A caller would rather have an error than wait longer than this.
_LONGEST_RETRY_AFTER = 300.0
# A node that has died does not refuse connections, it ignores them.
_CONNECT_SECONDS = 5.0

_log = logging.getLogger("nashduel_service.client")


class ServiceError(Exception):
    """The service, or a proxy before it, refused a request that was not bad input.

    Attributes:
        status: The HTTP status, if there was a response.
        request_id: The request's id in the service's log, if it has one.
    """

    def __init__(
        self, message: str, status: int | None = None, request_id: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.request_id = request_id


class UnavailableError(ServiceError):
    """The retries or the deadline ran out. `status` is None if nothing answered."""


class Requester:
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
            seconds = min(self.settings.request_timeout, left)
            timeout = httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
            outcome = yield Send(method, path, body, timeout)

            retry_after = None
            if isinstance(outcome, httpx.Response):
                if outcome.is_success and (answer := _read_object(outcome)) is not None:
                    return answer
                if outcome.status_code not in retried:
                    raise _refusal(place, outcome)
                retry_after = outcome.headers.get("retry-after")

            if (pause := backoff.pause(retry_after)) is None:
                raise _failure(UnavailableError, f"gave up on {place}", outcome)
            _log.warning("%s: %s; trying again in %.1f s", place, _describe(outcome), pause)
            yield Sleep(pause)
        raise UnavailableError(f"gave up on {place}: the deadline has passed")


def _read_object(response: httpx.Response) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(response.content, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _describe(outcome: httpx.Response | httpx.RequestError) -> str:
    if isinstance(outcome, httpx.RequestError):
        return f"{type(outcome).__name__}: {outcome}".removesuffix(": ")
    stated = (_read_object(outcome) or {}).get("detail")
    detail = stated or shorten(" ".join(outcome.text.split()), 200)
    return f"{outcome.status_code} {outcome.reason_phrase}: {detail}".removesuffix(": ")


def _failure(
    kind: type[ServiceError], place: str, outcome: httpx.Response | httpx.RequestError
) -> ServiceError:
    message = f"{place}: {_describe(outcome)}"
    if isinstance(outcome, httpx.RequestError):
        error = kind(message)
        error.__cause__ = outcome
        return error
    return kind(message, outcome.status_code, outcome.headers.get("x-request-id"))


def _refusal(place: str, response: httpx.Response) -> InputError | ServiceError:
    problem = _read_object(response) or {}
    if response.status_code != HTTPStatus.UNPROCESSABLE_ENTITY or "detail" not in problem:
        return _failure(ServiceError, place, response)
    where = Fault("", problem.get("field"), problem.get("prompt"), problem.get("id"))
    return InputError(replace(where, message=str(problem["detail"]).removeprefix(str(where))))
