"""Calls a server that speaks JSON, such as a judge or an encoder, from any thread."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, TypeVar

import httpx
import msgspec

from nashduel_service.backoff import Backoff
from nashduel_service.errors import FormatError, InputError, UpstreamError, shorten

__all__ = ["Upstream", "UpstreamError"]

T = TypeVar("T")

_CONNECT_SECONDS = 5.0
# Azure often asks for about a minute, and OpenAI's own client waits for up to two.
_LONGEST_RETRY_AFTER = 120.0
_PAUSE_WORTH_A_WARNING = 10.0
_POLL_SECONDS = 0.05
_BUSY = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS}
_BAD_KEY = {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}
_LONGEST_DETAIL = 300
_KEY_FRAGMENT = 4

_log = logging.getLogger(__name__)


class _TransientError(UpstreamError):
    retry_after: str | None = None


class Upstream:
    def __init__(
        self,
        url: str,
        key: str | None = None,
        *,
        timeout: float = 30.0,
        retries: int = 3,
        concurrency: int = 8,
        max_answer_bytes: int = 2**24,
        protocol: str = "OpenAI's format",
    ) -> None:
        """`url` is the base, such as `http://host:8000/v1`. `timeout` is for each attempt."""
        self._protocol = protocol
        address = _address(url)
        self.url = str(address.copy_with(query=None)).rstrip("/")
        self._key = (key or "").strip()
        # httpx would refuse it too, with the key in its message.
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("a server's key must be one line of ASCII")
        self._timeout, self._retries, self._max_answer_bytes = timeout, retries, max_answer_bytes
        self._slots = threading.BoundedSemaphore(concurrency)
        # Without compression, the limit on a response's size also limits memory.
        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        if self._key:
            headers["authorization"] = f"Bearer {self._key}"
            if address.query:
                headers["api-key"] = self._key  # where Azure looks for it
        self._http = httpx.Client(
            base_url=self.url,
            params=address.params,
            headers=headers,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=concurrency),
            follow_redirects=False,
        )

    def post(
        self,
        path: str,
        body: Mapping[str, Any],
        answer: type[T],
        check: Callable[[], None] = lambda: None,
        retry: bool = True,
        timeout: float | None = None,
    ) -> T:
        """Send a request, and retry transient failures.

        Args:
            path: Relative to the base address.
            body: Sent as JSON.
            answer: The msgspec type of the response.
            check: Called before each attempt and while waiting. It raises to cancel the request.
            retry: Whether to retry at all.
            timeout: For each attempt, in place of the server's usual one.

        Raises:
            UpstreamError: If the server refuses, keeps failing, or answers in another format.
        """
        content = msgspec.json.encode(body)
        backoff = Backoff(self._retries if retry else 0, _LONGEST_RETRY_AFTER)
        # A request keeps its concurrency slot during backoff, so a busy server gets fewer calls.
        with self._slots:
            while True:
                check()
                try:
                    return self._decode(self._attempt(path, content, timeout), answer)
                except _TransientError as error:
                    if (pause := backoff.pause(error.retry_after)) is None:
                        raise
                    if pause > _PAUSE_WORTH_A_WARNING:
                        _log.warning("A server gave %s; waiting %.0f s", error, pause)
                _sleep(pause, check)

    def _attempt(self, path: str, content: bytes, timeout: float | None) -> bytes:
        seconds = timeout or self._timeout
        limits = httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
        end = time.monotonic() + seconds
        try:
            with self._http.stream("POST", path, content=content, timeout=limits) as response:
                body = self._read(response, end)
        except httpx.TimeoutException:
            raise _TransientError(f"no answer within {seconds:g} s") from None
        except httpx.RequestError as error:
            raise _TransientError(f"no connection ({type(error).__name__})") from None
        if not response.is_success:
            raise self._refusal(response, body)
        return body

    def _read(self, response: httpx.Response, end: float) -> bytes:
        body = bytearray()
        for part in response.iter_raw():
            body += part
            if len(body) > self._max_answer_bytes:
                raise UpstreamError(f"an answer of more than {self._max_answer_bytes:,} bytes")
            # httpx's timeout is per read, so a slow stream would never time out.
            if time.monotonic() > end:
                raise httpx.ReadTimeout("")
        return bytes(body)

    def _decode(self, body: bytes, answer: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=answer)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise FormatError(f"an answer that is not in {self._protocol}") from None

    def _refusal(self, response: httpx.Response, body: bytes) -> UpstreamError:
        status = response.status_code
        message = f"status {status} {httpx.codes.get_reason_phrase(status)}".strip()
        words = self._without_key(body.decode(errors="replace"), status in _BAD_KEY)
        refusal = UpstreamError(message, status, shorten(" ".join(words.split()), _LONGEST_DETAIL))
        if status in _BUSY or (response.is_server_error and not refusal.refused_input):
            error = _TransientError(message, status, refusal.detail)
            error.retry_after = response.headers.get("retry-after")
            return error
        return refusal

    def _without_key(self, words: str, about_key: bool) -> str:
        """Redact the key. A 401 or 403 may quote fragments of it, as in `sk-ab***wxyz`.

        Only there are fragments redacted too. Other errors may echo a caller's text, and the caller
        could then guess the key from which fragments disappear.
        """
        if not self._key:
            return words
        words = words.replace(self._key, "…")
        if not about_key:
            return words
        starts = range(len(self._key) - _KEY_FRAGMENT + 1)
        parts = {self._key[start : start + _KEY_FRAGMENT] for start in starts}
        shown = words.split()[:_LONGEST_DETAIL]
        return " ".join("…" if any(part in word for part in parts) else word for word in shown)


def _address(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise InputError("a server's address must be like http://localhost:8080/v1")
    if parsed.userinfo or set(parsed.params) - {"api-version"}:
        raise InputError(
            "a server's address must hold no password, and no query but api-version; "
            "give a key apart"
        )
    return parsed


def _sleep(seconds: float, check: Callable[[], None]) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        check()
        time.sleep(min(left, _POLL_SECONDS))
