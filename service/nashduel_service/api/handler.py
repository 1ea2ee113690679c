"""One request from end to end: admit it, read it, run its tasks, and send the reply."""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from nashduel_service.api.admission import Admission, check_size
from nashduel_service.api.formats import Envelope, Reply
from nashduel_service.api.intake import Intake
from nashduel_service.api.metrics import Metrics
from nashduel_service.api.scheduler import PoolName, Task, WorkerPool
from nashduel_service.api.tasks import AwaitJudge

# Most requests are answered sooner than this, and are spared the cost of being watched.
_UNWATCHED_SECONDS = 0.05
_SENT_AT_ONCE = 2**20


class RequestHandler:
    """A bare ASGI application, because FastAPI's handling would cost more than a prompt does."""

    def __init__(
        self,
        name: str,
        intake: Intake,
        admission: Admission,
        pools: Mapping[PoolName, WorkerPool],
        metrics: Metrics,
    ) -> None:
        self._intake, self._admission, self._pools = intake, admission, pools
        self._limits = admission.limits
        self._prompts = metrics.prompts.labels(name)
        self._unconverged = metrics.unconverged.labels(name)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = object()
        try:
            reply = await self._answer(request, scope, receive)
            self._prompts.inc(reply.prompts)
            self._unconverged.inc(reply.unconverged)
            scope["state"]["prompts"] = reply.prompts
            size = sum(map(len, reply.parts))
            self._admission.record(request, size)
            await self._send(reply, size, send)
        finally:
            self._admission.release(request)

    async def _answer(self, request: object, scope: Scope, receive: Receive) -> Reply:
        headers = dict(scope["headers"])
        envelope = Envelope.of(headers, scope["query_string"])
        declared = headers.get(b"content-length", b"")
        self._admit(request, int(declared) if declared.isdigit() else 0)
        step: Reply | Task | AwaitJudge | None = None
        try:
            async with asyncio.timeout(self._limits.request_timeout):
                step = self._intake(await self._read(request, receive), envelope)
                with _DisconnectWatcher(receive):
                    while not isinstance(step, Reply):
                        self._admission.reserve(request, step.size)
                        if isinstance(step, Task):
                            step = await self._pools[step.pool].run(step)
                        else:
                            # Cancelling this cancels the calls that nobody else waits for.
                            await asyncio.wrap_future(step.pending.done)
                            step = step.then
                return step
        except TimeoutError:
            late = f"took over {self._limits.request_timeout:g} s; send fewer prompts at a time"
            if isinstance(step, AwaitJudge):
                # If a judge is silent, a smaller request would not help.
                step.pending.check_heard_from()
            if step is None:
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, f"the body {late}") from None
            raise HTTPException(HTTPStatus.GATEWAY_TIMEOUT, f"the request {late}") from None

    def _admit(self, request: object, size: int) -> None:
        check_size(size, self._limits.body_bytes)
        self._admission.reserve(request, size)

    async def _read(self, request: object, receive: Receive) -> bytes:
        parts, size, more = [], 0, True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            parts.append(message.get("body", b""))
            size, more = size + len(parts[-1]), message.get("more_body", False)
            self._admit(request, size)
        return b"".join(parts)

    async def _send(self, reply: Reply, size: int, send: Send) -> None:
        headers = [(b"content-type", reply.media_type.encode()), (b"content-length", b"%d" % size)]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        if size <= _SENT_AT_ONCE:
            await send({"type": "http.response.body", "body": b"".join(reply.parts)})
            return
        # The server waits between parts for a slow caller, who may not hold the answer for ever.
        try:
            async with asyncio.timeout(self._limits.request_timeout):
                for part in reply.parts:
                    for start in range(0, len(part), _SENT_AT_ONCE):
                        body = bytes(part[start : start + _SENT_AT_ONCE])
                        await send({"type": "http.response.body", "body": body, "more_body": True})
                await send({"type": "http.response.body", "body": b""})
        except TimeoutError:
            raise ClientDisconnect from None


class _DisconnectWatcher:
    """Raises `ClientDisconnect` in its block if the caller leaves. The body must have been read."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._left = False

    def __enter__(self) -> None:
        self._request = asyncio.current_task()
        self._pending: asyncio.TimerHandle | asyncio.Task[None]
        self._pending = asyncio.get_running_loop().call_later(_UNWATCHED_SECONDS, self._start)

    def __exit__(self, *error: object) -> None:
        self._pending.cancel()
        if self._left and self._request:
            self._request.uncancel()
            raise ClientDisconnect from None

    def _start(self) -> None:
        self._pending = asyncio.create_task(self._wait())

    async def _wait(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._left = bool(self._request and self._request.cancel())
