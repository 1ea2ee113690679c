"""The client's logic does no input or output: it yields these steps, and a driver takes them."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import httpx

T = TypeVar("T")


@dataclass(frozen=True)
class Send:
    """Gives the response, or the `httpx.RequestError` that came in its place."""

    method: str
    path: str
    body: bytes | None
    timeout: httpx.Timeout


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Together:
    """Runs a few at a time, and gives their values in order, or raises the earliest one's error."""

    parts: Iterable["Steps[Any]"]


Steps: TypeAlias = Generator[Send | Pause | Together, Any, T]
