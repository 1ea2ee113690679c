"""What the client raises, made from what came back."""

from dataclasses import replace
from http import HTTPStatus
from typing import Any

import httpx
import msgspec

from nashduel_service.errors import Fault, InputError, shorten


class ServiceError(Exception):
    """The service, or a proxy before it, refused a request that was not bad input."""

    def __init__(
        self, message: str, status: int | None = None, request_id: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.request_id = request_id


class UnavailableError(ServiceError):
    """The retries or the deadline ran out. `status` is None if nothing answered."""


def read_object(response: httpx.Response) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(response.content, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def describe(outcome: httpx.Response | httpx.RequestError) -> str:
    if isinstance(outcome, httpx.RequestError):
        return f"{type(outcome).__name__}: {outcome}".removesuffix(": ")
    detail = (read_object(outcome) or {}).get("detail") or shorten(
        " ".join(outcome.text.split()), 200
    )
    return f"{outcome.status_code} {outcome.reason_phrase}: {detail}".removesuffix(": ")


def failure(
    kind: type[ServiceError], place: str, outcome: httpx.Response | httpx.RequestError
) -> ServiceError:
    message = f"{place}: {describe(outcome)}"
    if isinstance(outcome, httpx.RequestError):
        error = kind(message)
        error.__cause__ = outcome
        return error
    return kind(message, outcome.status_code, outcome.headers.get("x-request-id"))


def refusal(place: str, response: httpx.Response) -> InputError | ServiceError:
    problem = read_object(response) or {}
    if response.status_code != HTTPStatus.UNPROCESSABLE_ENTITY or "detail" not in problem:
        return failure(ServiceError, place, response)
    where = Fault("", problem.get("field"), problem.get("prompt"), problem.get("id"))
    return InputError(replace(where, message=str(problem["detail"]).removeprefix(str(where))))
