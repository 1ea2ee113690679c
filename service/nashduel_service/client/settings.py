"""What both clients are made from."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import httpx

from nashduel_service.client.schema import StatedLimits
from nashduel_service.limits import Limits

_GRACE_SECONDS = 15


@dataclass(eq=False)
class Settings:
    url: str = "http://127.0.0.1:8000"
    api_key: str | None = field(default=None, repr=False)
    """By default `NASHDUEL_API_KEY`."""
    _: KW_ONLY
    timeout: float | None = None
    """The seconds that one request may stay silent: by default, beyond the service's own limit."""
    deadline: float | None = None
    """The seconds for a whole call, with all its requests and retries."""
    retries: int = 10
    """Of each request. Ten span about a minute."""
    batch_size: int = 10_000
    """The most prompts in a request."""
    concurrency: int = 4
    """The requests of one call that are in flight at once."""
    http: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Arguments for httpx's client, such as `verify`, `proxy` and `headers`."""

    limits: StatedLimits | None = field(default=None, init=False, repr=False)
    """The service's, once a call has asked for them."""
    _pools: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        url = httpx.URL(self.url)
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("url must be http:// or https:// and a host")
        if self.retries < 0 or min(self.patience, self.batch_size, self.concurrency) <= 0:
            raise ValueError(
                "timeout, batch_size and concurrency must be above 0; retries may be 0"
            )
        key = os.environ.get("NASHDUEL_API_KEY", "") if self.api_key is None else self.api_key
        self.api_key = key = key.strip()
        # httpx would refuse it too, with the key in its message.
        if not (key.isascii() and key.isprintable()):
            raise ValueError("the API key must be one line of ASCII")

    @property
    def patience(self) -> float:
        """`timeout`, with its default filled in."""
        if self.timeout is not None:
            return self.timeout
        stated = self.limits["request_timeout"] if self.limits else Limits.request_timeout
        return stated + _GRACE_SECONDS

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pools": {}}

    def _http_arguments(self) -> dict[str, Any]:
        headers = httpx.Headers(self.http.get("headers"))
        headers["content-type"] = "application/json"
        if self.api_key:
            headers["authorization"] = f"Bearer {self.api_key}"
        return {**self.http, "base_url": self.url, "headers": headers}
