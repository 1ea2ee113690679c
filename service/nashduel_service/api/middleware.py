"""What every request passes through: its id, its key, its metrics and its line in the log."""

import asyncio
import logging
import random
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from http import HTTPStatus

from prometheus_client import Counter, Histogram
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nashduel_service.api.keys import Keys
from nashduel_service.api.metrics import Metrics
from nashduel_service.api.problems import problem
from nashduel_service.errors import Fault

DOCS_FILES = "/static-offline-docs"
PROBES = frozenset({"/health/live", "/health/ready", "/metrics"})
OPEN_PATHS = PROBES | {"/", "/docs", "/openapi.json"}

# As nginx has it.
_CALLER_LEFT = 499
_DISCARD_SECONDS = 5
_SAFE_ID = re.compile(rb"[\w.:=+/@-]{1,128}")
_METHODS = {"GET", "HEAD", "POST"}
_NO_KEY = problem(
    HTTPStatus.UNAUTHORIZED,
    Fault("the key is missing or wrong; send it as Authorization: Bearer KEY"),
    {"WWW-Authenticate": "Bearer"},
)
_FAILED = problem(
    HTTPStatus.INTERNAL_SERVER_ERROR,
    Fault("the service failed; its log has the cause under this answer's X-Request-ID"),
)

# Operators filter on this name.
_log = logging.getLogger("nashduel_service.api.gate")


class RequestMiddleware:
    def __init__(self, app: ASGIApp, keys: Keys, metrics: Metrics, paths: Collection[str]) -> None:
        """Only `paths` are named in metrics and logs, since any other is a caller's text."""
        self._app, self._keys, self._paths = app, keys, paths

        @cache
        def meters(endpoint: str, status: int) -> tuple[Counter, Histogram]:
            return metrics.requests.labels(endpoint, status), metrics.latency.labels(endpoint)

        self._meters = meters
        # A rate cannot see the first events of a series that did not start at zero.
        for path in paths:
            for status in (200, 429, 500) if path not in OPEN_PATHS else (200,):
                meters(path, status)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status, path = time.perf_counter(), 0, scope["path"]
        headers = dict(scope["headers"])
        request_id = _request_id(headers.get(b"x-request-id", b""))
        scope.setdefault("state", {})

        # Closing a connection with input unread resets it, and the caller would lose the refusal.
        unread = _closes_after_body(scope, headers)

        async def receive_body() -> Message:
            nonlocal unread
            message = await receive()
            unread = unread and message.get("more_body", False)
            return message

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = int(message["status"])
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            elif status >= 400 and unread:
                await send({**message, "more_body": True})
                await _discard(receive)
                message = {"type": "http.response.body"}
            await send(message)

        is_open = path in OPEN_PATHS or path.startswith(f"{DOCS_FILES}/")
        allowed = is_open or self._keys.accept(headers.get(b"authorization", b""))
        failure = None
        try:
            await (self._app if allowed else _NO_KEY)(scope, receive_body, send_with_id)
        except ClientDisconnect:
            status = _CALLER_LEFT
        except Exception as error:
            failure = error
            if not status:
                await _FAILED(scope, receive, send_with_id)
        self._record(scope, request_id, status, time.perf_counter() - started, failure)

    def _record(
        self, scope: Scope, request_id: bytes, status: int, seconds: float, error: Exception | None
    ) -> None:
        endpoint = scope["path"] if scope["path"] in self._paths else "other"
        requests, latency = self._meters(endpoint, status)
        requests.inc()
        latency.observe(seconds)
        if endpoint in PROBES and not error:
            return
        fields = {
            "request_id": request_id.decode(),
            "method": scope["method"] if scope["method"] in _METHODS else "other",
            "endpoint": endpoint,
            "status": status,
            "seconds": round(seconds, 6),
            "prompts": scope["state"].get("prompts"),
        }
        level = logging.ERROR if error else logging.INFO
        _log.log(level, "request", exc_info=error, extra={"fields": fields})


def _request_id(offered: bytes) -> bytes:
    return offered if _SAFE_ID.fullmatch(offered) else b"%032x" % random.getrandbits(128)


def _closes_after_body(scope: Scope, headers: Mapping[bytes, bytes]) -> bool:
    closes = headers.get(b"connection", b"").lower() == b"close" or scope["http_version"] == "1.0"
    return closes and b"expect" not in headers


async def _discard(receive: Receive) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_DISCARD_SECONDS):
            while (await receive()).get("more_body"):
                pass
