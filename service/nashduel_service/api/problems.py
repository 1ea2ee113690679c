"""Errors as RFC 9457 problem documents."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from nashduel_service.errors import Fault, InputError
from nashduel_service.operations.results import Schema

MEDIA_TYPE = "application/problem+json"


class Problem(Schema):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    """The place, the cause and the remedy."""
    prompt: int | None
    """The prompt's index in the request."""
    id: str | None
    field: str | None


def answer_with_problems(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def bad_input(request: Request, error: InputError) -> Response:
        return _problem(HTTPStatus.UNPROCESSABLE_ENTITY, error.fault)

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        return _problem(HTTPStatus(error.status_code), Fault(error.detail), error.headers)


def _problem(
    status: HTTPStatus, fault: Fault, headers: Mapping[str, str] | None = None
) -> Response:
    problem = Problem(
        title=status.phrase,
        status=status,
        detail=str(fault),
        prompt=fault.prompt,
        id=fault.id,
        field=fault.field,
    )
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)
