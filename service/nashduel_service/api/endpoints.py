"""An operation as an endpoint: read the body, then decode, compute and encode off the loop."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from http import HTTPStatus
from typing import Any

from fastapi import HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from nashduel_service.data.budget import check_budget
from nashduel_service.data.decode import split_request
from nashduel_service.data.prompts import read_prompts
from nashduel_service.limits import Limits
from nashduel_service.operations.operation import Operation


def endpoint(
    operation: Operation[Any], limits: Limits, workers: Executor
) -> Callable[[Request], Awaitable[Response]]:
    async def post(request: Request) -> Response:
        body = await _read_body(request, limits.body_bytes)
        loop = asyncio.get_running_loop()
        content = await loop.run_in_executor(workers, answer, operation, body, limits)
        return Response(content, media_type="application/json")

    return post


def answer(operation: Operation[Any], body: bytes, limits: Limits) -> bytes:
    texts, given = split_request(body, limits.prompts)
    options = operation.options.parse(given)
    prompts = read_prompts(texts, report=options.on_error == "report")
    check_budget(prompts.batch, limits)
    return operation.run(prompts, options).to_json()


async def _read_body(request: Request, limit: int) -> bytes:
    declared = request.headers.get("content-length", "")
    _check_size(int(declared) if declared.isdecimal() else 0, limit)
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            _check_size(len(body), limit)
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "the body was cut short") from None
    return bytes(body)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        message = f"a body may have at most {limit:,} bytes; send fewer prompts at a time"
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
